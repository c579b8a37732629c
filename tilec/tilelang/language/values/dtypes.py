"""TileLang's dtypes. Each is a string, equal to its name, that also casts when it is called."""

from __future__ import annotations

import importlib
import re
from typing import Any

import numpy as np

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.frontend import fault, suggest
from tilec.tilelang.language.registry import LANGUAGE

STORED_AS = ir.DTYPES | {"tfloat32": ir.f32, "float8_e4m3": ir.e4m3, "ptr": ir.i64}
ALIASES = {
    "float": "float32", "half": "float16", "double": "float64", "int": "int32", "uint": "uint32", "short": "int16",
    "long": "int64", "handle": "ptr",
}  # fmt: skip
EXOTIC = re.compile(r"u?int[124](x\d+)?|float[468]_e\dm\d\w*|(bool|u?int\d+|b?float\d+)x\d+")


class DataType(str):
    """A dtype, from its name or from a dtype of torch, NumPy or Python. Calling it casts, or makes a constant."""

    def __new__(cls, given: Any) -> DataType:
        if isinstance(given, DataType):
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
            return 8 * self.stored.size
        return int(width[0]) if (width := re.search(r"(?<![x\d])\d+", self)) else 8

    @property
    def bytes(self) -> int:
        return self.stored.size

    def as_torch(self) -> Any:
        return getattr(importlib.import_module("torch"), self.stored.name)

    def __call__(self, value: Any = None) -> Any:
        from tilec.tilelang.language.values.scalars import Symbol, convert, wrap

        return Symbol("", self) if value is None else wrap(convert(value, self.stored))

    def __repr__(self) -> str:
        return f"T.{self}"


LANGUAGE.add("dtype", DataType, "Types")
for _name in (*STORED_AS, *ALIASES):
    LANGUAGE.add(_name, DataType(_name), "Types", f"Stored as {DataType(_name).stored}.")
LANGUAGE.add("ptr", DataType("ptr"), "Types", "An address: a parameter or an element for `T.make_tensor`.", ("handle",))


def _name_exotic_types() -> None:
    floats = "float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e8m0fnu float8_e4m3fnuz float8_e5m2fnuz"
    for name in ("int4", "uint4", "float4_e2m1fnx2", "float32x2", "float16x2", "bfloat16x2", *floats.split()):
        LANGUAGE.add(name, DataType(name), "Types", "Only the name exists.", supported=False)


_name_exotic_types()
