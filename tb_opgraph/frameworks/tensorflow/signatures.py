"""What listing and pairing need to know of a graph or a profile, without analysing it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from itertools import chain, compress

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import BACKWARD_FUNCTION, TAPE_SCOPE
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING, is_heavy, is_write
from tb_opgraph.frameworks.tensorflow.runtime.runtime_names import (
    has_backward_names,
    innermost_name,
    looks_added,
)
from tb_opgraph.model import limits
from tb_opgraph.model.arrays import distinct
from tb_opgraph.model.columns import Categories, rows_where
from tb_opgraph.model.graph import Function, Graph, Nodes
from tb_opgraph.model.trace import ProfilePreview

# Sorted hashes: a set of names would take ten times the memory, for every graph of a logdir.
NameSet = NDArray[np.int64]

# What creating a variable runs, beside the assignment.
_SET_UP = ("Random", "Fill", "Mul", "Add", "Sub", "Cast", "TruncatedNormal", "KeyCounter", "Var")
_HOLDS_FUNCTIONS = re.compile(r"Call|While|If$|Case$|Dataset")
_INTERFACE = frozenset({"_Arg", "_Retval", "_DeviceArg", "_DeviceRetval"})
# The gradient of a matmul or a convolution, by the first two scopes of its name: model and layer.
_TRAINED_LAYER = re.compile(
    rf"{TAPE_SCOPE}([^/]+/[^/]+)/(?:.*/)?(?:MatMul|matmul|Einsum|\w*Conv\w+Backprop\w+?)(?:_\d+)?"
)
# The share of a graph's trained layers that may leave no trace in its own profile.
_MAY_BE_PRUNED = 0.25
_USUAL_NAME_LENGTH = 200
_NO_NAMES: NameSet = np.empty(0, np.int64)


def name_set(names: Iterable[str]) -> NameSet:
    return distinct(np.fromiter(map(hash, names), np.int64))


def common(first: NameSet, second: NameSet) -> NameSet:
    if not len(second):
        return second
    positions = np.minimum(np.searchsorted(second, first), len(second) - 1)
    shared: NameSet = first[second[positions] == first]
    return shared


def overlap(first: NameSet, second: NameSet) -> int:
    return len(common(first, second))


class GraphSignature(Struct, frozen=True, eq=False):
    node_count: int
    has_backward: bool
    trivial: bool
    names: NameSet
    # The scopes that hold a matmul or a convolution. Fusion renames ops, and keeps their scope.
    heavy_scopes: NameSet
    # "<model>/<layer>" of the matmuls and convolutions, and of those that the top level trains.
    layers: frozenset[str]
    trained_layers: frozenset[str]
    # Equal for two traces of one function, whatever their shapes.
    fingerprint: int


class TimingSignature(Struct, frozen=True, eq=False):
    has_backward: bool
    names: NameSet
    scopes: NameSet
    # The same without the first scope, which the graph of old Keras versions lacks.
    inner_scopes: NameSet
    layers: frozenset[str]
    trained_layers: frozenset[str]


class Timed(Struct, frozen=True):
    """A profile or one step's stats, as pairing sees it."""

    signature: TimingSignature
    wall_time: float | None


def check_scope_depth(path: str, names: Collection[str]) -> None:
    if max(map(len, names), default=0) > _USUAL_NAME_LENGTH:
        limits.SCOPE_DEPTH.check(max(name.count("/") for name in names), path)


def reachable_functions(path: str, graph: Graph) -> dict[str, Function]:
    """A library also holds functions that nothing calls, such as a forward pass's gradients."""
    library, count = graph.functions, len(graph.nodes)
    limits.OP_COUNT.check(count, f"{path}: the graph")
    found: dict[str, Function] = {}
    pending = [graph.nodes] if library else []
    while pending:
        for name in _named_functions(pending.pop()):
            if name in library and name not in found:
                found[name] = library[name]
                pending.append(found[name].nodes)
                limits.OP_COUNT.check(count := count + len(pending[-1]), f"{path}: the graph")
    return found


def _named_functions(nodes: Nodes) -> Iterator[str]:
    """The op types are among them: older graphs call a function by using its name as the type."""
    yield from nodes.types.values
    for row in rows_where(nodes.types.where(_HOLDS_FUNCTIONS.search)):
        for value in nodes[row].details.attrs.values():
            yield from (
                v for v in (value if isinstance(value, list) else [value]) if type(v) is str
            )


def graph_signature(
    top: Nodes, functions: Mapping[str, Function], in_trace: bool
) -> GraphSignature:
    if not len(top) or (in_trace and _is_set_up(top.types, bool(functions))):
        return GraphSignature(
            len(top), False, True, _NO_NAMES, _NO_NAMES, frozenset(), frozenset(), 0
        )
    bodies = [(top, 0), *((each.nodes, each.argument_count) for each in functions.values())]
    names = list(chain.from_iterable(nodes.names[first:] for nodes, first in bodies))
    kinds = Categories.joined([nodes.types.at(slice(first, None)) for nodes, first in bodies])
    heavy = set(compress(names, is_matmul := kinds.where(is_heavy).tolist()))
    is_work = (~kinds.among(*PLUMBING)).tolist()
    scopes = (name.rpartition("/")[0] for name in heavy)
    return GraphSignature(
        node_count=len(top),
        has_backward=any(map(BACKWARD_FUNCTION.search, functions)) or has_backward_names(names),
        trivial=False,
        names=name_set(names),
        heavy_scopes=name_set(scope for scope in scopes if scope and "gradient" not in scope),
        layers=_layers(heavy),
        # Outside a model, the two scopes are a layer and its op, whose name a fusion can drop.
        trained_layers=_trained_layers(compress(top.names, is_matmul)) - heavy,
        fingerprint=hash((*compress(top.names, is_work), *compress(top.types, is_work))),
    )


def _is_set_up(of_nodes: Categories[str], has_functions: bool) -> bool:
    """A trace holds a graph for each eager op, and for each variable that was created."""
    # With oneDNN, an eager op's graph also holds the op's oneDNN twin.
    types = [t for t in of_nodes.values if t not in _INTERFACE and not t.startswith("_Mkl")]
    count = of_nodes.among(*types).sum()
    if has_functions:
        return bool(count == 1) and "Dataset" in types[0]
    if count <= 1:
        return True
    work = [op_type for op_type in types if op_type not in PLUMBING and not is_write(op_type)]
    only_set_up = all(any(part in t for part in _SET_UP) and not is_heavy(t) for t in work)
    return not work or (only_set_up and "ReadVariableOp" not in types and any(map(is_write, types)))


def _layers(names: Iterable[str]) -> frozenset[str]:
    return frozenset("/".join(n.removeprefix(TAPE_SCOPE).split("/", 2)[:2]) for n in names)


def _trained_layers(names: Iterable[str]) -> frozenset[str]:
    return frozenset(found[1] for found in map(_TRAINED_LAYER.fullmatch, names) if found)


def profile_signature(path: str, preview: ProfilePreview) -> Timed:
    check_scope_depth(path, preview.op_names)
    return Timed(timing_signature(preview.op_names), preview.wall_time)


def timing_signature(op_names: Iterable[str]) -> TimingSignature:
    names = set(op_names)
    # Most names are a graph's own, and need none of this.
    unusual = {n for n in names if "/_" in n or "Call" in n or "Optimizer/" in n or "::" in n}
    inner = {innermost_name(name) for name in unusual if "::" not in name}
    names -= unusual
    names |= {n for n in inner if not (("/_" in n or "Optimizer/" in n) and looks_added(n))}
    scopes = {name.rpartition("/")[0] for name in names}
    return TimingSignature(
        has_backward_names(names),
        name_set(names),
        name_set(scopes),
        name_set(scope.partition("/")[2] for scope in scopes),
        _layers(scopes),
        _trained_layers(names),
    )


def match(graph: GraphSignature, timing: TimingSignature, logged_layers: Set[str]) -> float:
    """How well a graph explains a profile: 0 if it is not that profile's, else up to about 1.

    `logged_layers` are the layers of all graphs that may have run in the profile.
    """
    if graph.trivial or not len(timing.names) or _is_namesake(graph, timing, logged_layers):
        return 0.0
    shared = overlap(timing.names, graph.names)
    covered = shared / len(timing.names)
    if not len(graph.heavy_scopes):
        fits = covered >= 0.4 or shared >= max(3, 0.3 * len(graph.names))
        return 1.1 * covered if fits else 0.0
    ran = max(overlap(graph.heavy_scopes, s) for s in (timing.scopes, timing.inner_scopes))
    exercised = ran / len(graph.heavy_scopes)
    # The optimizer and the loss have the same op names in every model; the layers do not.
    fits = covered >= 0.9 or exercised >= 0.8 or min(covered, exercised) >= 0.4
    return covered + 0.1 * exercised if fits else 0.0


def _is_namesake(graph: GraphSignature, timing: TimingSignature, logged_layers: Set[str]) -> bool:
    """Keras' default names give different models mostly the same op names, but not all layers.

    A gradient that nothing uses is pruned, as for a frozen layer; its forward ops still run.
    """
    if not timing.trained_layers:
        return False
    models = {layer.partition("/")[0] for layer in graph.layers if "/" in layer}
    trained = {layer for layer in timing.trained_layers if layer.partition("/")[0] in models}
    idle = graph.trained_layers - timing.layers
    return not trained <= logged_layers or len(idle) > _MAY_BE_PRUNED * len(graph.trained_layers)
