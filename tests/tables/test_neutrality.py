"""What follows the snapshot goes by an op's kind, so that it serves every framework."""

import ast
import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "tb_opgraph"
KNOWING = ("frameworks", "readers", "capture")
# TensorFlow's types of one word, such as Max and Variable, are also plain English.
ODD_WORD = re.compile(r"_[A-Z]|[a-z][A-Z0-9]|^(Const|Relu|Placeholder|Einsum)$")
OTHER_TYPES = re.compile(r"\baten::|\bc10d::|\bdot_general\b|\b_(Arg|Retval|Send|Recv|Fused\w+)\b")


def python_texts(path):
    """Its strings. A docstring may give an example."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def page_texts(path):
    return [re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)]


def test_only_the_code_that_knows_a_framework_names_its_op_types():
    listed = json.loads(next(PACKAGE.rglob("op_outputs.json")).read_bytes())
    types = set(filter(ODD_WORD.search, listed))
    assert {"MatMul", "Conv2D", "Const"} <= types
    sources = [p for p in PACKAGE.rglob("*.py") if p.relative_to(PACKAGE).parts[0] not in KNOWING]
    texts = [(path, text) for path in sources for text in python_texts(path)]
    pages = (p for p in (ROOT / "frontend" / "src").rglob("*.ts*") if ".test." not in p.name)
    texts += [(path, text) for path in pages for text in page_texts(path)]
    named = {
        (str(path.relative_to(ROOT)), word)
        for path, text in texts
        for word in [*types.intersection(re.findall(r"\w+", text)), *OTHER_TYPES.findall(text)]
    }
    assert named == set()
