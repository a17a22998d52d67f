"""The results of a graph's ops: their sizes, and whose memory each of them is."""

from collections.abc import Hashable, Sequence

from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.model.graph import Output
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.snapshot import Op

# An op's index, and which of its outputs.
Value = tuple[int, int]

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
    def __init__(self, flat: FlatGraph) -> None:
        self.flat = flat
        # Decoding them is half of an estimate's time, and each is asked for several times.
        self._outputs: dict[int, Sequence[Output]] = {}

    def outputs_of(self, index: int) -> Sequence[Output]:
        if index not in self._outputs:
            self._outputs[index] = self.flat.ops[index].outputs or ()
        return self._outputs[index]

    def inputs_of(self, index: int) -> list[Value]:
        return list(zip(self.flat.sources[index], self.flat.ports[index], strict=True))

    def output_of(self, value: Value) -> Output:
        index, port = value
        outputs = self.outputs_of(index)
        return outputs[port] if port < len(outputs) else Output(None, None)

    def size_of(self, value: Value) -> int | None:
        output = self.output_of(value)
        return size_in_bytes(output.dtype, output.shape)

    def shared_with(self, value: Value) -> Sequence[Value] | None:
        """The values whose memory this one refers to. None if it has memory of its own."""
        index, port = value
        op, inputs = self.flat.ops[index], self.inputs_of(index)
        if index in self.flat.bodies:
            return [(result, 0) for result in self.flat.results_behind(index, port)]
        if op.kind in ("read", "variable", "write") and op.type != "PlaceholderWithDefault":
            return ()
        if not inputs:
            return None
        if op.type in _VIEWS:
            return inputs[:1]
        if op.type in _BUNDLES:
            return inputs
        if op.kind == "bundle":
            return inputs[port : port + 1]
        if op.type in _LIST_WRITES:
            return [inputs[0], *inputs[_LIST_WRITES[op.type] :][:1]]
        if op.kind == "cast" and op.details.attr("SrcT") == op.details.attr("DstT"):
            return inputs[:1]
        if op.type in _IDLE_AT_SAME_SIZE and self.size_of(value) == (self.size_of(inputs[0]) or -1):
            return inputs[:1]
        return None

    def repeats(self, running: Sequence[int]) -> dict[int, int]:
        """Ops that compute what an earlier op did, with that op. Grappler keeps only the first.

        LayerNormalization has two: Sub(x, StopGradient(mean)) for the variance, and Sub(x, mean).
        """
        first_of: dict[Hashable, int] = {}
        same: dict[int, int] = {}
        passed_on: dict[int, Value] = {}
        for index in running:
            op = self.flat.ops[index]
            inputs = [
                passed_on.get(i) or (same.get(i, i), port) for i, port in self.inputs_of(index)
            ]
            if op.type in ("Identity", "StopGradient") and inputs:
                passed_on[index] = inputs[0]
            elif _is_pure(op) and (fingerprint := op.details.fingerprint):
                key = self.flat.frame_of[index], fingerprint, *inputs, *op.control_inputs
                if first_of.setdefault(key, index) != index:
                    same[index] = first_of[key]
        return same

    def appended(self, index: int) -> Value | None:
        """The value that an op adds to a list, in each turn of its loop. For a recurrent layer:

        while/body/Tanh -> TensorListPushBack ... while_grad/body/TensorListPopBack -> TanhGrad
        """
        op, inputs = self.flat.ops[index], self.inputs_of(index)
        position = _LIST_WRITES.get(op.type, len(inputs))
        # A layer that returns only its last result writes it to the same place in each turn.
        overwrites = position == 2 < len(inputs) and self.flat.ops[inputs[1][0]].kind == "constant"
        return None if overwrites or position >= len(inputs) else inputs[position]


def _is_pure(op: Op) -> bool:
    computes = op.kind in ("compute", "matmul", "cast") and "Random" not in op.type
    return op.kind == "constant" or (computes and bool(op.inputs))
