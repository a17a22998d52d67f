"""Which op of the framework an XLA instruction works for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from tb_opgraph.readers.profiler.schema import HloProto, text

# Name and type.
NamedOp = tuple[str, str]

# Opcodes by how surely they dominate a fusion's time.
_WEIGHTS = {
    b"dot": 3, b"convolution": 3, b"ragged-dot": 3, b"scaled-dot": 3,
    b"reduce": 2, b"reduce-window": 2, b"scatter": 2, b"select-and-scatter": 2, b"sort": 2,
    b"bitcast": 0, b"reshape": 0, b"broadcast": 0, b"tuple": 0, b"get-tuple-element": 0,
}  # fmt: skip
_NO_WORK = (b"parameter", b"constant")
# These hold their work in a called computation, and are timed as a whole.
_WRAPPERS = (b"fusion", b"async-start", b"call")
# XLA's names for a program's arguments and results, which are no ops of the model.
_BOUNDARY_NAMES = (b"XLA_Args", b"XLA_Retvals")
_MAX_HOPS = 4
_MAX_NESTING = 8
_JAX_WRAPPER = re.compile(r"(?:^|(?<=/))(?:p?jit|pmap|xla_computation)\([^/]*\)/")
_JAX_PARAMETERS = re.compile(r"\[.*", re.DOTALL)
_PROGRAM_NAME = re.compile(r"(.*)\((-?\d+)\)")


@dataclass(frozen=True, slots=True)
class Attribution:
    owner: NamedOp
    members: tuple[NamedOp, ...] = ()


def framework_op(name: str, op_type: str = "") -> NamedOp:
    """JAX names an op "jit(f)/jvp(dense)/dot_general[...]", and its type is the last part."""
    if not _JAX_WRAPPER.match(name):
        return name, op_type
    path, slash, primitive = _JAX_PARAMETERS.sub("", _JAX_WRAPPER.sub("", name)).rpartition("/")
    return path + slash + primitive, op_type or primitive


def kernel_spelling(instruction: str) -> str:
    """The name of the GPU kernel that XLA generates for an instruction."""
    return re.sub(r"[.\-]", "_", instruction.removesuffix(".kd"))


class Program:
    """One compiled HLO module."""

    def __init__(self, computations: Sequence[Any]) -> None:
        self._bodies = {body.id: list(body.instructions) for body in computations}
        self._by_name: dict[str, tuple[int, Any]] = {}
        # Instruction ids are unique within a computation, and only in some versions beyond it.
        self._by_id: dict[tuple[int, int], Any] = {}
        self._users: dict[tuple[int, int], list[Any]] = {}
        types: dict[bytes, bytes] = {}
        for body, instructions in self._bodies.items():
            for instruction in instructions:
                self._by_name[text(instruction.name)] = body, instruction
                self._by_id[body, _local(instruction.id)] = instruction
                for operand in instruction.operand_ids:
                    self._users.setdefault((body, _local(operand)), []).append(instruction)
                if instruction.metadata.op_type:
                    types[instruction.metadata.op_name] = instruction.metadata.op_type
        self._types = types
        self._by_kernel = {kernel_spelling(name): name for name in self._by_name}

    def op_names(self) -> set[str]:
        return {op[0] for _, each in self._by_name.values() if (op := self._op(each))}

    def instruction_of_kernel(self, kernel: str) -> str | None:
        return self._by_kernel.get(kernel_spelling(kernel))

    def attribute(self, name: str) -> Attribution | None:
        if name not in self._by_name:
            return None
        body, instruction = self._by_name[name]
        parts = self._named_parts(instruction)
        if parts:
            owner = _owner(parts)
            return Attribution(owner, tuple(dict.fromkeys(op for _, op in parts if op != owner)))
        served = next(self._neighbours_ops(body, instruction), None)
        return Attribution(served) if served else None

    def _op(self, instruction: Any) -> NamedOp | None:
        name = instruction.metadata.op_name
        if not name or name in _BOUNDARY_NAMES or instruction.opcode in _NO_WORK:
            return None
        # XLA lists the names of instructions that it merged, with ";" between them.
        return framework_op(text(name).partition(";")[0], text(self._types.get(name, b"")))

    def _named_parts(self, instruction: Any) -> list[tuple[int, NamedOp]]:
        """Weight and op of what the instruction computes, with its own op last."""
        parts: list[tuple[int, NamedOp]] = []
        seen: set[int] = set()
        level = [instruction]
        for _ in range(_MAX_NESTING):
            parts[:0] = [(_WEIGHTS.get(i.opcode, 1), op) for i in level if (op := self._op(i))]
            called = {c for i in level if i.opcode in _WRAPPERS for c in i.called_computation_ids}
            level = [inner for c in sorted(called - seen) for inner in self._bodies.get(c, ())]
            seen |= called
        return parts

    def _neighbours_ops(self, body: int, instruction: Any) -> Iterator[NamedOp]:
        """XLA's own copies have no name. They serve their user, else their source."""

        def users(each: Any) -> list[Any]:
            return self._users.get((body, _local(each.id)), [])

        def sources(each: Any) -> list[Any]:
            found = (self._by_id.get((body, _local(operand))) for operand in each.operand_ids)
            return [source for source in found if source is not None]

        for neighbours in (users, sources):
            level = [instruction]
            for _ in range(_MAX_HOPS):
                level = list({n.id: n for each in level for n in neighbours(each)}.values())
                yield from (_owner(parts) for n in level if (parts := self._named_parts(n)))


def _local(instruction_id: int) -> int:
    """Newer versions keep the computation's id in the upper half of some instruction ids."""
    return instruction_id & 0xFFFFFFFF


def _owner(parts: Sequence[tuple[int, NamedOp]]) -> NamedOp:
    """The matmul or convolution, else the reduction, else the op that gives the result."""
    return max(reversed(parts), key=lambda part: part[0])[1]


class Programs:
    """The modules of a profile. It also holds those that ran earlier, so each is parsed on use."""

    def __init__(self) -> None:
        self._serialized: dict[tuple[str, str], bytes] = {}
        self._found: dict[tuple[str, str], Program | None] = {}

    def add(self, title: str, serialized: bytes) -> None:
        self._serialized[split_program_title(title)] = serialized

    def __bool__(self) -> bool:
        return bool(self._serialized)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Each one's module name and program id."""
        return iter(self._serialized)

    def find(self, module: str, program_id: str) -> Program | None:
        if (module, program_id) not in self._found:
            self._found[module, program_id] = self._parse(module, program_id)
        return self._found[module, program_id]

    def _parse(self, module: str, program_id: str) -> Program | None:
        named = [key for key in self._serialized if key[0] == module or not module]
        matches = [key for key in named if _may_be_same_id(key[1], program_id)]
        # Two compilations of one function share their name and reuse instruction names.
        if len(matches) != 1:
            return None
        try:
            return Program(HloProto.FromString(self._serialized[matches[0]]).module.computations)
        except DecodeError:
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
