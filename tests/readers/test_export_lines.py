"""Whatever is exported opens again, however many ops it has."""

import gzip
import json
from unittest import mock

import pytest

from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.model.errors import LimitError, LogError
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.readers.export import read_export
from tb_opgraph.readers.json import text as json_text

NAMES = [f'layer{n}/\n]\n{{"op' for n in range(3000)]


@pytest.fixture(scope="module")
def export():
    ops = [Op(name, "Mul", layer=name.partition("/")[0]) for name in NAMES]
    return b"".join(json_chunks(Snapshot("run", "step", ops)))


@pytest.fixture(autouse=True)
def small_pieces():
    with mock.patch.object(json_text, "_CHUNK", 50_001):
        yield


@pytest.mark.parametrize(
    "saved",
    [bytes, gzip.compress, lambda data: data.decode().replace("\n", "\r\n").encode("utf-16")],
)
def test_the_limits_on_json_bound_a_piece_and_not_the_export(export, saved, monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_MAX_JSON_VALUES", "30000")
    monkeypatch.setenv("TB_OPGRAPH_MAX_EXPANDED_MIB", "1")
    assert len(export) > 1 << 20
    assert [op.name for op in read_export("export.json", saved(export)).ops] == NAMES


@pytest.mark.parametrize("layout", [{}, {"indent": 0, "separators": (",", ":")}, {"indent": 2}])
def test_another_programs_layout_gives_the_same(export, layout):
    data = json.dumps(json.loads(export), **layout).encode()
    assert [op.name for op in read_export("export.json", data).ops] == NAMES


def test_an_export_that_is_cut_between_two_ops_is_refused(export):
    with pytest.raises(LogError, match="cut short"):
        read_export("export.json", export[: export.index(b',\n{"', 100_000)])


def test_too_many_ops_are_refused_before_any_is_built(export, monkeypatch):
    monkeypatch.setenv("TB_OPGRAPH_MAX_OPS", "1000")
    with pytest.raises(LimitError, match="TB_OPGRAPH_MAX_OPS"):
        read_export("export.json", export.replace(b'"phase":"other"', b'"phase":7'))
