"""XLA's rewrites leave an instruction without a name, or with a neighbour's. These mend that."""

import math
import re

from tb_opgraph.model.program import Instruction, NamedOp, Program
from tb_opgraph.readers.xla.names import is_jax_program
from tb_opgraph.readers.xla.op_types import (
    PASSING_ON,
    REARRANGING,
    REARRANGING_TYPES,
    WRAPPERS,
    is_product,
    is_product_type,
    moving_kind,
)
from tb_opgraph.readers.xla.ownership import next_users, reachable

# The gradient of a depthwise filter is computed in full, masked, and summed up. Only the products
# that are kept count as its FLOPs.
_AFTER_CONVOLUTION = REARRANGING | {"reverse", "slice", "reduce-window", "reduce"}
_CONTAINER = re.compile(r"while|cond|scan|closed_call|\w+\(.*\)")
_PRIMITIVES = {"while": "while", "conditional": "cond"}


def mend_op_names(program: Program) -> None:
    instructions = program.instructions.values()
    for each in instructions:
        if each.op is None and is_product(each) and (named := _behind_rewrite(each)):
            each.op, each.frame = named.op, named.frame
            if each.flops and each.opcode == "convolution" and named.opcode.startswith("reduce"):
                each.flops = each.flops * _elements(named) // max(_elements(each), 1)
        elif each.op and each.opcode == "multiply" and is_product_type(each.op.type):
            # A product with a vector becomes a multiplication and a sum.
            shape = each.outputs[0].shape if each.outputs else None
            each.flops = None if shape is None else 2 * math.prod(size or 0 for size in shape)
    is_jax = is_jax_program(program.name)
    for each in instructions:
        if is_jax and each.op and (primitive := _what_runs(each, each.op.type)):
            scope, slash, _ = each.op.name.rpartition("/")
            each.op = NamedOp(scope + slash + primitive, primitive)
        elif (kind := moving_kind(each.opcode)) and (kind == "wait" or not each.op):
            each.op = NamedOp(each.name, each.opcode)


def _elements(instruction: Instruction) -> int:
    return math.prod(size or 0 for each in instruction.outputs[:1] for size in each.shape or ())


def moving_op(instruction_name: str) -> NamedOp | None:
    """Without its program, an instruction such as "copy-done.3" is still known by its name."""
    opcode = instruction_name.partition(".")[0]
    return NamedOp(instruction_name, opcode) if moving_kind(opcode) else None


def _behind_rewrite(product: Instruction) -> Instruction | None:
    """A rewritten convolution loses its name, which stays on its fusion or its transpose."""
    if (fusion := product.caller) and fusion.op and is_product_type(fusion.op.type):
        return fusion
    for user in reachable(product, next_users):
        if user.op and user.opcode in _AFTER_CONVOLUTION and is_product_type(user.op.type):
            return user
    return None


def _what_runs(instruction: Instruction, named: str) -> str | None:
    """The type of a JAX op, where its name says another.

    A dot takes the name of a transpose that was folded into it, and the all-reduce behind a sharded
    dot takes the dot's. A copy that is made for a loop is named "while".
    """
    opcode = instruction.opcode
    if is_product(instruction):
        is_convolution = "conv" in opcode + instruction.target
        primitive = "conv_general_dilated" if is_convolution else "dot_general"
        return None if is_product_type(named) else primitive
    if opcode in _PRIMITIVES or opcode in WRAPPERS or opcode in PASSING_ON or opcode == "parameter":
        return _PRIMITIVES.get(opcode)
    is_helper = (
        (opcode in REARRANGING and named not in REARRANGING_TYPES)
        or (is_product_type(named) and instruction.flops is None and not instruction.target)
        or _CONTAINER.fullmatch(named)
    )
    return opcode if is_helper or moving_kind(opcode) else None
