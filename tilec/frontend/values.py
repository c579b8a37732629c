"""Run-time scalars, as Python sees them. Their operators build IR, so that ordinary helper functions work on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tilec import ir
from tilec.frontend.errors import fault


def is_number(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating | np.bool_)


def is_scalar(value: object) -> bool:
    return isinstance(value, Value) or is_number(value)


def known(value: Any) -> Any:
    """The Python number that a scalar is known to be, or None."""
    if isinstance(value, Value):
        return ir.constant_of(value.expr)
    if isinstance(value, np.generic):
        return value.item()
    return value if is_number(value) else None


def printf_conversion(dtype: ir.DType) -> str:
    if dtype.is_float:
        return "%g"
    return "%" + ("ll" if dtype.size == 8 else "") + ("u" if dtype.kind == "uint" else "d")


class Operators(Protocol):
    """The part of a dialect that gives a value's operators their meaning."""

    def scalar_operation(self, name: str, *operands: Any) -> Any: ...


def _unary(operator: str) -> Callable[[Value], Any]:
    return lambda self: self._operators.scalar_operation(operator, self)


def _binary(operator: str, reflected: bool = False) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        if not is_scalar(other):
            return NotImplemented
        return self._operators.scalar_operation(operator, *((other, self) if reflected else (self, other)))

    return method


class Value:
    """A typed scalar. It may be a constant, and can then stand wherever a Python number can."""

    __array_ufunc__ = None  # makes NumPy's scalars leave `number * value` to us

    def __init__(self, expr: ir.Expr, operators: Operators) -> None:
        self.expr = expr
        self._operators = operators

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("truediv"), _binary("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", reflected=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __and__, __rand__ = _binary("and"), _binary("and", reflected=True)
    __or__, __ror__ = _binary("or"), _binary("or", reflected=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", reflected=True)
    __lshift__, __rlshift__ = _binary("lshift"), _binary("lshift", reflected=True)
    __rshift__, __rrshift__ = _binary("rshift"), _binary("rshift", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")
    __neg__, __pos__, __invert__, __abs__ = _unary("neg"), _unary("pos"), _unary("invert"), _unary("abs")
    __hash__ = object.__hash__

    def constant(self, needed: str = "a number") -> Any:
        if (number := ir.constant_of(self.expr)) is None:
            raise fault(TypeError, f"{needed} is needed while compiling, but {self._subject} is known only at run time")
        return number

    @property
    def _subject(self) -> str:
        return f"`{self.expr.name}`" if isinstance(self.expr, ir.Var) and self.expr.name else "this value"

    def __bool__(self) -> bool:
        if (number := ir.constant_of(self.expr)) is None:
            hint = "plain Python functions run while compiling; branch in the kernel, or in a device function or macro"
            raise fault(TypeError, f"the truth of {self._subject} is known only at run time", hint=hint)
        return bool(number)

    def __index__(self) -> int:
        if self.expr.dtype.is_float:
            raise TypeError(f"an integer is needed here, but {self._subject} is a {self.expr.dtype}")
        return int(self.constant("an integer"))

    def __int__(self) -> int:
        return int(self.constant())

    def __float__(self) -> float:
        return float(self.constant())

    def __repr__(self) -> str:
        return str(self.expr)
