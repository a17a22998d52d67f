"""The results of a graph's ops: their sizes, and whose memory each of them is."""

from collections.abc import Hashable, Iterator

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.model.arrays import Integers, Mask, distinct_rows
from tb_opgraph.model.columns import Adjacency, Categories, mask_of, rows_where
from tb_opgraph.model.graph import Output
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.snapshot import Op

# Sums of sizes stay within 64 bits. No device comes near it.
MOST_BYTES = 1 << 62
_UNKNOWN = Output(None, None)
_PORT_BITS = 32
_VIEWS = frozenset(
    {
        "Identity", "StopGradient", "PreventGradient", "Reshape", "Squeeze", "ExpandDims",
        "Bitcast", "EnsureShape", "CheckNumerics", "GuaranteeConst", "PlaceholderWithDefault",
        "Enter", "Exit", "Switch", "NextIteration", "OptionalGetValue", "TensorListPopBack",
        "TensorListGetItem", "TensorListResize",
    }
)  # fmt: skip
_BUNDLES = frozenset({"_Arg", "_Retval", "Merge", "OptionalFromValue"})
# These hand their input on when there is nothing to do, as in a sum over no axis.
_IDLE_AT_SAME_SIZE = frozenset(
    {"Sum", "Mean", "BroadcastTo", "Tile", "Slice", "StridedSlice", "Pad", "Pack", "Unpack"}
)
# The position of the element that goes into the list.
_LIST_WRITES = {"TensorListPushBack": 1, "TensorListSetItem": 2}
# With known shapes these become constants, and read nothing.
SHAPE_READERS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})


class Values:
    """Columns with a row for each output that an op has, or that another op takes from it."""

    def __init__(self, flat: FlatGraph) -> None:
        self.flat, size = flat, len(flat)
        distinct = [op.outputs or () for op in flat.alike.values]
        lengths = np.array(list(map(len, distinct)), np.intp)
        # By op.
        self.counts = lengths[flat.alike.codes]
        own = np.repeat(np.arange(size), self.counts.clip(min=1))
        keys = own << _PORT_BITS | np.arange(len(own)) - np.searchsorted(own, own)
        taken_keys = flat.sources.items << _PORT_BITS | flat.ports.items
        keys, rows = np.unique(np.append(keys, taken_keys), return_inverse=True)
        self.op, self.port = np.divmod(keys, 1 << _PORT_BITS)
        # By op: the rows of its first output, and of its inputs.
        self.first = np.flatnonzero(self.port == 0)
        self.inputs = Adjacency(size, flat.sources.rows, rows[len(own) :])
        place = (np.cumsum(lengths) - lengths)[flat.alike.codes[self.op]] + self.port
        outputs = Categories.of([*(output for each in distinct for output in each), _UNKNOWN])
        self.outputs = outputs.at(np.where(self.port < self.counts[self.op], place, -1))
        # -1 where it is not known.
        self.sizes = np.array(list(map(_size_of, outputs.values)), np.int64)[self.outputs.codes]

    def sharing(self, running: Mask, eager: Mask) -> tuple[Mask, Mask, Adjacency]:
        """The values with memory of their own, the other values, and whose memory those refer to.

        `eager` ops are never merged with others.
        """
        flat, op, size = self.flat, self.op, len(self.op)
        exists = running[op] & (
            self.port < np.where(flat.kinds.among("result"), 1, self.counts)[op]
        )
        original = self._originals(running & ~eager)
        repeats = exists & (original >= 0)[op]
        has_inputs = self.inputs.counts > 0
        first_input = self.inputs.first()[op]
        is_idle = flat.types.among(*_IDLE_AT_SAME_SIZE)[op] & (self.sizes > 0)
        is_idle &= self.sizes == self.sizes[first_input]
        is_view = exists & ~repeats & has_inputs[op] & (flat.alike.where(_is_view)[op] | is_idle)
        gathers = has_inputs & flat.types.among(*_BUNDLES, *_LIST_WRITES, "IdentityN")
        gathers = exists & ~repeats & (gathers | mask_of(flat.bodies, len(flat)))[op]
        is_stored = flat.kinds.among("read", "variable", "write")
        is_stored &= ~flat.types.among("PlaceholderWithDefault")
        refers = repeats | is_view | gathers | (exists & is_stored[op])
        shared = Adjacency.union(
            Adjacency(
                size, np.flatnonzero(repeats), (self.first[original[op]] + self.port)[repeats]
            ),
            Adjacency(size, np.flatnonzero(is_view), first_input[is_view]),
            Adjacency.of_lists(
                size, {value: self._gathered(value) for value in rows_where(gathers)}
            ),
        )
        return exists & ~refers, refers, shared

    def _gathered(self, value: int) -> list[int]:
        """The values behind an output of a caller, a bundle or a list."""
        index, port = int(self.op[value]), int(self.port[value])
        if index in self.flat.bodies:
            return [self.first[result] for result in self.flat.results_behind(index, port)]
        op_type, inputs = self.flat.types[index], self.inputs[index]
        if op_type in _LIST_WRITES:
            return [inputs[0], *inputs[_LIST_WRITES[op_type] :][:1]]
        return inputs if op_type in _BUNDLES else inputs[port : port + 1]

    def _originals(self, running: Mask) -> Integers:
        """For an op that computes what an earlier op did, that op; else -1. Grappler keeps one.

        LayerNormalization has two: Sub(x, StopGradient(mean)) for the variance, and Sub(x, mean).
        """
        flat, has_inputs = self.flat, self.inputs.counts > 0
        passes_on = flat.types.among("Identity", "StopGradient") & has_inputs
        is_pure = flat.alike.where(_is_pure) & (has_inputs | flat.kinds.among("constant"))
        rows = np.flatnonzero(running & (passes_on | is_pure))
        kinds = distinct_rows(flat.frame_of.codes, flat.alike.codes)[1]
        # For each value, the first one that equals it.
        same, first = list(range(len(self.op))), self.first.data
        original, first_of = np.full(len(flat), -1), dict[Hashable, int]()
        for index, kind, is_copy in zip(
            rows.data, kinds[rows].data, passes_on[rows].data, strict=True
        ):
            op, inputs = flat.ops[index], map(same.__getitem__, self.inputs[index])
            if is_copy:
                same[first[index]] = next(inputs)
                continue
            key = kind, op.requested_device, *inputs, *op.control_inputs
            if (earlier := first_of.setdefault(key, index)) != index:
                original[index] = earlier
                for port in range(max(self.counts[index], 1)):
                    same[first[index] + port] = first[earlier] + port
        return original

    def appended(self, running: Mask) -> Iterator[tuple[int, int]]:
        """Each op that adds to a list in each turn of its loop, and what. For a recurrent layer:

        while/body/Tanh -> TensorListPushBack ... while_grad/body/TensorListPopBack -> TanhGrad
        """
        flat = self.flat
        for index in rows_where(running & flat.types.among(*_LIST_WRITES)):
            position, inputs = _LIST_WRITES[flat.types[index]], self.inputs[index]
            if position >= len(inputs):
                continue
            # A layer that returns only its last result writes it to the same place in each turn.
            if position != 2 or flat.kinds[flat.sources[index][1]] != "constant":
                yield index, inputs[position]


def _size_of(output: Output) -> int:
    size = size_in_bytes(output.dtype, output.shape)
    return -1 if size is None else min(size, MOST_BYTES + 1)


def _is_view(op: Op) -> bool:
    is_needless = op.kind == "cast" and op.details.attr("SrcT") == op.details.attr("DstT")
    return is_needless or op.type in _VIEWS


def _is_pure(op: Op) -> bool:
    return op.kind in ("constant", "compute", "matmul", "cast") and "Random" not in op.type
