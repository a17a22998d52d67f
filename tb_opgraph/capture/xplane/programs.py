"""A profile holds every XLA program of the process. This takes their data and files out."""

from typing import Any

from tb_opgraph.readers.protos import declare_messages

# Fields that are not declared are kept as they are.
_Program = declare_messages(
    {
        "Program": "Module module 1",
        "Module": "bytes name 1, Computation* computations 3, bytes stack_frame_index 17",
        "Computation": "bytes name 1, Instruction* instructions 2",
        "Instruction": "bytes name 1, bytes opcode 2, Shape shape 3, Origin origin 7,"
        "bytes literal 8",
        "Shape": "int64 element_type 2, int64* dimensions 3, bytes* tuple_shapes 4",
        "Origin": "bytes source_file 3",
    }
)["Program"]


def redact_programs(planes: Any, *, keep_sources: bool) -> None:
    for plane in (plane for plane in planes if plane.name == b"/host:metadata"):
        ids = {entry.key for entry in plane.stat_metadata if entry.value.name == b"Hlo Proto"}
        stats = (stat for entry in plane.event_metadata for stat in entry.value.stats)
        for stat in (stat for stat in stats if stat.metadata_id in ids):
            stat.bytes_value = redacted_program(stat.bytes_value, keep_sources)


def redacted_program(data: bytes, keep_sources: bool) -> bytes:
    """A constant keeps its value only if it is a single number."""
    program = _Program.FromString(data)
    if not keep_sources:
        program.module.ClearField("stack_frame_index")
    for computation in program.module.computations:
        for instruction in computation.instructions:
            if instruction.origin.source_file and not keep_sources:
                instruction.origin.ClearField("source_file")
            shape = instruction.shape
            if instruction.literal and (shape.dimensions or shape.tuple_shapes):
                instruction.ClearField("literal")
    return bytes(program.SerializeToString())
