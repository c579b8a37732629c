"""TileLang's dtypes. Each is a string, equal to its name. `scalars.DataType` adds that it casts when it is called."""

from __future__ import annotations

import importlib
import re
from typing import Any, Self

import numpy as np

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.frontend import fault, suggest

STORED_AS = ir.DTYPES | {"tfloat32": ir.f32, "float8_e4m3": ir.e4m3, "ptr": ir.i64}
ALIASES = {
    "float": "float32", "half": "float16", "double": "float64", "int": "int32", "uint": "uint32", "short": "int16",
    "long": "int64", "handle": "ptr",
}  # fmt: skip
EXOTIC = re.compile(r"u?int[124](x\d+)?|float[468]_e\dm\d\w*|(bool|u?int\d+|b?float\d+)x\d+")


class TypeName(str):
    """A dtype, from its name or from a dtype of torch, NumPy or Python."""

    def __new__(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        if given in (int, float, bool) and isinstance(given, type):
            name = given.__name__
        elif isinstance(given, np.dtype) or (isinstance(given, type) and issubclass(given, np.generic)):
            name = np.dtype(given).name
        elif isinstance(given, str) or type(given).__module__ == "torch":
            name = str(given).removeprefix("torch.")
        else:
            raise TypeError(f"expected a dtype, but got {given!r}")
        name = ALIASES.get(name, name)
        if name not in STORED_AS and not EXOTIC.fullmatch(name):
            raise fault(ValueError, f"there is no dtype `{name}`", hint=suggest(name, STORED_AS))
        return super().__new__(cls, name)

    @property
    def stored(self) -> ir.DType:
        if self not in STORED_AS:
            raise UnsupportedError(f"the dtype `{self}` is not supported by tilec")
        return STORED_AS[self]

    @property
    def bits(self) -> int:
        """Known even of the types that have only a name, as files ask this while they are imported."""
        if self in STORED_AS:
            return self.stored.bits
        return int(width[0]) if (width := re.search(r"(?<![x\d])\d+", self)) else 8

    @property
    def bytes(self) -> int:
        return self.stored.size

    def as_torch(self) -> Any:
        return getattr(importlib.import_module("torch"), self.stored.name)

    def __repr__(self) -> str:
        return f"T.{self}"
