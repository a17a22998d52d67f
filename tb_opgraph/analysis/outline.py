"""What listing and pairing need to know of a graph or a profile, without analysing it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tb_opgraph.analysis.name_rules import has_backward_names
from tb_opgraph.analysis.naming import BACKWARD_FUNCTION
from tb_opgraph.analysis.op_types import PLUMBING, is_heavy, is_write
from tb_opgraph.analysis.runtime.names import innermost_name, looks_added

# Sorted hashes: a set of names would take ten times the memory, for every graph of a logdir.
NameSet = NDArray[np.int64]
NamesAndTypes = Sequence[tuple[str, str]]

# What creating a variable runs, beside the assignment.
_SET_UP = ("Random", "Fill", "Mul", "Add", "Sub", "Cast", "TruncatedNormal", "KeyCounter", "Var")


def name_set(names: Iterable[str]) -> NameSet:
    return np.sort(np.fromiter(set(map(hash, names)), np.int64))


def common(first: NameSet, second: NameSet) -> NameSet:
    if not len(second):
        return second
    positions = np.minimum(np.searchsorted(second, first), len(second) - 1)
    shared: NameSet = first[second[positions] == first]
    return shared


def overlap(first: NameSet, second: NameSet) -> int:
    return len(common(first, second))


@dataclass(frozen=True, slots=True, eq=False)
class GraphOutline:
    node_count: int
    has_backward: bool
    trivial: bool
    names: NameSet
    # The scopes that hold a matmul or a convolution. Fusion renames ops, and keeps their scope.
    heavy_scopes: NameSet
    # Equal for two traces of one function, whatever their shapes.
    fingerprint: int


@dataclass(frozen=True, slots=True, eq=False)
class TimingOutline:
    has_backward: bool
    names: NameSet
    scopes: NameSet
    # The same without the first scope, which the graph of old Keras versions lacks.
    inner_scopes: NameSet


def outline_graph(
    top: NamesAndTypes, functions: dict[str, NamesAndTypes], in_trace: bool
) -> GraphOutline:
    nodes = [*top, *(node for body in functions.values() for node in body)]
    names = [name for name, _ in nodes]
    has_backward = has_backward_names(names) or any(map(BACKWARD_FUNCTION.search, functions))
    heavy = (name.rpartition("/")[0] for name, op_type in nodes if is_heavy(op_type))
    return GraphOutline(
        node_count=len(top),
        has_backward=has_backward,
        trivial=not top or (in_trace and not functions and _is_set_up(top)),
        names=name_set(names),
        heavy_scopes=name_set(scope for scope in heavy if scope and "gradient" not in scope),
        fingerprint=hash(tuple(node for node in top if node[1] not in PLUMBING)),
    )


def _is_set_up(nodes: NamesAndTypes) -> bool:
    """A trace holds a graph for each eager op, and for each variable that was created."""
    types = [op_type for _, op_type in nodes if op_type not in ("_Arg", "_Retval")]
    if len(types) <= 1:
        return True
    work = [op_type for op_type in types if op_type not in PLUMBING and not is_write(op_type)]
    only_set_up = all(any(part in t for part in _SET_UP) and not is_heavy(t) for t in work)
    return not work or (only_set_up and "ReadVariableOp" not in types and any(map(is_write, types)))


def outline_timing(op_names: Iterable[str]) -> TimingOutline:
    names = {innermost_name(name) for name in op_names if "::" not in name}
    names = {
        name
        for name in names
        if "/_" not in name and "Optimizer/" not in name or not looks_added(name)
    }
    scopes = {name.rpartition("/")[0] for name in names}
    return TimingOutline(
        has_backward_names(names),
        name_set(names),
        name_set(scopes),
        name_set(scope.partition("/")[2] for scope in scopes),
    )


def match(graph: GraphOutline, timing: TimingOutline) -> float:
    """How well a graph explains a profile: 0 if it is not that profile's, else up to about 1."""
    if graph.trivial or not len(timing.names):
        return 0.0
    covered = overlap(timing.names, graph.names) / len(timing.names)
    ran = max(overlap(graph.heavy_scopes, s) for s in (timing.scopes, timing.inner_scopes))
    exercised = ran / len(graph.heavy_scopes) if len(graph.heavy_scopes) else covered
    # The optimizer and the loss have the same op names in every model; the layers do not.
    fits = covered >= 0.9 or exercised >= 0.8 or min(covered, exercised) >= 0.4
    if not len(graph.heavy_scopes):
        fits = fits or overlap(graph.names, timing.names) >= max(3, 0.3 * len(graph.names))
    return covered + 0.1 * exercised if fits else 0.0
