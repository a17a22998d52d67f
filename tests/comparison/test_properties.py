"""What holds for any two snapshots, on real logs with random edits."""

from collections import Counter
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tb_opgraph import compare
from tb_opgraph.comparison.matching import sequences
from tb_opgraph.comparison.matching.sequences import align
from tb_opgraph.export.diff_json import diff_json_chunks
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.comparison import TABLES
from tb_opgraph.model.phase import PHASES
from tests.support.event_files import read_export

OPPOSITES = {"added": "removed", "removed": "added", "slower": "faster", "faster": "slower"}


def exported(snapshot):
    return read_export("export.json", b"".join(json_chunks(snapshot)))


def draw_snapshot(data, versions):
    """A real one, with some ops dropped, retyped or filed elsewhere."""
    snapshot = versions[data.draw(st.sampled_from(sorted(versions)))]
    ops = list(snapshot.ops)
    layers = sorted({op.layer for op in ops if op.layer})
    edits = st.one_of(
        st.none(),
        st.builds(dict, type=st.sampled_from(["Relu", "MatMul", "Const"])),
        st.builds(dict, phase=st.sampled_from(PHASES)),
        st.builds(dict, layer=st.sampled_from([None, "other/layer", *layers])),
        st.builds(dict, device=st.just("/device:GPU:0")),
    )
    for place, edit in data.draw(st.lists(st.tuples(st.integers(0, 999), edits), max_size=6)):
        place %= len(ops)
        ops[place : place + 1] = [replace(ops[place], **edit)] if edit else []
    return replace(snapshot, ops=ops)


def as_seen(row):
    changes = sorted(repr((c.aspect, c.name, c.a, c.b)) for c in row.changes)
    time = row.time
    return row.a, row.b, row.status, *changes, time.a_us, time.b_us, time.delta_us, time.verdict


def mirrored(row):
    time = row.time
    return replace(
        row,
        a=row.b,
        b=row.a,
        status=OPPOSITES.get(row.status, row.status),
        changes=[replace(change, a=change.b, b=change.a) for change in row.changes],
        time=replace(
            time,
            a_us=time.b_us,
            b_us=time.a_us,
            delta_us=time.delta_us and -time.delta_us,
            verdict=OPPOSITES.get(time.verdict, time.verdict),
        ),
    )


@given(st.data())
def test_swapping_the_sides_mirrors_the_result(versions, data):
    a, b = draw_snapshot(data, versions), draw_snapshot(data, versions)
    forth, back = compare(a, b), compare(b, a)
    assert (forth.level, forth.time_level) == (back.level, back.time_level)
    for name in TABLES:
        expected = Counter(as_seen(mirrored(row)) for row in forth.table(name))
        assert Counter(map(as_seen, back.table(name))) == expected
    if forth.level == "ops":
        assert sorted(row.a for row in forth.ops if row.a) == sorted(a.ops_by_name)
        assert sorted(row.b for row in forth.ops if row.b) == sorted(b.ops_by_name)


@given(st.data())
def test_a_run_against_its_own_export_shows_no_change(versions, data):
    snapshot = draw_snapshot(data, versions)
    comparison = compare(snapshot, exported(snapshot))
    assert comparison.level == compare(snapshot, snapshot).level
    rows = [row for name in TABLES for row in comparison.table(name)]
    assert rows and all(row.a == row.b and not row.has_changed for row in rows)
    assert {row.time.delta_us for row in rows} <= {0, None}


@pytest.mark.parametrize("phase", ["forward", "backward", "optimizer"])
def test_exports_of_one_phase_compare_with_each_other(versions, phase):
    a, b = (
        read_export("", b"".join(json_chunks(s, [op for op in s.ops if op.phase == phase])))
        for s in (versions["base"], versions["again"])
    )
    comparison = compare(a, b)
    assert {row.status for row in comparison.ops if row.in_model} == {"same"}
    assert [finding.code for finding in comparison.findings].count("filtered_export") == 2


@pytest.mark.parametrize("run", ["middle", "eager", "xla", "middle_profile"])
def test_an_export_compares_just_as_its_run(versions, run):
    def text(a, b):
        return b"".join(diff_json_chunks(compare(a, b)))

    a, b = versions["base"], versions[run]
    assert text(exported(a), exported(b)) == text(a, b)


def test_the_changes_of_phases_add_up_to_the_whole(versions):
    comparison = compare(versions["base"], versions["middle"])
    for table in (comparison.phases, comparison.op_types, comparison.devices):
        total = sum(row.time.delta_us or 0 for row in table)
        assert total == pytest.approx(comparison.op_time.delta_us, abs=0.1)


letters = st.lists(st.sampled_from("abcd"), max_size=30)


def longest_common(xs, ys):
    row = [0] * (len(ys) + 1)
    for x in xs:
        above = row[:]
        for j, y in enumerate(ys):
            row[j + 1] = max(above[j + 1], row[j], above[j] + (x == y))
    return row[-1]


@given(letters, letters)
def test_short_sequences_are_aligned_at_their_best(xs, ys):
    pairs = align([*zip(xs)], [*zip(ys)])
    assert len(pairs) == longest_common(xs, ys)
    assert all(xs[i] == ys[j] for i, j in pairs)
    assert [j for _, j in pairs] == sorted({j for _, j in pairs})


@given(st.lists(st.tuples(st.sampled_from("ab"), *[st.booleans()] * 6), max_size=30), st.data())
def test_what_is_left_of_a_sequence_pairs_with_its_equals(ys, data):
    xs = [y for y in ys if data.draw(st.booleans())]
    assert [ys[j] for _, j in align(xs, ys)] == xs


@pytest.mark.parametrize("kinds", [1, 7, 10**6])
@pytest.mark.parametrize("inserted", [1, 700])
def test_a_long_sequence_in_which_every_item_changed_keeps_its_pairs(kinds, inserted):
    xs = [(index % kinds, *[0] * 5, "narrow") for index in range(3000)]
    ys = [(*x[:-1], "wide") for x in xs]
    for place in (2500, 1200, 10):
        ys[place:place] = [(-1, *[0] * 5, "new")] * inserted
    assert len(align(xs, ys)) == len(align(ys, xs)) == len(xs)


@pytest.mark.parametrize("kinds", [1, 7, 10**6])
def test_long_sequences_take_a_linear_number_of_scores(kinds):
    def scores_for(length):
        with mock.patch.object(sequences, "_best", wraps=sequences._best) as best:
            align(*([(n % kinds, width) for n in range(length)] for width in ("narrow", "wide")))
        return sum(len(each.args[0]) * len(each.args[1]) for each in best.call_args_list)

    assert 0 < scores_for(30_000) < 12 * scores_for(3000)
