from pathlib import Path

from tb_opgraph.plugin.columns import COLUMNS


def test_the_manual_defines_every_column_as_the_page_does():
    manual = (Path(__file__).parents[2] / "docs" / "page.md").read_text(encoding="utf-8")
    rows = [f"| {each.label} | `{key}` | {each.help} |" for key, each in COLUMNS.items()]
    assert [row for row in rows if row not in manual] == []
