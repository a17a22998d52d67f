import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.errors import LogError
from tb_opgraph.readers.export import read_export
from tests.support.event_files import show_everywhere
from tests.support.page_logs import page_logs  # noqa: F401

ODD_VALUES = [None, True, -1, 0.5, 1e300, 10**400, float("nan"), "", "x", [], [[]], {}, {"a": 1}]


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
    with pytest.raises(LogError, match=r"step\.json has format version 2.*Upgrade"):
        read(json.loads(clean) | {"version": 2, "ops": "anything"})


@pytest.mark.parametrize("time", [-1, float("nan"), float("inf"), 10**400, "3", True])
def test_a_time_that_is_none_is_named(clean, time):
    export = json.loads(clean)
    index = next(index for index, op in enumerate(export["ops"]) if op["timing"])
    export["ops"][index]["timing"]["self_us"] = time
    with pytest.raises(LogError, match=rf"damaged export: ops\[{index}\]\.timing\.self_us"):
        read(export)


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
    export["ops"][0]["attrs"] = {"seed": 2**70, "scale": float("nan")}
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
