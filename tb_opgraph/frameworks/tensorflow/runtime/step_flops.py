"""The FLOPs of an op in one step: those of one run, times its runs."""

from collections.abc import Callable

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.graph.runs import runs_per_step
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.columns import rows_where
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.snapshot import Op


def assign_step_flops(
    flat: FlatGraph, live: Callable[[], Mask], matched: MatchedOps, notes: CaptureNotes | None
) -> None:
    rows = [*rows_where(flat.kinds.among("matmul")), *range(len(flat), len(matched.ops))]
    ops = ((row, matched.ops[row]) for row in rows)
    heavy = {row: op for row, op in ops if op.kind == "matmul" and op.step_flops is None}
    if all(op.flops is None for op in heavy.values()):
        return
    planned = runs_per_step(flat, live())
    counted = _CountedRuns(matched, notes)
    for index, op in heavy.items():
        runs = counted.runs(index, planned[index] if index < len(planned) else None)
        if runs == 0:
            op.step_flops = 0
        elif runs is not None and op.flops is not None:
            op.step_flops = round(op.flops * runs * (notes.timed_batch_share if notes else 1))


class _CountedRuns:
    """A profile mostly leaves out runs of cheap ops, so only some of its counts can be used."""

    def __init__(self, matched: MatchedOps, notes: CaptureNotes | None) -> None:
        self._matched, profile = matched, matched.profile
        self._steps = len(profile.steps) if profile else 0
        self._has_every_run = profile is not None and (
            profile.places_host_ops or bool(notes and notes.all_ops_traced)
        )
        labels = Labels.of(profile.labels if profile else ()).unnamed.distinct()
        # A matmul without time of its own may have run as part of such an op.
        self._hides_runs = any(map(_may_hold_matmuls, matched.ops)) or any(
            label.kernel and label.function for label in labels
        )

    def runs(self, index: int, planned: int | None) -> float | None:
        """`planned` is what the graph says."""
        timing = self._matched.ops[self._matched.fused_into.get(index, index)].timing
        is_exact = self._has_every_run and not self._hides_runs
        if timing is None or timing.count is None:
            return 0 if is_exact else planned
        if (
            is_exact
            or planned == 0
            or (planned is None and (self._has_every_run or timing.kernels))
        ):
            return timing.count / self._steps
        return planned


def _may_hold_matmuls(op: Op) -> bool:
    """One that was not matched, or a compiled program that is timed as a whole."""
    if op.timing is None:
        return False
    ran_as = op.ran_as or op.type
    is_program = op.kind == "call" or ran_as.startswith(("_Xla", "XlaLaunch", "__inference_"))
    return is_program or (op.kind == "matmul" and op.origin != "graph")
