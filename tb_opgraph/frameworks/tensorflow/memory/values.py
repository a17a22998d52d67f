"""Which results are no memory of their own, and whose memory they keep alive."""

from collections.abc import Hashable, Sequence

from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.model.graph import Output
from tb_opgraph.model.memory import size_in_bytes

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
_PURE_KINDS = ("constant", "compute", "matmul", "cast")
# With known shapes these become constants, and read nothing.
SHAPE_READERS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})


def inputs_of(flat: FlatGraph, index: int) -> list[Value]:
    return list(zip(flat.sources[index], flat.ports[index], strict=True))


def output_of(flat: FlatGraph, value: Value) -> Output:
    index, port = value
    outputs = flat.ops[index].outputs or ()
    return outputs[port] if port < len(outputs) else Output(None, None)


def size_of(flat: FlatGraph, value: Value) -> int | None:
    output = output_of(flat, value)
    return size_in_bytes(output.dtype, output.shape)


def shared_with(flat: FlatGraph, value: Value) -> Sequence[Value] | None:
    """The values whose memory this one refers to. None if it has memory of its own."""
    index, port = value
    op, inputs = flat.ops[index], inputs_of(flat, index)
    if index in flat.bodies:
        return [(result, 0) for result in flat.results_behind(index, port)]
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
    if op.type in _IDLE_AT_SAME_SIZE and size_of(flat, value) == (size_of(flat, inputs[0]) or -1):
        return inputs[:1]
    return None


def repeats(flat: FlatGraph, running: Sequence[int]) -> dict[int, int]:
    """Ops that compute what an earlier op did, with that op. Grappler keeps only the first.

    LayerNormalization has two: Sub(x, StopGradient(mean)) for the variance, and Sub(x, mean).
    """
    first_of: dict[Hashable, int] = {}
    same: dict[int, int] = {}
    passed_on: dict[int, Value] = {}
    for index in running:
        op = flat.ops[index]
        inputs = [passed_on.get(i) or (same.get(i, i), port) for i, port in inputs_of(flat, index)]
        if op.type in ("Identity", "StopGradient") and inputs:
            passed_on[index] = inputs[0]
        elif op.kind in _PURE_KINDS and "Random" not in op.type and op.details.fingerprint:
            key = flat.frame_of[index], op.details.fingerprint, *inputs, *op.control_inputs
            if (inputs or op.kind == "constant") and first_of.setdefault(key, index) != index:
                same[index] = first_of[key]
    return same


def appended(flat: FlatGraph, index: int) -> Value | None:
    """The value that an op adds to a list, in each turn of its loop. For a recurrent layer:

    while/body/Tanh -> TensorListPushBack ... while_grad/body/TensorListPopBack -> TanhGrad
    """
    op, inputs = flat.ops[index], inputs_of(flat, index)
    position = _LIST_WRITES.get(op.type, len(inputs))
    # A layer that returns only its last result writes it to the same place in each turn.
    if position >= len(inputs) or (position == 2 and flat.ops[inputs[1][0]].kind == "constant"):
        return None
    return inputs[position]
