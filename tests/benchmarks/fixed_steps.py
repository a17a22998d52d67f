"""Applies the fix that a finding prints, and sets its saving beside a wall clock."""

import contextlib
import io
import statistics
import tempfile
import time

import tb_opgraph
from tests.benchmarks.measuring import heading, row
from tests.support.fixes import finding_of

ROUNDS, STEPS = 7, 4


def _step_ms(step):
    start = time.perf_counter()
    for _ in range(STEPS):
        step()
    return (time.perf_counter() - start) / STEPS * 1000


def _finding(step, code):
    """It, and the step time of its capture."""
    with tempfile.TemporaryDirectory() as logdir, contextlib.redirect_stdout(io.StringIO()):
        for _ in tb_opgraph.record(range(40), logdir, steps=5):
            step()
        snapshot = tb_opgraph.load(logdir)
        return finding_of(snapshot, code), snapshot.step_us


def compare(cases):
    """A case is its name, the finding's code, and a function from a fix or None to a step."""
    heading("Planted", "Finding", "Step", "Said to save", "Saves", "Gone once fixed")
    for name, code, step_with in cases:
        slow = step_with(None)
        finding, step_us = _finding(slow, code)
        if finding is None:
            row(name, "None", f"{_step_ms(slow):.1f} ms", "", "", "")
            continue
        fixed = step_with(finding.fix)
        is_gone = _finding(fixed, code)[0] is None
        # In turns, so that both meet the same machine.
        rounds = [(_step_ms(slow), _step_ms(fixed)) for _ in range(ROUNDS)]
        before, after = map(statistics.median, zip(*rounds, strict=True))
        said = f"{finding.saves_us / step_us:.0%}" if finding.saves_us else "Not said"
        shares = said, f"{1 - after / before:.0%}"
        row(name, f"`{code}`", f"{before:.1f} ms", *shares, "Yes" if is_gone else "No")
