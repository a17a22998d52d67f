"""The part that a variable plays in its layer, judged by the first op that computes with it."""

from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import is_heavy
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
# The ops of `tf.nn.batch_normalization`.
_IN_BATCHNORM = {"mul": "gamma", "sub": "beta", "mul_2": "moving_mean", "add": "moving_variance"}


def role_of(flat: FlatGraph, users: list[list[int]], read: int) -> str | None:
    ops, index = flat.ops, read
    if ops[index].type.startswith("ResourceGather"):
        return "embeddings"
    for _ in range(_MAX_RELAYS):
        value, index = index, next((u for u in users[index] if ops[u].type != "Shape"), -1)
        if index < 0:
            break
        if ops[index].type not in _RELAYS and not _adjusts_a_kernel(flat, users, index):
            return _role_in(flat, index, value)
    return None


def _adjusts_a_kernel(flat: FlatGraph, users: list[list[int]], index: int) -> bool:
    """A low-rank update that is added to a kernel, or a mask that it is multiplied by."""
    if flat.ops[index].type not in ("AddV2", "Mul") or not users[index]:
        return False
    user = users[index][0]
    return flat.ops[user].type in ("MatMul", "Conv2D") and flat.sources[user][1:] == [index]


def _role_in(flat: FlatGraph, index: int, value: int) -> str | None:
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
    if unnumbered(scope).endswith("batchnorm") and own in _IN_BATCHNORM:
        return _IN_BATCHNORM[own]
    return _BY_TYPE.get(op_type)
