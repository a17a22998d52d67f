"""Plain-text tables in which a log's names cannot act as escape sequences or markup."""

import textwrap
from collections.abc import Iterable, Sequence
from shutil import get_terminal_size

from rich.cells import cell_len, set_cell_size

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.wording import safe
from tb_opgraph.tables.digest import Digest
from tb_opgraph.tables.formats import format_value

UNKNOWN = "-"
_GAP = "  "
_NARROWEST_TEXT = 14
_CODE_INDENT = 4


def terminal_width() -> int | None:
    """None for a pipe or a file, which get every name whole."""
    return get_terminal_size((0, 0)).columns or None


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The first `text_columns` are aligned left, the figures right."""
    lines = [list(header), *([safe(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(header))]
    if (room := terminal_width()) and sum(widths) + len(_GAP) * (len(widths) - 1) > room:
        widths = _fitted(widths, text_columns, room)

    def padded(column: int, cell: str) -> str:
        width = widths[column]
        if cell_len(cell) > width:
            # A name loses its start, which says the least.
            cell = "…" + set_cell_size(cell[::-1], width - 1)[::-1]
        padding = " " * (width - cell_len(cell))
        return cell + padding if column < text_columns else padding + cell

    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        _GAP.join(padded(*cell) for cell in enumerate(line[: len(widths)])).rstrip()
        for line in lines
    )


def digest_table(digest: Digest) -> str:
    measures = [digest.measures[key] for key in digest.values]
    if not measures:
        return ""
    header = [measure.label for measure in measures]
    header[0] += f" ({digest.part})" * bool(digest.part)
    columns = (
        [format_value(measure.unit, value, UNKNOWN) for value in values]
        for measure, values in zip(measures, digest.values.values(), strict=True)
    )
    return table(header, zip(*columns, strict=True), sum(measure.is_text for measure in measures))


def _fitted(widths: list[int], text_columns: int, room: int) -> list[int]:
    """Texts give way first, the row's name last of them. Then the last columns go."""
    while len(widths) > 1:
        for most in range(max(room, _NARROWEST_TEXT), _NARROWEST_TEXT - 1, -1):
            others = [max(most // 2, _NARROWEST_TEXT)] * (text_columns - 1)
            cut = [*map(min, widths, [most, *others]), *widths[text_columns:]]
            if sum(cut) + len(_GAP) * (len(cut) - 1) <= room:
                return cut
        widths = widths[:-1]
    return [min(widths[0], room)]


def wrapped(text: str) -> str:
    """Breaks sentences at the terminal's edge. Code, which is indented further, stays whole."""
    room = terminal_width()

    def fill(line: str) -> str:
        indent = line[: len(line) - len(line.lstrip(" "))]
        if room is None or len(line) <= room or len(indent) >= _CODE_INDENT:
            return line
        # A path that is broken cannot be copied.
        return textwrap.fill(
            line, room, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
        )

    return "\n".join(map(fill, text.split("\n")))


def findings_text(findings: Iterable[Finding]) -> str:
    """A fix that several findings share is given once."""
    lines: list[str] = []
    fixes: set[str] = set()
    for finding in findings:
        lines.append(f"{finding.severity}: {safe(finding.message)} [{safe(finding.code)}]")
        if finding.fix not in fixes:
            lines += [f"  {line}" for line in safe(finding.fix, keep="\n").splitlines()]
        fixes.add(finding.fix)
    return "\n".join(lines)
