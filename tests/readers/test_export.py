import gzip
import json
from importlib.resources import files
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.model.snapshot import Op, Snapshot
from tests.support.event_files import read_export, show_everywhere
from tests.support.page_logs import page_logs  # noqa: F401

ODD_VALUES = [None, True, -1, 0.5, 1e300, 10**400, "nan", "", "x", [], [[]], {}, {"a": 1}]


@pytest.fixture(scope="module")
def clean(page_logs):  # noqa: F811
    return b"".join(json_chunks(tb_opgraph.load(page_logs / "two_devices")))


def with_point(digits):
    return float(digits) if len(digits) < 16 else int(digits)


def read(value):
    return read_export("step.json", json.dumps(value).encode())


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: json.dumps(json.loads(text, parse_int=with_point)).encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent="\t").encode(),
    ],
)
def test_a_file_that_was_saved_again_reads_like_the_clean_one(clean, tmp_path, encode):
    (tmp_path / "step.json").write_bytes(encode(clean.decode()))
    again = tb_opgraph.load(tmp_path / "step.json")
    expected = b"".join(json_chunks(read_export("step.json", clean)))
    assert json.loads(b"".join(json_chunks(again))) == json.loads(expected)


@pytest.mark.parametrize("examples", [32, 7.5, None])
def test_the_examples_of_a_step_are_written_as_they_were_read(clean, examples):
    snapshot = read(json.loads(clean) | {"examples_per_step": examples})
    assert repr(tb_opgraph.to_dict(snapshot)["examples_per_step"]) == repr(examples)


def test_a_newer_version_asks_for_an_upgrade(clean):
    with pytest.raises(LogError, match=r"step\.json has format version 3.*Upgrade"):
        read(json.loads(clean) | {"version": 3, "ops": "anything"})


@pytest.mark.parametrize("time", [-1, "nan", "inf", 10**400, None, True])
def test_a_time_that_is_none_is_named(clean, time):
    export = json.loads(clean)
    index = next(index for index, op in enumerate(export["ops"]) if op["timing"])
    export["ops"][index]["timing"]["self_us"] = time
    with pytest.raises(LogError, match=rf"damaged export: ops\[{index}\]: .*timing\.self_us"):
        read(export)


def test_a_sum_that_was_edited_without_its_steps_is_refused(clean):
    export = json.loads(clean)
    timings = [op["timing"] for op in export["ops"] if op["timing"]]
    max(timings, key=itemgetter("self_us"))["self_us"] *= 2
    with pytest.raises(LogError, match=r"ops\[\d+\]: self_us is not the sum of step_self_us"):
        read(export)


def test_an_op_keeps_its_kind_and_else_gets_that_of_its_type():
    ops = [Op(name, "MatMul", "copy") for name in "abc"]
    export = tb_opgraph.to_dict(Snapshot("run", "step", ops))
    del export["ops"][1]["kind"]
    export["ops"][2]["kind"] = "of a later release"
    assert [op.kind for op in read(export).ops] == ["copy", "matmul", "matmul"]


def test_flops_past_64_bits_are_read_as_every_release_wrote_them():
    export = tb_opgraph.to_dict(Snapshot("run", "step", [Op("a", "MatMul", flops=3**50)]))
    export["ops"][0]["step_flops"] = 2.0**80
    [op] = read(export).ops
    assert (op.flops, repr(op.step_flops)) == (3**50, repr(2**80))


def test_the_schema_has_every_field_that_is_written(clean):
    schema = json.loads(files("tb_opgraph.export").joinpath("snapshot.schema.json").read_text())
    export = json.loads(clean)
    op = next(op for op in export["ops"] if op["timing"])
    assert set(export) == set(schema["properties"])
    assert set(op) == set(schema["$defs"]["op"]["properties"])
    assert set(op["timing"]) == set(schema["$defs"]["timing"]["properties"])


def test_an_export_that_is_cut_between_two_ops_is_refused(clean):
    with pytest.raises(LogError, match=r"step\.json: .*cut short"):
        read_export("step.json", clean[: clean.rindex(b',\n{"')])


def test_too_many_ops_are_refused_before_any_is_built(clean, monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_MAX_OPS", "2")
    with pytest.raises(LimitError, match="TB_OPGRAPH_MAX_OPS"):
        read_export("step.json", clean.replace(b'"origin":"graph"', b'"origin":7'))


def test_a_large_export_opens_from_gzip(monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_MAX_EXPANDED_MIB", "1")
    ops = [Op(f"layer{n}/op", "Mul") for n in range(3000)]
    text = b"".join(json_chunks(Snapshot("run", "step", ops)))
    assert len(text) > 1 << 20
    assert len(read_export("step.json.gz", gzip.compress(text)).ops) == len(ops)


def test_ops_cannot_share_a_name_or_hold_each_other(clean):
    export = json.loads(clean)
    first, second = export["ops"][:2]
    first["parent"], second["parent"] = second["name"], first["name"]
    with pytest.raises(LogError, match="is inside itself"):
        read(export)
    first["name"] = second["name"]
    with pytest.raises(LogError, match="same name"):
        read(export)


def test_an_attribute_past_64_bits_can_be_exported_again(clean):
    export = json.loads(clean)
    export["ops"][0]["attrs"] = {"seed": 2**70}
    assert show_everywhere(read(export)).ops[0].attrs["seed"] == 2**70


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@given(st.randoms(use_true_random=True))
def test_any_odd_value_is_read_or_named(clean, random):
    export = json.loads(clean)
    holder, key = random.choice(list(places(export)))
    holder[key] = random.choice(ODD_VALUES)
    try:
        snapshot = read(export)
    except LogError as error:
        assert "step.json" in str(error)
    else:
        show_everywhere(snapshot)
