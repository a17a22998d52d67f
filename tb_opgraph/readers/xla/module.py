"""An HloProto as a `Program`."""

import re
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from google.protobuf.message import DecodeError

from tb_opgraph.model.graph import Output
from tb_opgraph.model.program import (
    Buffer,
    Computation,
    Instruction,
    MemoryPlan,
    NamedOp,
    Program,
    StackFrame,
)
from tb_opgraph.readers.xla.flops import flops_of
from tb_opgraph.readers.xla.names import framework_op, is_jax_program
from tb_opgraph.readers.xla.op_names import mend_op_names
from tb_opgraph.readers.xla.op_types import CONTROL_FLOW, WRAPPERS
from tb_opgraph.readers.xplane.schema import (
    BufferAssignment,
    HloProto,
    NamesProto,
    Shape,
    each_text,
    text,
)

_DTYPES = {
    1: "bool", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "uint8", 7: "uint16", 8: "uint32",
    9: "uint64", 10: "float16", 11: "float32", 12: "float64", 15: "complex64", 16: "bfloat16",
    18: "complex128", 19: "float8_e5m2", 20: "float8_e4m3fn", 21: "int4", 22: "uint4",
    23: "float8_e4m3b11fnuz", 24: "float8_e5m2fnuz", 25: "float8_e4m3fnuz", 26: "int2",
    27: "uint2", 28: "float8_e4m3", 29: "float8_e3m4", 32: "float4_e2m1fn", 33: "float8_e8m0fnu",
}  # fmt: skip
_TUPLE = 13
# XLA's names for a program's arguments and results, which are no ops of the model.
_BOUNDARY_NAMES = (b"XLA_Args", b"XLA_Retvals")
# Newer versions keep the computation's id in the upper half of an instruction's.
_LOCAL_ID = 0xFFFFFFFF
_TRIP_COUNT = re.compile(rb'"known_trip_count":\s*\{\s*"n":\s*"?(\d{1,18})')
# Real programs nest a few levels. Each pass over a program recurses this deep.
_MAX_NESTING = 64


def read_program(serialized: bytes) -> Program | None:
    """None if it is damaged or empty."""
    try:
        program = _ModuleReader(HloProto.FromString(serialized)).read()
    except DecodeError:
        return None
    if program is not None:
        mend_op_names(program)
    return program


def read_op_names(serialized: bytes) -> set[str]:
    """Many times as fast as reading the program. Some are the names of its arguments."""
    try:
        names = NamesProto.FromString(serialized).module.computations.instructions.metadata.op_names
    except DecodeError:
        return set()
    return {op.name for name in set(names[:]) if (op := _named_op({}, name))}


def _named_op(types: Mapping[bytes, bytes], name: bytes) -> NamedOp | None:
    if not name or name in _BOUNDARY_NAMES:
        return None
    # XLA lists the names of instructions that it merged, with ";" between them.
    return framework_op(text(name).partition(";")[0], text(types.get(name, b"")))


class _ModuleReader:
    def __init__(self, proto: Any) -> None:
        self._proto = proto
        module = proto.module
        self._unread = {body.id: body for body in module.computations if body.instructions}
        self._schedule = {each.key: each.value for each in module.schedule.sequences}
        # TensorFlow's frames are its own, and not the user's.
        self._has_frames = is_jax_program(text(module.name))
        self._frames = _stack_frames(module.stack_frame_index) if self._has_frames else {}
        self._by_name: dict[str, Instruction] = {}
        self._by_id: dict[int, Instruction] = {}
        # Some instructions of an op lack its type.
        types = {
            each.metadata.op_name: op_type
            for body in module.computations
            for each in body.instructions
            if (op_type := each.metadata.op_type)
        }
        self._outputs, self._op = cache(_outputs), cache(partial(_named_op, types))
        self._lone_frame = cache(lambda file, line: StackFrame(text(file), line))

    def read(self) -> Program | None:
        module = self._proto.module
        if not self._unread:
            return None
        key = module.entry_computation_id
        entry = self._computation(key if key and key in self._unread else [*self._unread][-1], None)
        # A copy or a transpose of an argument takes on the argument's name.
        arguments = {each.op for each in entry.instructions if each.opcode == "parameter"}
        for each in self._by_name.values():
            is_argument = each.opcode == "parameter" and each.caller is None
            if not is_argument and (each.op in arguments or each.opcode == "parameter"):
                each.op = None
        plan = partial(_memory_plan, self._proto.buffer_assignment, self._by_id, self._by_name)
        return Program(text(module.name), entry, self._by_name, plan)

    def _computation(self, key: int, caller: Instruction | None, depth: int = 0) -> Computation:
        """Each is read once, so one that is said to call itself ends there."""
        body = self._unread.pop(key)
        local: dict[int, Instruction] = {}
        for message in self._in_order(body):
            instruction = self._instruction(message, local, caller)
            if instruction.opcode in WRAPPERS or instruction.opcode in CONTROL_FLOW:
                instruction.bodies = [
                    self._computation(called, instruction, depth + 1)
                    for called in message.called_computation_ids
                    if called in self._unread and depth < _MAX_NESTING
                ]
            _add_as_user(instruction)
            local[message.id & _LOCAL_ID] = self._by_id[message.id] = instruction
            self._by_name[instruction.name] = instruction
        return Computation([*local.values()], local.get(body.root_id & _LOCAL_ID, instruction))

    def _in_order(self, body: Any) -> list[Any]:
        ids = self._schedule[body.id].instruction_ids if body.id in self._schedule else ()
        places = {key & _LOCAL_ID: place for place, key in enumerate(ids)}
        return sorted(body.instructions, key=lambda each: places.get(each.id & _LOCAL_ID, -1))

    def _instruction(
        self, message: Any, earlier: Mapping[int, Instruction], caller: Instruction | None
    ) -> Instruction:
        metadata, opcode = message.metadata, text(message.opcode)
        instruction = Instruction(
            text(message.name),
            opcode,
            None if opcode == "constant" else self._op(metadata.op_name),
            self._outputs(message.shape),
            [each for key in message.operand_ids if (each := earlier.get(key & _LOCAL_ID))],
            caller=caller,
            index=message.parameter_number or message.tuple_index,
            frame=self._frames.get(metadata.stack_frame_id),
        )
        if self._has_frames and instruction.frame is None and metadata.source_file:
            instruction.frame = self._lone_frame(metadata.source_file, metadata.source_line)
        if opcode == "parameter" and caller is None and len(instruction.outputs) == 1:
            # A further entry counts the replicas of each part.
            parts = message.sharding.tile_assignment_dimensions
            axes = len(instruction.outputs[0].shape or ())
            instruction.shards = tuple(max(each, 1) for each in parts[:axes])
        elif opcode == "while":
            known = _TRIP_COUNT.search(self._config(message))
            instruction.turns = int(known[1]) if known else None
        elif opcode in ("dot", "convolution", "custom-call"):
            instruction.target = text(message.custom_call_target)
            instruction.flops = flops_of(instruction, message, self._config(message))
        return instruction

    def _config(self, message: Any) -> bytes:
        """Newer versions keep it in a table of the module."""
        payload, table = message.backend_config_payload, self._proto.module.payloads
        if payload.WhichOneof("choice") == "id" and 0 <= payload.id < len(table):
            return bytes(table[payload.id])
        return bytes(payload.value or message.backend_config)


def _add_as_user(instruction: Instruction) -> None:
    opened = instruction.bodies if instruction.opcode in WRAPPERS else ()
    inside = {
        each.index: each.users
        for body in opened
        for each in body.instructions
        if each.opcode == "parameter"
    }
    for position, operand in enumerate(instruction.operands):
        operand.users += inside.get(position) or [instruction]


def _outputs(serialized: bytes) -> tuple[Output, ...]:
    shape = Shape.FromString(serialized)
    return tuple(
        Output(_DTYPES[each.element_type], tuple(each.dimensions))
        if each.element_type in _DTYPES
        else Output(None, None)
        for each in (shape.tuple_shapes if shape.element_type == _TUPLE else [shape])
    )


def _stack_frames(index: Any) -> dict[int, StackFrame]:
    """All ids count from 1, and a caller comes before what it calls."""
    files = dict(enumerate(each_text(index.file_names[:]), 1))
    functions = dict(enumerate(each_text(index.function_names[:]), 1))
    places = dict(enumerate(index.file_locations, 1))
    frames: dict[int, StackFrame] = {}
    for key, frame in enumerate(index.stack_frames, 1):
        place = places.get(frame.file_location_id)
        if place is not None and place.file_name_id in files:
            frames[key] = StackFrame(
                files[place.file_name_id],
                place.line,
                functions.get(place.function_name_id),
                frames.get(frame.parent_frame_id),
                place.column,
            )
    return frames


def _memory_plan(
    serialized: bytes, by_id: Mapping[int, Instruction], by_name: Mapping[str, Instruction]
) -> MemoryPlan:
    try:
        assignment = BufferAssignment.FromString(serialized)
    except DecodeError:
        return MemoryPlan()
    defined = {each.id: each.defined_at for each in assignment.logical_buffers}
    buffers, total = [], 0
    for number, block in enumerate(assignment.allocations):
        # Constants are part of the code. Another color is another memory, such as the host's.
        if block.is_constant or block.is_thread_local or block.color:
            continue
        total += block.size
        for each in block.assigned:
            if (at := defined.get(each.logical_buffer_id)) is None:
                continue
            instruction = by_name.get(text(at.instruction_name)) or by_id.get(at.instruction_id)
            # A tuple has a buffer of its own, for the addresses of its elements.
            if instruction is not None and (at.shape_index or len(instruction.outputs) == 1):
                port = at.shape_index[0] if at.shape_index else 0
                buffers.append(Buffer(instruction, port, each.size, (number, each.offset)))
    return MemoryPlan(buffers, total)
