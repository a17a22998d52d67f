"""What an event holds for us: graphs, step stats, Keras' model JSON, or a capture's notes."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from tensorboard.compat.proto import event_pb2, graph_pb2, meta_graph_pb2, step_stats_pb2

from tb_opgraph.model.capture import NOTES_PLUGIN
from tb_opgraph.readers.protos import declare_messages, parse_proto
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
# With its parts left as bytes: the optimized graphs are most of it, and few are ever opened.
_RunMetadata = declare_messages(
    {
        "RunMetadata": "bytes* step_stats 1, bytes* partitions 3, Function* functions 4",
        "Function": "bytes* partitions 1, bytes graph 2, bytes optimized 3",
    }
)["RunMetadata"]


class Content(NamedTuple):
    kind: Kind
    tag: str
    wall_time: float
    # A GraphDef, a StepStats, CaptureNotes, or the bytes of Keras' JSON.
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
    event = parse_proto(path, event_pb2.Event, record)
    time = event.wall_time if 0 <= event.wall_time < _LAST_DATE_S else 0.0
    match event.WhichOneof("what"):
        case "graph_def":
            graph = parse_proto(path, graph_pb2.GraphDef, event.graph_def)
            return [Content("graph", "graph", time, graph, digest=_digest(graph))]
        case "meta_graph_def":
            graph = parse_proto(path, meta_graph_pb2.MetaGraphDef, event.meta_graph_def).graph_def
            return [Content("meta_graph", "graph", time, graph, digest=_digest(graph))]
        case "tagged_run_metadata":
            tagged = event.tagged_run_metadata
            return list(_run_metadata(path, tagged.tag, time, tagged.run_metadata))
    return [content for value in event.summary.value for content in _summary(path, value, time)]


def _digest(graph: Any) -> int:
    """TensorFlow writes the attributes of one graph in another order each time."""
    return hash(graph.SerializeToString(deterministic=True))


def _summary(path: str, value: Any, time: float) -> list[Content]:
    plugin, data = value.metadata.plugin_data.plugin_name, next(iter(value.tensor.string_val), b"")
    if plugin in _TRACE_PLUGINS:
        contents = list(_run_metadata(path, value.tag, time, data))
        return contents or [Content("empty_trace", value.tag, time)]
    if plugin == _KERAS_PLUGIN and data:
        return [Content("keras_model", value.tag, time, data)]
    if plugin == NOTES_PLUGIN and data:
        return [Content("notes", value.tag, time, read_capture_notes(path, data))]
    return []


def _run_metadata(path: str, tag: str, time: float, data: bytes) -> Iterator[Content]:
    metadata = parse_proto(path, _RunMetadata, data)
    for function in metadata.functions:
        graph = parse_proto(path, graph_pb2.GraphDef, function.graph)
        if not graph.node:
            graph = parse_proto(path, graph_pb2.GraphDef, function.optimized)
        runtime_graphs = function.partitions[:] or [function.optimized]
        yield Content("function_graph", tag, time, graph, runtime_graphs)
    stats = parse_proto(path, step_stats_pb2.StepStats, b"".join(metadata.step_stats))
    if any(device.node_stats for device in stats.dev_stats):
        yield Content("step_stats", tag, time, stats, metadata.partitions[:])
