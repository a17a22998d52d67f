"""The manual's index has every code that the source can raise, and no other."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# What takes a code as its first argument.
MAKERS = ("Finding", "Proposal", "note")


def texts(node, module):
    """What a literal, a choice between such, or a name that is bound to such can be."""
    if isinstance(node, ast.Constant):
        yield node.value
    elif isinstance(node, ast.IfExp):
        yield from (*texts(node.body, module), *texts(node.orelse, module))
    elif isinstance(node, ast.Name):
        for each in ast.walk(module):
            if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) == node.id:
                yield from texts(each.value, module)
            elif isinstance(each, ast.For) and ast.unparse(each.target).startswith(f"({node.id},"):
                yield from (row.elts[0].value for row in each.iter.elts)


def raised_codes():
    for path in (ROOT / "tb_opgraph").rglob("*.py"):
        module = ast.parse(path.read_text(encoding="utf-8"))
        for call in ast.walk(module):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") in MAKERS and call.args:
                yield from texts(call.args[0], module)


def test_the_index_is_whole():
    manual = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    first_cells = re.findall(
        r"^\| (`.*?) \|", manual.partition("## Finding codes")[2], re.MULTILINE
    )
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(set(raised_codes()))
