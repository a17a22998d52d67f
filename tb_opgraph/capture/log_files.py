"""Writes a capture into its folder. A file appears whole or not at all."""

import contextlib
import dataclasses
import itertools
import os
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
import tensorflow as tf

from tb_opgraph.model.capture import NOTES_PLUGIN, NOTES_VERSION, CaptureNotes, NodeNote, Source

_file_numbers = itertools.count()


def write_profile(logdir: str, data: bytes) -> str:
    """Returns the name of its folder under plugins/profile."""
    sessions = tf.io.gfile.join(logdir, "plugins", "profile")
    now = time.strftime("%Y_%m_%d_%H_%M_%S")
    names = itertools.chain([now], (f"{now}_{number}" for number in itertools.count(1)))
    session = next(n for n in names if not tf.io.gfile.exists(tf.io.gfile.join(sessions, n)))
    folder = tf.io.gfile.join(sessions, session)
    try:
        with (
            _when_whole(folder, f"{socket.gethostname()}.xplane.pb") as path,
            tf.io.gfile.GFile(path, "wb") as file,
        ):
            file.write(data)
    except BaseException:
        with contextlib.suppress(tf.errors.OpError):
            tf.io.gfile.rmtree(folder)
        raise
    return session


def write_graph(logdir: str, graph_def: Any, notes: CaptureNotes, step: int) -> str:
    """Returns the path of the event file."""
    now = time.time()
    event = tf.compat.v1.Event
    summary = event(wall_time=now, step=step)
    value = summary.summary.value.add(tag=f"{NOTES_PLUGIN}/notes")
    value.metadata.plugin_data.plugin_name = NOTES_PLUGIN
    value.tensor.dtype = tf.string.as_datatype_enum
    value.tensor.string_val.append(encode_notes(notes))
    events = [
        event(wall_time=now, file_version="brain.Event:2"),
        event(wall_time=now, step=step, graph_def=graph_def.SerializeToString(deterministic=True)),
        summary,
    ]
    # TensorBoard's Python loader follows only the last file by name. The 0 sorts this one first,
    # so that the user's scalars in the same folder keep coming.
    origin = f"{socket.gethostname()}.{os.getpid()}.{next(_file_numbers)}"
    name = f"events.out.tfevents.0{int(now)}.{origin}.{NOTES_PLUGIN}"
    with _when_whole(logdir, name) as path, tf.io.TFRecordWriter(path) as writer:
        for record in events:
            writer.write(record.SerializeToString())
    return str(tf.io.gfile.join(logdir, name))


@contextlib.contextmanager
def _when_whole(folder: str, name: str) -> Iterator[str]:
    """A path to write to, which no reader takes for a log until it is renamed at the end."""
    tf.io.gfile.makedirs(folder)
    unfinished = tf.io.gfile.join(folder, f".{os.getpid()}.{next(_file_numbers)}.unfinished")
    try:
        yield unfinished
        tf.io.gfile.rename(unfinished, tf.io.gfile.join(folder, name))
    except BaseException:
        with contextlib.suppress(tf.errors.OpError):
            tf.io.gfile.remove(unfinished)
        raise


def encode_notes(notes: CaptureNotes) -> bytes:
    """As docs/capture-format.md describes them."""
    sources: dict[Source, int] = {}

    def node_entry(note: NodeNote) -> dict[str, Any]:
        source = None if note.source is None else sources.setdefault(note.source, len(sources))
        return _without_nulls(_fields(note) | {"source": source})

    nodes = {
        function: {name: node_entry(note) for name, note in by_name.items()}
        for function, by_name in notes.nodes.items()
    }
    return orjson.dumps(
        {
            "version": NOTES_VERSION,
            "profile": notes.profile,
            "eager": notes.eager,
            "function": notes.function,
            "variables": [_fields(variable) for variable in notes.variables],
            "sources": [_fields(source) | {"file": _as_text(source.file)} for source in sources],
            "nodes": nodes,
        }
    )


def _fields(note: Any) -> dict[str, Any]:
    return {field.name: getattr(note, field.name) for field in dataclasses.fields(note)}


def _without_nulls(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value is not None}


def _as_text(path: str) -> str:
    """A file's name need not be valid UTF-8."""
    return path.encode("utf-8", "backslashreplace").decode()
