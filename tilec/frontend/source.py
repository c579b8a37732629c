"""Find the syntax tree of a live function.

A library defines thousands of functions and a run compiles few, so each is parsed by itself, when it is needed. Where
its own lines don't parse, as when a string in it is not indented, the whole file is. `linecache` does the reading: it
knows coding lines, byte-order marks, line endings and notebook cells.
"""

from __future__ import annotations

import ast
import hashlib
import linecache
import re
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import TypeAlias

from tilec.diagnostics import CompileError, Location
from tilec.frontend.collector import without_collection

Definition: TypeAlias = ast.FunctionDef | ast.Lambda
_Definitions: TypeAlias = dict[tuple[int, str], list[Definition]]  # by the line and name that their code objects have


class Text:
    """A function's, in its file as that is now."""

    def __init__(self, function: FunctionType) -> None:
        self.code = code = function.__code__
        linecache.checkcache(code.co_filename)
        self._file = _first_of(_File(linecache.getlines(code.co_filename, function.__globals__)))
        if not self._file.heading(code.co_firstlineno, code.co_name):
            self.node  # noqa: B018 (if it is missing, say so now)

    @cached_property
    def node(self) -> Definition:
        code = self.code
        candidates = self._file.definitions(code.co_firstlineno, code.co_name)
        if len(candidates) > 1:
            candidates = [node for node in candidates if _holds(node, code)]
        if not candidates:
            location = Location(code.co_filename, code.co_firstlineno, function=code.co_name)
            hint = "define kernels with `def`, in a file or a notebook cell, and import the file again after editing it"
            raise CompileError(f"cannot read the source of `{code.co_name}`", location, hint=hint)
        return candidates[-1]

    @property
    def identity(self) -> tuple[str, int, str, int]:
        """It tells this definition from all others."""
        column = self.node.col_offset if self.code.co_name == "<lambda>" else 0
        return self._file.digest, self.code.co_firstlineno, self.code.co_name, column


class _File:
    """`linecache` gives the same list until the file changes."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._parsed: _Definitions = {}

    def __hash__(self) -> int:
        return id(self.lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _File) and self.lines is other.lines

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256("".join(self.lines).encode(errors="surrogatepass")).hexdigest()

    def heading(self, first: int, name: str) -> tuple[str, int] | None:
        """The indentation and the number of its `def` line, if it plainly starts at the line `first`."""
        if not (start := re.match(r"([ \t]*)(@|def )", "".join(self.lines[first - 1 : first]))):
            return None
        indent = start[1]
        found = (at for at in range(first - 1, len(self.lines)) if self.lines[at].startswith(f"{indent}def "))
        at = next(found, None)
        return (indent, at + 1) if at is not None and self.lines[at].startswith(f"{indent}def {name}(") else None

    def definitions(self, first: int, name: str) -> list[Definition]:
        if (key := (first, name)) not in self._parsed:
            heading = self.heading(first, name)
            alone = _definitions(self._own_lines(first, *heading)).get(key) if heading else None
            self._parsed[key] = alone or self._whole.get(key, [])
        return self._parsed[key]

    def _own_lines(self, first: int, indent: str, heading: int) -> str:
        """Under their own numbers. If they parse, then the line that they stop at does begin another statement."""
        goes_on = re.compile(rf"{indent}[ \t]|\s*(?:[#)\]}}\f\\]|$)").match
        end = next((at for at in range(heading, len(self.lines)) if not goes_on(self.lines[at])), None)
        before = "\n" * (first - 2) + "if True:\n" if indent else "\n" * (first - 1)
        return before + "".join(self.lines[first - 1 : end])

    @cached_property
    def _whole(self) -> _Definitions:
        return _definitions("".join(self.lines))


@lru_cache(maxsize=64)
def _first_of(file: _File) -> _File:
    return file


def span(file: str, line: int, start: int, end: int | None, function: str, caller: Location | None) -> Location:
    """A location from Python's columns, which count UTF-8 bytes. With no `end` it runs to the end of the line."""
    text = linecache.getline(file, line)
    if not text.isascii():
        encoded = text.encode()
        start = len(encoded[:start].decode(errors="ignore"))
        end = end and len(encoded[:end].decode(errors="ignore"))
    return Location(file, line, start, end or 0, function, caller)


def _definitions(text: str) -> _Definitions:
    """Outermost first."""
    try:
        with warnings.catch_warnings(action="ignore"), without_collection():
            tree = ast.parse(text.removeprefix("\ufeff"))
    except SyntaxError:
        return {}
    found: _Definitions = {}
    for node in ast.walk(tree) if "lambda" in text else _statements(tree):
        if isinstance(node, ast.FunctionDef):
            first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
            found.setdefault((first_line, node.name), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
    return found


def _statements(parent: ast.AST) -> Iterator[ast.AST]:
    """At any depth. Expressions are nine tenths of a tree, and hold no `def`."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for node in getattr(parent, field, ()):
            yield node
            yield from _statements(node)


def _holds(node: Definition, code: CodeType) -> bool:
    """Whether this lambda, of several on one line, spans all the instructions of `code`."""
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    places = [(line or 0, column or 0) for line, _, column, end_column in code.co_positions() if end_column]
    return all(start <= place <= end for place in places)
