"""Tells frozen weights from the batch. Both are arguments that the model only reads."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto

from tb_opgraph.frameworks.xla.arguments import element_count, holds_weights, is_moving
from tb_opgraph.frameworks.xla.graph import ProgramNode
from tb_opgraph.readers.xla.op_types import is_product

# A weight is cast, scaled or merged with an adapter on its way to a product, but hardly more.
_MAX_OPS_BEFORE_PRODUCT = 6


class _Use(Enum):
    DATA = auto()
    WEIGHT = auto()
    # So are an embedding's table and `w` in `w @ h`, but also the targets in `h @ targets.T`.
    WEIGHT_UNLESS_BATCHED = auto()


def frozen_arguments(
    forward: Sequence[ProgramNode],
    candidates: Mapping[str, Sequence[ProgramNode]],
    trained: Collection[ProgramNode],
) -> set[str]:
    """`candidates` has the arrays of each argument that holds no trained weight."""
    activations = _activations(forward, {each for own in candidates.values() for each in own})
    uses = {
        name: {use for each in own for use in _uses(each, activations, trained)}
        for name, own in candidates.items()
    }
    first_axes = {
        name: {each.output.shape[0] for each in own if each.output.shape}
        for name, own in candidates.items()
    }
    likely = {name for name, found in uses.items() if found and _Use.DATA not in found}
    batches = {size for name in candidates.keys() - likely for size in first_axes[name]}
    return {
        name
        for name in likely
        if len(first_axes[name]) > 1
        or (batches and (_Use.WEIGHT in uses[name] or first_axes[name] - batches))
    }


def _activations(nodes: Sequence[ProgramNode], untrained: set[ProgramNode]) -> set[ProgramNode]:
    """What comes after a product or a lookup that any of those arrays went into."""
    reached = set(untrained)
    found: set[ProgramNode] = set()
    for node in nodes:
        if not reached.isdisjoint(node.sources):
            reached.add(node)
            if _reads_weights(node) or not found.isdisjoint(node.sources):
                found.add(node)
    return found


def _reads_weights(node: ProgramNode) -> bool:
    return is_product(node.instruction) or node.instruction.opcode == "gather"


def _uses(
    array: ProgramNode, activations: Collection[ProgramNode], trained: Collection[ProgramNode]
) -> Iterator[_Use]:
    shape = array.output.shape or ()
    if not holds_weights(array):
        yield from [_Use.DATA] * bool(shape and array.output.dtype != "uint32")
        return
    # The backward pass multiplies the batch as the forward pass does the weights.
    for form, reader in (each for each in _readers(array) if each[1] in activations):
        left, right = reader.sources[0], reader.sources[:2][-1]
        if reader.instruction.opcode == "gather":
            if form is left and len(shape) == 2 and element_count(reader) != element_count(array):
                yield _Use.WEIGHT_UNLESS_BATCHED
            continue
        other = _behind(left if form is right else right)
        if other in trained or other is array:
            yield _Use.DATA
        elif form is right and _sums_over_first_axis(reader, array):
            yield _Use.WEIGHT
        elif form is right or other in activations:
            yield _Use.WEIGHT_UNLESS_BATCHED


def _readers(array: ProgramNode) -> Iterator[tuple[ProgramNode, ProgramNode]]:
    """The products and lookups that take it, each with the form in which it does."""
    forms = [array]
    for _ in range(_MAX_OPS_BEFORE_PRODUCT):
        later: dict[ProgramNode, None] = {}
        for form, user in ((each, user) for each in forms for user in each.users):
            if _reads_weights(user):
                yield form, user
            elif is_moving(user) or element_count(user) == element_count(form):
                later[user] = None
        forms = list(later)


def _behind(node: ProgramNode) -> ProgramNode:
    while is_moving(node) and node.inputs:
        node = node.inputs[0].node
    return node


def _sums_over_first_axis(product: ProgramNode, operand: ProgramNode) -> bool:
    """As `x @ w` does with `w`. A convolution sums over its whole kernel."""
    if "conv" in product.instruction.opcode + product.instruction.target:
        return True
    sizes = [size or 0 for size in operand.output.shape or () if size != 1]
    summed = (product.instruction.flops or 0) // (2 * element_count(product) or 1)
    return len(sizes) == 2 and summed == sizes[0]
