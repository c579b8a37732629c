"""A digest that two programs share only if the passes would make the same text of them.

Unlike a fingerprint it covers everything, down to the lines of Python that comments quote, and holds for one version.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import pickle
from types import FunctionType, SimpleNamespace
from typing import Any

from tilec import ir
from tilec.diagnostics import Location

_WELL_KNOWN = (ir.THREAD, ir.REGISTER, ir.GRID_SIZE, *ir.BLOCK_INDEX, *ir.AXES)
_UNUSED_BY_PASSES = {"adjoint", "derivation", "written_out", "refusal"}


def exact_digest(program: ir.Program) -> str | None:
    """None if some part of it is code, and so can't be compared."""
    hashed = hashlib.sha256()
    try:
        _Writer(SimpleNamespace(write=hashed.update)).dump((_WELL_KNOWN, program))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None
    return hashed.hexdigest()


class _Writer(pickle.Pickler):
    """Pickle walks a tree far faster than Python can. What this writes is only hashed, and could not be loaded."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.fast = True  # equal values are written alike, whether or not they are one object
        self._numbers: dict[Any, int] = {}

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        names, is_shared = _layout(kind)
        if names is None:
            if kind is FunctionType and not value.__module__.startswith(("tilec.", "numpy.", "copyreg", "enum")):
                raise pickle.PicklingError(value)
            return NotImplemented
        if is_shared:
            if (number := self._numbers.get(value)) is not None:
                return int, (number,)
            self._numbers[value] = len(self._numbers)
        fields = [getattr(value, name) for name in names]
        return tuple, (kind.__name__, fields, value.text if kind is Location else None)


@functools.cache
def _layout(kind: Any) -> tuple[tuple[str, ...] | None, bool]:
    """A dataclass's fields, and whether its objects are written once and then go by their numbers."""
    if not dataclasses.is_dataclass(kind):
        return None, False
    names = tuple(field.name for field in dataclasses.fields(kind) if field.name not in _UNUSED_BY_PASSES)
    has_identity = kind.__eq__ is object.__eq__ and not issubclass(kind, ir.Op)
    return names, has_identity or kind is Location
