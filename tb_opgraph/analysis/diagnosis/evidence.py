"""What a rule of the diagnosis is given, and what it proposes."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

from tb_opgraph.analysis.diagnosis.advice import Advice, Setup
from tb_opgraph.analysis.diagnosis.sequence import OpSequence
from tb_opgraph.analysis.diagnosis.setup import setup_of
from tb_opgraph.analysis.replay import Change
from tb_opgraph.analysis.step_parts import StepWork, paint
from tb_opgraph.analysis.step_time import StepTime
from tb_opgraph.analysis.steps import host_bounds
from tb_opgraph.model.arrays import Integers, Mask, Times, largest, sums_by
from tb_opgraph.model.capture import CaptureNotes, Source
from tb_opgraph.model.device_names import may_be_same_device
from tb_opgraph.model.graph import Output
from tb_opgraph.model.snapshot import Device, Op, Snapshot
from tb_opgraph.model.step_parts import Cause
from tb_opgraph.model.wording import rough_time

# An op that is worth a fix is among this many costliest, and decoding shapes takes time.
_COSTLY_OPS = 500
# Less than this share of a step is not worth a change, and is within what an estimate is off by.
NOTABLE_SHARE = 0.1
_LARGE_SHARE = 0.25
_FEWEST_SAMPLES = 3


class Proposal(NamedTuple):
    """A cause, with its fix as a change to replay. The replay decides whether it is worth it."""

    code: str
    # None where no saving can be told.
    change: Change | None
    # The fix saves no more than this. Most proposals are too small to be replayed at all.
    at_most_us: float
    # Its first sentence names the cause, and stands alone as the verdict.
    message: str
    ops: Sequence[Op] = ()
    ranks: Sequence[int] = ()
    # In place of the framework's fix for that code.
    fix: str = ""
    # It is worth knowing even where the replay finds nothing to gain.
    is_evident: bool = False
    # Chooses among the framework's fixes for that code.
    variant: str = ""


class Evidence:
    """Of several ranks, `work` and `notes` are the first one's, and all else is their mean."""

    def __init__(
        self,
        snapshot: Snapshot,
        work: StepWork,
        time: StepTime,
        advice: Advice,
        notes: CaptureNotes,
    ) -> None:
        self.snapshot, self.work, self.time = snapshot, work, time
        self.advice, self.notes = advice, notes
        self.trace, self.accelerator = work.trace, work.accelerator

    @cached_property
    def device(self) -> Device:
        """The accelerator that sets the pace, or one of which nothing is known."""
        found = (each for each in self.snapshot.devices if each.kind != "CPU" and self.accelerator)
        same = (each for each in found if may_be_same_device(each.name, self.accelerator or ""))
        return next(same, Device(""))

    @cached_property
    def setup(self) -> Setup:
        return setup_of(self)

    @cached_property
    def sequence(self) -> OpSequence:
        return OpSequence(self)

    def is_notable(self, microseconds: float) -> bool:
        return microseconds >= NOTABLE_SHARE * self.time.step_us

    def is_large(self, microseconds: float) -> bool:
        """Worth knowing even where something else limits the step."""
        return microseconds > _LARGE_SHARE * self.time.step_us

    def fix(self, code: str, variant: str = "") -> str:
        return self.advice.fix(code, variant, self.setup)

    def of_the_step(self, microseconds: float) -> str:
        step_us = self.time.step_us
        return f"{rough_time(min(microseconds, step_us))} of its {rough_time(step_us)}"

    @cached_property
    def op_us(self) -> Times:
        """By op: its self time per step in the events that count as compute, after the warm-up."""
        return self._per_step(self.trace.self_us * self.work.computes)

    @cached_property
    def op_runs(self) -> Times:
        """By op: how many of those events it has in a step."""
        return self._per_step(self.work.computes)

    def _per_step(self, by_event: Times | Mask) -> Times:
        first = min(self.snapshot.warm_up, len(self.trace.steps) - 1)
        rows = self.trace.step >= first if first else slice(None)
        sums = sums_by(self.work.timeline.op[rows], by_event[rows], len(self.snapshot.ops))
        return sums / (len(self.trace.steps) - first)

    def compute_us(self, ops: Sequence[int] | Integers) -> float:
        """These ops' share of the part "compute", which ops that run at once have in common."""
        share = self.op_us[ops].sum() / max(self.op_us.sum(), 1e-9)
        return float(share) * self.time.of(lambda cause: cause.part == "compute")

    def costliest(self, applies: Callable[[int], bool], saved_share: float = 1.0) -> list[int]:
        """Of the costliest ops, those for which it holds, in that order.

        None at all, as soon as it is clear that saving that share of their time is not notable.
        """
        order = largest(self.op_us, _COSTLY_OPS)
        found, possible_us = [], self.op_us[order].sum()
        for index, us in zip(order.tolist(), self.op_us[order].tolist(), strict=True):
            if not self.is_notable(saved_share * possible_us):
                return []
            if us and applies(index):
                found.append(index)
            else:
                possible_us -= us
        return found

    @property
    def is_fused(self) -> bool:
        """Whether a compiler made the step: a host's instructions, and fusions, say so."""
        return bool(
            self.work.labels.where(lambda x: x.members or (x.kernel and x.kind == "op")).any()
        )

    def tensors_around(self, index: int) -> list[Output]:
        """An op's outputs and its inputs, as far as they are logged."""
        ops, edges = self.snapshot.ops, self.snapshot.edges
        inputs = zip(edges.sources[index], edges.ports[index], strict=True)
        taken = (o for source, port in inputs for o in (ops[source].outputs or ())[port : port + 1])
        return [*(ops[index].outputs or ()), *taken]

    def line_behind(self, applies: Callable[[Cause], bool]) -> Source | None:
        """Where Python was for most of the time with such a cause, by a capture's stack samples."""
        samples = [each for each in self.notes.stack_samples if each.step < len(self.trace.steps)]
        if not samples:
            return None
        stretches, starts = paint(self.work.claims()), host_bounds(self.trace)[0]
        causes = stretches.at([starts[each.step] + each.offset_us for each in samples]).tolist()
        pairs = zip(samples, causes, strict=True)
        lines = Counter(each.source for each, cause in pairs if applies(stretches.causes[cause]))
        functions = Counter((line.file, line.function) for line in lines.elements())
        for function, count in functions.most_common(1):
            if count >= _FEWEST_SAMPLES and 2 * count >= lines.total():
                return next(
                    line
                    for line, _ in lines.most_common()
                    if (line.file, line.function) == function
                )
        return None

    def ops_at(self, indices: Sequence[int]) -> list[Op]:
        return [self.snapshot.ops[index] for index in indices]


def at(source: Source | None) -> str:
    """To follow a name: the user's line, if it is known."""
    return f" ({PurePath(source.file).name}:{source.line})" if source else ""


def located(op: Op) -> str:
    return op.name + at(op.source)


def longest_ops(ops: Sequence[Op]) -> list[Op]:
    return heapq.nlargest(10, ops, key=lambda op: op.timing.self_us if op.timing else 0)
