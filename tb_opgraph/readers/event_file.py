"""What an event holds for us: graphs, step stats, Keras' model JSON, or a capture's notes."""

import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from tb_opgraph.model.capture import NOTES_PLUGIN
from tb_opgraph.readers.graph_def import digest_of, read_graph
from tb_opgraph.readers.protos import Fields, parse_proto
from tb_opgraph.readers.summaries.capture_notes import read_capture_notes

# "function_graph" is one graph of a trace; "empty_trace" is a trace without any.
Kind = Literal[
    "graph", "meta_graph", "function_graph", "empty_trace", "step_stats", "keras_model", "notes"
]

_TRACE_PLUGINS = ("graph_run_metadata_graph", "graph_run_metadata")
_KERAS_PLUGIN = "graph_keras_model"
_OUR_PLUGIN = re.compile(rb"graph_run_metadata|graph_keras_model|\x0a\x07opgraph")
# An event starts with its wall time and step. Then comes the tag of file_version (3), summary (5),
# log_message (6) or session_log (7); or else that of a graph or of step stats.
_OTHER_FIELD = re.compile(rb"(?:\x09.{8})?(?:\x10[\x80-\xff]*[\x00-\x7f])?[\x1a\x2a\x32\x3a]", re.S)
_LAST_DATE_S = 2e11


class Content(NamedTuple):
    kind: Kind
    tag: str
    wall_time: float
    # A Graph, a StepStats, CaptureNotes, or the bytes of Keras' JSON.
    body: Any = None
    # The encoded GraphDefs that the runtime made of it.
    runtime_graphs: Sequence[bytes] = ()
    # Equal for two copies of one graph. None inside a trace.
    digest: int | None = None


def may_hold_content(head: bytes, tail: bytes) -> bool:
    """Judged by a record's two ends: a summary names its plugin before or after its tensor.

    A record that starts like no known event counts too, so that its checksum is checked.
    """
    ends = head if head is tail else head + tail
    return _OTHER_FIELD.match(head) is None or (b"graph" in ends and bool(_OUR_PLUGIN.search(ends)))


def read_contents(path: str, record: bytes) -> list[Content]:
    """A graph lies five messages deep, and protobuf would copy it out of each of them."""
    event = Fields(path, "Event", record)
    (time,) = struct.unpack("<d", event.one(1)) if len(event.one(1)) == 8 else (0.0,)
    time = time if 0 <= time < _LAST_DATE_S else 0.0
    if event.all(4):
        return [_graph(path, "graph", time, event.one(4))]
    if event.all(9):
        return [_graph(path, "meta_graph", time, event.message(9, "MetaGraphDef").one(2))]
    if event.all(8):
        tagged = event.message(8, "TaggedRunMetadata")
        return list(_run_metadata(path, tagged.text(1), time, tagged.one(2)))
    values = (Fields(path, "Summary", value) for value in event.message(5, "Summary").all(1))
    return [content for value in values for content in _summary(path, value, time)]


def _graph(path: str, kind: Kind, time: float, data: memoryview) -> Content:
    return Content(kind, "graph", time, read_graph(path, data), digest=digest_of(path, data))


def _summary(path: str, value: Fields, time: float) -> list[Content]:
    tag, plugin = value.text(1), value.message(9, "Summary").message(1, "Summary").text(1)
    if plugin not in (*_TRACE_PLUGINS, _KERAS_PLUGIN, NOTES_PLUGIN):
        return []
    data = next(iter(value.message(8, "TensorProto").all(8)), memoryview(b""))
    if plugin in _TRACE_PLUGINS:
        return list(_run_metadata(path, tag, time, data)) or [Content("empty_trace", tag, time)]
    if plugin == _KERAS_PLUGIN and data:
        return [Content("keras_model", tag, time, bytes(data))]
    return [Content("notes", tag, time, read_capture_notes(path, bytes(data)))] if data else []


def _run_metadata(path: str, tag: str, time: float, data: memoryview) -> Iterator[Content]:
    metadata = Fields(path, "RunMetadata", data)
    for function in (Fields(path, "RunMetadata", each) for each in metadata.all(4)):
        partitions, original, optimized = function.all(1), function.one(2), function.one(3)
        graph = read_graph(path, original)
        graph = graph if len(graph.nodes) else read_graph(path, optimized)
        # A view would keep the whole record alive, which is four times as large.
        yield Content(
            "function_graph", tag, time, graph, list(map(bytes, partitions or [optimized]))
        )
    if step_stats := b"".join(metadata.all(1)):
        from tensorboard.compat.proto.step_stats_pb2 import StepStats

        stats = parse_proto(path, StepStats, step_stats)
        if any(device.node_stats for device in stats.dev_stats):
            yield Content("step_stats", tag, time, stats, list(map(bytes, metadata.all(3))))
