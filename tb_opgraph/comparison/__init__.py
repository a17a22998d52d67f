"""Compares two snapshots: matches their layers and ops, tests their times, and words the result."""

from tb_opgraph.comparison.batches import examples_per_step
from tb_opgraph.comparison.headline import headline
from tb_opgraph.comparison.headline.causes import causes_of
from tb_opgraph.comparison.headline.caveats import caveats, warnings_of_sides
from tb_opgraph.comparison.kernels import collective_rows, kernel_rows
from tb_opgraph.comparison.matching import match
from tb_opgraph.comparison.matching.levels import RECORD_BOTH
from tb_opgraph.comparison.memory import memory_rows
from tb_opgraph.comparison.rows import RowMaker, by_largest_change
from tb_opgraph.comparison.timing import whole_step
from tb_opgraph.comparison.timing.op_times import drift_factor
from tb_opgraph.comparison.timing.untraced import drop_unpaired, untraced_ops
from tb_opgraph.comparison.timing.verdicts import PER_STEP, Divisors
from tb_opgraph.model.comparison import Comparison, Side, StepTimer
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.snapshot_labels import name_labels, with_steps


def compare_snapshots(a: Snapshot, b: Snapshot, per_example: bool = False) -> Comparison:
    in_a, in_b = examples_per_step(a, b)
    _check_side("A", a, per_example and not in_a)
    _check_side("B", b, per_example and not in_b)
    by_example = Divisors(in_a, in_b) if in_a and in_b else PER_STEP
    per = by_example if per_example else PER_STEP
    matching = match(a, b)
    levels, untraced = matching.levels, untraced_ops(matching)
    drop_unpaired(matching, untraced)
    step_time, interval = whole_step.step_time(a, b, per)
    step_parts = whole_step.step_parts(a, b, per, step_time)
    rows = RowMaker(matching, per, untraced, step_parts)
    comparison = Comparison(
        _side(a, b, in_a),
        _side(b, a, in_b),
        level=levels.structure,
        time_level=levels.time,
        step_time=step_time,
        step_time_interval=interval,
        judged_by=_timer(a, b) if interval else None,
        unprofiled_time=whole_step.unprofiled_time(a, b, per),
        wall_time=whole_step.wall_time(a, b, per),
        op_time=rows.times.total(),
        per_example=per_example,
        drift_factor=drift_factor(rows.drifts),
        step_parts=step_parts,
        memory=memory_rows(a.memory, b.memory),
        phases=rows.phases(),
        layers=rows.layers(),
        blocks=rows.blocks(),
        op_types=rows.op_types(),
        devices=rows.devices(),
        kernels=by_largest_change(kernel_rows(a, b, per)),
        collectives=by_largest_change(collective_rows(a, b, per)),
        ops=rows.ops(),
    )
    comparison.findings = [
        *caveats(comparison, a, b, bool(untraced)),
        *warnings_of_sides(a, b),
        *levels.findings,
    ]
    causes = causes_of(comparison, matching)
    # A step with more examples takes longer, which makes it no slower.
    pace = step_time if in_a == in_b else whole_step.step_time(a, b, by_example)[0]
    comparison.causes, comparison.summary = headline(comparison, causes, pace)
    return comparison


def _timer(a: Snapshot, b: Snapshot) -> StepTimer:
    if whole_step.profiler_overhead(a) != whole_step.profiler_overhead(b):
        return "least_gap"
    return "plain_clock" if a.unprofiled_steps_us else "wall_time"


def _check_side(letter: str, snapshot: Snapshot, lacks_examples: bool) -> None:
    side = f"{letter} (run {snapshot.run!r}, snapshot {snapshot.name!r})"
    if not snapshot.ops:
        raise LogError(f"{side} holds no ops to compare. {RECORD_BOTH}")
    if lacks_examples:
        raise LogError(f"{side} does not say how many examples a step has. {RECORD_BOTH}")


def _side(snapshot: Snapshot, other: Snapshot, examples: int | None) -> Side:
    run, name, steps = snapshot.run, snapshot.name, snapshot.profiled_steps
    label, dated = run, [(each.name, each.logged_at) for each in (snapshot, other)]
    when = name_labels(list(dict.fromkeys(dated)))[0]
    if run == other.run and name != other.name:
        label = name if run == "." else f"{run} ({name})"
    when = with_steps(when, [step.name for step in snapshot.steps])
    about = snapshot.filtered, label, snapshot.framework, examples, when, snapshot.mfu
    return Side(run, name, steps, *about)
