import statistics

import pytest

from tb_opgraph.tables import layers as layer_tables
from tb_opgraph.tables.totals import totals_by
from tests.support.page_logs import PARAMETERS, STEPS


@pytest.fixture(scope="module")
def op_us(model):
    return sum(op.timing.self_us for op in model.ops if op.timing) / STEPS


def test_overview_adds_up_to_the_op_time(routes, model, op_us):
    overview = routes.json("overview", run="model")
    times = [phase["time"]["mean_us"] for phase in overview["phases"] if phase["time"]]
    assert overview["op_time"]["mean_us"] == pytest.approx(op_us)
    assert sum(times) == pytest.approx(op_us)
    assert sum(map(sum, overview["step_phases"].values())) == pytest.approx(op_us * STEPS)
    tiles = {figure["label"]: figure["value"] for figure in overview["figures"]}
    walls = [step.wall_us for step in model.steps if step.steady]
    assert tiles["Step time"] == pytest.approx(statistics.mean(walls), abs=0.01)
    costliest = overview["costliest"]["types"][0]
    by_type = totals_by(model.ops, lambda op: op.type)
    assert costliest["cost"]["self"] == pytest.approx(by_type[costliest["name"]].mean_us)
    assert costliest["name"] == max(by_type, key=lambda name: by_type[name].mean_us or 0)
    assert tiles["Parameters"] == PARAMETERS


def test_overview_of_one_step_still_charts_them_all(routes):
    overview = routes.json("overview", run="model", step=1)
    series = overview["step_phases"].values()
    assert {len(times) for times in series} == {STEPS}
    assert overview["op_time"]["mean_us"] == pytest.approx(sum(times[1] for times in series))


def test_overview_without_timing_has_no_times(routes):
    overview = routes.json("overview", run="graph_only")
    assert (overview["speed"], overview["op_time"], overview["step_phases"]) == (None, None, {})
    assert overview["costliest"]["ops"] == []


def test_the_rows_under_a_layer_add_up_to_it(routes, model, op_us):
    tree = routes.json("layers", run="model")
    whole = tree["whole"]["values"]
    assert (whole["time"], whole["ops"]) == (pytest.approx(op_us), len(model.ops))
    for layer in [tree["whole"], *tree["layers"]]:
        inside = [row for row in tree["layers"] if row["parent"] == layer["name"]]
        for key in ("forward", "backward", "time", "ops") if inside and not layer["is_own"] else ():
            added = sum(row["values"][key] or 0 for row in inside)
            assert added == pytest.approx(layer["values"][key] or 0)


def test_the_own_ops_of_a_layer_leave_out_the_layers_inside(routes):
    pairs = routes.json("layer", run="model", layer="net/block1", own=1)["pairs"]
    assert [pair["forward"]["name"] for pair in pairs] == ["net/block1/add"]


def test_a_search_keeps_the_way_to_a_layer_and_its_figures(routes):
    everything = routes.json("layers", run="model")["layers"]
    found = routes.json("layers", run="model", q="block2 tanh")["layers"]
    assert [layer["name"] for layer in found] == ["net", "net/block2", "net/block2/up"]
    assert all(layer in everything for layer in found)


def test_a_layer_pairs_forward_ops_with_their_backward_ops(routes):
    layer = routes.json("layer", run="model", layer="net/block1/up")
    pairs = {pair["forward"]["type"]: pair["backward"] for pair in layer["pairs"]}
    assert [op["type"] for op in pairs["MatMul"]] == ["MatMul", "MatMul"]
    assert [op["type"] for op in pairs["Tanh"]] == ["TanhGrad"]
    assert [variable["status"] for variable in layer["variables"]].count("updated") == 2


def test_a_large_layer_lists_its_costliest_ops_and_counts_the_rest(routes, monkeypatch):
    def cost(pair):
        return sum(op["self"] or 0 for op in [pair["forward"], *pair["backward"]])

    every_pair = routes.json("layer", run="model", layer="net")["pairs"]
    monkeypatch.setattr(layer_tables, "MAX_LISTED", 2)
    layer = routes.json("layer", run="model", layer="net")
    listed = len(layer["unpaired"]) + sum(1 + len(pair["backward"]) for pair in layer["pairs"])
    assert sorted(layer["pairs"], key=cost) == sorted(every_pair, key=cost)[-2:]
    assert listed + layer["unlisted_count"] == layer["op_count"]


def test_devices_tell_which_layer_ran_where(routes):
    data = routes.json("devices", run="two_devices")
    labels = routes.json("outline", run="two_devices")["device_labels"]
    layers = {row["name"]: {labels[name] for name in row["devices"]} for row in data["layers"]}
    assert "CPU:1" in layers["decoder"]
    assert "CPU:0" in layers["encoder"]
    routes_taken = {(labels[t["source"]], labels[t["destination"]]) for t in data["transfers"]}
    assert ("CPU:0", "CPU:1") in routes_taken
    requested = {labels.get(row["requested"]) for row in data["placements"] if row["as_requested"]}
    assert requested == {"CPU:0", "CPU:1"}


def test_an_op_links_to_its_neighbours_both_ways(routes):
    op = routes.json("op", run="model", op="net/block1/up/Tanh")
    (backward,) = op["related"]["backward_ops"]["ops"]
    partner = routes.json("op", run="model", op=backward["name"])
    assert partner["related"]["forward_op"]["ops"][0]["name"] == op["name"]
    assert [each["tensor"] for each in op["inputs"]["ops"]] == ["net/block1/up/BiasAdd:0"]
    assert "net/block1/down/MatMul" in [each["name"] for each in op["related"]["consumers"]["ops"]]
    assert len(partner["step_self"]) == STEPS


def test_a_fusion_lists_its_members(routes):
    member = routes.json("op", run="model", op="net/embed/Relu")
    (fusion,) = member["related"]["fused_into"]["ops"]
    members = routes.json("op", run="model", op=fusion["name"])["related"]["members"]["ops"]
    assert member["name"] in [each["name"] for each in members]
    assert member["self"] is None
    assert fusion["name"] in member["untimed"]


def test_an_int64_attribute_keeps_every_digit(routes):
    assert str(2**62 + 1) in routes.json("op", run="graph_only", op="scale/huge")["attrs"]["value"]
