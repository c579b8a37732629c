"""TileLang's dtypes. Each is a string, equal to its name. `scalars.DataType` adds that it casts when it is called."""

from __future__ import annotations

import importlib
import re
from enum import IntEnum
from typing import Any, Self

import numpy as np

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.frontend import fault, suggest
from tilec.runtime.dtypes import PAIRS_OF

STORED_AS = ir.DTYPES | {"tfloat32": ir.f32, "float8_e4m3": ir.e4m3, "ptr": ir.i64}
ALIASES = {
    "float": "float32", "half": "float16", "double": "float64", "int": "int32", "uint": "uint32", "short": "int16",
    "long": "int64", "handle": "ptr",
}  # fmt: skip
ONLY_NAMED = re.compile(r"u?int[12]|float[468]_e\dm\d(b11)?(fn|fnuz|_unpacked)?")
VECTOR = re.compile(r"(\w+?)_?x([1-9]\d*)")  # with an underscore, as torch spells it
DataTypeCode = IntEnum(  # DLPack's
    "DataTypeCode",
    {
        "INT": 0, "UINT": 1, "FLOAT": 2, "HANDLE": 3, "BFLOAT": 4, "BOOL": 6, "Float8E3M4": 7, "Float8E4M3": 8,
        "Float8E4M3B11FNUZ": 9, "Float8E4M3FN": 10, "Float8E4M3FNUZ": 11, "Float8E5M2": 12, "Float8E5M2FNUZ": 13,
        "Float8E8M0FNU": 14, "Float6E2M3FN": 15, "Float6E3M2FN": 16, "Float4E2M1FN": 17,
    },
)  # fmt: skip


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
        element, lanes = spelt.groups() if (spelt := VECTOR.fullmatch(name)) else (name, "1")
        if element not in STORED_AS and not ONLY_NAMED.fullmatch(element):
            raise fault(ValueError, f"there is no dtype `{name}`", hint=suggest(name, STORED_AS))
        return super().__new__(cls, element if lanes == "1" else f"{element}x{lanes}")

    @property
    def lanes(self) -> int:
        return int(spelt[2]) if (spelt := VECTOR.fullmatch(self)) else 1

    def with_lanes(self, lanes: int) -> Self:
        return type(self)(f"{self.removesuffix(f'x{self.lanes}')}x{lanes}")

    @property
    def stored(self) -> ir.DType:
        if self.lanes > 1:
            hint = "vectors serve for loads, stores, casts and arithmetic; use a view of single elements"
            raise UnsupportedError(f"this does not take the vector dtype `{self}`", hint=hint)
        if self not in STORED_AS:
            raise UnsupportedError(f"the dtype `{self}` is not supported by tilec")
        return STORED_AS[self]

    @property
    def bits(self) -> int:
        """Of one lane. Known even of the types that have only a name, as files ask this while they are imported."""
        element = self.with_lanes(1)
        return element.stored.bits if element in STORED_AS else int(re.findall(r"\d+", element)[0])

    @property
    def bytes(self) -> int:
        return -(-self.bits * self.lanes // 8)

    itemsize = bytes

    @property
    def type_code(self) -> DataTypeCode:
        element = self.with_lanes(1).replace("ptr", "handle").replace("tfloat", "float")
        family = element.replace("_", "") if "_" in element else element.rstrip("0123456789")
        if code := [code for code in DataTypeCode if code.name.lower() == family]:
            return code[0]
        raise UnsupportedError(f"the dtype `{self}` is not supported by tilec")

    def is_float4(self) -> bool:
        return self.startswith("float4_")

    def is_float4_e2m1fn(self) -> bool:
        return self.with_lanes(1) == "float4_e2m1fn"

    def is_float4_e2m1_unpacked(self) -> bool:
        return self.with_lanes(1) == "float4_e2m1_unpacked"

    def as_torch(self) -> Any:
        """That of the tensors that are passed for it: of a vector's elements, or of pairs of 4-bit ones."""
        element = self.with_lanes(1)
        name = element.stored.name if element in STORED_AS else element
        return getattr(importlib.import_module("torch"), PAIRS_OF.get(name, name))

    def __repr__(self) -> str:
        return f"T.{self}"
