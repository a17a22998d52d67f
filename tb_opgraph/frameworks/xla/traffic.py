"""The bytes that the timed instructions of a program move, and the matmuls that it hides."""

import re
from collections.abc import Iterable, Sequence

from tb_opgraph.model.graph import Output
from tb_opgraph.model.kernel_names import PRODUCT_KERNELS, kernel_kind
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.program import Instruction
from tb_opgraph.model.snapshot import Op
from tb_opgraph.model.trace import Indices, Trace
from tb_opgraph.readers.xla.op_types import CONTROL_FLOW, moving_kind
from tb_opgraph.readers.xla.ownership import parts_of

# These read or write only a part of an array.
_PARTIAL = CONTROL_FLOW | {"gather", "scatter", "slice", "dynamic-slice", "dynamic-update-slice"}
# Pallas' and Triton's kernels, and other libraries' attention and RNNs.
_MAY_MULTIPLY = re.compile("triton|mosaic|tpu_custom_call|rnn|attn|fmha|gemm", re.IGNORECASE)


def assign_compiled_bytes(profile: Trace, ops: Sequence[Op], op_of_label: Indices) -> None:
    """An op has the time of whole fusions, and so it has their inputs and outputs."""
    timed: dict[int, dict[Instruction, None]] = {}
    for label, index in zip(profile.labels, op_of_label.tolist(), strict=True):
        if label.instruction is not None:
            timed.setdefault(index, {})[label.instruction] = None
    for index, instructions in timed.items():
        # Several hosts, or two compilations, have the same instruction each.
        sizes = list(map(_bytes_moved, {each.name: each for each in instructions}.values()))
        ops[index].bytes_moved = None if None in sizes else sum(filter(None, sizes)) or None


def _bytes_moved(instruction: Instruction) -> int | None:
    parts = parts_of(instruction)
    if any(part.opcode in _PARTIAL or moving_kind(part.opcode) for part in parts):
        return None
    outputs = instruction.outputs
    # A library's call has its scratch space as a last output.
    if instruction.target and len(outputs) > 1 and outputs[-1].dtype in ("int8", "uint8"):
        outputs = outputs[:-1]
    return _bytes([*outputs, *(o for each in instruction.operands for o in each.outputs)])


def _bytes(tensors: Iterable[Output]) -> int | None:
    sizes = [size_in_bytes(each.dtype, each.shape) for each in tensors]
    return None if None in sizes else sum(filter(None, sizes))


def mark_uncounted(ops: Sequence[Op]) -> None:
    holders = {op.fused_into for op in ops if op.flops}
    for op in ops:
        if op.timing and not op.flops and op.name.partition("@")[0] not in holders:
            target = str(op.details.attr("custom_call_target") or "")
            op.has_uncounted_flops = bool(_MAY_MULTIPLY.search(target)) or any(
                kernel_kind(each.name) in PRODUCT_KERNELS for each in op.timing.kernels
            )
