"""Just enough reading of C++ to see what a user's code mentions, and to trace a line of a .cu back to Python.

Nothing here parses the language. Each answer is used so that a miss costs speed, or shows as a compiler's error.
"""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tilec.diagnostics import CompileError, Location

FOREIGN = "#define TC_BLOCK_DIM "  # starts the line from which a .cu holds the user's own C++

_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
_LITERAL = r'R"(?P<fence>[^(\s]*)\(.*?\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|(?<!\w)\'(?:\\.|[^\'\\\n])*\''
_INERT = re.compile(f"(?P<comment>{_COMMENT})|{_LITERAL}", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
_HEADING = re.compile(r"\b(?!(?:if|for|while|switch|constexpr)\b)(\w+)\s*(?:(?<=operator)\s*(?:\(\)|[^\w\s(]+)\s*)?\(")
_OPENING = re.compile(r"\s*(?:const\b\s*|noexcept\b\s*|->[^{;]*)*\{")
_POSITION = re.compile(r"\s*// (?P<file>[^:]+):(?P<line>\d+):(?: (?P<text>.*))?")


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


def without_comments(text: str) -> str:
    """Spaces take their place, so positions hold."""
    return _INERT.sub(lambda found: _blank(found) if found["comment"] else found[0], text)


def bare(text: str) -> str:
    """Without its strings, too."""
    return _INERT.sub(_blank, text)


def closing(code: str, start: int) -> int:
    """In bare code, where the bracket at `start` is closed; or else the end."""
    depth, pair = 0, {"(": "()", "[": "[]", "{": "{}"}[code[start]]
    for bracket in re.compile(f"[{re.escape(pair)}]").finditer(code, start):
        depth += 1 if bracket[0] == pair[0] else -1
        if not depth:
            return bracket.start()
    return len(code)


def listed(code: str) -> list[str]:
    """Bare code, cut at the commas that no bracket holds."""
    parts, depth = [""], 0
    for piece in re.split(r"(<<|>>(?=\s*\d)|->|[,()\[\]{}<>])", code):
        depth += (piece in ("(", "[", "{", "<")) - (piece in (")", "]", "}", ">"))
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return parts


class Definition(NamedTuple):
    name: str
    parameters: list[str]
    start: int  # of its name
    end: int


def definitions(text: str) -> Iterator[Definition]:
    """The functions and methods that have a body. The name of each operator is `operator`."""
    code, position = _DIRECTIVE.sub(_blank, bare(text)), 0
    while heading := _HEADING.search(code, position):
        position = closing(code, heading.end() - 1) + 1
        if body := _OPENING.match(code, position):
            parameters, position = listed(code[heading.end() : position - 1]), closing(code, body.end() - 1) + 1
            yield Definition(heading[1], parameters, heading.start(), position)


def foreign_start(source: str) -> int:
    """Where in a .cu the user's C++ starts, or else the end."""
    return source.find(f"\n{FOREIGN}") + 1 or len(source)


@dataclass(frozen=True)
class QuotedLocation(Location):
    """A position that can show its line even where the file is missing, as it is beside a built package."""

    quote: str = ""

    @property
    def text(self) -> str:
        return super().text or self.quote

    def __str__(self) -> str:
        return super().__str__().replace(f":{self.line}:1", f":{self.line}")


def quoted_above(lines: list[str], paths: Mapping[str, str], function: str = "") -> QuotedLocation | None:
    """The position in the last comment such as `// kernels.py:14: total += x`. `paths` has files by their names."""
    for text in reversed(lines):
        if comment := _POSITION.fullmatch(text):
            file = paths.get(comment["file"], comment["file"])
            return QuotedLocation(file, int(comment["line"]), function=function, quote=comment["text"] or "")
    return None


def foreign_error(source: str, name: str, log: str) -> CompileError | None:
    """A compiler's complaint about the file `name`, if it is about the user's C++, at the line that holds that."""
    lines, first = source.split("\n"), source.count("\n", 0, foreign_start(source))
    complaint = re.search(r"\berror\b[^:\n]*: (.*)", log)
    if not complaint or foreign_start(source) == len(source):
        return None
    # Its own line; or for a fault within a template, what NVRTC says after it and g++ before it.
    cut = log.rfind("\n", 0, complaint.start()) + 1
    mentions = re.findall(rf"{re.escape(name)}[(:](\d+)|line (\d+) of {re.escape(name)}", log[cut:] + log[:cut])
    number = next((int(a or b) for a, b in mentions if first < int(a or b) <= len(lines)), None)
    if number is None or (mentions and mentions[0][0] and int(mentions[0][0]) <= first):
        return None
    message, faulty = f"this C++ does not compile: {complaint[1].strip()}", lines[number - 1].strip()
    location = quoted_above(lines[first:number], {})
    return CompileError(message, location and _narrowed(location, faulty), hint=f"the compiler stopped at `{faulty}`")


def _narrowed(location: QuotedLocation, faulty: str) -> Location:
    """The very line of a string or a header, if the file that was quoted has been read and shows it."""
    for path in [path for path in linecache.cache if os.path.basename(path) == location.file]:
        texts = [text.strip() for text in linecache.getlines(path)]
        if location.line <= len(texts) and texts[location.line - 1].startswith(location.quote):
            found = [number for number, text in enumerate(texts, 1) if faulty and faulty in text]
            return Location(path, found[0] if len(found) == 1 else location.line)
    return location
