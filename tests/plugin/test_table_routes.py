import statistics

import pytest

from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING
from tb_opgraph.tables.op_filter import SORTABLE
from tb_opgraph.tables.op_measures import OP_MEASURES
from tests.support.page_logs import STEPS


def table(routes, **parameters):
    parameters = {"run": "model", "limit": 1000, "columns": list(OP_MEASURES), **parameters}
    return routes.json("ops", **parameters)


def names(page):
    return [row["op"]["name"] for row in page["rows"]]


def step_us(ops):
    return sum(op.timing.self_us for op in ops if op.timing) / STEPS


def test_pages_cover_every_op_once_in_graph_order(routes, model):
    pages = [table(routes, offset=at, limit=70) for at in range(0, len(model.ops) + 70, 70)]
    assert [name for page in pages for name in names(page)] == [op.name for op in model.ops]
    assert {page["row_count"] for page in pages} == {len(model.ops)}


@pytest.mark.parametrize("order", ["asc", "desc"])
@pytest.mark.parametrize("column", SORTABLE)
def test_sorting_puts_unknown_values_last(routes, column, order):
    values = [row["op"][column] for row in table(routes, sort=column, order=order)["rows"]]
    known = [value for value in values if value is not None]
    keys = [value.lower() if isinstance(value, str) else value for value in known]
    assert values[: len(known)] == known
    assert keys == sorted(keys, reverse=order == "desc")


def test_times_are_per_step(routes, model):
    rows = table(routes, sort="self", order="desc")["rows"]
    row = rows[0]["op"]
    steps = model.ops_by_name[row["name"]].timing.step_self_us.tolist()
    assert row["calls"] == 1
    assert row["self"] == pytest.approx(statistics.mean(steps))
    assert row["median"] == pytest.approx(statistics.median(steps))
    assert row["spread"] == pytest.approx(statistics.stdev(steps))
    assert (row["min"], row["max"]) == (min(steps), max(steps))
    assert sum(each["op"]["share"] or 0 for each in rows) == pytest.approx(1)


def test_one_step_shows_only_that_step(routes, model):
    row = table(routes, step=2, sort="self", order="desc")["rows"][0]["op"]
    assert row["self"] == pytest.approx(model.ops_by_name[row["name"]].timing.step_self_us[2])
    assert row["spread"] is None


def test_without_timing_every_time_is_null(routes):
    page = table(routes, run="graph_only", sort="median")
    times = [key for key, column in OP_MEASURES.items() if column.unit in ("time", "share")]
    assert {row["op"][key] for row in page["rows"] for key in times} == {None}
    assert page["all"]["self"] is None


def test_shown_and_hidden_ops_add_up_to_the_phase(routes, model):
    page = table(routes, phase="forward", plumbing="hide")
    forward = [op for op in model.ops if op.phase == "forward"]
    assert names(page) == [op.name for op in forward if op.type not in PLUMBING]
    assert page["phases"]["forward"]["op_count"] + page["hidden"]["op_count"] == len(forward)
    assert page["phases"]["forward"]["self"] + page["hidden"]["self"] == pytest.approx(
        step_us(forward)
    )
    assert page["phases"]["backward"]["op_count"] > 0


def test_a_layer_filter_takes_the_layers_inside_and_no_namesake(routes, model):
    layers = {row["op"]["layer"] for row in table(routes, layer="net/block1")["rows"]}
    assert {"net/block1", "net/block1/up", "net/block1/down"} <= layers
    assert all(layer.startswith("net/block1") for layer in layers)
    assert table(routes, layer="net/block")["row_count"] == 0
    assert names(table(routes, layer="")) == [op.name for op in model.ops if not op.layer]


def test_own_layer_leaves_out_the_layers_inside(routes):
    rows = table(routes, own_layer="net/block1")["rows"]
    assert {row["op"]["layer"] for row in rows} == {"net/block1"}


def test_filters_combine(routes, logdir):
    device = logdir.snapshot("two_devices").ops_by_name["decoder/project"].device
    page = table(routes, run="two_devices", device=device, type="MatMul", phase="forward")
    assert names(page) == ["decoder/project"]


def test_search_needs_every_word_in_the_name_type_or_layer(routes):
    page = table(routes, q="BLOCK2/up assignsubvariableop")
    assert [(row["op"]["phase"], row["op"]["layer"]) for row in page["rows"]] == [
        ("optimizer", "net/block2/up")
    ] * 2


def test_search_is_a_pattern_only_when_asked(routes):
    pattern = r"^net/block\d/up/tanh$"
    assert table(routes, q=pattern)["row_count"] == 0
    assert names(table(routes, q=pattern, regex=1)) == ["net/block1/up/Tanh", "net/block2/up/Tanh"]


def test_groups_add_up_and_open_in_place(routes, model):
    rows = table(routes, group="type", open="Tanh", sort="self", order="desc")["rows"]
    groups = [row["group"] for row in rows if "group" in row]
    times = [group["self"] for group in groups if group["self"] is not None]
    assert sum(group["op_count"] for group in groups) == len(model.ops)
    assert sum(times) == pytest.approx(step_us(model.ops))
    assert times == sorted(times, reverse=True)
    at = [row.get("group", {}).get("name") for row in rows].index("Tanh")
    assert [row["op"]["type"] for row in rows[at + 1 : at + 3]] == ["Tanh", "Tanh"]
    assert len(rows) == len(groups) + 2


def test_locate_gives_the_row_of_an_op(routes):
    page = table(routes, sort="name", locate="net/head/MatMul")
    assert names(page)[page["located"]] == "net/head/MatMul"
    assert table(routes, phase="backward", locate="net/head/MatMul")["located"] is None
