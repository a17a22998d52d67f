"""The fields of XSpace and HloProto that are read. TensorBoard ships neither schema.

Text is declared as bytes, so that a name that is not UTF-8 does not fail the whole file.
"""

from tb_opgraph.readers.protos import declare_messages

_FIELDS = {
    "XSpace": "bytes* planes 1, bytes* errors 2, bytes* hostnames 4",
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
    "HloProto": "HloModule module 1",
    "HloModule": "bytes name 1, HloComputation* computations 3",
    "HloComputation": "HloInstruction* instructions 2, int64 id 5",
    "HloInstruction": "bytes name 1, bytes opcode 2, OpMetadata metadata 7, int64 id 35,"
    "int64 parameter_number 9, int64* operand_ids 36, int64* called_computation_ids 38",
    "OpMetadata": "bytes op_type 1, bytes op_name 2",
}

_MESSAGES = declare_messages(_FIELDS)
XSpace = _MESSAGES["XSpace"]
XPlane = _MESSAGES["XPlane"]
EventTable = _MESSAGES["EventTable"]
XLine = _MESSAGES["XLine"]
HloProto = _MESSAGES["HloProto"]


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def each_text(raw: list[bytes]) -> list[str]:
    try:
        return list(map(bytes.decode, raw))
    except UnicodeDecodeError:
        return list(map(text, raw))
