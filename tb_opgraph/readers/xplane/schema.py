"""The fields of XSpace and HloProto that are read. TensorBoard ships neither schema.

Text is declared as bytes, so that a name that is not UTF-8 does not fail the whole file.
"""

from tb_opgraph.readers.protos import declare_messages

_FIELDS = {
    "XSpace": "bytes* planes 1, bytes* errors 2, bytes* warnings 3, bytes* hostnames 4",
    "XPlane": "int64 id 1, bytes name 2, bytes* lines 3, EventColumns event_columns 4,"
    "StatEntry* stat_metadata 5, XStat* stats 6",
    # Protobuf merges the entries of a field that is declared single. That makes a column of each
    # of their fields, which Python gets in one call, and not with three objects for each entry.
    "EventColumns": "int64* keys 1, EventValues values 2",
    "EventValues": "bytes* names 2, XStat* stats 5",
    "EventTable": "bytes* lines 3, EventEntry* entries 4",
    "EventEntry": "int64 key 1, XEventMetadata value 2",
    "StatEntry": "int64 key 1, XStatMetadata value 2",
    "XEventMetadata": "bytes name 2, bytes display_name 4, XStat* stats 5",
    "XStatMetadata": "bytes name 2",
    "XLine": "int64 id 1, bytes name 2, int64 timestamp_ns 3, XEvent* events 4,"
    "bytes display_name 11",
    "XEvent": "int64 metadata_id 1, int64| offset_ps 2, int64| num_occurrences 5,"
    "int64 duration_ps 3, XStat* stats 4",
    # Unsigned values are read as signed: one stat can be written both ways in one file.
    "XStat": "int64 metadata_id 1, double| double_value 2, int64| uint64_value 3,"
    "int64| int64_value 4, bytes| str_value 5, bytes| bytes_value 6, int64| ref_value 7",
    # Parts that are parsed only on demand, or once for all that are equal, are declared as bytes.
    "HloProto": "HloModule module 1, bytes buffer_assignment 3",
    "HloModule": "bytes name 1, HloComputation* computations 3, int64 entry_computation_id 6,"
    "HloSchedule schedule 7, StackFrameIndex stack_frame_index 17, bytes* payloads 22",
    "HloComputation": "HloInstruction* instructions 2, int64 id 5, int64 root_id 6",
    "HloInstruction": "bytes name 1, bytes opcode 2, bytes shape 3, OpMetadata metadata 7,"
    "int64 parameter_number 9, int64 tuple_index 13, Window window 15,"
    "ConvolutionDimensions convolution 16, bytes custom_call_target 28, DotDimensions dot 30,"
    "OpSharding sharding 40,"
    "int64 id 35, int64* operand_ids 36, int64* called_computation_ids 38,"
    "bytes backend_config 43, Payload backend_config_payload 99",
    # The same messages with their lists declared single, for a column of all op names.
    "NamesProto": "NamesModule module 1",
    "NamesModule": "NamesComputation computations 3",
    "NamesComputation": "NamesInstruction instructions 2",
    "NamesInstruction": "OpNames metadata 7",
    "OpNames": "bytes* op_names 2",
    "Payload": "bytes| value 1, int64| id 2",
    "OpMetadata": "bytes op_type 1, bytes op_name 2, bytes source_file 3, int32 source_line 4,"
    "int32 stack_frame_id 15",
    "Shape": "int32 element_type 2, int64* dimensions 3, Shape* tuple_shapes 4",
    "Window": "WindowDimension* dimensions 1",
    "WindowDimension": "int64 size 1, int64 padding_low 3, int64 window_dilation 5,"
    "int64 base_dilation 6",
    "ConvolutionDimensions": "int64 kernel_input_feature 3, int64 kernel_output_feature 4,"
    "int64* input_spatial 11, int64* output_spatial 12",
    "DotDimensions": "int64* lhs_contracting 1",
    "HloSchedule": "SequenceEntry* sequences 1",
    "SequenceEntry": "int64 key 1, InstructionSequence value 2",
    "InstructionSequence": "int64* instruction_ids 1",
    "StackFrameIndex": "bytes* file_names 1, bytes* function_names 2,"
    "FileLocation* file_locations 3, StackFrame* stack_frames 4",
    "FileLocation": "int32 file_name_id 1, int32 function_name_id 2, int32 line 3,int32 column 4",
    "OpSharding": "int64* tile_assignment_dimensions 3",
    "StackFrame": "int32 file_location_id 1, int32 parent_frame_id 2",
    "BufferAssignment": "LogicalBuffer* logical_buffers 1, BufferAllocation* allocations 3",
    "LogicalBuffer": "int64 id 1, BufferLocation defined_at 3",
    "BufferLocation": "bytes instruction_name 2, int64* shape_index 3, int64 instruction_id 4",
    "BufferAllocation": "int64 size 2, bool is_thread_local 3, int64 color 8,"
    "AssignedBuffer* assigned 9, bool is_constant 12",
    "AssignedBuffer": "int64 logical_buffer_id 1, int64 offset 2, int64 size 3",
}

_MESSAGES = declare_messages(_FIELDS)
XSpace = _MESSAGES["XSpace"]
XPlane = _MESSAGES["XPlane"]
EventTable = _MESSAGES["EventTable"]
XLine = _MESSAGES["XLine"]
HloProto = _MESSAGES["HloProto"]
NamesProto = _MESSAGES["NamesProto"]
Shape = _MESSAGES["Shape"]
BufferAssignment = _MESSAGES["BufferAssignment"]


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def each_text(raw: list[bytes]) -> list[str]:
    try:
        return list(map(bytes.decode, raw))
    except UnicodeDecodeError:
        return list(map(text, raw))
