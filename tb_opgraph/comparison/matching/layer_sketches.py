"""A snapshot's layers in their order, each described by what it does."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tb_opgraph.comparison.matching.levels import Granularity
from tb_opgraph.comparison.matching.sides import Operand
from tb_opgraph.comparison.matching.traits import natural_key, without_numbers
from tb_opgraph.model.layer_paths import with_enclosing_layers
from tb_opgraph.model.snapshot import Op, producer


class Sketch(NamedTuple):
    """Of a layer's own forward ops. The last four fields are multisets."""

    # Its matmuls' types or, without any, those of all that it computes.
    kind: frozenset[str]
    # Its matmuls' types, and whether it has weights.
    role: Hashable
    work: Hashable = None
    # An insertion changes the next layer's input size, but not its width.
    widths: Hashable = None
    sizes: Hashable = None
    # The types of the ops in its block that it takes from and gives to.
    links: Hashable = None


def sketch_layers(side: Operand, levels: Granularity) -> dict[str, Sketch]:
    """Without edges they are sorted by name, which keeps the order within one class."""
    has_edges = levels.both_graphs or not levels.same_op_types
    names = [op.layer for op in side.ops if op.layer]
    names = [*_in_data_order(side.ops), *names] if has_edges else sorted({*names}, key=natural_key)
    work: dict[str | None, list[Op]] = {name: [] for name in names}
    for op in side.ops:
        is_comparable = op.origin == "graph" or not levels.both_graphs
        if op.layer and op.phase == "forward" and not op.is_plumbing and is_comparable:
            work[op.layer].append(op)
    shapes = defaultdict(list)
    for variable in side.snapshot.variables if side.traits else ():
        if variable.parameters is not None and variable.shape is not None:
            shapes[variable.layer].append(variable.shape)
    links = _links(side)
    weighted = {
        each.layer for each in side.snapshot.variables if levels.both_graphs and each.parameters
    }

    def sketch(name: str) -> Sketch:
        ops = work[name]
        matmuls = [op for op in ops if op.kind == "matmul"]
        if not levels.same_op_types:
            # Types, attributes and layouts differ. Whether a layer has weights does not.
            has_weights = bool(matmuls) or name in weighted
            return Sketch(frozenset(["weights"] * has_weights), has_weights, bool(matmuls))
        traits = [(each.attrs_key, each.outputs_key) for each in map(side.traits.get, ops) if each]
        widths = [shape for shape in shapes[name] if len(shape) == 1]
        bags = [*map(type_of, ops)], widths, shapes[name] + traits, links[name]
        kind = frozenset(map(type_of, matmuls or ops))
        role = frozenset(map(type_of, matmuls)), bool(shapes[name])
        return Sketch(kind, role, *(frozenset(Counter(bag).items()) for bag in bags))

    def type_of(op: Op) -> str:
        """A profile gives the runtime's type and a graph its own; they agree on the name."""
        return op.type if side.traits else without_numbers(op.name.rpartition("/")[2])

    blocks = with_enclosing_layers(map(_block, work))
    return {name: sketch(name) for name in work if name and (work[name] or name not in blocks)}


def _block(layer: str | None) -> str:
    return (layer or "").rpartition("/")[0]


def _links(side: Operand) -> dict[str | None, list[Hashable]]:
    forward = {x.name: x for x in side.traits if x.phase in ("forward", "input") and not x.variable}
    links = defaultdict[str | None, list[Hashable]](list)
    for op in forward.values():
        for place, tensor in enumerate(op.inputs):
            source = forward.get(producer(tensor))
            if source and source.layer != op.layer and _block(source.layer) == _block(op.layer):
                links[op.layer].append(source.type)
                links[source.layer].append((op.type, place))
    return links


def _in_data_order(ops: Sequence[Op]) -> list[str]:
    """Layers in a depth-first walk from the loss, which keeps each branch together.

    Keras runs parallel branches by their depth, so one inserted layer reorders them.
    """
    waiting = {op.name: op for op in ops if op.phase == "forward" and op.origin == "graph"}
    order, placed = deque[str](), set[str]()
    # By op: where its walk began. There are several if a compiler's kernels leave gaps in the flow.
    walks: dict[str, Op] = {}
    for last in [op for op in reversed(waiting.values()) if not op.is_plumbing]:
        if not waiting.pop(last.name, None):
            continue
        stack, is_branch = [(last, iter(last.inputs))], False
        walked: dict[str, None] = {}
        while stack:
            op, inputs = stack[-1]
            tensor = next(inputs, None)
            if tensor is None:
                stack.pop()
                walks[op.name] = last
                if op.layer:
                    # A layer's place is that of its last op: it may read a weight before its input.
                    walked.pop(op.layer, None)
                    walked[op.layer] = None
            elif source := waiting.pop(producer(tensor), None):
                stack.append((source, iter(source.inputs)))
            else:
                is_branch |= walks.get(producer(tensor), last) is not last
        # What takes nothing from the earlier walks ran before them.
        new = [layer for layer in walked if layer not in placed]
        placed.update(new)
        if is_branch:
            order.extend(new)
        else:
            order.extendleft(reversed(new))
    return list(order)
