"""Which instruction's op has the time of a fusion, or of an instruction that names no op."""

from collections.abc import Callable, Iterator

from tb_opgraph.model.program import Instruction
from tb_opgraph.readers.xla.op_types import PASSING_ON, WRAPPERS, is_product, moving_kind

_REDUCING = frozenset({"reduce", "reduce-window", "scatter", "select-and-scatter", "sort"})
_FREE = PASSING_ON | {"parameter", "constant", "bitcast", "reshape", "broadcast"}
# XLA puts at most a few copies, bitcasts and tuples between two ops.
_MAX_HOPS = 6


def parts_of(instruction: Instruction) -> list[Instruction]:
    """All that its event covers, in order, itself last."""
    return _with_inner(instruction) if instruction.opcode in WRAPPERS else [instruction]


def _with_inner(instruction: Instruction) -> list[Instruction]:
    inner = (each for body in instruction.bodies for each in body.instructions)
    return [*(part for each in inner for part in _with_inner(each)), instruction]


def owner_of(instruction: Instruction) -> Instruction:
    """One of its parts or a neighbour. It names no op only if none is known."""
    return _named_part(instruction) or _served(instruction) or _heaviest(parts_of(instruction))


def _weight(part: Instruction) -> int:
    """How surely it dominates a fusion's time."""
    if part.opcode in WRAPPERS:
        return -1
    if is_product(part) or part.flops or moving_kind(part.opcode):
        return 3
    return 2 if part.opcode in _REDUCING else int(part.opcode not in _FREE)


def _heaviest(parts: list[Instruction]) -> Instruction:
    """The matmul or convolution, else the reduction, else what gives the result."""
    return max(reversed(parts), key=_weight)


def _named_part(instruction: Instruction) -> Instruction | None:
    named = [part for part in parts_of(instruction) if part.op and part.opcode != "parameter"]
    return _heaviest(named) if named else None


def _served(instruction: Instruction) -> Instruction | None:
    """XLA's own copies have no name. They serve their user, else their source, else their loop."""
    # Real work is never given away: a nameless convolution may well feed the optimizer.
    if _is_real_work(instruction):
        return None
    for neighbours in (next_users, lambda each: each.operands, _callers):
        for other in reachable(instruction, neighbours):
            if other.opcode in PASSING_ON or moving_kind(other.opcode):
                continue
            if named := _named_part(other):
                return named
            if _is_real_work(other):
                return None
    return None


def _is_real_work(instruction: Instruction) -> bool:
    return any(is_product(part) or part.target for part in parts_of(instruction))


def _callers(instruction: Instruction) -> list[Instruction]:
    return [instruction.caller] if instruction.caller else []


def next_users(instruction: Instruction) -> list[Instruction]:
    """The result of a fusion is used by what uses the fusion."""
    caller = instruction.caller
    return instruction.users or (caller.users if caller and caller.opcode in WRAPPERS else [])


def reachable(
    start: Instruction, neighbours: Callable[[Instruction], list[Instruction]]
) -> Iterator[Instruction]:
    """The nearest first. The search goes on only through what does no op's work."""
    level = [start]
    for _ in range(_MAX_HOPS):
        level = list(dict.fromkeys(other for each in level for other in neighbours(each)))
        yield from level
        level = [each for each in level if not each.op or each.opcode in PASSING_ON]
