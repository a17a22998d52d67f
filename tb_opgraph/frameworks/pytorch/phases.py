"""The phase of each outermost op of a step.

PyTorch marks the nodes of a backward pass and `Optimizer.step`. All else is told by where it
stands between two backward passes:

    ... node | clip clip update update | item  | loader to | linear relu loss | node ...
             | optimizer               | other | input     | forward          | backward
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from tb_opgraph.model.phase import Phase
from tb_opgraph.readers.pytorch.op_types import is_in_place, kind_of

# What takes a batch out of the data and brings it to the device.
_FEEDING = frozenset(
    f"aten::{name}"
    for name in ("to", "index", "slice", "select", "lift_fresh", "rand", "randn", "randint")
)
_REPORTS = frozenset({"aten::item", "aten::is_nonzero"})
# `backward()` begins by making the loss's own gradient, outside of any node.
_SEED = "aten::ones_like"


@dataclass(slots=True)
class Outermost:
    """An op that is inside no other, with what the spans around it say."""

    type: str
    phase: Phase | None = None
    # It is in a module, or a backward node differentiates it.
    is_model: bool = False
    is_update: bool = False
    # It is in an `Optimizer.step` that runs the whole step, as with L-BFGS or Lightning.
    in_closure: bool = False


def assign_phases(ops: Sequence[Outermost], *, marks_updates: bool) -> None:
    """Fills in the phases that are None. `marks_updates`: the log has `Optimizer.step` spans."""
    stretches = [list(run) for _, run in groupby(ops, lambda op: op.phase == "backward")]
    for index, stretch in enumerate(stretches):
        if stretch[0].phase == "backward":
            continue
        is_last = index == len(stretches) - 1
        if not is_last and stretch[-1].type == _SEED and not stretch[-1].is_model:
            stretch[-1].phase = "other"
        if index and not is_last and not any(op.is_model or op.is_update for op in stretch):
            # Until 2021 no span held the sums that the engine makes between two nodes.
            _fill(stretch, "other")
            continue
        model = next((i for i, op in enumerate(stretch) if op.is_model), len(stretch))
        if index:
            _find_update(stretch[:model], marks_updates)
        if index and is_last:
            _fill(stretch, "other")
            continue
        _find_input(stretch[:model])
        _fill(stretch, "forward")


def _fill(ops: Sequence[Outermost], phase: Phase) -> None:
    for op in ops:
        op.phase = op.phase or phase


def _find_update(ops: Sequence[Outermost], marks_updates: bool) -> None:
    """All from the backward pass to the last update, so clipping too, which has no span."""

    def updates(op: Outermost) -> bool:
        if marks_updates:
            return op.is_update or op.in_closure
        return op.phase is None and is_in_place(op.type)

    end = max((i + 1 for i, op in enumerate(ops) if updates(op)), default=0)
    for op in ops[:end]:
        op.phase = op.phase or ("other" if op.type in _REPORTS else "optimizer")


def _find_input(ops: Sequence[Outermost]) -> None:
    """All up to the loader's last op, and the copies that follow it."""
    phases = list(map(attrgetter("phase"), ops))
    end = len(ops) - phases[::-1].index("input") if "input" in phases else 0
    for index, op in enumerate(ops):
        if op.phase is None and op.type in _REPORTS:
            op.phase = "other"
        elif index < end or op.type in _FEEDING:
            op.phase = op.phase or "input"
        elif op.phase is None and kind_of(op.type) in ("matmul", "collective"):
            return
