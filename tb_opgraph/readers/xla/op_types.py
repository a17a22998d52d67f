"""Families of XLA's opcodes and JAX's primitives, and their neutral kinds."""

import re
from functools import cache

from tb_opgraph.model.kinds import OpKind
from tb_opgraph.model.program import Instruction

# The type of an instruction that no op is known for.
UNNAMED_INSTRUCTION = "XlaInstruction"

# These hold their work in a computation of their own, and are timed as a whole.
WRAPPERS = frozenset({"fusion", "async-start", "call"})
CONTROL_FLOW = frozenset({"while", "conditional"})
# These compute nothing: they move, repeat or convert the elements of one array.
REARRANGING = frozenset({"transpose", "bitcast", "reshape", "copy", "convert", "broadcast"})
# The types of ops that ask for that. A broadcast that is named "add" is only a part of the add.
REARRANGING_TYPES = frozenset(
    {"transpose", "reshape", "squeeze", "convert_element_type"}
    | {"Transpose", "Reshape", "Squeeze", "ExpandDims", "Cast"}
)
# These need neither time nor memory.
PASSING_ON = frozenset({"tuple", "get-tuple-element", "opt-barrier", "add-dependency"})

_PRODUCTS = frozenset({"dot", "convolution", "ragged-dot", "scaled-dot"})
_PRODUCT_LIBRARY = re.compile(r"__(cublas\$(gemm|lt)|cudnn\$conv|onednn\$(matmul|conv))")
# In TensorFlow's words and in JAX's.
_PRODUCT_TYPE = re.compile("Conv(?!ert)|MatMul|Einsum|conv_general|dot_general")
_COLLECTIVE = re.compile(
    r"(ragged[-_])?all[-_](reduce|gather|to[-_]all)|reduce[-_]scatter|collective-|psum|pmax|pmin"
    r"|ppermute|pbroadcast"
)
_TYPES_OF_KIND: dict[OpKind, str] = {
    "argument": "parameter",
    "matmul": "dot_general conv_general_dilated ragged_dot_general scaled_dot",
    "cast": "convert_element_type",
    "lookup": "gather",
    "loop": "while scan",
    "branch": "cond",
    "copy": "copy-start send recv CopyDeviceToDevice",
    "python": "pure_callback io_callback debug_callback debug_print",
    # A JAX loop can have tf.data for its input.
    "data_source": "Dataset IteratorGetNext infeed",
    "instruction": UNNAMED_INSTRUCTION,
}
_KINDS = {name: kind for kind, types in _TYPES_OF_KIND.items() for name in types.split()}


def is_product(instruction: Instruction) -> bool:
    """A matmul or a convolution, or a library's call for one."""
    return instruction.opcode in _PRODUCTS or bool(
        instruction.target and _PRODUCT_LIBRARY.match(instruction.target)
    )


def is_product_type(op_type: str) -> bool:
    return _PRODUCT_TYPE.search(op_type) is not None


@cache
def moving_kind(opcode: str) -> OpKind | None:
    """Of an instruction that moves data between devices or memories, or waits for that."""
    if opcode.endswith("-done"):
        return "wait"
    if _COLLECTIVE.match(opcode):
        return "collective"
    return "copy" if opcode == "copy-start" else None


@cache
def kind_of(op_type: str) -> OpKind:
    if op_type.lower().startswith("memcpy"):
        return "copy"
    return _KINDS.get(op_type) or moving_kind(op_type) or "compute"
