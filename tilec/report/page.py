"""The report as one HTML file, with no scripts and nothing to fetch. `templates/report.html.j2` lays it out."""

from __future__ import annotations

from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from tilec.report import summary
from tilec.toolchain.paths import TEMPLATES


def is_replaceable(path: Path) -> bool:
    """Whether the file is absent, empty or an earlier report."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        start = file.read(1024)
    return not start or (start.startswith(b"<!doctype html>") and b": tilec report</title>" in start)


def render_page(report: summary.Entry) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    wording = (summary.qualifiers, summary.place, summary.buffer_type, summary.lifetime_lines, summary.size)
    environment.filters["tiling_rows"] = summary.tiling_rows
    environment.filters |= {function.__name__: function for function in wording}
    environment.filters |= {"prose": _prose, "percent": _percent, "grouped": "{:,}".format}
    return environment.get_template("report.html.j2").render(report)


def _prose(text: str) -> Markup:
    """What stands between backticks is code."""
    parts = text.split("`")
    return Markup().join(Markup("<code>%s</code>") % part if at % 2 else escape(part) for at, part in enumerate(parts))


def _percent(part: float, whole: float) -> str:
    return f"{100 * part / max(whole, 1):.2f}%"
