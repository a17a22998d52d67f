"""Families of TensorFlow op types that several rules share."""

import re
from functools import cache

from tb_opgraph.model.kinds import PLUMBING_KINDS, OpKind
from tb_opgraph.readers.xla.op_types import moving_kind

_TYPES_OF_KIND: dict[OpKind, str] = {
    "constant": "Const HostConst",
    "argument": "Placeholder _Arg _DeviceArg",
    "result": "_Retval _DeviceRetval",
    "identity": "Identity",
    "bundle": "IdentityN",
    "variable": "VarHandleOp VariableV2 Variable",
    "read": "ReadVariableOp PlaceholderWithDefault",
    "no_op": "NoOp _SOURCE _SINK",
    "cast": "Cast",
    "lookup": "ResourceGather GatherV2 Gather",
    "call": "PartitionedCall StatefulPartitionedCall TPUPartitionedCall",
    "loop": "While StatelessWhile",
    "branch": "If StatelessIf Case StatelessCase",
    "copy": "_Send _Recv _HostSend _HostRecv",
    "data_source": "Dataset",
    "python": "PyFunc PyFuncStateless EagerPyFunc",
    "instruction": "XlaInstruction",
}
_KINDS = {name: kind for kind, types in _TYPES_OF_KIND.items() for name in types.split()}
PLUMBING = frozenset(name for name, kind in _KINDS.items() if kind in PLUMBING_KINDS)

_COLLECTIVE = re.compile(r"Collective|Nccl|AllReduce|Allreduce|AllToAll|CrossReplica|Horovod")
_HEAVY = re.compile(r"MatMul|Conv(?!ert)|Einsum|CudnnRNN(?!Params|Canonical)")


@cache
def is_heavy(op_type: str) -> bool:
    """A matmul or a convolution, in any of its forms."""
    return _HEAVY.search(op_type) is not None


READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "_ReadVariablesOp"})
# TensorFlow 1 variables: their output is the value itself, not a handle.
REFERENCE_VARIABLES = frozenset({"VariableV2", "Variable"})
VARIABLE_DEFINITIONS = REFERENCE_VARIABLES | {"VarHandleOp"}
LOOPS = frozenset({"While", "StatelessWhile"})

_WRITE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?$|(Resource)?(Sparse)?Apply[A-Z]|ResourceScatter"
    r"|Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)$|(Resource)?StridedSliceAssign$"
)
_DATA_SOURCE = re.compile(
    r"Iterator|Dataset|Queue(V2|Dequeue|Enqueue|Size|Close)|Reader|^Parse.*Example"
    r"|^Decode(Jpeg|Png|Image|Gif|Bmp|Raw|CSV|Wav)|^ReadFile$|^Infeed"
)
_GRADIENT = re.compile(r"Grad(V\d|Ex)?$|BackpropFilter")
_REPORT = re.compile(r"Summary|^Save(V2|Slices)?$|^Restore|Checkpoints$|^Print(V2)?$|IsInitial")


@cache
def is_write(op_type: str) -> bool:
    """Changes the variable that is its first input."""
    return _WRITE.match(op_type) is not None


@cache
def is_fused_update(op_type: str) -> bool:
    """A whole optimizer rule in one op, such as ResourceApplyAdam. It also writes its slots."""
    return is_write(op_type) and "Apply" in op_type


@cache
def is_gradient(op_type: str) -> bool:
    """Only a backward pass has it. A transposed convolution is a `Conv2DBackpropInput` too."""
    return _GRADIENT.search(op_type) is not None


@cache
def is_data_source(op_type: str) -> bool:
    return _DATA_SOURCE.search(op_type) is not None


@cache
def is_report(op_type: str) -> bool:
    """Summaries, checkpoints and prints."""
    return _REPORT.search(op_type) is not None


@cache
def kind_of(op_type: str) -> OpKind:
    if op_type in _KINDS:
        return _KINDS[op_type]
    if kind := moving_kind(op_type):  # XLA's own instructions, such as "copy-done"
        return kind
    if is_heavy(op_type):
        return "matmul"
    if is_write(op_type):
        return "write"
    if is_data_source(op_type):
        return "data_source"
    if _COLLECTIVE.search(op_type):
        return "collective"
    return "copy" if op_type.lower().startswith("memcpy") else "compute"
