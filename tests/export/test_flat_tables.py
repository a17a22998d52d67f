import pytest

import tb_opgraph
from tb_opgraph.export.flat_tables import TABLES, table
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.tables.comparison.columns import TABLE_NAMES
from tests.support.page_logs import PARAMETERS, STEPS, page_logs  # noqa: F401


@pytest.fixture(scope="module")
def load(page_logs):  # noqa: F811
    return lambda run: tb_opgraph.load(page_logs / run)


def assert_flat(columns):
    assert len({len(values) for values in columns.values()}) == 1
    for field, values in columns.items():
        types = {type(value) for value in values} - {type(None)}
        assert types in (set(), {str}, {int}, {float}, {bool}), field


@pytest.mark.parametrize("run", ["model", "two_devices", "graph_only", "profile_only"])
def test_every_column_has_one_plain_type(load, run):
    snapshot = load(run)
    for name in TABLES:
        assert_flat(table(snapshot, name))
    comparison = tb_opgraph.compare(snapshot, load("two_devices"))
    for name in TABLE_NAMES:
        assert_flat(table(comparison, name))


def test_times_are_per_step_and_add_up(load):
    snapshot = load("model")
    step_us = sum(op.timing.self_us for op in snapshot.ops if op.timing) / STEPS
    for name in ("ops", "phases", "op_types", "devices"):
        times = table(snapshot, name)["self_us_per_step"]
        assert sum(filter(None, times)) == pytest.approx(step_us), name
    layers = table(snapshot, "layers")
    assert layers["parameters"][layers["name"].index("net")] == PARAMETERS
    in_layers = sum(op.timing.self_us for op in snapshot.ops if op.timing and op.layer) / STEPS
    assert sum(filter(None, layers["own_us_per_step"])) == pytest.approx(in_layers)
    steps = table(snapshot, "steps")
    parts = [steps[field] for field in steps if field not in ("name", "wall_us")]
    assert [sum(filter(None, step)) for step in zip(*parts, strict=True)] == pytest.approx(
        steps["wall_us"]
    )


def test_a_count_past_64_bits_makes_its_column_floats():
    ops = [Op("huge", "Product", flops=2**70), Op("small", "Product", flops=2)]
    assert list(map(type, table(Snapshot("run", "name", ops))["flops"])) == [float, float]


def test_a_wrong_argument_says_what_is_right(load):
    with pytest.raises(ValueError, match=r"no table 'op'\. Choose from: ops, layers"):
        table(load("graph_only"), "op")
    with pytest.raises(TypeError, match=r"what load\(\) or compare\(\) returns, not a str"):
        table("logs")
