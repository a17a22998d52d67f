"""How fast a step is and why: the verdict, the parts of the step, and the fixes."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot, has_finding
from tb_opgraph.model.step_parts import StepPart
from tb_opgraph.model.trace import Microseconds
from tb_opgraph.model.wording import rough_time
from tb_opgraph.tables.derived import layers_of, per_snapshot
from tb_opgraph.tables.totals import step_statistics

# Each part's label and help text.
PARTS: Mapping[StepPart, tuple[str, str]] = {
    "compute": ("Compute", "An op of the step runs. With an accelerator: a kernel runs on it."),
    "communication": ("Communication", "Replicas exchange tensors, and nothing computes."),
    "transfer": ("Transfer", "A tensor is copied between devices, and nothing computes."),
    "input_wait": ("Waiting for input", "The step waits for its batch."),
    "tracing": ("Tracing and compiling", "A function is traced, optimized or compiled."),
    "framework": (
        "Framework",
        "The framework dispatches or launches ops, or runs some that it did not time.",
    ),
    "host": ("Python", "Your Python between and around the ops, callbacks, and all else."),
}
_IN_A_SENTENCE: Mapping[StepPart, str] = {
    "communication": "communication",
    "transfer": "copies between devices",
    "input_wait": "fetching the batch",
    "tracing": "tracing and compiling",
    "framework": "the framework's own work",
    "host": "Python",
}

_HEALTHY_SHARE = 2 / 3
# A step that takes this many times the median is worth a word, since it is in every mean.
_OUTLIER = 2.0
# Two clocks differ by this much on a quiet machine.
_CLOCK_NOISE = 0.05


@dataclass(frozen=True, slots=True)
class Part:
    part: StepPart
    label: str
    help: str
    # Per step, as profiled.
    us: float
    share: float


@dataclass(frozen=True, slots=True)
class Speed:
    verdict: str
    # What to keep in mind about the times.
    remarks: Sequence[str]
    # By the plain clock where there is one; else the median of the profiled steps.
    step_us: float
    examples_per_second: float | None
    # The findings about speed, the largest saving first.
    causes: Sequence[Finding]

    def detail(self, cause: Finding) -> str:
        """Its message, without the sentence that the verdict has taken."""
        return cause.message.partition(". ")[2] if cause is self.causes[0] else cause.message


def parts_of(snapshot: Snapshot) -> list[Part]:
    """Those that took any time."""
    means = snapshot.step_parts or {}
    whole = sum(means.values())
    return [Part(part, *PARTS[part], us, us / whole) for part, us in means.items() if us]


@per_snapshot
def speed_of(snapshot: Snapshot) -> Speed | None:
    """None without timing, and for an export that does not hold the parts of its steps."""
    parts = snapshot.parts_by_step
    walls = np.sum(list(parts.values()), axis=0) if parts else np.zeros(0)
    if not parts or not walls.any():
        return None
    worked = _without_empty_steps(snapshot, parts)
    typical = np.sum(list(worked.values()), axis=0)
    step_us = snapshot.unprofiled_step_us or step_statistics(typical).median_us or typical.mean()
    causes = [finding for finding in snapshot.findings if finding.saves_us is not None]
    causes.sort(key=lambda finding: -(finding.saves_us or 0))
    verdict = _blame(causes[0]) if causes else _acquit(snapshot, worked, step_us)
    examples = snapshot.examples_per_step
    rate = examples * 1e6 / step_us if examples else None
    return Speed(verdict, list(_remarks(snapshot, parts, walls)), float(step_us), rate, causes)


def _without_empty_steps(
    snapshot: Snapshot, parts: Mapping[StepPart, Microseconds]
) -> Mapping[StepPart, Microseconds]:
    computes = parts.get("compute", np.zeros(0)) > 0
    if computes.any() and has_finding(snapshot, "empty_steps"):
        return {part: by_step[computes] for part, by_step in parts.items()}
    return parts


def _blame(cause: Finding) -> str:
    claim = cause.message.partition(". ")[0].rstrip(".")
    return f"{claim}; a fix would save about {rough_time(cause.saves_us or 0)}."


def _acquit(snapshot: Snapshot, parts: Mapping[StepPart, Microseconds], step_us: float) -> str:
    subject = "The profile" if has_finding(snapshot, "no_steps") else "The step"
    takes = f"takes {rough_time(step_us)}"
    if has_finding(snapshot, "steps_without_kernels"):
        return f"{subject} {takes}, and too many of its kernels went unrecorded to say why."
    if has_finding(snapshot, "timed_steps_faster"):
        return f"{subject} {takes}, and the profiled steps were too much faster to say why."
    typical = {part: statistics.median(by_step.tolist()) for part, by_step in parts.items()}
    whole = sum(typical.values()) or 1.0
    share = typical.pop("compute", 0.0) / whole
    if share >= _HEALTHY_SHARE or not typical:
        computes = f"computes for {share:.0%} of that{_where(snapshot)}"
        return f"{subject} is healthy: it {takes} and {computes}."
    rest = max(typical, key=typical.__getitem__)
    verdict = "no single fix stands out" if len(parts[rest]) > 1 else "one step proves no cause"
    return (
        f"{subject} {takes}, and {verdict}: it computes for {share:.0%} of that, "
        f"and {typical[rest] / whole:.0%} goes to {_IN_A_SENTENCE[rest]}."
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


def _as_profiled(profiled: float, plain: float) -> str:
    if profiled < (1 - _CLOCK_NOISE) * plain:
        return f"The parts are those of the profiled steps, which took {rough_time(profiled)}"
    added = f"{rough_time(profiled - plain)} ({profiled / plain - 1:.0%})"
    adds = added if profiled > (1 + _CLOCK_NOISE) * plain else "next to nothing"
    return f"The parts are as profiled, which adds {adds}"


def _remarks(
    snapshot: Snapshot, parts: Mapping[StepPart, Microseconds], walls: Microseconds
) -> Iterator[str]:
    profiled = step_statistics(walls).median_us
    if plain := snapshot.unprofiled_step_us:
        yield f"By a plain clock a step takes {rough_time(plain)}. {_as_profiled(profiled, plain)}."
    elif any(finding.saves_us for finding in snapshot.findings):
        yield "The parts are as profiled. The verdict takes off what the profiler likely added."
    slowest = int(walls.argmax())
    if len(walls) > 2 and profiled and walls[slowest] > _OUTLIER * profiled:
        part = max(parts, key=lambda p: parts[p][slowest] - step_statistics(parts[p]).median_us)
        yield (
            f"The slowest step, {snapshot.steps[slowest].name}, took {rough_time(walls[slowest])}, "
            f"with more time for {_IN_A_SENTENCE.get(part, part)}. It is in every mean."
        )
    elif abs((mean := float(walls.mean())) - profiled) > _CLOCK_NOISE * profiled:
        yield (
            f"The steps vary: their median is {rough_time(profiled)}, and the parts add up to "
            f"their mean, {rough_time(mean)}."
        )
