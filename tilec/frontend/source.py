"""Find the syntax tree of a live function.

The whole file is parsed, not the function's own lines, so indentation, continuation lines and strings need no care.
`linecache` does the reading: it knows coding lines, byte-order marks, line endings and notebook cells.
"""

from __future__ import annotations

import ast
import hashlib
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import TypeAlias

from tilec.diagnostics import CompileError, Location
from tilec.frontend.collector import without_collection

Definition: TypeAlias = ast.FunctionDef | ast.Lambda


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = _joined(_Lines(linecache.getlines(code.co_filename, function.__globals__)))
    candidates = _definitions(text, code.co_name == "<lambda>").get((code.co_firstlineno, code.co_name), [])
    if len(candidates) > 1:
        candidates = [node for node in candidates if _holds(node, code)]
    if not candidates:
        location = Location(code.co_filename, code.co_firstlineno, function=code.co_name)
        hint = "define kernels with `def`, in a file or a notebook cell, and import the file again after editing it"
        raise CompileError(f"cannot read the source of `{code.co_name}`", location, hint=hint)
    return candidates[-1]


def text_digest(node: Definition) -> str | None:
    """It tells this definition from all others, if it was parsed from a file."""
    return vars(node).get("text_digest")


def span(file: str, line: int, start: int, end: int | None, function: str, caller: Location | None) -> Location:
    """A location from Python's columns, which count UTF-8 bytes. With no `end` it runs to the end of the line."""
    text = linecache.getline(file, line)
    if not text.isascii():
        encoded = text.encode()
        start = len(encoded[:start].decode(errors="ignore"))
        end = end and len(encoded[:end].decode(errors="ignore"))
    return Location(file, line, start, end or 0, function, caller)


@dataclass(frozen=True)
class _Lines:
    """Those of a file. `linecache` gives the same list until the file changes."""

    lines: list[str]

    def __hash__(self) -> int:
        return id(self.lines)


@lru_cache(maxsize=32)
def _joined(file: _Lines) -> str:
    return "".join(file.lines)


@lru_cache(maxsize=32)
def _definitions(text: str, has_lambdas: bool) -> dict[tuple[int, str], list[Definition]]:
    """The functions of a file, outermost first, by the line and name that their code objects have."""
    try:
        with warnings.catch_warnings(action="ignore"), without_collection():
            tree = ast.parse(text.removeprefix("\ufeff"))
    except SyntaxError:
        return {}
    found: dict[tuple[int, str], list[Definition]] = {}
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    for node in ast.walk(tree) if has_lambdas else _statements(tree):
        if isinstance(node, ast.FunctionDef):
            first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
            found.setdefault((first_line, node.name), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
        else:
            continue
        vars(node)["text_digest"] = f"{digest} {node.lineno} {node.col_offset}"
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
