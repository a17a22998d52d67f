"""Which instruction each kernel of a command buffer works for.

XLA replays a stretch of a program as one CUDA graph, and the profile books all its kernels to that
graph. A library's kernel has the library's name, and equal fusions share the kernel of one of them.
But the kernels run in the order of the program's schedule:

    kernels    memset  nvjet_128x160  loop_tanh_fusion  memset  nvjet_128x160  loop_tanh_fusion
    schedule   custom-call.1          loop_tanh_fusion  custom-call.2          loop_tanh_fusion.1
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from tb_opgraph.model.kernel_names import PRODUCT_KERNELS, kernel_kind
from tb_opgraph.model.program import Computation, Instruction
from tb_opgraph.readers.xla.op_types import is_product, moving_kind
from tb_opgraph.readers.xla.ownership import parts_of
from tb_opgraph.readers.xla.programs import ProgramIndex

COMMAND_BUFFER = "command_buffer"


class Schedule:
    """Is told what ran, in order, and so knows where in the program the next buffer begins."""

    def __init__(self, index: ProgramIndex, entry: Computation) -> None:
        self._index, self._order = index, list(_in_order(entry))
        self._places = {each.name: place for place, each in enumerate(self._order)}
        self._shapes = list(map(_shape_of_code, self._order))
        self._next = 0
        self._known: dict[tuple[str, ...], list[int | None]] = {}

    def ran_alone(self, instruction: str) -> None:
        self._next = self._places.get(instruction, self._next - 1) + 1

    def instructions_of(self, buffer: str, kernels: Sequence[str]) -> list[str | None]:
        if (key := (buffer, *kernels)) not in self._known:
            self._known[key] = self._match(kernels)
        places = self._known[key]
        self._next = max((each for each in places if each is not None), default=self._next - 1) + 1
        return [None if place is None else self._order[place].name for place in places]

    def _match(self, kernels: Sequence[str]) -> list[int | None]:
        named = (self._places.get(self._index.instruction_of_kernel(k) or "") for k in kernels)
        generated = {row: self._shapes[at] for row, at in enumerate(named) if at is not None}
        wanted, start = list(generated.values()), self._next
        if not any(map(_calls_library, self._order[start:])) and not wanted:
            start = 0  # The program runs again.
        kinds = set(wanted)
        places = [place for place, shape in enumerate(self._shapes) if shape in kinds]
        shapes = [self._shapes[place] for place in places]
        offsets = sorted(range(len(places)), key=lambda offset: places[offset] < start)
        fits = (at for at in offsets if shapes[at : at + len(wanted)] == wanted)
        found: list[int | None] = [None] * len(kernels)
        if (offset := next(fits, None)) is None and wanted:
            return found
        anchors = list(zip(generated, places[offset:], strict=False))
        before = start - 1 if not anchors or start <= anchors[0][1] else -1
        ends = (-1, before), *anchors, (len(kernels), len(self._order))
        for (row, place), (next_row, next_place) in pairwise(ends):
            calls = [at for at in range(place + 1, next_place) if _calls_library(self._order[at])]
            between = kernels[row + 1 : next_row]
            # Only a part of the calls before the first fusion, or after the last, is in the buffer.
            count = max(sum(map(_is_main, between)), 1)
            if next_row == len(kernels):
                calls = calls[:count]
            elif row < 0:
                calls = calls[-count:]
            found[row + 1 : next_row] = _shared_out(between, calls)
        for row, place in anchors:
            found[row] = place
        return found


def _in_order(body: Computation) -> Iterator[Instruction]:
    for each in body.instructions:
        if each.opcode != "fusion":
            for inner in each.bodies:
                yield from _in_order(inner)
        yield each


def _shape_of_code(instruction: Instruction) -> Hashable:
    """Equal for instructions that can share a kernel."""
    return tuple((part.opcode, tuple(part.outputs)) for part in parts_of(instruction)[:-1]) or (
        instruction.opcode,
        tuple(instruction.outputs),
    )


def _calls_library(instruction: Instruction) -> bool:
    """cuDNN can run a whole fusion. One that XLA generated itself is matched by its name."""
    if instruction.opcode == "fusion":
        return any(is_product(part) for part in parts_of(instruction))
    return bool(instruction.target) or moving_kind(instruction.opcode) == "collective"


def _is_main(kernel: str) -> bool:
    return kernel_kind(kernel) in PRODUCT_KERNELS or kernel_kind(kernel) == "collective"


def _shared_out(kernels: Sequence[str], calls: Sequence[int]) -> list[int | None]:
    """Each call has one main kernel. A fill comes before it, and a reduction after it."""
    if len(calls) != 1 and (not calls or len(calls) != sum(map(_is_main, kernels))):
        return [None] * len(kernels)
    found: list[int | None] = []
    begun = 0
    for kernel in kernels:
        begun += _is_main(kernel)
        call = begun if kernel_kind(kernel) == "copy" else max(begun - 1, 0)
        is_own = not kernel.lower().startswith("memcpy")
        found.append(calls[min(call, len(calls) - 1)] if is_own else None)
    return found
