"""Families of TensorFlow op types that several rules share."""

import re

# Ops that only name, hold or pass on a value.
PLUMBING = frozenset(
    {
        "Const", "HostConst", "NoOp", "Identity", "IdentityN", "ReadVariableOp", "Placeholder",
        "PlaceholderWithDefault", "VarHandleOp", "VariableV2", "Variable",
        "_Arg", "_Retval", "_DeviceArg", "_DeviceRetval", "_SOURCE", "_SINK",
    }
)  # fmt: skip

_HEAVY = re.compile(r"MatMul|Conv(?!ert)|Einsum|CudnnRNN")


def is_heavy(op_type: str) -> bool:
    """A matmul or a convolution, in any of its forms."""
    return _HEAVY.search(op_type) is not None
