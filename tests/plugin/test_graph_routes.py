import json

import pytest


def opened(answer):
    return {
        group["id"]: {box["label"]: box for box in group["boxes"]} for group in answer["groups"]
    }


def test_the_first_answer_has_the_layers_and_nothing_deeper(routes, model):
    answer = routes.json("graph", run="model")
    assert (answer["scope"], answer["source"]) == ("forward", "graph")
    assert list(opened(answer)) == ["", "forward:net"]
    layers = opened(answer)["forward:net"]
    assert list(layers) == ["embed", "block1", "block2", "head"]
    total_us = sum(
        op.timing.self_us
        for op in model.ops
        if op.timing and f"{op.layer}/".startswith("net/head/")
    )
    assert sum(layers["head"]["times_us"].values()) == pytest.approx(
        total_us / model.profiled_steps
    )


def test_one_step_has_its_own_times(routes, model):
    answer = routes.json("graph", run="model", step=2, open='["forward:net/head", "gone"]')
    (boxes,) = opened(answer).values()
    timed = model.ops_by_name["net/head/MatMul"]
    (box,) = [box for box in boxes.values() if box["op"] == timed.name]
    assert box["times_us"]["forward"] == pytest.approx(timed.timing.step_self_us[2])


def test_a_profile_has_layers_in_running_order_and_no_edges(routes):
    answer = routes.json("graph", run="profile_only")
    assert answer["source"] == "profile"
    assert list(opened(answer)["forward:net"]) == ["embed", "block1", "block2", "head"]
    assert not any(group["edges"] for group in answer["groups"])


def test_every_op_can_be_located(routes, model):
    for op in {(op.phase, op.type): op for op in model.ops}.values():
        found = routes.json("graph_locate", run="model", op=op.name)
        assert found["path"][-1] == f"op:{op.name}"
        assert found["scope"] == {"input": "forward", "optimizer": "step", "other": "step"}.get(
            op.phase, op.phase
        )


def test_a_layer_is_one_hit_and_not_one_for_each_op_in_it(routes):
    assert routes.json("graph_search", run="model", q="block2")["targets"] == [
        {"layer": "net/block2", "box": "forward:net/block2"}
    ]
    assert routes.json("graph_search", run="model", q="^tanh$", regex=1)["targets"] == [
        {"op": "net/block1/up/Tanh", "box": "op:net/block1/up/Tanh"},
        {"op": "net/block2/up/Tanh", "box": "op:net/block2/up/Tanh"},
    ]


def test_a_search_falls_back_on_ops_that_are_not_drawn(routes, model):
    hits = routes.json("graph_search", run="model", q="TanhGrad")
    assert [model.ops_by_name[hit["op"]].type for hit in hits["targets"]] == ["TanhGrad"] * 2


def test_dot_has_the_open_groups_or_all(routes):
    some = routes.json("graph_dot", run="model", open=json.dumps(["forward:net"]))["dot"]
    assert 'label="block1"' in some and "Tanh" not in some
    every = routes.json("graph_dot", run="model")["dot"]
    assert every.count('label="Tanh"') == every.count('label="TanhGrad"') == 2


@pytest.mark.parametrize(
    ("route", "parameters", "status"),
    [
        ("graph", {"scope": "sideways"}, 400),
        ("graph", {"plumbing": "yes"}, 400),
        ("graph", {"open": "[1]"}, 400),
        ("graph", {"open": "[" * 5000}, 400),
        ("graph", {"step": 99}, 404),
        ("graph_dot", {"open": '"net"'}, 400),
        ("graph_locate", {}, 400),
        ("graph_trace", {}, 400),
        ("graph_search", {"q": "(", "regex": 1}, 400),
        ("timeline", {"step": -1}, 400),
        ("timeline", {"step": 99}, 404),
        ("timeline", {"run": "graph_only"}, 404),
    ],
)
def test_bad_parameters_get_a_reason(routes, route, parameters, status):
    response = routes.get(route, **{"run": "model", **parameters})
    assert response.status_code == status
    assert response.json["error"]


def test_a_search_in_the_whole_step_reaches_a_layer_in_every_phase(routes):
    step = {"run": "model", "scope": "step"}
    targets = routes.json("graph_search", q="block2", **step)["targets"]
    paths = [routes.json("graph_locate", in_scope=1, **step, **each)["path"] for each in targets]
    assert [(path[0], path[-1]) for path in paths] == [
        (f"phase:{phase}", f"{phase}:net/block2") for phase in ("forward", "backward", "optimizer")
    ]
