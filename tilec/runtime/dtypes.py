"""Element types by their manifest names, and Python numbers as kernel arguments.

The types are DLPack's, whether or not the compiler has them, and a name spells all that a launch needs to know.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
DLPACK_TYPES = {  # the type code, and the bits
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
    **{f"float8_{name}": (code, 8) for code, name in enumerate(_FLOAT8, start=7)},
}
FLOAT4_PAIR, FLOAT4_CODE = "float4_e2m1fn_x2", 17  # DLPack has it as two lanes
ITEMSIZES = {dtype: bits // 8 for dtype, (_, bits) in DLPACK_TYPES.items()} | {FLOAT4_PAIR: 1}

# A parameter that packs two 4-bit elements to a byte takes any of these arrays, and gives torch the one for its type.
PAIRS_OF = {"float4_e2m1fn": FLOAT4_PAIR, "int4": "int8", "uint4": "uint8"}

# The floats that `struct` and C lack travel as their bits. These are laid out as IEEE's, and so can be encoded from
# their exponent bits, their mantissa bits and whether they have an infinity. The others can only be in arrays.
NARROW_FLOATS = {"float16": (5, 10, True), "bfloat16": (8, 7, True)} | {
    dtype: (int(spelt[1]), int(spelt[2]), not spelt[3])
    for dtype in ITEMSIZES
    if (spelt := re.fullmatch(r"float8_e(\d)m(\d)(fn)?", dtype))
}
STRUCT_CODES = {
    dtype: {1: "bB", 2: "hH", 4: "iI", 8: "qQ"}[size][not dtype.startswith("int")] for dtype, size in ITEMSIZES.items()
} | {"bool": "?", "float32": "f", "float64": "d"}
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least magnitude that rounds to infinity


def torch_name(param: Mapping[str, Any]) -> str:
    """Of the dtype in which torch gets an array parameter."""
    return PAIRS_OF[param["packs"]] if "packs" in param else str(param["dtype"])


def spelt_type(param: Mapping[str, Any], shape: str) -> str:
    """For the documentation of a loader."""
    return f"{param['dtype']}{shape}" + (f", two {param['packs']} in each byte" if "packs" in param else "")


def is_float(dtype: str) -> bool:
    return "float" in dtype


def integer_range(dtype: str) -> range:
    if dtype == "bool":
        return range(2)
    count = 1 << 8 * ITEMSIZES[dtype]
    return range(count) if dtype.startswith("u") else range(-count // 2, count // 2)


def float_bits(exponent_bits: int, mantissa_bits: int, has_infinity: bool, value: float) -> int:
    """Round to the nearest value of a narrow float, ties to even. With no infinity, an overflow gives NaN."""
    not_a_number = (1 << exponent_bits + mantissa_bits) - 1
    sign = not_a_number + 1 if math.copysign(1, value) < 0 else 0
    overflow = not_a_number >> mantissa_bits << mantissa_bits if has_infinity else not_a_number
    if math.isnan(value):
        return sign | not_a_number
    if math.isinf(value):
        return sign | overflow
    least_exponent = 2 - (1 << exponent_bits - 1)
    exponent = max(math.frexp(value)[1] - 1, least_exponent) if value else least_exponent
    # The leading 1 of a normal number carries into the exponent field, as does a mantissa that rounds up.
    significand = round(math.ldexp(abs(value), mantissa_bits - exponent))
    return sign | min((exponent - least_exponent << mantissa_bits) + significand, overflow)


def _within_float32(value: float) -> float:
    return value if -FLOAT32_OVERFLOW < value < FLOAT32_OVERFLOW else value * math.inf


# What turns a Python float into the value that the type's `struct` code packs.
FLOAT_ENCODERS: dict[str, Callable[[float], float]] = {
    **{dtype: partial(float_bits, *layout) for dtype, layout in NARROW_FLOATS.items()},
    "float32": _within_float32,
}


def _is_no_real(value: Any) -> bool:
    """NumPy's `float` drops the imaginary part of its complex numbers."""
    return isinstance(value, str | complex) or getattr(getattr(value, "dtype", None), "kind", "") == "c"


def number_checker(dtype: str, subject: str) -> Callable[[Any], float]:
    """A function that returns its argument as a plain number of `dtype`'s kind, or raises an error about `subject`."""

    def as_float(value: Any) -> float:
        if type(value) is float:
            return value
        if not hasattr(value, "__float__") or getattr(value, "shape", ()) != () or _is_no_real(value):
            raise TypeError(f"{subject} must be a number ({dtype}), not {type(value).__name__}")
        try:
            return float(value)
        except OverflowError:
            raise ValueError(f"{subject} is too large for a float") from None

    def as_integer(value: Any) -> int:
        try:
            is_numpy_bool = type(value) is not int and getattr(value, "dtype", None) == "bool"
            number = int(value) if is_numpy_bool else operator.index(value)
        except TypeError:
            raise TypeError(f"{subject} must be an integer ({dtype}), not {type(value).__name__}") from None
        if number not in allowed:
            raise ValueError(f"{subject} is {number}, which does not fit in {dtype}")
        return number

    if is_float(dtype):
        return as_float
    allowed = integer_range(dtype)
    return as_integer
