"""The forward matmul or convolution that each backward one differentiates."""

from collections.abc import Hashable, Iterable, Sequence

from tb_opgraph.frameworks.xla.arguments import Phases
from tb_opgraph.frameworks.xla.graph import ProgramNode
from tb_opgraph.frameworks.xla.jax.names import scope_of
from tb_opgraph.readers.xla.op_types import REARRANGING


def is_heavy(node: ProgramNode) -> bool:
    """A product, or a library's call, such as that of a fused attention."""
    instruction = node.instruction
    return instruction.flops is not None or bool(instruction.target)


def origins(node: ProgramNode) -> list[ProgramNode]:
    """Its inputs, before they were transposed, reshaped or cast."""
    found = []
    for source in node.sources:
        while source.instruction.opcode in REARRANGING and len(source.inputs) == 1:
            source = source.inputs[0].node
        found.append(source)
    return list(dict.fromkeys(found))


def pair_products(nodes: Sequence[ProgramNode], phases: Phases) -> dict[ProgramNode, ProgramNode]:
    """For `y = x @ w`, both `dx = dy @ w.T` and `dw = x.T @ dy` share an operand with it.

    Where several forward ops do, as for the query, key and value of one `x`, the line of code
    decides, and else the gradient beside it, which has the same `dy`. A loop hands `x` over in a
    stack, so there `dw` has only these two.
    """
    heavy = [node for node in nodes if is_heavy(node)]
    forward = [node for node in heavy if phases.get(node) == "forward"]
    backward = [node for node in heavy if phases.get(node) == "backward"]
    by_operand = grouped((source, node) for node in forward for source in origins(node))
    by_line = grouped(((scope_of(node.name), line_of(node)), node) for node in forward)
    siblings = grouped((source, node) for node in backward for source in origins(node))
    pairs: dict[ProgramNode, ProgramNode] = {}
    doubtful: dict[ProgramNode, list[ProgramNode]] = {}
    for node in backward:
        scope, line = scope_of(node.name), line_of(node)
        sharing = (each for source in origins(node) for each in by_operand.get(source, ()))
        found = [each for each in dict.fromkeys(sharing) if scope_of(each.name) == scope]
        found = _as_large(node, found) or _as_large(node, by_line.get((scope, line), []))
        # A library's gradient takes what its forward call saved.
        saved = [each for each in found if each.instruction.target and each in node.sources]
        found = saved or [each for each in found if not line or line_of(each) in (line, None)]
        found = [
            each for each in found if each.instruction.frame is node.instruction.frame
        ] or found
        if len(found) == 1:
            pairs[node] = found[0]
        else:
            doubtful[node] = found
    for node, found in doubtful.items():
        gradients = (source for source in origins(node) if phases.get(source) == "backward")
        beside = {pairs.get(each) for source in gradients for each in siblings[source]}
        if len(agreed := [each for each in found if each in beside]) == 1:
            pairs[node] = agreed[0]
    return pairs


def line_of(node: ProgramNode) -> tuple[str, int] | None:
    """Under `jax.checkpoint` a gradient has its forward op's line, and another stack."""
    frame = node.instruction.frame
    return (frame.file, frame.line) if frame else None


def _as_large(node: ProgramNode, candidates: list[ProgramNode]) -> list[ProgramNode]:
    """A gradient has its forward op's FLOPs. A convolution's can differ at the edges."""
    flops = node.instruction.flops
    equal = [each for each in candidates if each.instruction.flops == flops]
    rank = len(node.output.shape or ())
    is_convolution = "conv" in node.instruction.opcode + node.instruction.target
    alike = [each for each in candidates if is_convolution and len(each.output.shape or ()) == rank]
    return equal or alike


def grouped(entries: Iterable[tuple[Hashable, ProgramNode]]) -> dict[Hashable, list[ProgramNode]]:
    groups: dict[Hashable, list[ProgramNode]] = {}
    for key, node in entries:
        groups.setdefault(key, []).append(node)
    return groups
