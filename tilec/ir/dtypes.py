"""The scalar types. Vectors, matrices and structs are taken apart before they reach the IR.

A 4-bit value takes the low half of a byte, as in ml_dtypes. Memory that holds two to a byte is an array of bytes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np

Kind = Literal["bool", "int", "uint", "float"]


@dataclass(frozen=True, eq=False)
class DType:
    name: str  # NumPy's, and the manifest's
    kind: Kind
    bits: int
    cuda: str
    computed_in: DType | None = None  # if it has casts, but no arithmetic of its own

    @cached_property
    def size(self) -> int:
        """The bytes of one element."""
        return -(-self.bits // 8)

    def bytes_of(self, count: int) -> int:
        return count * self.size

    def count_in(self, size: int) -> int:
        """How many elements fit in `size` bytes."""
        return size // self.size

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @cached_property
    def has_infinity(self) -> bool:
        return self.is_float and bool(np.isinf(np.float64(np.inf).astype(self.numpy)))

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and highest finite values."""
        if self.is_float:
            finite = ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call]
            return float(finite.min), float(finite.max)
        bits = 1 if self.kind == "bool" else self.bits
        return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if self.kind == "int" else (0, 2**bits - 1)

    def convert(self, value: Any) -> bool | int | float:
        """The value that a cast to this type gives: integers wrap, floats round, and float to integer saturates."""
        if self.kind == "bool":
            return bool(value)
        if self is e8m0:
            return _power_above(abs(float(value)), *self.limits)
        if self.is_float:
            if not self.has_infinity:  # it saturates, and so does NaN in a type that has none
                value = np.clip(np.fmin(value, np.inf) if self is e2m1 else np.float64(value), *self.limits)
            with np.errstate(all="ignore"):
                return float(np.float64(value).astype(self.numpy))
        low, high = self.limits
        if type(value) is int and low <= value <= high:
            return value
        if isinstance(value, float | np.floating):
            return 0 if np.isnan(value) else int(min(max(float(value), low), high))
        return int((int(value) - low) % (high - low + 1) + low)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_named, (self.name,)


def _power_above(magnitude: float, least: float, most: float) -> float:
    """The least power of two that is no smaller, within these bounds."""
    if math.isnan(magnitude):
        return magnitude
    fraction, exponent = math.frexp(min(max(magnitude, least), most))
    return math.ldexp(1, exponent - (fraction == 0.5))


DTYPES: dict[str, DType] = {}


def _define(name: str, kind: Kind, bits: int, cuda: str, computed_in: DType | None = None) -> DType:
    return DTYPES.setdefault(name, DType(name, kind, bits, cuda, computed_in))


boolean = _define("bool", "bool", 8, "bool")
i8 = _define("int8", "int", 8, "tc::i8")
i16 = _define("int16", "int", 16, "tc::i16")
i32 = _define("int32", "int", 32, "int")
i64 = _define("int64", "int", 64, "tc::i64")
u8 = _define("uint8", "uint", 8, "tc::u8")
u16 = _define("uint16", "uint", 16, "tc::u16")
u32 = _define("uint32", "uint", 32, "tc::u32")
u64 = _define("uint64", "uint", 64, "tc::u64")
e4m3 = _define("float8_e4m3fn", "float", 8, "tc::e4m3")
e5m2 = _define("float8_e5m2", "float", 8, "tc::e5m2")
f16 = _define("float16", "float", 16, "tc::f16")
bf16 = _define("bfloat16", "float", 16, "tc::bf16")
f32 = _define("float32", "float", 32, "float")
f64 = _define("float64", "float", 64, "double")
i4 = _define("int4", "int", 4, "tc::i4", computed_in=i8)
u4 = _define("uint4", "uint", 4, "tc::u4", computed_in=u8)
e2m1 = _define("float4_e2m1fn", "float", 4, "tc::e2m1", computed_in=f32)
e8m0 = _define("float8_e8m0fnu", "float", 8, "tc::e8m0", computed_in=f32)


def dtype_named(name: str) -> DType:
    return DTYPES[name]
