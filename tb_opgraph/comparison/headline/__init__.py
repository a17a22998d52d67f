"""A comparison in a few sentences: what was changed, and what came of it."""

from collections import Counter
from collections.abc import Iterable, Iterator

from tb_opgraph.comparison.headline.causes import Causes
from tb_opgraph.model.comparison import Comparison, Row, Status, TimeChange
from tb_opgraph.model.step_parts import IN_A_SENTENCE
from tb_opgraph.model.wording import counted, rough_size, rough_time
from tb_opgraph.tables.comparison.wording import LEVEL_NAMES
from tb_opgraph.tables.formats import format_value

_EDITS: tuple[Status, ...] = ("added", "removed", "changed")
_NOTABLE_MEMORY_PERCENT = 10
_PART_NAMES: dict[str | None, str] = {
    **{str(part): name for part, name in IN_A_SENTENCE.items()},
    "input_wait": "input wait",
    "unprofiled": "work outside the profiled steps",
}


def headline(comparison: Comparison, causes: Causes, pace: TimeChange) -> tuple[list[str], str]:
    """Also the phrases that name its causes. `pace` is per example if the batches differ.

    It opens with what was changed, unless most of the effect lies in parts of the step that such a
    change does not reach, or in the machine's drift. Those then get a sentence each.
    """
    a, b = comparison.a.examples_per_step, comparison.b.examples_per_step
    growth = b / a if a and b else 1.0
    # What a time is expected to be multiplied by, in the unit of the comparison's own times.
    same_pace = 1.0 if comparison.per_example else growth
    step = comparison.step_time
    effect_us = (step.b_us or 0) - (step.a_us or 0) * same_pace if pace.verdict else 0.0

    def excess_us(time: TimeChange) -> float:
        """A part may take as long as it did per step or per example, or anything between."""
        least, most = sorted((time.a_us or 0) * each for each in (same_pace, same_pace / growth))
        return (time.b_us or 0) - min(max(time.b_us or 0, least), most)

    def has_moved(time: TimeChange) -> bool:
        """A part that comes in bursts may pass no test of its own, where the whole step does."""
        is_large = abs(time.delta_us or 0) > abs(effect_us) / 2
        return time.is_real or (pace.is_real and is_large)

    real = [row for row in comparison.step_parts if has_moved(row.time)]
    others = [row for row in real if row.a not in causes.parts and excess_us(row.time)]
    is_explicable = causes.phrases and not causes.is_another_setup and pace.is_real
    reached_us = sum(row.time.delta_us or 0 for row in real if row.a in causes.parts)
    drifted = _drifted_share(comparison) if is_explicable else 0.0
    rest_us = drifted * reached_us + sum(excess_us(row.time) for row in others)
    if abs(rest_us) <= abs(effect_us) / 2:
        opening, others, left = causes.phrases, [], []
    else:
        main = [r for r in others if pace.is_real and 2 * excess_us(r.time) / effect_us > 1]
        opening = [f"{_PART_NAMES[row.a]} {' → '.join(_times(row.time))}" for row in main]
        others, left = [row for row in others if row not in main], causes.phrases

    effect, structure = _effect(comparison, pace), _structure(comparison)
    first = f"{effect}, with {structure}." if effect else f"B has {structure}."
    sentences = [f"{', '.join(opening)}: {first}" if opening else first]
    sentences += [f"{text[0].upper()}{text[1:]}." for text in map(_went, others)]
    compute = next((row for row in real if row.a == "compute"), None)
    if left and compute and drifted <= 1 / 2:
        sentences.append(f"With {', '.join(left)}, {_went(compute)}.")
    elif left:
        sentences.append(f"What was changed ({', '.join(left)}) does not explain that.")
    return [*opening, *left], " ".join([*sentences, *_efficiency(comparison)])


def _drifted_share(comparison: Comparison) -> float:
    """Of the change in op time: what is in ops that moved only as the machine did."""
    drifted_us = sum(r.time.delta_us or 0 for r in comparison.layers if r.time.verdict == "drift")
    whole_us = comparison.op_time.delta_us
    return min(max(drifted_us / whole_us, 0.0), 1.0) if whole_us else 0.0


def _times(time: TimeChange) -> tuple[str, str]:
    a, b = (rough_time(us) if us else "0" for us in (time.a_us, time.b_us))
    return a, b


def _went(part: Row) -> str:
    a, b = _times(part.time)
    return f"{_PART_NAMES[part.a]} went from {a} to {b}"


def _effect(comparison: Comparison, pace: TimeChange) -> str | None:
    a, b = comparison.a.examples_per_step, comparison.b.examples_per_step
    unit, figures = "", " → ".join(_times(pace))
    if not (pace.a_us and pace.b_us):
        return None
    if pace.verdict is None:
        return "B's step time does not compare with A's"
    if comparison.per_example or (a and b and a != b):
        rates = (format_value("large", 1e6 / us) for us in (pace.a_us, pace.b_us))
        unit, figures = " per example", f"{' → '.join(rates)} examples per second"
    factor = pace.b_us / pace.a_us
    if pace.verdict == "noise" or round(factor, 2) == 1:
        change = "is about as fast as A"
    elif factor > 1:
        change = f"is {factor - 1:.0%} slower" if factor < 2 else f"is {factor:,.1f} times as slow"
    else:
        change = f"is {1 / factor:,.{1 + (factor > 0.85)}f} times as fast"
    doubt = ", on too few steps to be sure" * (pace.verdict == "too_few_steps")
    return f"B {change}{unit} ({figures}){doubt}"


def _efficiency(comparison: Comparison) -> Iterator[str]:
    if comparison.a.mfu and comparison.b.mfu:
        one, other = (format_value("share", side.mfu) for side in (comparison.a, comparison.b))
        yield f"MFU stays at {one}." if one == other else f"MFU went from {one} to {other}."
    for row in comparison.memory[:1]:
        a, b = row.size.a_bytes, row.size.b_bytes
        if a and b and abs(row.size.percent or 0) >= _NOTABLE_MEMORY_PERCENT:
            name = "Peak memory" if row.b_measured else "Estimated peak memory"
            yield f"{name} went from {rough_size(a)} to {rough_size(b)}."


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
