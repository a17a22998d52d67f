import gzip
import json
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.readers.json.text import decode, json_text

VALUE = {"größe": [1, 2.5, None], 'a"[\\': "{{[["}
TEXT = json.dumps(VALUE, indent=1, ensure_ascii=False)


def parse_json(path, data):
    return decode(path, json_text(path, data), Any)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_encoding_reads_like_the_clean_file(encoding, pack):
    assert parse_json("f", pack(TEXT.replace("\n", "\r\n").encode(encoding))) == VALUE


def test_text_that_is_not_unicode_is_replaced():
    assert parse_json("f", b'{"a": "x\xff"}') == {"a": "x\ufffd"}


@pytest.mark.parametrize(
    "data", [b"", b'{"a": [1', gzip.compress(b"[1]" * 99, mtime=0)[:-9], b"\x1f\x8bxx"]
)
def test_damage_names_the_file(data):
    with pytest.raises(LogError, match=r"^logs/x\.json: "):
        parse_json("logs/x.json", data)


@pytest.mark.parametrize(
    ("variable", "data"),
    [
        ("TB_OPGRAPH_MAX_EXPANDED_MIB", gzip.compress(b"[" + b" " * (5 << 20) + b"]")),
        ("TB_OPGRAPH_MAX_JSON_DEPTH", b"[[[[]]]]"),
        ("TB_OPGRAPH_MAX_JSON_VALUES", b"[[], {}, []]"),
    ],
    ids=["size", "depth", "values"],
)
def test_limits_name_their_variable(monkeypatch, variable, data):
    assert isinstance(parse_json("f", data), list)
    monkeypatch.setenv(variable, "3")
    with pytest.raises(LimitError, match=variable):
        parse_json("f", data)


@given(st.lists(st.text('[]{}"\\,:a')), st.integers(199, 202))
def test_brackets_in_strings_are_no_nesting(strings, depth):
    data = ("[" * (depth - 1) + json.dumps(strings) + "]" * (depth - 1)).encode()
    if depth <= 200:
        assert parse_json("f", data) == json.loads(data)
    else:
        with pytest.raises(LimitError):
            parse_json("f", data)
