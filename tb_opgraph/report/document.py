"""The file around a report's sections, with its styles and its script inside."""

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files

from tb_opgraph.report.markup import Child, Html, tag


def document(title: str, subtitle: str, sections: Iterable[Child]) -> bytes:
    styles, script, notices = (
        files("tb_opgraph").joinpath("static").joinpath(name).read_text(encoding="utf-8")
        for name in ("report.css", "report.js", "NOTICES.txt")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # It can load nothing, and run nothing but its own script.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} \N{MIDDLE DOT} Op Graph"),
        tag("style", Html(styles)),
    )
    heading = tag("header", tag("h1", title), tag("p", subtitle, css="muted"))
    made_by = tag("details", tag("summary", "Made by tb-opgraph"), tag("pre", notices), css="muted")
    # The second class brings the colours of what changed.
    main = tag("main", heading, *sections, made_by, css="cards compare-view")
    page = tag(
        "html", head, tag("body", main, tag("script", Html(script), type="module")), lang="en"
    )
    return f"<!doctype html>\n{page}\n".encode()
