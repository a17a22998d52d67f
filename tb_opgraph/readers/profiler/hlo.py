"""Which op of the framework an XLA instruction works for."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
_HEAVY = 3
_HEAVY_TYPE = re.compile("Conv|MatMul|Einsum|conv_general|dot_general")
_REARRANGING = (b"transpose", b"bitcast", b"reshape", b"copy", b"convert", b"reverse", b"slice")
_NO_WORK = (b"parameter", b"constant")
# These hold their work in a called computation, and are timed as a whole.
_WRAPPERS = (b"fusion", b"async-start", b"call")
# XLA's names for a program's arguments and results, which are no ops of the model.
_BOUNDARY_NAMES = (b"XLA_Args", b"XLA_Retvals")
_MAX_HOPS = 6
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


@dataclass(eq=False, slots=True)
class _Instruction:
    opcode: bytes
    op: NamedOp | None
    sources: list["_Instruction"] = field(default_factory=list)
    # For a fusion that uses it: the instructions inside that do.
    users: list["_Instruction"] = field(default_factory=list)
    # What a fusion or a call holds, with the instruction that gives the result last.
    inner: list["_Instruction"] = field(default_factory=list)
    outer: "_Instruction | None" = None

    @property
    def weight(self) -> int:
        return _WEIGHTS.get(self.opcode, 1)

    def parts(self) -> list["_Instruction"]:
        """All that it computes, itself last."""
        parts, level = [self], self.inner
        for _ in range(_MAX_NESTING):
            parts[:0] = level
            level = list(dict.fromkeys(inner for each in level for inner in each.inner))
        return parts

    def next_users(self) -> list["_Instruction"]:
        return self.users or (self.outer.users if self.outer else [])


class Program:
    """One compiled HLO module."""

    def __init__(self, computations: Sequence[Any]) -> None:
        messages = [each for body in computations for each in body.instructions]
        # Some instructions of an op lack its type.
        types = {each.metadata.op_name: t for each in messages if (t := each.metadata.op_type)}
        self._by_name = {
            text(each.name): _Instruction(each.opcode, _op_of(each, types)) for each in messages
        }
        self._by_kernel = {kernel_spelling(name): name for name in self._by_name}
        bodies = {body.id: body for body in computations}
        # A computation comes after those that it calls.
        for body in computations:
            self._link(body, bodies)

    def _link(self, body: Any, bodies: Mapping[int, Any]) -> None:
        # Newer versions keep the computation's id in the upper half of some instruction ids.
        by_id = {each.id & 0xFFFFFFFF: self._by_name[text(each.name)] for each in body.instructions}
        for message in body.instructions:
            instruction = self._by_name[text(message.name)]
            called = message.called_computation_ids if message.opcode in _WRAPPERS else ()
            parameters = {}
            for each in (
                each for key in called if key in bodies for each in bodies[key].instructions
            ):
                inner = self._by_name[text(each.name)]
                instruction.inner.append(inner)
                inner.outer = instruction
                if each.opcode == b"parameter":
                    parameters[each.parameter_number] = inner
            for position, operand in enumerate(message.operand_ids):
                if source := by_id.get(operand & 0xFFFFFFFF):
                    instruction.sources.append(source)
                    inside = parameters[position].users if position in parameters else []
                    source.users += inside or [instruction]

    def op_names(self) -> set[str]:
        return {each.op[0] for each in self._by_name.values() if each.op}

    def instruction_of_kernel(self, kernel: str) -> str | None:
        return self._by_kernel.get(kernel_spelling(kernel))

    def attribute(self, name: str) -> Attribution | None:
        instruction = self._by_name.get(name)
        owner = instruction and (_owner(instruction) or _served_op(instruction))
        if not instruction or not owner:
            return None
        ops = dict.fromkeys(part.op for part in instruction.parts())
        return Attribution(owner, tuple(op for op in ops if op and op != owner))


def _op_of(message: Any, types: Mapping[bytes, bytes]) -> NamedOp | None:
    name = message.metadata.op_name
    if not name or name in _BOUNDARY_NAMES or message.opcode in _NO_WORK:
        return None
    # XLA lists the names of instructions that it merged, with ";" between them.
    return framework_op(text(name).partition(";")[0], text(types.get(name, b"")))


def _owner(instruction: _Instruction) -> NamedOp | None:
    """The matmul or convolution, else the reduction, else the op that gives the result."""
    parts = instruction.parts()[::-1]
    heaviest = max(parts, key=lambda part: (part.weight, part.op is not None))
    if heaviest.weight == _HEAVY and not heaviest.op and (op := _op_behind_rewrite(heaviest)):
        return op
    named = max((part for part in parts if part.op), key=lambda part: part.weight, default=None)
    return named.op if named else None


def _op_behind_rewrite(heavy: _Instruction) -> NamedOp | None:
    """A rewritten convolution loses its name, which stays on the transpose of its result."""
    for user in _reachable(heavy, _Instruction.next_users):
        if user.op and user.opcode in _REARRANGING and _HEAVY_TYPE.search(user.op[1]):
            return user.op
    return None


def _served_op(instruction: _Instruction) -> NamedOp | None:
    """XLA's own copies have no name. They serve their user, else their source."""
    # Real work is never given away: a nameless convolution may well feed the optimizer.
    if _is_heavy(instruction):
        return None
    for neighbours in (_Instruction.next_users, lambda each: each.sources):
        for other in _reachable(instruction, neighbours):
            if (op := _owner(other)) or _is_heavy(other):
                return op
    return None


def _is_heavy(instruction: _Instruction) -> bool:
    parts = instruction.parts()
    return any(part.weight == _HEAVY or part.opcode == b"custom-call" for part in parts)


def _reachable(
    start: _Instruction, neighbours: Callable[[_Instruction], list[_Instruction]]
) -> Iterator[_Instruction]:
    """The nearest first. The search goes on only through instructions without a name."""
    level = [start]
    for _ in range(_MAX_HOPS):
        level = list(dict.fromkeys(other for each in level for other in neighbours(each)))
        yield from level
        level = [each for each in level if not each.op]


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
