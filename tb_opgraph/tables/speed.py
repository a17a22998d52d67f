"""How fast a step is and why: the verdict, the parts of the step, and the fixes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.step_parts import IN_A_SENTENCE, StepPart
from tb_opgraph.model.trace import WHOLE_PROFILE
from tb_opgraph.model.wording import listed, rough_time
from tb_opgraph.tables.derived import layers_of, per_snapshot

# Each part's label and help text.
PARTS: Mapping[StepPart, tuple[str, str]] = {
    "compute": ("Compute", "An op of the step runs. With an accelerator: a kernel runs on it."),
    "communication": (
        "Communication",
        "A collective runs or waits for another rank, and nothing computes.",
    ),
    "transfer": ("Transfer", "A tensor is copied between devices, and nothing computes."),
    "input_wait": ("Waiting for input", "The step waits for its batch."),
    "tracing": ("Tracing and compiling", "A function is traced, optimized or compiled."),
    "framework": (
        "Framework",
        "The framework dispatches or launches ops, or runs some that it did not time.",
    ),
    "host": ("Python", "Your Python between and around the ops, callbacks, and all else."),
}
_HEALTHY_SHARE = 2 / 3
# A step that takes this many times the median is worth a word, since it is in every mean.
_OUTLIER = 2.0
_UNPROFILED = "Not profiled", "Work of the unprofiled steps that the profiled ones did not have."
# Less than this share of a step is rounding.
_NEGLIGIBLE = 0.005


@dataclass(frozen=True, slots=True)
class Part:
    part: StepPart | Literal["unprofiled"]
    label: str
    help: str
    # Of the step time.
    us: float
    share: float


@dataclass(frozen=True, slots=True)
class Speed:
    verdict: str
    # What to keep in mind about the times.
    remarks: Sequence[str]
    step_us: float
    examples_per_second: float | None
    # The findings about speed, the largest saving first.
    causes: Sequence[Finding]

    def detail(self, cause: Finding) -> str:
        """Its message, without the sentence that the verdict has taken."""
        return cause.message.partition(". ")[2] if cause is self.causes[0] else cause.message


def parts_of(snapshot: Snapshot) -> list[Part]:
    """Those that took any time. They add up to the step time."""
    step_us, means = snapshot.step_us, snapshot.step_us_by_part
    if not step_us or not snapshot.all_devices_timed:
        return []
    if means is None:  # A single step, or an export of an earlier release.
        profiled = snapshot.step_parts or {}
        means = {part: us * step_us / sum(profiled.values()) for part, us in profiled.items() if us}
    parts = [Part(part, *PARTS[part], us, us / step_us) for part, us in means.items() if us]
    if parts and (rest := step_us - sum(means.values())) > _NEGLIGIBLE * step_us:
        parts.append(Part("unprofiled", *_UNPROFILED, rest, rest / step_us))
    return parts


@per_snapshot
def speed_of(snapshot: Snapshot) -> Speed | None:
    """None without timing, and for an export that does not hold the parts of its steps."""
    if not (step_us := snapshot.step_us) or not snapshot.parts_by_step:
        return None
    causes = [finding for finding in snapshot.findings if finding.saves_us is not None]
    causes.sort(key=lambda finding: -(finding.saves_us or 0))
    verdict = _blame(causes[0]) if causes else _without_cause(snapshot, step_us)
    examples = snapshot.examples_per_step
    rate = examples * 1e6 / step_us if examples else None
    return Speed(verdict, list(_remarks(snapshot)), step_us, rate, causes)


def _blame(cause: Finding) -> str:
    claim = cause.message.partition(". ")[0].rstrip(".")
    return f"{claim}; a fix would save about {rough_time(cause.saves_us or 0)}."


def _without_cause(snapshot: Snapshot, step_us: float) -> str:
    subject = "The profile" if snapshot.steps[0].name == WHOLE_PROFILE else "The step"
    takes = f"takes {rough_time(step_us)}"
    if not (shares := {each.part: each.share for each in parts_of(snapshot)}):
        return f"{subject} {takes}, on an accelerator that the profile does not time."
    share = shares.pop("compute", 0.0)
    if share >= _HEALTHY_SHARE or not shares:
        computes = f"computes for {share:.0%} of that{_where(snapshot)}"
        return f"{subject} is healthy: it {takes} and {computes}."
    rest = max(shares, key=shares.__getitem__)
    if rest == "unprofiled":
        return f"{subject} {takes}, and the profiled steps were too much faster to say why."
    verdict = (
        "no single fix stands out" if snapshot.profiled_steps > 1 else "one step proves no cause"
    )
    return (
        f"{subject} {takes}, and {verdict}: it computes for {share:.0%} of that, "
        f"and {shares[rest]:.0%} goes to {IN_A_SENTENCE[rest]}."
    )


def _where(snapshot: Snapshot) -> str:
    """The input pipeline works beside the step, and is no part of its compute."""
    layers = layers_of(snapshot)
    phases = {p: t.self_us or 0.0 for p, t in layers[""].phases.items() if p != "input"}
    whole = sum(phases.values())
    if not whole or (phase := max(phases, key=phases.__getitem__)) == "other":
        return ""
    name = "optimizer" if phase == "optimizer" else f"{phase} pass"
    text = f", most in the {name} ({phases[phase] / whole:.0%})"
    top = max(layers.values(), key=lambda layer: (layer.name and layer.own.self_us) or 0.0)
    if top.name and top.own.self_us:
        text += f" and in the layer {top.name} ({min(top.own.self_us / whole, 1):.0%})"
    return text


def _remarks(snapshot: Snapshot) -> Iterator[str]:
    steady, parts = snapshot.steady_steps, snapshot.parts_by_step or {}
    walls = np.sum(list(parts.values()), axis=0)[steady]
    if snapshot.unprofiled_steps_us:
        yield (
            f"The step time is by a wall clock, with no profiler running. The profiled steps, from "
            f"which the ops' times are, took {rough_time(walls.mean())}."
        )
    elif left_out := [step.name for step in snapshot.steps if not step.steady]:
        yield (
            f"The step time leaves out {listed(left_out)}, which did not run at the training's "
            "pace."
        )
    slowest = steady[int(walls.argmax())]
    if len(walls) > 2 and walls.max() > _OUTLIER * np.median(walls) > 0:
        part = max(parts, key=lambda p: parts[p][slowest] - np.median(parts[p][steady]))
        yield (
            f"The slowest profiled step, {snapshot.steps[slowest].name}, took "
            f"{rough_time(walls.max())}, with more time for {IN_A_SENTENCE[part]}."
        )
