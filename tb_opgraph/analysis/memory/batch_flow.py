"""Follows the batch through the graph, to tell how each result's size depends on it.

A shape alone cannot tell: with a batch of 512, a Dense(512) has a result, a kernel and both their
gradients of 512 by 512, and so are the similarities of a contrastive loss.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tb_opgraph.model.memory import Shape, element_bytes
from tb_opgraph.model.snapshot import Op, Snapshot

# A shape without its axes of 1.
Sizes = tuple[int, ...]


class Flow(NamedTuple):
    """What is known of one result."""

    sizes: Sizes
    elements: int
    # Its size is in proportion to this power of the batch.
    power: int = 0
    # The size of the axis that holds the batch, perhaps merged with other axes.
    rows: int = 0
    # It is made of variables alone, as a kernel that is cast to half precision is.
    is_weight: bool = False
    # It is made of nothing, as the empty tensor that a kernel then fills.
    is_blank: bool = False


def sizes_of(shape: Shape | None) -> Sizes:
    return tuple(size for size in shape or () if size and size > 1)


def batch_axis(shape: Shape, batch: int) -> int:
    """Its size, or 0. It comes first, perhaps merged with others, or after the steps in time."""
    first, second = (*shape, None, None)[:2]
    return first if first and first % batch == 0 else batch if second == batch else 0


class BatchFlow:
    def __init__(self, snapshot: Snapshot, batch: int) -> None:
        self._ops, self._edges, self._batch = snapshot.ops, snapshot.edges, batch
        self._variables = {each.op for each in snapshot.variables}
        given = [each.shape or () for each in snapshot.variables]
        self._weights = {tuple(sorted(sizes_of(shape))) for shape in given}
        for op in snapshot.ops:
            if op.kind == "argument" and op.phase == "input":
                given += [(output.shape or ())[1:] for output in op.outputs or ()]
        # Widths and lengths, which stay as they are when the batch changes.
        self._model_sizes = {size for shape in given for size in shape}
        # By sorted sizes: the powers that results of the forward pass and weights have.
        self._powers = defaultdict(set, {sizes: {0} for sizes in self._weights})
        collectives = [row for row, op in enumerate(snapshot.ops) if op.kind == "collective"]
        self._exchanged = {*collectives, *(n for c in collectives for n in self._edges.sources[c])}
        self._results: dict[int, list[Flow]] = {}
        for row in _inner_first(snapshot.ops):
            self._add(row)

    def powers_of_shape(self, shape: Shape) -> set[int]:
        return self._powers.get(tuple(sorted(sizes_of(shape))), set())

    def powers_in(self, op: Op, shape: Shape | None, size_bytes: int) -> set[int]:
        """Of what is as large as this block among the op's results, or else all that it touches."""
        count = math.prod(sizes_of(shape))
        row = self._edges.rows[op.name]
        if op.kind == "collective":
            return {max((each.power for each in self._operands(row)), default=0)}
        own = {f.power for f in self._results.get(row, ()) if shape and f.elements == count}
        if own:
            return own
        touched = list(self._touched(row))
        sizes = (
            (f, f.elements == count if shape else f.elements * n == size_bytes) for f, n in touched
        )
        if (found := {flow.power for flow, is_as_large in sizes if is_as_large}) or shape:
            return found
        # A kernel's scratch space is padded, so its size says nothing.
        return {0, 1} if any(flow.power for flow, _ in touched) else set()

    def _operands(self, row: int) -> list[Flow]:
        ports = zip(self._edges.sources[row], self._edges.ports[row], strict=True)
        return [flows[n] for each, n in ports if n < len(flows := self._results.get(each, ()))]

    def _touched(self, row: int) -> Iterator[tuple[Flow, int]]:
        """Each with the bytes of one element."""
        ports = zip(self._edges.sources[row], self._edges.ports[row], strict=True)
        for source, port in (*ports, *((row, n) for n in range(len(self._results.get(row, ()))))):
            if port < len(flows := self._results.get(source, ())):
                output = (self._ops[source].outputs or ())[port]
                yield flows[port], element_bytes(output.dtype) or 0
        for inner in self._edges.inner.get(self._ops[row].name, ()):
            if (place := self._edges.rows[inner.name]) > row:
                yield from self._touched(place)

    def _add(self, row: int) -> None:
        op = self._ops[row]
        if op.phase == "optimizer" or not (outputs := op.outputs):
            return
        operands = self._operands(row)
        inner = (self._edges.rows[each.name] for each in self._edges.inner.get(op.name, ()))
        inside = {
            f.sizes: f for each in inner for f in self._results.get(each, ()) if not f.is_blank
        }
        if len(outputs) == 1 and any(each.power for each in operands):
            # `addmm` copies its bias into the result, and then adds the product in place.
            inside = {sizes: flow for sizes, flow in inside.items() if not flow.is_weight}
        # The shards of a weight have a row for each rank, which is no batch.
        is_exchanged = not self._exchanged.isdisjoint(self._edges.sources[row])
        is_gathered = is_exchanged and max((each.power for each in operands), default=1) == 0
        is_blank = op.kind != "argument" and all(each.is_blank for each in operands)
        results = self._results[row] = []
        for output in outputs:
            sizes = sizes_of(output.shape)
            if op.name in self._variables or op.kind == "read" or is_gathered:
                flow = Flow(sizes, math.prod(sizes), is_weight=True)
            else:
                flow = inside.get(sizes) or self._flow(op, output.shape or (), operands)
                if is_blank and sizes not in inside:
                    # An identity matrix or a mask beside the similarities of all pairs.
                    power = 2 if self.powers_of_shape(sizes) == {2} else flow.power
                    flow = flow._replace(power=power, is_blank=True)
            results.append(flow)
            if op.phase != "backward" and not flow.is_blank:
                self._powers[tuple(sorted(sizes))].add(flow.power)

    def _flow(self, op: Op, shape: Shape, operands: Sequence[Flow]) -> Flow:
        sizes = sizes_of(shape)
        fixed = Flow(sizes, math.prod(sizes))
        growing = [each for each in operands if each.power]
        # A gradient is as large as what it is the gradient of.
        known = self.powers_of_shape(shape) if op.phase == "backward" else ()
        if len(known) == 1:
            power = min(known)
            is_weight = not power and bool(operands) and all(each.is_weight for each in operands)
            return Flow(sizes, fixed.elements, power, self._rows_in(shape, growing), is_weight)
        if not growing:
            return self._without_batch(op, shape, operands)
        rows, top = self._rows_in(shape, growing), max(growing, key=lambda each: each.power)
        is_product = _multiplies_batches(op, shape, operands)
        if top.power > 1 and not (is_product and any(each.power == 1 for each in growing)):
            if power := _kept_power(fixed, top, growing):
                return fixed._replace(power=power, rows=top.rows)
        elif top.power == 1 and op.phase != "backward" and self._is_pairwise(op, shape, operands):
            return fixed._replace(power=2, rows=rows)
        elif top.power == 1 and is_product:
            return fixed  # It sums over the batch, as a weight's gradient does.
        return fixed._replace(power=1, rows=rows) if rows else fixed

    def _without_batch(self, op: Op, shape: Shape, operands: Sequence[Flow]) -> Flow:
        """Noise, a first state, a class token or a compiled kernel's result: the shape must do."""
        sizes = sizes_of(shape)
        count = math.prod(sizes)
        is_weight = bool(operands) and all(each.is_weight for each in operands)
        matrices = sum(len(each.sizes) > 1 for each in operands)
        is_new = matrices < 2 if op.kind == "matmul" else all(e.elements < count for e in operands)
        rows = batch_axis(shape, self._batch) if is_new else 0
        # FSDP gathers weights in flat buffers.
        if rows != self._batch and (len(sizes) < 2 or tuple(sorted(sizes)) in self._weights):
            rows = 0
        return Flow(sizes, count, 1, rows) if rows else Flow(sizes, count, is_weight=is_weight)

    def _rows_in(self, shape: Shape, growing: Sequence[Flow]) -> int:
        """0 if no axis can hold the batch."""
        sizes = sizes_of(shape)
        for each in growing:
            if sorted(each.sizes) == sorted(sizes):
                return each.rows
        for unit in (self._batch, *(each.rows for each in growing if each.rows > 1)):
            if rows := next((size for size in shape if size and size % unit == 0), 0):
                return rows
        # A recurrent kernel keeps what its gradient needs in one flat buffer.
        if len(sizes) == 1 and growing and all(each.elements < sizes[0] for each in growing):
            return sizes[0]
        # Some of the rows, such as the tokens that go to one expert.
        is_chosen = len(sizes) > 1 and any(each.sizes[1:] == sizes[1:] for each in growing)
        return sizes[0] if is_chosen else 0

    def _is_pairwise(self, op: Op, shape: Shape, operands: Sequence[Flow]) -> bool:
        """It has a row and a column for each example: `z @ z.T`, or `z[:, None] - z[None]`."""
        sizes, rows = sizes_of(shape), [e.rows for e in operands if e.power and not e.is_blank]
        if self._batch == 1 or len(sizes) < 2 or not set(sizes[:2]) <= set(rows):
            return False
        if op.kind == "matmul" and len(shape) == 2:
            return _multiplies_batches(op, shape, operands)
        # A length or a width can equal the batch by chance, and a reshape or a stack makes no pair.
        count, counts = math.prod(sizes), [each.elements for each in operands]
        if count in (*counts, sum(counts)) or any(each.is_weight for each in operands):
            return False
        if any(each.sizes[:2] == sizes[:2] for each in operands):
            return False
        is_repeated = count >= self._batch * max(counts) and sizes[1] not in self._model_sizes
        return len(rows) > 1 or is_repeated


def _multiplies_batches(op: Op, shape: Shape, operands: Sequence[Flow]) -> bool:
    """It is a product of two matrices, neither of which is a weight."""
    has_weights = any(each.is_weight and len(each.sizes) > 1 for each in operands)
    growing = sum(each.power > 0 for each in operands)
    return op.kind == "matmul" and len(shape) == 2 and growing > 1 and not has_weights


def _kept_power(result: Flow, pairs: Flow, growing: Sequence[Flow]) -> int:
    """0 if one of the batch's axes is summed away. A loss over all triplets adds a third."""
    side = pairs.rows
    if result.sizes[:3] == (side,) * 3 and all(each.elements < result.elements for each in growing):
        return 3 if sum(each.power > 1 for each in growing) > 1 else pairs.power
    # Without its diagonal, it is a little smaller.
    if 2 * result.elements > pairs.elements:
        return pairs.power
    is_alike = result.sizes[:2] == pairs.sizes[:2] or result.sizes[:1] == (side * side,)
    return 2 if is_alike else 0


def _inner_first(ops: Sequence[Op]) -> Iterator[int]:
    """The rows in order, but an op after those inside it, which tell more about its results."""
    running: list[int] = []
    for row, op in enumerate(ops):
        while running and ops[running[-1]].name != op.parent:
            yield running.pop()
        running.append(row)
    yield from reversed(running)
