"""A comparison in a sentence or two: what was changed, and what came of it."""

import math
from collections import Counter
from collections.abc import Iterable

from tb_opgraph.comparison import noise
from tb_opgraph.comparison.caveats import notable_drift
from tb_opgraph.comparison.whole_step import step_change
from tb_opgraph.comparison.wording import GAUGE_NAMES, LEVEL_NAMES
from tb_opgraph.model.comparison import Comparison, Row, Status, TimeChange
from tb_opgraph.model.wording import counted, rough_size, rough_time

_EDITS: tuple[Status, ...] = ("added", "removed", "changed")
_NOTABLE_MEMORY_PERCENT = 10


def headline(comparison: Comparison) -> str:
    effect, structure = _throughput(comparison) or _time(comparison), _structure(comparison)
    sentence = f"{effect}, with {structure}." if effect else f"B has {structure}."
    if comparison.causes:
        sentence = f"{', '.join(comparison.causes)}: {sentence}"
    return " ".join(filter(None, [sentence, drift_sentence(comparison), _memory(comparison)]))


def _throughput(comparison: Comparison) -> str | None:
    """A step with more examples takes longer, which makes it no slower."""
    a, b = comparison.a.examples_per_step, comparison.b.examples_per_step
    if not (a and b and a != b and comparison.samples):
        return None
    time = step_change(comparison.samples[0], noise.WHOLE_STEP, noise.Scale(a, b))
    if time.verdict == "noise" or not (time.a_us and time.b_us):
        return "about as many examples per second"
    factor = time.a_us / time.b_us
    digits = 1 if factor >= 1.15 else 2
    gauge = " of op time" if comparison.judged_by == "op_time" else ""
    return f"{factor:.{digits}f} times the examples per second{gauge}{_caveat(time)}"


def _time(comparison: Comparison) -> str | None:
    step, gauge = comparison.step_time, comparison.judged_by
    if gauge is None or step.percent is None:
        return None
    ops = comparison.op_time
    if gauge == "wall_time" and ops.is_real and ops.verdict != step.verdict:
        return f"B is {_pace(step)} in wall time and {_pace(ops)} in op time"
    if step.verdict == "noise":
        unit = "example" if comparison.per_example else "step"
        return f"B's {'op ' * (gauge == 'op_time')}time per {unit} is within noise of A's"
    how = "" if gauge == "plain_clock" else f" {GAUGE_NAMES[gauge]}"
    times = f"{rough_time(step.a_us or 0)} → {rough_time(step.b_us or 0)}"
    return f"B is {_pace(step)}{how} ({times}){_caveat(step)}"


def _pace(time: TimeChange) -> str:
    if time.verdict == "noise" or not time.percent or not time.b_us:
        return "within noise of A" if time.verdict == "noise" else "level with A"
    factor = 1 + time.percent / 100
    if not 0.5 < factor < 2:
        return f"{max(factor, 1 / factor):.1f} times as {'slow' if factor > 1 else 'fast'}"
    return f"{abs(time.percent):.0f}% {'slower' if factor > 1 else 'faster'}"


def _caveat(time: TimeChange) -> str:
    return ", on too few steps to rule out noise" if time.verdict == "too_few_steps" else ""


def drift_sentence(comparison: Comparison) -> str | None:
    """Only where it accounts for at least half of the change, as a factor."""
    factor = notable_drift(comparison)
    time = comparison.step_time if comparison.step_time.is_real else comparison.op_time
    if not (factor and time.is_real and time.a_us and time.b_us and time.delta_us):
        return None
    if math.log(factor) / math.log(time.b_us / time.a_us) < 0.5:
        return None
    return (
        f"Layers that did not change take {factor:.2f} times as long: the whole machine drifted, "
        "or a setting that is not in the log changed."
    )


def _memory(comparison: Comparison) -> str | None:
    for row in comparison.memory[:1]:
        a, b = row.size.a_bytes, row.size.b_bytes
        if a and b and abs(row.size.percent or 0) >= _NOTABLE_MEMORY_PERCENT:
            name = "Peak memory" if row.b_measured else "Estimated peak memory"
            return f"{name} {rough_size(a)} → {rough_size(b)}."
    return None


def _structure(comparison: Comparison) -> str:
    if comparison.level == "op_types":
        return _edits(comparison.op_types, "op type") or "the same op types"
    ops = (row for row in comparison.ops if row.in_model)
    if edits := _edits(comparison.layers, "layer") or _edits(ops, "op"):
        return edits
    if comparison.level == "ops":
        return "no structural change"
    return f"the same {LEVEL_NAMES[comparison.level]}s"


def _edits(rows: Iterable[Row], noun: str) -> str:
    """Such as "2 layers added, 1 changed"."""
    counts = Counter(row.status for row in rows)
    found = [(counts[status], status) for status in _EDITS if counts[status]]
    return ", ".join(
        f"{count:,} {status}" if place else f"{counted(count, noun)} {status}"
        for place, (count, status) in enumerate(found)
    )
