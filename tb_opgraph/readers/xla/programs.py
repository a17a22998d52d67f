"""The compiled programs of a profile, and the op that each timed instruction works for."""

import base64
import re
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.program import Instruction, NamedOp, Program
from tb_opgraph.readers.xla.module import read_op_names, read_program
from tb_opgraph.readers.xla.op_types import UNNAMED_INSTRUCTION
from tb_opgraph.readers.xla.ownership import owner_of, parts_of

_PROGRAM_NAME = re.compile(r"(.*)\((-?\d+)\)")


class Attribution(Struct, frozen=True):
    owner: NamedOp
    members: tuple[NamedOp, ...] = ()
    instruction: Instruction | None = None


def kernel_spelling(instruction: str) -> str:
    """The name of the GPU kernel that XLA generates for an instruction."""
    return re.sub(r"[.\-]", "_", instruction.removesuffix(".kd"))


class ProgramIndex:
    """Finds a program's instructions by what an event says of them. It is parsed on first use."""

    def __init__(self, serialized: bytes) -> None:
        self._serialized = serialized

    @cached_property
    def program(self) -> Program | None:
        return read_program(self._serialized)

    @cached_property
    def _by_kernel(self) -> dict[str, str]:
        return {kernel_spelling(n): n for n in (self.program.instructions if self.program else ())}

    def op_names(self) -> set[str]:
        return read_op_names(self._serialized)

    def instruction_of_kernel(self, kernel: str) -> str | None:
        return self._by_kernel.get(kernel_spelling(kernel))

    def attribute(self, name: str) -> Attribution | None:
        instruction = self.program.instructions.get(name) if self.program else None
        if instruction is None:
            return None
        owner = owner_of(instruction).op or NamedOp(name, UNNAMED_INSTRUCTION)
        ops = dict.fromkeys(part.op for part in parts_of(instruction))
        return Attribution(owner, tuple(op for op in ops if op and op != owner), instruction)


class Programs:
    """The modules of a profile. It also holds those that ran earlier."""

    def __init__(self) -> None:
        self._all: dict[tuple[str, str], ProgramIndex] = {}
        self._found: dict[tuple[str, str], ProgramIndex | None] = {}

    def add(self, title: str, serialized: bytes) -> None:
        self._all[split_program_title(title)] = ProgramIndex(serialized)

    def __bool__(self) -> bool:
        return bool(self._all)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Each one's module name and program id."""
        return iter(self._all)

    def find(self, module: str, program_id: str) -> ProgramIndex | None:
        if (module, program_id) not in self._found:
            named = [key for key in self._all if key[0] == module or not module]
            matches = [self._all[key] for key in named if _may_be_same_id(key[1], program_id)]
            # Two compilations of one function share their name and reuse instruction names.
            self._found[module, program_id] = matches[0] if len(matches) == 1 else None
        return self._found[module, program_id]

    def used(self) -> list[Program]:
        """Those that an event named."""
        found = dict.fromkeys(self._found.values())
        return [index.program for index in found if index and index.program]


def noted_program(notes: CaptureNotes) -> Program | None:
    """The step's program, which a capture of JAX logs. None if it is missing or damaged."""
    try:
        return read_program(base64.b64decode(str(notes.details.get("program", ""))))
    except ValueError:
        return None


def split_program_title(title: str) -> tuple[str, str]:
    """Module name and program id of "jit_step(17)"."""
    match = _PROGRAM_NAME.fullmatch(title)
    return (match[1], match[2]) if match else (title, "")


def _may_be_same_id(first: str, second: str) -> bool:
    try:
        return (int(first) - int(second)) % (1 << 64) == 0
    except ValueError:
        return True
