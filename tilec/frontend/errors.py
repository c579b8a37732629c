"""Turn whatever goes wrong while a kernel is evaluated into a `CompileError` at the user's line.

The error keeps its nature: a `TypeError` becomes an exception that is both a `CompileError` and a `TypeError`. So
builtins raise plain Python exceptions, and callers catch whichever they expect.
"""

from __future__ import annotations

import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from tilec.diagnostics import CompileError, Location, TilecError, UnsupportedError
from tilec.frontend.source import span

NATURES = (
    TypeError, ValueError, IndexError, KeyError, AttributeError, NameError, AssertionError, ZeroDivisionError,
    OverflowError, ImportError, RecursionError,
)  # fmt: skip
LIBRARIES = (str(Path(__file__).parents[1]), *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_CLASSES: dict[type[Exception], type[CompileError]] = {}


class Undefined(NameError, KeyError):
    """A name that nothing binds. Python reports it as the one, and Warp as the other."""

    __str__ = Exception.__str__


def fault(nature: type[Exception], message: str, *, hint: str = "", location: Location | None = None) -> CompileError:
    """An error that is also a `nature`, for when there is a hint to give. The evaluator fills in the location."""
    return _error_class(nature)(message, location, hint=hint)


def suggest(name: str, candidates: Iterable[str], cutoff: float = 0.7) -> str:
    """A hint that names the closest spelling, or nothing."""
    public = [candidate for candidate in candidates if name.startswith("_") or not candidate.startswith("_")]
    matches = [candidate for candidate in public if candidate.lower() == name.lower() and candidate != name]
    matches += difflib.get_close_matches(name, public, n=1, cutoff=cutoff)
    return f"did you mean `{matches[0]}`?" if matches else ""


def located(error: Exception, location: Location | None) -> TilecError:
    """`error` as a diagnostic. If it came out of a helper that the user wrote, it points into that helper."""
    if isinstance(error, TilecError):
        error.location = error.location or _innermost(error, location)
        return error
    nature = next((kind for kind in NATURES if isinstance(error, kind)), None)
    message = str(error) or type(error).__name__
    if isinstance(error, NotImplementedError):
        result: CompileError = UnsupportedError(message)
    elif nature is None:
        result = CompileError(f"{type(error).__name__}: {error}")
    else:
        result = fault(nature, f"no such key: {message}" if nature is KeyError else message)
    if isinstance(error, AttributeError) and error.name:
        result.hint = suggest(error.name, dir(error.obj))
    result.location, result.__cause__ = _innermost(error, location), error
    return result


def _error_class(nature: type[Exception]) -> type[CompileError]:
    if nature not in _CLASSES:
        bases = (CompileError,) if issubclass(CompileError, nature) else (CompileError, nature)
        _CLASSES[nature] = type("CompileError", bases, {"__module__": CompileError.__module__})
    return _CLASSES[nature]


def _innermost(error: Exception, location: Location | None) -> Location | None:
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.lineno and frame.line and not frame.filename.startswith(tuple(path + os.sep for path in LIBRARIES)):
            end = frame.end_colno if frame.end_lineno == frame.lineno else None
            location = span(frame.filename, frame.lineno, frame.colno or 0, end, frame.name, location)
    return location
