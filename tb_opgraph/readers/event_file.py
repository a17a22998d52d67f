"""What an event holds for us: graphs, step stats, Keras' model JSON, or a capture's notes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tensorboard.compat.proto import config_pb2, event_pb2, graph_pb2, meta_graph_pb2

from tb_opgraph.readers.protos import parse_proto

# "function_graph" is one graph of a trace; "empty_trace" is a trace without any.
Kind = Literal["graph", "function_graph", "empty_trace", "step_stats", "keras_model", "notes"]

_TRACE_PLUGINS = ("graph_run_metadata_graph", "graph_run_metadata")
_TEXT_PLUGINS: dict[str, Kind] = {"graph_keras_model": "keras_model", "opgraph": "notes"}

# An event starts with its wall time and step. Then comes the tag of graph_def (4),
# tagged_run_metadata (8) or meta_graph_def (9).
_GRAPH_FIELD = re.compile(rb"(?:\x09.{8})?(?:\x10[\x80-\xff]*[\x00-\x7f])?[\x22\x42\x4a]", re.S)
_OUR_PLUGIN = re.compile(rb"graph_run_metadata|graph_keras_model|\x0a\x07opgraph")


@dataclass(frozen=True, slots=True)
class Content:
    kind: Kind
    tag: str
    step: int
    wall_time: float
    # A GraphDef, a StepStats, or the bytes of a JSON text.
    body: Any = None
    # The GraphDefs that the runtime made of it.
    runtime_graphs: Sequence[Any] = ()


def may_hold_content(head: bytes, tail: bytes) -> bool:
    """Judged by a record's two ends: a summary names its plugin before or after its tensor."""
    if b"graph" in tail or b"graph" in head:
        if _OUR_PLUGIN.search(tail) or _OUR_PLUGIN.search(head):
            return True
    return _GRAPH_FIELD.match(head) is not None


def read_contents(path: str, record: bytes) -> list[Content]:
    event = parse_proto(path, event_pb2.Event, record)
    return [
        Content(kind, tag, event.step, event.wall_time, body, runtime_graphs)
        for kind, tag, body, runtime_graphs in _parts(path, event)
    ]


_Part = tuple[Kind, str, Any, Sequence[Any]]


def _parts(path: str, event: Any) -> Iterator[_Part]:
    field = event.WhichOneof("what")
    if field == "graph_def":
        yield "graph", "graph", parse_proto(path, graph_pb2.GraphDef, event.graph_def), ()
    elif field == "meta_graph_def":
        meta_graph = parse_proto(path, meta_graph_pb2.MetaGraphDef, event.meta_graph_def)
        yield "graph", "graph", meta_graph.graph_def, ()
    elif field == "tagged_run_metadata":
        tagged = event.tagged_run_metadata
        yield from _run_metadata_parts(path, tagged.tag, tagged.run_metadata)
    for value in event.summary.value:
        plugin, strings = value.metadata.plugin_data.plugin_name, value.tensor.string_val
        if plugin in _TEXT_PLUGINS and strings:
            yield _TEXT_PLUGINS[plugin], value.tag, strings[0], ()
        elif plugin in _TRACE_PLUGINS:
            parts = list(_run_metadata_parts(path, value.tag, strings[0] if strings else b""))
            yield from parts or [("empty_trace", value.tag, None, ())]


def _run_metadata_parts(path: str, tag: str, data: bytes) -> Iterator[_Part]:
    metadata = parse_proto(path, config_pb2.RunMetadata, data)
    for function in metadata.function_graphs:
        optimized = function.post_optimization_graph
        runtime_graphs = list(function.partition_graphs) or [optimized]
        graph = function.pre_optimization_graph
        yield "function_graph", tag, graph if graph.node else optimized, runtime_graphs
    if any(device.node_stats for device in metadata.step_stats.dev_stats):
        yield "step_stats", tag, metadata.step_stats, list(metadata.partition_graphs)
