"""HTML in which all that is not marked as markup is escaped, so that names stay text."""

import re
from collections.abc import Iterable, Iterator
from html import escape

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.wording import rough_time, safe

_CODE = re.compile(r"((?:^ {4}.*(?:\n+|$))+)", re.MULTILINE)


class Html(str):
    """Markup. Whatever is made of it by joining or formatting is plain text again."""


# None is left out, so that a part can be conditional.
Child = str | None


def tag(name: str, /, *children: Child, css: str = "", **attributes: str) -> Html:
    """`css` is its class. An empty attribute is left out."""
    given = {"class": css, **{key.replace("_", "-"): text for key, text in attributes.items()}}
    start = name + "".join(f' {key}="{_text(text)}"' for key, text in given.items() if text)
    inside = "".join(each if isinstance(each, Html) else _text(each or "") for each in children)
    return Html(f"<{start}>" if name == "meta" else f"<{start}>{inside}</{name}>")


def _text(text: str) -> str:
    return escape(safe(text, keep="\t\n"))


def card(title: str, *content: Child, note: str = "") -> Html | None:
    """None if there is nothing to put in it."""
    if all(part is None for part in content):
        return None
    header = tag("header", tag("h2", title), tag("span", note, css="muted"))
    return tag("section", header, *content, css="card", aria_label=title)


def sentences(texts: Iterable[str], css: str = "") -> list[Html]:
    return [tag("p", text, css=css) for text in texts]


def findings(found: Iterable[Finding]) -> list[Html]:
    return [tag("div", *_finding(each), css="finding") for each in found]


def _finding(finding: Finding) -> Iterator[Html]:
    if finding.saves_us is not None:
        lead = tag("strong", f"Saves about {rough_time(finding.saves_us)}. ")
    else:
        lead = tag("strong", "Warning: " * (finding.severity == "warning"), css="warning")
    yield tag("p", lead, finding.message)
    yield from fix_blocks(finding.fix)


def fix_blocks(fix: str) -> Iterator[Html]:
    for index, block in enumerate(_CODE.split(fix)):
        if index % 2:
            yield tag("pre", re.sub(r"(?m)^ {4}", "", block).rstrip())
        elif block.strip():
            yield tag("p", block.strip(), css="muted")
