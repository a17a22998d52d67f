"""Reads what a plan names, and has it analysed."""

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator, Mapping

from tb_opgraph.analysis.build import build_snapshot
from tb_opgraph.logdir import files
from tb_opgraph.logdir.catalog import profile_contents
from tb_opgraph.logdir.files import File
from tb_opgraph.logdir.items import Item, ItemReader, damage
from tb_opgraph.logdir.plans import Plan
from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.profile import Profile
from tb_opgraph.model.snapshot import KerasLayer, Snapshot
from tb_opgraph.readers.capture_notes import read_capture_notes
from tb_opgraph.readers.event_file import Content
from tb_opgraph.readers.graph_def import read_graph, read_runtime_nodes
from tb_opgraph.readers.keras_model import read_keras_model
from tb_opgraph.readers.profiles import read_profile
from tb_opgraph.readers.step_stats import read_step_stats

Progress = Callable[[str, float], None]

# Measured on ResNet-50 and DenseNet-201: an op with its protos, and with the page's indexes.
_BYTES_PER_OP = 6000
_BYTES_PER_EVENT = 48
_collector_lock = threading.Lock()


def load_snapshot(
    run: str, plan: Plan, reader: ItemReader, logs: Mapping[str, File], progress: Progress
) -> Snapshot:
    def content(item: Item) -> Content:
        return reader.content(item, logs[item.path])

    findings: list[Finding] = list(plan.findings)
    profile: Profile | None = None
    layers: list[KerasLayer] = []
    with paused_collector():
        progress("Reading the profile", 0.1)
        steps = [content(item) for item in plan.step_stats]
        with _survivable(findings if plan.graph else None):
            if plan.profile is not None:
                profile = read_profile(profile_contents(plan.profile))
            elif steps:
                profile = read_step_stats([(step.tag, step.body) for step in steps])
        progress("Reading the graph", 0.4)
        logged = None
        if plan.graph is not None:
            graph = content(plan.graph)
            # The steps of a session can run different parts of its graph.
            runtime_graphs = graph.runtime_graphs or [
                g for s in steps[-8:] for g in s.runtime_graphs
            ]
            logged = LoggedGraph(read_graph(graph.body), read_runtime_nodes(runtime_graphs))
            if plan.notes is not None:
                logged.notes = read_capture_notes(_path(plan.notes), content(plan.notes).body)
        if plan.keras_model is not None:
            with _survivable(findings if profile else None):
                layers = read_keras_model(_path(plan.keras_model), content(plan.keras_model).body)
        progress("Analysing the step", 0.6)
        try:
            snapshot = build_snapshot(run, plan.info.name, logged, profile, layers)
        except LimitError as error:
            raise LimitError(f"{_path(plan.graph)}: {error}" if plan.graph else error) from None
    snapshot.findings = [*findings, *snapshot.findings]
    return snapshot


def size_in_memory(snapshot: Snapshot) -> int:
    events = len(snapshot.timeline.op) if snapshot.timeline else 0
    timed = sum(op.timing is not None for op in snapshot.ops)
    return (
        _BYTES_PER_OP * len(snapshot.ops)
        + _BYTES_PER_EVENT * events
        + 8 * timed * len(snapshot.steps)
    )


def _path(item: Item) -> str:
    return files.printable(item.path)


@contextlib.contextmanager
def _survivable(findings: list[Finding] | None) -> Iterator[None]:
    """A broken part becomes a finding, unless it is all that the snapshot has."""
    try:
        yield
    except LogError as error:
        if findings is None:
            raise
        findings.append(damage(error, "The snapshot is shown without it."))


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """Loading makes a million objects that all live on: searching them for cycles doubles its time."""
    if not gc.isenabled() or not _collector_lock.acquire(blocking=False):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _collector_lock.release()
