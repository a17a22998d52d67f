"""Compares two snapshots by structure and role. docs/compare.md describes the rules."""

from tb_opgraph.comparison import noise
from tb_opgraph.comparison.batches import examples_per_step
from tb_opgraph.comparison.causes import causes_of
from tb_opgraph.comparison.caveats import caveats, warnings_of_sides
from tb_opgraph.comparison.fusions import with_fusions_on_matmuls
from tb_opgraph.comparison.headline import headline
from tb_opgraph.comparison.levels import RECORD_BOTH, Support, choose_levels
from tb_opgraph.comparison.matching import match
from tb_opgraph.comparison.memory import memory_rows
from tb_opgraph.comparison.recording import drop_unpaired, untraced_ops
from tb_opgraph.comparison.refiling import refile
from tb_opgraph.comparison.rows import RowMaker
from tb_opgraph.comparison.sides import Operand
from tb_opgraph.comparison.times import UNTIMED, drift_factor
from tb_opgraph.comparison.traits import TraitReader
from tb_opgraph.comparison.whole_step import WholeStep, step_change
from tb_opgraph.comparison.witnesses import explained_us
from tb_opgraph.model.comparison import Comparison, Side
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.snapshot_labels import name_labels, with_steps


def compare_snapshots(a: Snapshot, b: Snapshot, per_example: bool = False) -> Comparison:
    a, b = with_fusions_on_matmuls(a), with_fusions_on_matmuls(b)
    examples = examples_per_step(a, b)
    sides = _side(a, b, examples[0]), _side(b, a, examples[1])
    _check_side("A", a, per_example and not examples[0])
    _check_side("B", b, per_example and not examples[1])
    scale = noise.Scale.of(*sides) if per_example else noise.PER_STEP
    levels = choose_levels(Support.of(a), Support.of(b))
    read = TraitReader()
    first, second = Operand.of(a, levels, read), Operand.of(b, levels, read)
    matching = match(first, second, levels)
    refile(first, second, matching, levels)
    untraced = untraced_ops(first, second, matching, levels)
    if levels.structure == "timed_ops":
        drop_unpaired(first, untraced, matching.ops)
        drop_unpaired(second, untraced, set(matching.ops.values()))
    rows = RowMaker(first, second, matching, levels, scale, untraced)
    whole = WholeStep(a, b, rows.clock.totals(), scale)
    samples, ops = whole.samples(), rows.ops()
    explained = explained_us(a, b, ops, rows.clock, scale, whole.is_alike)
    comparison = Comparison(
        *sides,
        level=levels.structure,
        time_level=levels.time,
        op_time=whole.op_time(),
        wall_time=whole.wall_time(),
        unprofiled_time=whole.unprofiled_time(),
        step_time=step_change(samples[0], noise.WHOLE_STEP, scale) if samples else UNTIMED,
        judged_by=samples[0].gauge if samples else None,
        samples=samples,
        profiled=whole.profiled(),
        explained_share=whole.share_of_a(explained),
        per_example=per_example,
        drift_factor=drift_factor(rows.drifts),
        step_parts=whole.parts(),
        memory=memory_rows(a.memory, b.memory),
        phases=rows.phases(),
        layers=rows.layers(),
        blocks=rows.blocks(),
        op_types=rows.op_types(),
        devices=rows.devices(),
        ops=ops,
    )
    comparison.findings = [
        *warnings_of_sides(a, b),
        *levels.findings,
        *caveats(comparison, a, b, len(untraced)),
    ]
    comparison.causes = causes_of(comparison, first, second, matching, levels)
    comparison.summary = headline(comparison)
    return comparison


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
    return Side(run, name, steps, snapshot.filtered, label, snapshot.framework, examples, when)
