"""The part of `tb-opgraph summary` about memory."""

from collections.abc import Iterator

from tb_opgraph.model.memory import DeviceMemory
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import rough_size, safe
from tb_opgraph.tables import digest
from tb_opgraph.tables.memory import (
    HOLDER_LABELS,
    MEMORY_MEASURES,
    batches_that_fit,
    fullest_layers,
    memory_headline,
    memory_notes,
    recomputation_text,
)
from tb_opgraph.terminal.text import UNKNOWN, digest_table, table

_TOP = 5


def memory_text(snapshot: Snapshot) -> str:
    """Empty if the log says nothing of memory. The details are of the fullest device."""
    if not snapshot.memory:
        return ""
    fullest = snapshot.memory[0]
    devices = digest.of(MEMORY_MEASURES, snapshot.memory, MEMORY_MEASURES)
    parts = [
        safe(memory_headline(fullest)) + "\n" + digest_table(devices),
        _layers(fullest),
        "\n".join(safe(line, keep="\n") for line in _advice(snapshot, fullest)),
    ]
    return "\n\n".join(filter(None, parts))


def _size(size_bytes: int | None) -> str:
    return UNKNOWN if size_bytes is None else rough_size(size_bytes)


def _layers(memory: DeviceMemory) -> str:
    layers = [layer for layer in fullest_layers(memory) if layer.name]
    rows = [
        [layer.name, _size(layer.held_for_backward_bytes), _size(layer.peak_bytes)]
        for layer in layers[:_TOP]
    ]
    header = [
        f"Fullest layer ({len(rows)} of {len(layers):,})",
        HOLDER_LABELS["held"],
        "At the peak",
    ]
    return table(header, rows) if rows else ""


def _advice(snapshot: Snapshot, memory: DeviceMemory) -> Iterator[str]:
    if fits := batches_that_fit(memory):
        sizes = ", ".join(f"{batch:,} in {rough_size(size)}" for size, batch in fits)
        yield f"Largest batch, with no room to spare: {sizes}."
    for each in memory.recomputations:
        yield f"{safe(each.layer)} {recomputation_text(each)}"
    yield from map(safe, memory_notes(memory))
    if not memory.measured or memory.partial:
        yield snapshot.memory_advice.measure
