"""Says where FLOPs are missing, since every sum with them is left unknown."""

from collections.abc import Iterator

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import listed


def uncounted_flops(snapshot: Snapshot) -> Iterator[Finding]:
    ops = [op for op in snapshot.ops if op.has_uncounted_flops]
    ops.sort(key=lambda op: -op.timing.self_us if op.timing else 0)
    has_kernels = any(op.timing and op.timing.kernels for op in ops)
    if not ops or not (has_kernels or any(op.flops for op in snapshot.ops)):
        return  # A host's trace without any shapes has a finding of its own.
    calls = snapshot.timeline.trace.calls if snapshot.timeline else None
    replays = calls is not None and calls.replays_graphs
    types = list(dict.fromkeys((op.type or op.name)[:60] for op in ops))
    yield Finding(
        "uncounted_flops",
        f"The log does not tell the FLOPs of {listed(types)}, so those of their layers, their "
        "phases and the step are unknown. Those ops have no shapes, as in a CUDA graph, or they "
        "are custom ones with no formula.",
        "Their times are right." + " For FLOPs, profile a few steps with no CUDA graph." * replays,
        "info",
        tuple(op.name for op in ops),
    )
