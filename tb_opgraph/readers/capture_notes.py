"""The summary that a capture logs after its graph. docs/capture-format.md describes it."""

from typing import Any, TypeVar

import orjson

from tb_opgraph.model.capture import NOTES_VERSION, CaptureNotes, NodeNote, Source, VariableNote
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.phase import PHASES

Value = TypeVar("Value")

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
        notes = _required(orjson.loads(data), dict, "the summary")
        version = _required(notes.get("version"), int, "version")
        if version > NOTES_VERSION:
            raise UnsupportedError(
                f"{path}: the capture's notes have format version {version}, and this tb-opgraph "
                f"reads up to version {NOTES_VERSION}. Upgrade it: pip install -U tb-opgraph"
            )
        if version < 1:
            raise _DamageError(f"there is no version {version}")
        return _notes(notes)
    except (orjson.JSONDecodeError, _DamageError) as error:
        raise LogError(f"{path}: the capture's notes are damaged: {error}") from None


def _notes(notes: dict[str, Any]) -> CaptureNotes:
    sources = [_source(entry) for entry in _optional(notes, "sources", list) or ()]
    return CaptureNotes(
        nodes={
            function: {
                name: _node(entry, sources)
                for name, entry in _required(nodes, dict, "a function's entry").items()
            }
            for function, nodes in (_optional(notes, "nodes", dict) or {}).items()
        },
        variables=tuple(_variable(entry) for entry in _optional(notes, "variables", list) or ()),
        profile=_optional(notes, "profile", str),
        eager=bool(_optional(notes, "eager", bool)),
        function=_optional(notes, "function", str),
    )


def _source(entry: Any) -> Source:
    source = _required(entry, dict, "a source")
    return Source(
        file=_required(source.get("file"), str, "file"),
        line=_required(source.get("line"), int, "line"),
        function=_optional(source, "function", str),
    )


def _node(entry: Any, sources: list[Source]) -> NodeNote:
    node = _required(entry, dict, "a node's entry")
    source = _optional(node, "source", int)
    if source is not None and not 0 <= source < len(sources):
        raise _DamageError(f"there is no source {source}")
    phase = _optional(node, "phase", str)
    return NodeNote(
        source=None if source is None else sources[source],
        # A phase that a later version added is left to the analysis.
        phase=next((known for known in PHASES if known == phase), None),
        layer=_optional(node, "layer", str),
        forward_op=_optional(node, "forward_op", str),
        device=_optional(node, "device", str),
    )


def _variable(entry: Any) -> VariableNote:
    variable = _required(entry, dict, "a variable")
    shape = _optional(variable, "shape", list)
    return VariableNote(
        name=_required(variable.get("name"), str, "name"),
        node=_optional(variable, "node", str),
        trainable=_optional(variable, "trainable", bool),
        dtype=_optional(variable, "dtype", str),
        shape=None if shape is None else tuple(_size(size) for size in shape),
        is_replica=bool(_optional(variable, "is_replica", bool)),
    )


def _size(size: Any) -> int | None:
    if size is None or (type(size) is int and size >= 0):
        return size
    raise _DamageError("a size in a shape is neither null nor a count")


def _required(value: Any, kind: type[Value], what: str) -> Value:
    # Not isinstance, to which true is a whole number.
    if type(value) is not kind:
        raise _DamageError(f"{what} is not {_KIND_NAMES[kind]}")
    return value


def _optional(entry: dict[str, Any], key: str, kind: type[Value]) -> Value | None:
    value = entry.get(key)
    return None if value is None else _required(value, kind, key)
