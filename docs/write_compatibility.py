"""Write docs/compatibility.md from the dialects' own tables, so that it can't drift from them."""

import itertools
from pathlib import Path

import tilec.tilelang.language
import tilec.warp  # noqa: F401  (importing a dialect fills its table)
from tilec.frontend.registry import Entry, Registry
from tilec.tilelang.language.registry import LANGUAGE
from tilec.warp.language.builtins.registry import BUILTINS

PAGE = Path(__file__).with_name("compatibility.md")
INTRODUCTION = """\
# Compatibility

Every name that a kernel can use, and those that raise `UnsupportedError`. `make docs` writes this page from the
dialects' tables. The deliberate differences from the originals, and the host APIs, are under
[Warp](warp.md#differences-from-warp) and [TileLang](tilelang.md#differences-from-tilelang).
"""


def page() -> str:
    return "\n".join([INTRODUCTION, *dialect("Warp", BUILTINS), *dialect("TileLang", LANGUAGE)])


def dialect(title: str, registry: Registry) -> list[str]:
    lines = [f"## {title}: `{registry.prefix}.`\n"]
    entries = list(registry.entries.values())
    for group in sorted({entry.group for entry in entries if entry.supported}):
        members = [entry for entry in entries if entry.supported and entry.group == group]
        lines += [f"### {group}\n", *table("Meaning", members)]
    return [*lines, "### Not supported\n", *table("Instead", [entry for entry in entries if not entry.supported])]


def table(heading: str, entries: list[Entry]) -> list[str]:
    """Names that share a description share a row."""
    rows = []
    for text, alike in itertools.groupby(entries, summary):
        rows.append(f"| {', '.join(f'`{entry.name}`' for entry in alike)} | {text} |")
    return [f"| Name | {heading} |", "|---|---|", *rows, ""]


def summary(entry: Entry) -> str:
    return " ".join(entry.doc.split("\n\n")[0].split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
