"""The summary that a capture logs after its graph. docs/capture-format.md describes it."""

from collections.abc import Iterator
from typing import Any, TypeVar

from tb_opgraph.model.capture import (
    NOTES_VERSION,
    TOP_LEVEL,
    CaptureNotes,
    InputFunctionNote,
    LayerNote,
    NodeNote,
    NotedShape,
    OutOfMemoryNote,
    RetraceNote,
    Source,
    VariableNote,
)
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.phase import PHASES
from tb_opgraph.readers.json.text import parse_json

Value = TypeVar("Value")

# Sums and squares of amounts must stay finite.
_MAX_AMOUNT = 1e18
_KIND_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    bool: "true or false",
}


class _DamageError(Exception):
    """A part of the notes is not what the format says."""


def read_capture_notes(path: str, data: bytes) -> CaptureNotes:
    """Keys that this version does not know are ignored, so later ones may add some."""
    try:
        notes = _required(
            parse_json(f"{path}: the capture's notes are damaged or too large", data),
            dict,
            "the summary",
        )
        version = _required(notes.get("version"), int, "version")
        if version > NOTES_VERSION:
            raise UnsupportedError(
                f"{path}: the capture's notes have format version {version}, and this tb-opgraph "
                f"reads up to version {NOTES_VERSION}. Upgrade tb-opgraph."
            )
        if version < 1:
            raise _DamageError(f"there is no version {version}")
        return _notes(notes)
    except _DamageError as error:
        raise LogError(f"{path}: the capture's notes are damaged: {error}") from None


def _notes(notes: dict[str, Any]) -> CaptureNotes:
    sources = [_source(entry) for entry in _entries(notes, "sources")]
    out_of_memory = _optional(notes, "out_of_memory", dict)
    return CaptureNotes(
        nodes={
            function: {
                name: _node(entry, sources)
                for name, entry in _required(nodes, dict, "a function's entry").items()
            }
            for function, nodes in (_optional(notes, "nodes", dict) or {}).items()
        },
        variables=tuple(map(_variable, _entries(notes, "variables"))),
        profile=_optional(notes, "profile", str),
        eager=bool(_optional(notes, "eager", bool)),
        function=_optional(notes, "function", str),
        framework=_optional(notes, "framework", str) or "tensorflow",
        made_by=_optional(notes, "made_by", str),
        layers=tuple(map(_layer, _entries(notes, "layers"))),
        examples_per_step=_optional_amount(notes, "examples_per_step") or None,
        batches_per_step=_size(notes.get("batches_per_step")) or 1,
        unprofiled_steps_us=_amounts(notes, "unprofiled_steps_us"),
        unprofiled_fetches_us=_amounts(notes, "unprofiled_fetches_us"),
        all_ops_traced=bool(_optional(notes, "all_ops_traced", bool)),
        shapes_varied=bool(_optional(notes, "shapes_varied", bool)),
        timed_batch_share=_optional_amount(notes, "timed_batch_share") or 1.0,
        retraces=tuple(_retrace(entry, sources) for entry in _entries(notes, "retraces")),
        input_functions=tuple(
            _input_function(entry, sources) for entry in _entries(notes, "input_functions")
        ),
        out_of_memory=None if out_of_memory is None else _out_of_memory(out_of_memory),
        worker=_optional(notes, "worker", int),
        details=_optional(notes, "details", dict) or {},
    )


def _source(source: dict[str, Any]) -> Source:
    return Source(
        file=_required(source.get("file"), str, "file"),
        line=_required(source.get("line"), int, "line"),
        function=_optional(source, "function", str),
    )


def _source_of(entry: dict[str, Any], sources: list[Source]) -> Source | None:
    index = _optional(entry, "source", int)
    if index is not None and not 0 <= index < len(sources):
        raise _DamageError(f"there is no source {index}")
    return None if index is None else sources[index]


def _node(entry: Any, sources: list[Source]) -> NodeNote:
    node = _required(entry, dict, "a node's entry")
    phase = _optional(node, "phase", str)
    return NodeNote(
        source=_source_of(node, sources),
        # A phase that a later version added is left to the analysis.
        phase=next((known for known in PHASES if known == phase), None),
        layer=_optional(node, "layer", str),
        forward_op=_optional(node, "forward_op", str),
        device=_optional(node, "device", str),
    )


def _variable(variable: dict[str, Any]) -> VariableNote:
    return VariableNote(
        name=_required(variable.get("name"), str, "name"),
        node=_optional(variable, "node", str),
        trainable=_optional(variable, "trainable", bool),
        dtype=_optional(variable, "dtype", str),
        shape=_optional_shape(variable),
        is_replica=bool(_optional(variable, "is_replica", bool)),
        layer=_optional(variable, "layer", str),
    )


def _layer(layer: dict[str, Any]) -> LayerNote:
    return LayerNote(
        path=_required(layer.get("path"), str, "path"),
        type=_required(layer.get("type"), str, "type"),
        calls=_optional(layer, "calls", int),
        attribute=_optional(layer, "attribute", str),
        dtype=_optional(layer, "dtype", str),
        output_shapes=tuple(map(_shape, _optional(layer, "output_shapes", list) or ())),
        trainable=_optional(layer, "trainable", bool),
    )


def _retrace(retrace: dict[str, Any], sources: list[Source]) -> RetraceNote:
    return RetraceNote(
        function=_required(retrace.get("function"), str, "function"),
        argument=_optional(retrace, "argument", str),
        change=_optional(retrace, "change", str),
        source=_source_of(retrace, sources),
    )


def _input_function(function: dict[str, Any], sources: list[Source]) -> InputFunctionNote:
    return InputFunctionNote(
        stage=_required(function.get("stage"), str, "stage"),
        source=_source_of(function, sources),
        runs_python=bool(_optional(function, "runs_python", bool)),
    )


def _out_of_memory(note: dict[str, Any]) -> OutOfMemoryNote:
    return OutOfMemoryNote(
        node=_optional(note, "node", str),
        function=_optional(note, "function", str) or TOP_LEVEL,
        op_type=_optional(note, "op_type", str),
        device=_optional(note, "device", str),
        shape=_optional_shape(note),
        dtype=_optional(note, "dtype", str),
        requested_bytes=_size(note.get("requested_bytes")),
    )


def _entries(notes: dict[str, Any], key: str) -> Iterator[dict[str, Any]]:
    for entry in _optional(notes, key, list) or ():
        yield _required(entry, dict, f"an entry of {key}")


def _optional_shape(entry: dict[str, Any]) -> NotedShape | None:
    return None if entry.get("shape") is None else _shape(entry["shape"])


def _shape(shape: Any) -> NotedShape:
    return tuple(map(_size, _required(shape, list, "a shape")))


def _amounts(notes: dict[str, Any], key: str) -> tuple[float, ...]:
    return tuple(_amount(value, key) for value in _optional(notes, key, list) or ())


def _optional_amount(notes: dict[str, Any], key: str) -> float | None:
    return None if notes.get(key) is None else _amount(notes[key], key)


def _amount(value: Any, what: str) -> float:
    if type(value) not in (int, float) or not 0 <= value < _MAX_AMOUNT:
        raise _DamageError(f"{what} holds what is no amount")
    return float(value)


def _size(size: Any) -> int | None:
    if size is None or (type(size) is int and size >= 0):
        return size
    raise _DamageError("a size is neither null nor a count")


def _required(value: Any, kind: type[Value], what: str) -> Value:
    # Not isinstance, to which true is a whole number.
    if type(value) is not kind:
        raise _DamageError(f"{what} is not {_KIND_NAMES[kind]}")
    return value


def _optional(entry: dict[str, Any], key: str, kind: type[Value]) -> Value | None:
    value = entry.get(key)
    return None if value is None else _required(value, kind, key)
