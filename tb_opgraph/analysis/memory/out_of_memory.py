"""The finding of a step that a capture saw run out of memory."""

from tb_opgraph.model.capture import OutOfMemoryNote, SetupNote
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.wording import rough_size


def out_of_memory(snapshot: Snapshot, note: OutOfMemoryNote, setup: SetupNote) -> Finding:
    op = _op_that_asked(snapshot, note)
    message = "The step ran out of memory"
    if note.device:
        message += f" on {short_device(note.device)}"
    asker = op.name if op else note.node or note.op_type
    size = note.requested_bytes or size_in_bytes(note.dtype, note.shape)
    if asker or size:
        message += f" when {asker or 'it'}"
        if op and op.layer:
            message += f", of the layer {op.layer},"
        message += f" asked for {rough_size(size) if size else 'more'}"
        if note.shape:
            message += f" ({note.dtype or 'a tensor'} of shape {list(note.shape)})"
    fix = (
        "The op that asks last need not be what fills the memory: the Memory view shows what does, "
        "and the batch that fits. Use a smaller batch, or recompute the layers that hold the most."
    )
    if not setup.mixed_precision:
        fix += " Or compute in 16 bits, which changes the results slightly:\n"
        fix += snapshot.memory_advice.half_precision
    return Finding("out_of_memory", f"{message}.", fix, ops=(op.name,) if op else ())


def _op_that_asked(snapshot: Snapshot, note: OutOfMemoryNote) -> Op | None:
    """An op inside a function has its caller's name in front."""
    if note.node is None:
        return None
    inside = (op for op in snapshot.ops if op.name == f"{op.parent}/{note.node}")
    anywhere = (op for op in snapshot.ops if op.name.endswith(f"/{note.node}"))
    return snapshot.ops_by_name.get(note.node) or next(inside, None) or next(anywhere, None)
