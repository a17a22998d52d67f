"""Sums on ops whose right figures can be worked out by hand."""

import numpy as np
import pytest

from tb_opgraph.export.flat_tables import table
from tb_opgraph.model.graph import Output, PlainDetails
from tb_opgraph.model.snapshot import Op, Snapshot, Timing
from tb_opgraph.model.trace import Step
from tb_opgraph.tables.op_filter import OpFilter, select
from tb_opgraph.tables.op_page import op_page
from tb_opgraph.tables.search import Search

STEPS = [Step("1", None, None), Step("2", None, None)]


def op(name, kind="compute", us=None, **fields):
    """`us` is per step."""
    timing = None if us is None else Timing(2, 2 * us, 2 * us, np.array([us, us], float))
    return Op(name, kind, kind, layer=name.rpartition("/")[0] or None, timing=timing, **fields)


def snapshot(*ops):
    return Snapshot("run", "name", ops, steps=STEPS)


def by_name(columns, field):
    return dict(zip(columns["name"], columns[field], strict=True))


def shown(step, **wanted):
    return [step.ops[at].name for at in select(step, OpFilter(**wanted)).positions()]


def test_a_fusion_achieves_the_flops_of_its_members():
    step = snapshot(
        op("dense/product", "matmul", step_flops=6_000_000, fused_into="dense/relu"),
        op("dense/relu", us=2000, step_flops=0),
        op("dense/cast", us=1000),
    )
    rates = by_name(table(step, "ops"), "flops_per_second")
    assert rates == {"dense/product": None, "dense/relu": 3e9, "dense/cast": None}
    assert by_name(table(step, "layers"), "flops_per_second") == {"dense": 2e9}


def test_flops_that_were_not_timed_achieve_nothing():
    step = snapshot(op("a/timed", "matmul", 1000, step_flops=10**6), op("a/not", step_flops=10**9))
    layers = table(step, "layers")
    assert (layers["flops"], layers["flops_per_second"]) == ([10**9 + 10**6], [1e9])


def test_a_sum_that_lacks_a_matmul_is_unknown():
    step = snapshot(op("net/a/x", "matmul", 5, step_flops=8), op("net/b/x", "matmul", 5))
    assert by_name(table(step, "layers"), "flops") == {"net": None, "net/a": 8, "net/b": None}
    (row,) = op_page(step, OpFilter(group="type"), ["step_flops"], slice(0, 9))["rows"]
    assert row["group"]["step_flops"] is None


def test_costly_plumbing_is_never_hidden():
    step = snapshot(op("table", "read", 900), op("bias", "read", 1), op("sum", us=99))
    assert shown(step, hide_plumbing=True) == ["table", "sum"]


@pytest.mark.parametrize(
    ("sort", "descending", "expected"),
    [
        ("self", True, ["b/2", "b/3", "a/1", "a/4"]),
        ("self", False, ["a/4", "a/1", "b/3", "b/2"]),
        ("name", True, ["b/3", "b/2", "a/4", "a/1"]),
        (None, False, ["a/1", "a/4", "b/2", "b/3"]),
    ],
)
def test_a_download_has_the_order_of_the_open_groups(sort, descending, expected):
    step = snapshot(op("a/1", us=7), op("b/2", us=5), op("b/3", us=4), op("a/4", us=1))
    wanted = {"sort": sort, "descending": descending, "group": "layer"}
    rows = op_page(step, OpFilter(**wanted), [], slice(0, 9), opened={"a", "b"})["rows"]
    assert [row["op"]["name"] for row in rows if "op" in row] == shown(step, **wanted) == expected


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        (Search("float16"), ["half"]),
        (Search("FLOAT"), ["half", "double"]),
        (Search("float64 dou"), ["double"]),
        (Search("float(16|64)$", is_regex=True), ["half", "brain", "double"]),
        (Search("res"), []),
    ],
)
def test_search_finds_dtypes(search, expected):
    dtypes = {"half": "float16", "brain": "bfloat16", "double": "float64", "handle": "resource"}
    ops = (op(name, details=PlainDetails({}, [Output(d, None)])) for name, d in dtypes.items())
    assert shown(snapshot(*ops), search=search) == expected


def test_every_op_without_a_time_says_why():
    ops = op("a", fused_into="b"), op("b", us=1), op("c", fate="optimized_away"), op("d")
    reasons = table(snapshot(*ops))["why_untimed"]
    assert [reason and reason.split()[:3] for reason in reasons] == [
        ["Fused", "into", "b,"], None, ["The", "runtime", "removed"], ["It", "did", "not"],
    ]  # fmt: skip
    assert table(Snapshot("run", "graph", [op("a")]))["why_untimed"] == ["No profile was logged."]
