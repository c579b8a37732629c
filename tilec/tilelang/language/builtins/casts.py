"""The dtypes, their limits, and converting scalars between them."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.frontend import is_scalar
from tilec.tilelang.language.builtins.stochastic import rounded_stochastically
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.dtypes import ALIASES, STORED_AS
from tilec.tilelang.language.values.scalars import DataType, convert, wrap
from tilec.tilelang.language.values.vectors import Lanewise, Vector, lanes_of, reinterpreted

GROUP = "Casts and limits"
ONLY_NAMED = """
    float4_e2m1_unpacked float6_e2m3fn float6_e3m2fn float8_e3m4 float8_e4m3b11fnuz float8_e4m3fnuz float8_e5m2fnuz
"""

LANGUAGE.add("dtype", DataType, "Types")
for _name in ONLY_NAMED.split():  # a row of `ir.DTYPES` replaces this
    LANGUAGE.add(_name, DataType(_name), "Types", "Only the name exists.", supported=False)
for _name in (*STORED_AS, *ALIASES):
    LANGUAGE.add(_name, DataType(_name), "Types", f"Stored as {DataType(_name).stored}.")
for _name in (*ONLY_NAMED.split(), *STORED_AS):
    for _lanes in (2, 4, 8, 16, 32, 64) if _name not in ("bool", "ptr") else ():
        LANGUAGE.add(
            f"{_name}x{_lanes}", DataType(_name).with_lanes(_lanes), "Types", "A vector.", supported=_name in STORED_AS
        )
LANGUAGE.add("ptr", DataType("ptr"), "Types", "An address: a parameter or an element for `T.make_tensor`.", ("handle",))


@builtin(GROUP)
def cast(value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None) -> Any:
    """Convert, as a C cast does. `round="rs"` to a narrow float is stochastic, and `"rn"` to tfloat32 rounds too."""
    wanted = DataType(dtype)
    if wanted.lanes > 1 or isinstance(value, Lanewise):
        lanes = lanes_of(value, wanted.lanes) if wanted.lanes > 1 else value.lanes
        return Vector(cast(lane, wanted.with_lanes(1), round, sat, rbits) for lane in lanes)
    converted = convert(value, wanted.stored)
    if round == "rn" and wanted == "tfloat32":
        return wrap(_nearest_tf32(converted, sat))
    if (round == "rs") != (rbits is not None):
        raise TypeError('`round="rs"` and `rbits=` go together')
    if not sat and wanted.stored.is_float and wanted.bytes == 1:
        raise NotImplementedError(f"a cast to {wanted} always saturates in tilec")
    if round == "rs" and wanted.stored in (ir.f16, ir.bf16, ir.e4m3, ir.e5m2, ir.e2m1):
        rounded = rounded_stochastically(convert(value, ir.f32), wanted.stored, convert(rbits, ir.u32), sat)
        return wrap(ir.cast(rounded, wanted.stored))
    if round:
        raise NotImplementedError(f"a cast to {wanted} takes no `round={round!r}` in tilec")
    return wrap(converted)


def _nearest_tf32(value: ir.Expr, saturates: bool) -> ir.Expr:
    """Keep 10 bits of the fraction, with ties going to the even neighbour."""
    bits, highest = ir.bitcast(value, ir.u32), (2 - 2**-10) * 2.0**127
    rounded = ir.bitcast((bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000, ir.f32)
    bounded = ir.call("min", ir.call("max", rounded, -highest), highest) if saturates else rounded
    return ir.select(ir.call("isnan", value), value, bounded)


@builtin(GROUP, name="Cast")
def cast_dtype_first(dtype: Any, value: Any) -> Any:
    """`T.cast`, with the dtype first."""
    return cast(value, dtype)


@builtin(GROUP)
def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits as another dtype of the same size; 4 bits are the low half of a byte. The dtype may come first."""
    value, dtype = (value, dtype) if is_scalar(value) or isinstance(value, Lanewise) else (dtype, value)
    return reinterpreted(value, DataType(dtype))


@builtin(GROUP)
def infinity(dtype: Any) -> Any:
    """Positive infinity; in a type that has none, the highest value."""
    stored = DataType(dtype).stored
    if not stored.is_float:
        raise TypeError(f"{stored} has no infinity; use T.max_value")
    return cast(wrap(ir.const(math.inf, stored)), dtype) if stored.has_infinity else max_value(dtype)


@builtin(GROUP)
def min_value(dtype: Any) -> Any:
    """The lowest finite value."""
    return cast(DataType(dtype).stored.limits[0], dtype)


@builtin(GROUP)
def max_value(dtype: Any) -> Any:
    """The highest finite value."""
    return cast(DataType(dtype).stored.limits[1], dtype)
