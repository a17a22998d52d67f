"""Reads what a plan names, and has it analysed."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from tb_opgraph.logdir import files
from tb_opgraph.logdir.captures import notes_beside
from tb_opgraph.logdir.collector import paused_collector
from tb_opgraph.logdir.files import File
from tb_opgraph.logdir.items import PARSED_PER_BYTE, Item, ItemReader
from tb_opgraph.logdir.plans import Plan
from tb_opgraph.logdir.profiles import ProfileReader
from tb_opgraph.logdir.reasons import NO_TIMES, UNREADABLE_FILE, unread, without_echoes
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.snapshot import KerasLayer, Snapshot
from tb_opgraph.model.trace import Trace
from tb_opgraph.readers.event_file import Content
from tb_opgraph.readers.graph_def import read_runtime_nodes

Progress = Callable[[str, float], None]

# Measured with tests/benchmarks/large_logdirs.py, with the indexes that the page's views add.
_BYTES_PER_OP = 3000
_BYTES_PER_EVENT = 48
# The steps of a session can run different parts of its graph, so several are asked for placement.
_PLACING_STEPS = 8


class Loaded(Struct, frozen=True):
    snapshot: Snapshot
    # An estimate of the memory that it keeps alive.
    size_bytes: int
    # A part of it could not be read, and may be readable at the next reload.
    worth_retrying: bool


def load_snapshot(
    run: str,
    plan: Plan,
    reader: ItemReader,
    profile_reader: ProfileReader,
    logs: Mapping[str, File],
    progress: Progress,
) -> Loaded:
    # Not needed to list runs, and by now a second process may be at work on the profile.
    from tb_opgraph.building import build_snapshot
    from tb_opgraph.frameworks import prepare

    def content(item: Item) -> Content:
        return reader.content(item, logs[item.path])

    findings: list[Finding] = []
    profile: Trace | None = None
    logged: LoggedGraph | None = None
    steps: list[Content] = []
    layers: list[KerasLayer] = []
    with paused_collector(), limits.enough_memory(f"Snapshot {plan.info.name!r} of run {run!r}"):
        # First, as listing has just parsed it, and reading the steps could push it out.
        graph = content(plan.graph) if plan.graph else None
        progress("Reading the graph", 0.1)
        if plan.profile is None:
            with _survivable(findings if graph else None, NO_TIMES):
                steps = [content(item) for item in plan.step_stats]
        if plan.graph is not None and graph is not None:
            placed = [each for step in steps[-_PLACING_STEPS:] for each in step.runtime_graphs]
            logged = LoggedGraph(graph.body)
            with _survivable(findings):
                runtime_graphs = graph.runtime_graphs or placed
                logged.runtime_nodes = read_runtime_nodes(_path(plan.graph), runtime_graphs)
        if plan.notes is not None:
            logged = logged or LoggedGraph()
            timed_by = plan.profile.name if plan.profile else None
            logged.notes = notes_beside(content(plan.notes).body, timed_by)
        if plan.graph is not None and logged is not None:
            try:
                prepare(logged)
            except LimitError as error:
                raise LimitError(f"{_path(plan.graph)}: {error}") from None
        progress("Reading the profile", 0.4)
        with _survivable(findings if graph else None, NO_TIMES):
            if plan.profile is not None:
                profile = profile_reader.read(plan.profile)
            elif steps:
                from tb_opgraph.readers.step_stats import read_step_stats

                profile = read_step_stats([(step.tag, step.body) for step in steps])
        if plan.keras_model is not None:
            from tb_opgraph.readers.summaries.keras_model import read_keras_model

            with _survivable(findings if profile or graph else None):
                layers = read_keras_model(_path(plan.keras_model), content(plan.keras_model).body)
        progress("Analysing the step", 0.6)
        snapshot = build_snapshot(run, plan.info.name, logged, profile, layers)
    snapshot.logged_at = plan.info.logged_at
    snapshot.findings = without_echoes([*plan.findings, *findings], snapshot.findings)
    worth_retrying = any(finding.code == UNREADABLE_FILE for finding in findings)
    return Loaded(snapshot, _size_in_memory(snapshot, plan), worth_retrying)


def _size_in_memory(snapshot: Snapshot, plan: Plan) -> int:
    """An op keeps its node alive, and a node the whole record, large constants included.

    The allocators' events stay in the profile's bytes until they are asked for.
    """
    hosts = plan.profile.files if plan.profile else ()
    records = [plan.graph, *plan.step_stats[-_PLACING_STEPS:]] if plan.graph else []
    events = len(snapshot.timeline.op) if snapshot.timeline else 0
    return (
        PARSED_PER_BYTE * sum(item.size for item in records)
        + sum(file.size for file in hosts if file.name.endswith(".pb"))
        + _BYTES_PER_OP * len(snapshot.ops)
        + _BYTES_PER_EVENT * events
        # An op's time in each step. That of a rare op is stored by event.
        + 8 * min(len(snapshot.ops) * len(snapshot.steps), 8 * events)
    )


def _path(item: Item) -> str:
    return files.printable(item.path)


@contextlib.contextmanager
def _survivable(
    findings: list[Finding] | None, consequence: str = "The snapshot is shown without it."
) -> Iterator[None]:
    """A broken part becomes a finding, unless it is all that the snapshot has."""
    try:
        yield
    except LogError as error:
        if findings is None:
            raise
        findings.append(unread(error, consequence))
