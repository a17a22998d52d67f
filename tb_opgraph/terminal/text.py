"""Plain-text tables in which a log's names cannot act as escape sequences or markup."""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from tb_opgraph.model.finding import Finding

UNKNOWN = "-"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def safe(text: str, keep_lines: bool = False) -> str:
    def escaped(found: re.Match[str]) -> str:
        return found[0] if keep_lines and found[0] == "\n" else repr(found[0])[1:-1]

    return _CONTROL.sub(escaped, text)


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return UNKNOWN
    if abs(microseconds) >= 1e6:
        return f"{microseconds / 1e6:,.2f} s"
    if abs(microseconds) >= 1e3:
        return f"{microseconds / 1e3:.2f} ms"
    return f"{microseconds:.1f} µs"


def share(part: float | None, whole: float | None) -> str:
    return f"{part / whole:.1%}" if part is not None and whole else UNKNOWN


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The first `text_columns` are aligned left, the figures right. Names are never cut."""
    lines = [list(header), *([safe(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(header))]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < text_columns else padding + cell

    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines
    )


def findings_text(findings: Iterable[Finding]) -> str:
    """A fix that several findings share is given once."""
    lines: list[str] = []
    fixes: set[str] = set()
    for finding in findings:
        lines.append(f"{finding.severity}: {safe(finding.message)} [{safe(finding.code)}]")
        if finding.fix not in fixes:
            lines += [f"  {line}" for line in safe(finding.fix, keep_lines=True).splitlines()]
        fixes.add(finding.fix)
    return "\n".join(lines)
