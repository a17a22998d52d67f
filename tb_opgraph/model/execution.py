"""How a step ran: eagerly, as a graph, or compiled. Its ops tell, also those of an export."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tb_opgraph.model.capture import EAGER_ATTR
from tb_opgraph.model.kinds import ExecutionMode, Framework

if TYPE_CHECKING:
    from tb_opgraph.model.snapshot import Op

_SAMPLE_SIZE = 200


def execution_of(framework: Framework | None, ops: Sequence[Op]) -> ExecutionMode:
    compiler = "torch.compile" if framework == "pytorch" else "XLA"
    has_regions = framework == "pytorch" and any(is_compiled_region(op.type) for op in ops)
    is_compiled = framework == "jax" or has_regions or _has_compiled_fusions(ops)
    # Without a logged graph, TensorFlow's is the one in XLA's program, where only names are known.
    evidence = {op.evidence for op in ops if op.origin == "graph"} if is_compiled else None
    graph_is_compiled = framework == "jax" or (framework != "pytorch" and evidence == {"name"})
    return ExecutionMode(
        _ran_eagerly(ops), compiler if is_compiled else None, graph_is_compiled, has_regions
    )


def is_compiled_region(op_type: str) -> bool:
    """One op for all that torch.compile made of a stretch of the model."""
    return op_type in ("CompiledFunction", "CompiledFunctionBackward", "CompiledFxGraph")


def _ran_eagerly(ops: Sequence[Op]) -> bool:
    """Goes by the model's ops: a compiled step can have eager ones around it, to fetch a batch."""
    forward = [x for x in ops if x.phase == "forward" and x.origin == "graph" and not x.is_plumbing]
    sample = forward[:: len(forward) // _SAMPLE_SIZE + 1]
    return 2 * sum(bool(op.details.attr(EAGER_ATTR)) for op in sample) > len(sample)


def _has_compiled_fusions(ops: Sequence[Op]) -> bool:
    """A runtime's fusion has a type of its own; a compiler's is timed under a member's type."""
    roots = {op.fused_into for op in ops if op.fused_into}
    return any(
        op.kind == "instruction"
        or (op.name in roots and not op.ran_as and not op.type.startswith("_"))
        for op in ops
    )
