"""`tb-opgraph diff`."""

from collections.abc import Sequence

from tb_opgraph.comparison.columns import COLUMNS
from tb_opgraph.comparison.wording import LEVEL_NAMES, describe
from tb_opgraph.model.comparison import Comparison, Row, Side, TimeChange
from tb_opgraph.model.wording import counted
from tb_opgraph.terminal.text import UNKNOWN, duration, findings_text, safe, table

_TOP = 10
_TIME_KEYS = ("a_us", "b_us", "delta_us", "delta_percent", "verdict")
_TIME_HEADER = [COLUMNS[key].label for key in _TIME_KEYS]


def diff_text(comparison: Comparison, path_a: str, path_b: str) -> str:
    whole = {"wall time": comparison.wall_time, "op time": comparison.op_time}
    timed = [[name, *_times(time)] for name, time in whole.items() if time != TimeChange()]
    parts = [
        f"A: {_side(path_a, comparison.a)}\nB: {_side(path_b, comparison.b)}",
        f"{safe(comparison.summary)}\n{_levels(comparison)}.",
        table(["Per step", *_TIME_HEADER], timed) if timed else "",
        _table("Phase", comparison.phases),
        _changes("Layer", comparison.layers),
        _changes("Op type", comparison.op_types),
        _changes("Op", comparison.ops),
        _table("Device", comparison.devices) if len(comparison.devices) > 1 else "",
        _edits(comparison.layers, [row for row in comparison.ops if row.in_model]),
        findings_text(comparison.findings),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def slowdown_text(measure: str, time: TimeChange, allowed_percent: float) -> str:
    caveat = " There are too few steps to rule out noise." * (time.verdict == "too_few_steps")
    return (
        f"B is {time.percent:.1f}% slower in {measure} ({duration(time.a_us)} to "
        f"{duration(time.b_us)} per step), more than the {allowed_percent:g}% allowed.{caveat}"
    )


def _side(path: str, side: Side) -> str:
    steps = counted(side.profiled_steps, "profiled step")
    run = "" if side.run == "." else f", run {side.run}"
    return safe(f"{path}{run}, snapshot {side.snapshot}, {steps}")


def _levels(comparison: Comparison) -> str:
    level, time = comparison.level, comparison.time_level
    rest = f", times by {LEVEL_NAMES[time]}" if time and time != level else ""
    return f"Compared by {LEVEL_NAMES[level]}{rest}"


def _name(row: Row) -> str:
    return f"{row.b} (was {row.a})" if row.a and row.b and row.a != row.b else row.b or row.a or ""


def _times(time: TimeChange) -> list[str]:
    delta, percent = time.delta_us, time.percent
    return [
        duration(time.a_us),
        duration(time.b_us),
        UNKNOWN if delta is None else "+" * (delta > 0) + duration(delta),
        UNKNOWN if percent is None else f"{percent:+,.0f}%",
        (time.verdict or UNKNOWN).replace("_", " "),
    ]


def _table(title: str, rows: Sequence[Row]) -> str:
    """Under its name in B: Keras' new numbers would double the width."""
    columns = len(_TIME_HEADER) if any(row.time != TimeChange() for row in rows) else 0
    lines = [[row.b or row.a or "", row.status, *_times(row.time)[:columns]] for row in rows]
    return table([title, "Structure", *_TIME_HEADER[:columns]], lines, 2) if rows else ""


def _changes(title: str, rows: Sequence[Row]) -> str:
    changed = [row for row in rows if row.has_changed or row.time.verdict == "too_few_steps"]
    return _table(f"{title} ({len(changed[:_TOP])} of {len(rows):,})", changed[:_TOP])


def _edits(layers: Sequence[Row], ops: Sequence[Row]) -> str:
    edited = [row for row in layers if row.changes] or [row for row in ops if row.changes]
    lines = [safe(f"{_name(row)}: {describe(row.changes)}") for row in edited[:_TOP]]
    if len(edited) > _TOP:
        lines.append(f"and {len(edited) - _TOP:,} more: --json lists them all.")
    return "\n  ".join(["What changed", *lines]) if lines else ""
