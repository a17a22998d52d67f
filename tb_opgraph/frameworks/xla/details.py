"""What a compiled program says of an op: its outputs and its cost."""

from tb_opgraph.frameworks.xla.graph import ProgramNode
from tb_opgraph.frameworks.xla.runs import RanProgram
from tb_opgraph.model.graph import PlainDetails
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.snapshot import Op


def describe(op: Op, node: ProgramNode, ran: RanProgram) -> None:
    instruction = node.instruction
    attrs = {
        "opcode": instruction.opcode,
        "custom_call_target": instruction.target,
        "known_trip_count": instruction.turns,
    }
    op.details = PlainDetails({k: v for k, v in attrs.items() if v}, instruction.outputs)
    sizes = [size_in_bytes(each.dtype, each.shape) for each in instruction.outputs]
    op.output_bytes = None if None in sizes else sum(filter(None, sizes))
    op.flops, op.step_flops = instruction.flops, ran.step_flops(node)
    if instruction.flops:
        op.flops_dtype = next(
            (o.dtype for each in instruction.operands for o in each.outputs), None
        )
        # `jax.checkpoint` says so in the name, and fused attention computes its scores again.
        is_repeat = instruction.op and "rematted_computation" in instruction.op.name
        is_attention = "fmha" in instruction.target and "Backward" in instruction.target
        op.recomputed_share = 1.0 if is_repeat else 0.2 * is_attention
