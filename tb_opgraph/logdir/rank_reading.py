"""Reads what a plan names of one rank, and has it explained."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tb_opgraph.logdir import files
from tb_opgraph.logdir.captures import notes_beside
from tb_opgraph.logdir.files import File
from tb_opgraph.logdir.items import Item, ItemReader
from tb_opgraph.logdir.plans import Plan
from tb_opgraph.logdir.profiles import ProfileReader
from tb_opgraph.logdir.reasons import NO_TIMES, unread
from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.history import History
from tb_opgraph.model.snapshot import KerasLayer
from tb_opgraph.model.trace import Trace
from tb_opgraph.readers.event_file import Content
from tb_opgraph.readers.graph_def import read_runtime_nodes
from tb_opgraph.readers.history import read_history

if TYPE_CHECKING:
    from tb_opgraph.building import ExplainedRank

Progress = Callable[[str, float], None]

# The steps of a session can run different parts of its graph, so several are asked for placement.
PLACING_STEPS = 8
_NO_HISTORY = "The step time is that of a few early steps, and may lack work that recurs."


def read_rank(
    run: str,
    plan: Plan,
    logs: Mapping[str, File],
    readers: tuple[ItemReader, ProfileReader],
    progress: Progress = lambda *_: None,
    findings: list[Finding] | None = None,
) -> "ExplainedRank":
    """A part that cannot be read is added to `findings`, if those are given. Else it raises."""
    from tb_opgraph.building import explain_rank
    from tb_opgraph.frameworks import prepare

    reader, profile_reader = readers

    def content(item: Item) -> Content:
        return reader.content(item, logs[item.path])

    profile: Trace | None = None
    logged: LoggedGraph | None = None
    steps: list[Content] = []
    layers: list[KerasLayer] = []
    lost: list[Finding] = []
    # First, as listing has just parsed it, and reading the steps could push it out.
    graph = content(plan.graph) if plan.graph else None
    progress("Reading the graph", 0.1)
    if plan.profile is None:
        with _survivable(findings if graph else None, NO_TIMES):
            steps = [content(item) for item in plan.step_stats]
    if plan.graph is not None and graph is not None:
        placed = [each for step in steps[-PLACING_STEPS:] for each in step.runtime_graphs]
        logged = LoggedGraph(graph.body)
        with _survivable(findings):
            runtime_graphs = graph.runtime_graphs or placed
            logged.runtime_nodes = read_runtime_nodes(_path(plan.graph), runtime_graphs)
    if plan.notes is not None:
        logged = logged or LoggedGraph()
        timed_by = plan.profile.name if plan.profile else None
        logged.notes = notes_beside(content(plan.notes).body, timed_by)
        logged.is_whole_run = plan.is_whole_run
        # A training that ended in its first steps may have written no history.
        is_expected = timed_by and plan.notes.history and logged.notes.unprofiled_steps_us
        if is_expected or plan.histories:
            with _survivable(lost, _NO_HISTORY):
                logged.history = _history(plan.notes, plan.histories)
    if plan.graph is not None and logged is not None:
        try:
            prepare(logged)
        except LimitError as error:
            raise LimitError(f"{_path(plan.graph)}: {error}") from None
    progress("Reading the profile", 0.4)
    with _survivable(findings if graph else None, NO_TIMES):
        if plan.profile is not None:
            profile = profile_reader.read(plan.profile)
            if plan.ranks:
                profile.process = replace(profile.process, rank=plan.ranks[0])
        elif steps:
            from tb_opgraph.readers.step_stats import read_step_stats

            profile = read_step_stats([(step.tag, step.body) for step in steps])
    if plan.keras_model is not None:
        from tb_opgraph.readers.summaries.keras_model import read_keras_model

        with _survivable(findings if profile or graph else None):
            layers = read_keras_model(_path(plan.keras_model), content(plan.keras_model).body)
    progress("Analysing the step", 0.6)
    rank = explain_rank(run, plan.info.name, logged, profile, layers)
    rank.snapshot.lost_data = [*rank.snapshot.lost_data, *(each.message for each in lost)]
    if findings is not None:
        findings += lost
    return rank


def _history(notes: Item, histories: Sequence[File]) -> History:
    for file in histories:
        if file.name == notes.history:
            return read_history(files.printable(file.path), files.read_file(file))
    raise LogError(f"{_path(notes)}: its run's history, {notes.history}, is not beside it.")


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
