import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tb_opgraph
from tb_opgraph.drawing.build import build_hierarchy
from tb_opgraph.export.dot_export import write_dot, write_dot_of_ops
from tb_opgraph.model.graph import Output, PlainDetails
from tb_opgraph.model.snapshot import Op, Snapshot, producer

# TensorFlow refuses such names, and a log can still hold them.
HOSTILE = ['"]; a -> b ["', "<b>x&amp;", "ends in \\", "\\N\\G größe"]


def dot(names, open_ids):
    details = PlainDetails(outputs=[Output("float32", (None, 3))])
    ops = [
        Op(name, "Sin", phase="forward", layer=name, inputs=[f"{before}:0"], details=details)
        for before, name in zip(["", *names], names, strict=False)
    ]
    return "".join(write_dot(build_hierarchy(Snapshot("run", "s", ops), "forward"), open_ids))


def test_open_groups_are_clusters_and_closed_ones_are_nodes():
    assert dot(["a", "b"], {"forward:a"}).splitlines()[4:] == [
        '  subgraph cluster_1 { label="a";',
        '  n2 [label="a\\nSin"];',
        "  }",
        '  n3 [label="b"];',
        '  n2 -> n3 [label=" ?×3"];',
        "}",
    ]


def test_names_are_escaped():
    text = dot([*HOSTILE, "line\nbreak"], ())
    for label in [r"\"]; a -> b [\"", "<b>x&amp;amp;", r"ends in \\", r"line\\nbreak"]:
        assert f'[label="{label}"];' in text


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_the_names_as_they_are():
    text = dot(HOSTILE, {f"forward:{HOSTILE[0]}"}).encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=text, capture_output=True, check=True).stdout
    shown = {element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")}
    assert shown >= set(HOSTILE)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_every_op_also_the_nested_ones():
    snapshot = tb_opgraph.load(Path(__file__).parents[1] / "compatibility/e38b808/pytorch/logdir")
    text = "".join(write_dot_of_ops(snapshot)).encode()
    drawn = json.loads(subprocess.check_output(["dot", "-Tdot_json"], input=text))
    names = {each["_gvid"]: each["tooltip"] for each in drawn["objects"] if each.get("tooltip")}
    assert sorted(names.values()) == sorted(snapshot.ops_by_name)
    edges = {(names[edge["tail"]], names[edge["head"]]) for edge in drawn["edges"]}
    sources = {
        op: [*map(producer, op.inputs), *op.control_inputs, op.parent] for op in snapshot.ops
    }
    assert edges == {(name, op.name) for op, each in sources.items() for name in each if name}
