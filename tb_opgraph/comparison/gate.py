"""The check behind `--fail-if-slower`."""

from tb_opgraph.comparison.levels import RECORD_BOTH
from tb_opgraph.comparison.noise import WHOLE_STEP, Tolerance, time_change
from tb_opgraph.comparison.times import op_times, wall_times
from tb_opgraph.model.comparison import TimeChange
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.snapshot import Snapshot

_CANNOT_TELL = "cannot tell whether B is slower"


def slowdown_beyond(a: Snapshot, b: Snapshot, percent: float) -> tuple[str, TimeChange] | None:
    """The measure, wall time or op time, by which B is really more than `percent` slower."""
    ops = op_times(a), op_times(b)
    if untimed := [label for label, times in zip("AB", ops, strict=True) if times is None]:
        subject = "neither side has" if len(untimed) > 1 else f"{untimed[0]} has no"
        raise LogError(f"{_CANNOT_TELL}: {subject} timing. {RECORD_BOTH}")
    if a.filtered != b.filtered:
        raise LogError(
            f"{_CANNOT_TELL}: {'A' if a.filtered else 'B'} is an export of only some ops. "
            "Export the whole snapshot."
        )
    allowed = Tolerance(WHOLE_STEP.faster, 1 + percent / 100)
    wall_time = time_change(wall_times(a), wall_times(b), allowed)
    # A step that ends sooner is no slowdown, even if more threads worked on it.
    if wall_time.verdict == "faster":
        return None
    for measure, time in (("wall time", wall_time), ("op time", time_change(*ops, allowed))):
        # With too few steps the figures alone decide: a check that cannot fail is none.
        if time.verdict in ("slower", "too_few_steps") and (time.percent or 0) > percent:
            return measure, time
    return None
