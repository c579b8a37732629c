"""Values of a vector dtype such as `float16x2`. Each lane is a scalar of its own, so the IR knows no vectors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tilec import ir
from tilec.frontend import Storage, is_scalar
from tilec.tilelang.language.values.scalars import DataType, Scalar, as_ir, wrap
from tilec.tilelang.language.values.trace import builder

UNSIGNED = {1: ir.u8, 2: ir.u16, 4: ir.u32, 8: ir.u64}  # by their bytes
MOST_LANES = 64


def lanes_of(value: Any, count: int) -> Sequence[Any]:
    """A scalar stands in every lane."""
    if not isinstance(value, Lanewise):
        return [value] * count
    if len(lanes := value.lanes) != count:
        raise TypeError(f"a vector of {len(lanes)} lanes meets one of {count}")
    return lanes


def lanewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of scalars, extended to vectors."""

    @functools.wraps(function)
    def extended(*args: Any, **kwargs: Any) -> Any:
        if (vector := next((arg for arg in args if isinstance(arg, Lanewise)), None)) is None:
            return function(*args, **kwargs)
        count = len(vector.lanes)
        return Vector(function(*lane, **kwargs) for lane in zip(*(lanes_of(arg, count) for arg in args), strict=True))

    return extended


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    apply = lanewise(getattr(operator, f"__{name}__"))

    def method(self: Lanewise, *others: Any) -> Any:
        if not all(is_scalar(other) or isinstance(other, Lanewise) for other in others):
            return NotImplemented
        return apply(*others, self) if reflected else apply(self, *others)

    return method


class Lanewise:
    """What is computed with lane by lane: a vector, or a short slice."""

    __array_ufunc__ = None

    @property
    def lanes(self) -> Sequence[Scalar]:
        raise NotImplementedError

    def astype(self, dtype: Any) -> Any:
        return DataType(dtype)(self)


for _name in "add sub mul truediv floordiv mod and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Lanewise, f"__{_name}__", _operator(_name))
    setattr(Lanewise, f"__r{_name}__", _operator(_name, reflected=True))
for _name in ("neg", "pos", "invert", "abs"):
    setattr(Lanewise, f"__{_name}__", _operator(_name))


class Vector(Lanewise):
    def __init__(self, lanes: Iterable[Any]) -> None:
        self._lanes = tuple(lane if isinstance(lane, Scalar) else wrap(as_ir(lane)) for lane in lanes)

    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_operator, ("lt", "le", "gt", "ge", "eq", "ne"))
    __hash__ = object.__hash__

    @property
    def lanes(self) -> Sequence[Scalar]:
        return self._lanes

    @property
    def dtype(self) -> DataType:
        return self._lanes[0].dtype.with_lanes(len(self._lanes))

    @property
    def description(self) -> str:
        return f"a {self.dtype}"

    def __bool__(self) -> bool:
        raise TypeError(f"{self.description} has no truth value; take a lane with T.extract_lane")

    def __repr__(self) -> str:
        return f"{self.dtype!r}{self._lanes}"


class Elements(Vector):
    """Lanes that lie in a tensor."""

    def store(self, value: Any) -> None:
        """All of the value is read first."""
        values = [wrap(_kept(lane)) if isinstance(lane, Scalar) else lane for lane in lanes_of(value, len(self.lanes))]
        for element, lane in zip(self._lanes, values, strict=True):
            element.store(lane)  # type: ignore[attr-defined]


class VectorVariable(Elements, Storage):
    """Elements that a name stands for, so that assigning the name stores to them."""

    def load(self) -> Vector:
        return Elements(lane.load() for lane in self._lanes)  # type: ignore[attr-defined]


def _kept(lane: Scalar) -> ir.Expr:
    return builder().let(lane.expr) if ir.find(lane.expr, ir.Load) else lane.expr


def bits_of(value: ir.Expr) -> ir.Expr:
    return ir.bitcast(value, UNSIGNED[value.dtype.size])


def field_of(word: ir.Expr, shift: ir.Operand, dtype: ir.DType) -> ir.Expr:
    """The value whose bits start so far up an unsigned word."""
    bits = ir.cast(word >> ir.cast(shift, word.dtype), UNSIGNED[dtype.size])
    return ir.bitcast(bits & 15 if dtype.bits < 8 else bits, dtype)


def joined(parts: Sequence[ir.Expr], dtype: ir.DType) -> ir.Expr:
    """The value that has their bits, the first lowest."""
    word = UNSIGNED[dtype.size]
    shifted = (ir.cast(bits_of(part), word) << at * part.dtype.bits for at, part in enumerate(parts))
    return ir.bitcast(functools.reduce(operator.or_, shifted), dtype)


def reinterpreted(value: Any, dtype: DataType) -> Scalar | Vector:
    """The same bits, in other lanes. A lone 4-bit value counts as the low half of a byte."""
    parts = [as_ir(lane) for lane in (value.lanes if isinstance(value, Lanewise) else [value])]
    own, wanted = parts[0].dtype, dtype.with_lanes(1).stored
    have, need = own.bits * len(parts), wanted.bits * dtype.lanes
    if have != need and not (len(parts) == dtype.lanes == 1 and own.size == wanted.size):
        given = DataType(own.name).with_lanes(len(parts))
        raise TypeError(f"cannot reinterpret {given} as {dtype}, which differs in size")
    if own.bits == wanted.bits:
        lanes = [ir.bitcast(part, wanted) for part in parts]
    elif own.bits < wanted.bits:
        count = len(parts) // dtype.lanes
        lanes = [joined(parts[at : at + count], wanted) for at in range(0, len(parts), count)]
    else:
        shifts = range(0, min(own.bits, need), wanted.bits)
        lanes = [field_of(bits_of(part), shift, wanted) for part in parts for shift in shifts]
    return Vector(map(wrap, lanes)) if dtype.lanes > 1 else wrap(lanes[0])
