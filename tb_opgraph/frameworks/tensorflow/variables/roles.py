"""The part that a variable plays in its layer, judged by the first op that computes with it."""

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import is_heavy
from tb_opgraph.model.columns import Adjacency
from tb_opgraph.model.layer_paths import unnumbered

MOVING_STATISTICS = ("moving_mean", "moving_variance")
# In the order of a fused batch normalization's inputs, after the data.
NORM_ROLES = ("gamma", "beta", *MOVING_STATISTICS)

_RELAYS = frozenset(
    {
        "Identity", "Cast", "Reshape", "ExpandDims", "Squeeze", "Transpose", "ReadVariableOp",
        "_Arg", "Enter", "Split", "SplitV", "Unpack", "StridedSlice",
    }
)  # fmt: skip
# Enough for a recurrent kernel: through a call, a loop, a cast, a split and a transpose.
_MAX_RELAYS = 8
_BY_TYPE = {"BiasAdd": "bias", "AddV2": "bias", "Mul": "scale", "GatherV2": "embeddings"}
_ROOTS = ("Sqrt", "Rsqrt")


def role_of(flat: FlatGraph, users: Adjacency, read: int) -> str | None:
    ops, index = flat.ops, read
    if ops[index].type.startswith("ResourceGather"):
        return "embeddings"
    for _ in range(_MAX_RELAYS):
        value, index = index, next((u for u in users[index] if ops[u].type != "Shape"), -1)
        if index < 0:
            break
        if ops[index].type not in _RELAYS and not _adjusts_a_kernel(flat, users, index):
            return _role_in(flat, users, index, value)
    return None


def _adjusts_a_kernel(flat: FlatGraph, users: Adjacency, index: int) -> bool:
    """A low-rank update that is added to a kernel, or a mask that it is multiplied by."""
    if flat.ops[index].type not in ("AddV2", "Mul") or not users[index]:
        return False
    user = users[index][0]
    return flat.ops[user].type in ("MatMul", "Conv2D") and flat.sources[user][1:] == [index]


def _role_in(flat: FlatGraph, users: Adjacency, index: int, value: int) -> str | None:
    op_type = flat.ops[index].type
    scope, _, own = flat.local_names[index].rpartition("/")
    if is_heavy(op_type):
        # An op with a name of its own tells two kernels of one scope apart.
        is_default = is_heavy(own.title().replace("Matmul", "MatMul")) or unnumbered(own) in (
            "depthwise", "separable_conv2d",
        )  # fmt: skip
        return "kernel" if is_default else f"{own}/kernel"
    if op_type.startswith("FusedBatchNorm") and value in flat.sources[index][1:5]:
        return NORM_ROLES[flat.sources[index].index(value, 1) - 1]
    if any(f"{scope}/{root}" in flat.frame_of[index].by_name for root in _ROOTS):
        return _role_in_normalization(flat, users, index, value) or _BY_TYPE.get(op_type)
    return _BY_TYPE.get(op_type)


def _role_in_normalization(flat: FlatGraph, users: Adjacency, index: int, value: int) -> str | None:
    """Written out, or as `tf.nn.batch_normalization` has it:

    (x - mean) / sqrt(variance + epsilon)
    inverse = rsqrt(variance + epsilon) * gamma;  x * inverse + (beta - mean * inverse)
    """
    op_type, is_first = flat.ops[index].type, flat.sources[index][:1] == [value]
    if any(flat.ops[each].type in _ROOTS for each in (index, *users[index][:1])):
        return "moving_variance"
    if op_type == "Sub" and not is_first:
        return "moving_mean"
    if "batchnorm" not in flat.local_names[index]:
        return None
    if op_type == "Sub":
        return "beta"
    return "moving_mean" if is_first else "gamma"
