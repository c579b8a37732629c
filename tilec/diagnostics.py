"""Source positions, and errors that point at them.

error: cannot multiply a 64x32 tile by a 64x16 tile
  --> kernels.py:14:5, in project
14 |     wp.tile_matmul(x, w, acc)
   |     ^^^^^^^^^^^^^^^^^^^^^^^^^
  called from kernels.py:31:9, in layer
hint: their row counts match; if you meant x transposed, pass wp.tile_transpose(x)
"""

from __future__ import annotations

import itertools
import linecache
import os
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A span within one line of the user's source. Columns count characters from 0; an empty span means the line."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    function: str = ""
    caller: Location | None = None  # the call that this position was inlined into

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).rstrip()

    def __str__(self) -> str:
        inside_cwd = self.file.startswith(os.getcwd() + os.sep)
        place = f"{os.path.relpath(self.file) if inside_cwd else self.file}:{self.line}:{self.column + 1}"
        return f"{place}, in {self.function}" if self.function else place

    def callers(self) -> Iterator[Location]:
        """Innermost first."""
        caller = self.caller
        while caller:
            yield caller
            caller = caller.caller

    def excerpt(self) -> list[str]:
        """The line, with the span underlined."""
        if not (text := self.text):
            return []
        start = max(self.column, len(text) - len(text.lstrip()))
        end = min(self.end_column, len(text)) if self.end_column > start else len(text)
        left, right = len(text[:start].expandtabs(4)), len(text[:end].expandtabs(4))
        gutter = " " * len(str(self.line))
        return [f"{self.line} | {text.expandtabs(4)}", f"{gutter} | {' ' * left}{'^' * max(1, right - left)}"]


class TilecError(RuntimeError):
    """A failure that the user can act on. Commands print it with no traceback and exit with 1."""

    def __init__(self, message: str, location: Location | None = None, *, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.location, self.hint = message, location, hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.location:
            lines += [f"  --> {self.location}", *self.location.excerpt()]
            for caller, calls in itertools.groupby(map(str, self.location.callers())):
                count = len(list(calls))
                lines.append(f"  called from {caller}" + f", {count} times" * (count > 1))
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class CompileError(TilecError):
    """A fault in a kernel."""


class UnsupportedError(CompileError, NotImplementedError):
    """The kernel is valid in its dialect, but uses something that tilec does not offer."""


class InternalError(TilecError):
    """A fault in tilec itself, such as invalid IR or emitted code that does not compile."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message, location, hint="this is a bug in tilec, not in your kernel; please report it")
