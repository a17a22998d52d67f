"""The compiled programs of a profile, and the op that each timed instruction works for."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tb_opgraph.frameworks.xla.op_types import UNNAMED_INSTRUCTION
from tb_opgraph.frameworks.xla.ownership import owner_of, parts_of
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.program import Instruction, NamedOp, Program
from tb_opgraph.readers.profiler.hlo_module import read_program

_PROGRAM_NAME = re.compile(r"(.*)\((-?\d+)\)")


@dataclass(frozen=True, slots=True)
class Attribution:
    owner: NamedOp
    members: tuple[NamedOp, ...] = ()
    instruction: Instruction | None = None


def kernel_spelling(instruction: str) -> str:
    """The name of the GPU kernel that XLA generates for an instruction."""
    return re.sub(r"[.\-]", "_", instruction.removesuffix(".kd"))


class ProgramIndex:
    """Finds a program's instructions by what an event says of them."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._by_kernel: dict[str, str] = {}

    def op_names(self) -> set[str]:
        instructions = self.program.instructions.values()
        return {each.op.name for each in instructions if each.op and each.opcode != "parameter"}

    def instruction_of_kernel(self, kernel: str) -> str | None:
        self._by_kernel = self._by_kernel or {
            kernel_spelling(name): name for name in self.program.instructions
        }
        return self._by_kernel.get(kernel_spelling(kernel))

    def attribute(self, name: str) -> Attribution | None:
        instruction = self.program.instructions.get(name)
        if instruction is None:
            return None
        owner = owner_of(instruction).op or NamedOp(name, UNNAMED_INSTRUCTION)
        ops = dict.fromkeys(part.op for part in parts_of(instruction))
        return Attribution(owner, tuple(op for op in ops if op and op != owner), instruction)


class Programs:
    """The modules of a profile. It also holds those that ran earlier, so each is parsed on use."""

    def __init__(self) -> None:
        self._serialized: dict[tuple[str, str], bytes] = {}
        self._parsed: dict[tuple[str, str], ProgramIndex | None] = {}
        self._found: dict[tuple[str, str], ProgramIndex | None] = {}

    def add(self, title: str, serialized: bytes) -> None:
        self._serialized[split_program_title(title)] = serialized

    def __bool__(self) -> bool:
        return bool(self._serialized)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Each one's module name and program id."""
        return iter(self._serialized)

    def find(self, module: str, program_id: str) -> ProgramIndex | None:
        if (module, program_id) not in self._found:
            named = [key for key in self._serialized if key[0] == module or not module]
            matches = [key for key in named if _may_be_same_id(key[1], program_id)]
            # Two compilations of one function share their name and reuse instruction names.
            self._found[module, program_id] = self._parse(*matches) if len(matches) == 1 else None
        return self._found[module, program_id]

    def used(self) -> list[Program]:
        """Those that an event named."""
        return [index.program for index in self._parsed.values() if index]

    def _parse(self, key: tuple[str, str]) -> ProgramIndex | None:
        if key not in self._parsed:
            program = read_program(self._serialized[key])
            self._parsed[key] = ProgramIndex(program) if program else None
        return self._parsed[key]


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
