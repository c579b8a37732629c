"""Run-time scalars and their arithmetic, which also works outside a kernel, on sizes such as `T.dynamic("m") * 2`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.frontend import Dialect, Value, fault, known
from tilec.tilelang.dtypes import DataType
from tilec.tilelang.trace import builder, is_in_kernel

MAX_NODES = 256  # of one expression
BITWISE = ("and", "or", "xor")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class Scalar(Value):
    @property
    def dialect(self) -> Dialect:
        return ARITHMETIC

    @property
    def dtype(self) -> DataType:
        return DataType(self.expr.dtype.name)

    @property
    def value(self) -> Any:
        return self.constant()

    def astype(self, dtype: Any) -> Scalar:
        return wrap(ir.cast(self.expr, DataType(dtype).stored))

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("a scalar can't be iterated")


class Symbol(Scalar):
    """A named run-time scalar: a dynamic size, a parameter, a loop variable or a binding."""

    expr: ir.Var

    def __init__(self, name: str | ir.Var, dtype: Any = "int32") -> None:
        super().__init__(name if isinstance(name, ir.Var) else ir.Var(name, DataType(dtype).stored))

    @property
    def name(self) -> str:
        return self.expr.name


def promote(dtypes: Sequence[ir.DType]) -> ir.DType:
    """A float beats any integer, and otherwise the wider type wins. Two floats of one width meet in float32."""
    best = max(dtypes, key=lambda dtype: (dtype.is_float, dtype.size, dtype.kind != "bool", dtype.kind == "uint"))
    rivals = [dtype for dtype in dtypes if dtype.is_float and dtype.size == best.size and dtype is not best]
    return ir.f32 if rivals else best


class Arithmetic(Dialect):
    def wrap(self, expr: ir.Expr) -> Scalar:
        if is_in_kernel() and next(itertools.islice(ir.walk(expr), MAX_NODES, None), None) is not None:
            expr = builder().let(expr)  # or else squaring a value n times in a Python helper would make 2**n nodes
        return Symbol(expr) if isinstance(expr, ir.Var) else Scalar(expr)

    def describe(self, value: Any) -> str:
        return "None" if value is None else getattr(value, "description", None) or super().describe(value)

    def unify(self, name: str, operands: Sequence[Any]) -> list[ir.Expr]:
        dtype = promote([self.expr(operand).dtype for operand in operands])
        if dtype is ir.boolean and name not in (*BITWISE, *COMPARISONS, "select"):
            dtype = ir.i32
        return [self.convert(operand, dtype) for operand in operands]

    def scalar_operation(self, name: str, *operands: Any) -> Any:
        dtypes = [self.expr(operand).dtype for operand in operands]
        if name == "truediv" and not any(dtype.is_float for dtype in dtypes):
            hint = "use `//`, T.ceildiv or T.truncdiv, or cast one side to a float"
            raise fault(TypeError, "`/` between integers is ambiguous", hint=hint)
        if name == "pow":
            raise fault(TypeError, "`**` is not defined on run-time values", hint="use T.pow")
        if name == "invert" and dtypes[0] is ir.boolean:
            return self.wrap(ir.call("not", operands[0].expr))
        if name in ("floordiv", "mod") and known(operands[1]) == 0 and not promote(dtypes).is_float:
            raise ZeroDivisionError("integer division by zero")
        return super().scalar_operation(name, *operands)


ARITHMETIC = Arithmetic()
wrap, as_ir, convert, describe = ARITHMETIC.wrap, ARITHMETIC.expr, ARITHMETIC.convert, ARITHMETIC.describe


def truth(value: Any) -> ir.Expr:
    as_ir(value)
    return ir.as_expr(ARITHMETIC.condition(value))


def as_index(value: Any, what: str = "an index") -> ir.Expr:
    """An integer, as int32 or, if its type needs that, int64."""
    expr = as_ir(value)
    if expr.dtype.is_float:
        raise TypeError(f"{what} must be an integer, but this is {describe(value)}")
    return ir.cast(expr, ir.i32 if expr.dtype is ir.i32 or expr.dtype.size < 4 else ir.i64)


def as_extent(value: Any, what: str = "an extent") -> int | ir.Expr:
    expr = as_index(value, what)
    return int(expr.value) if isinstance(expr, ir.Const) else expr


def as_shape(shape: Any) -> tuple[int | ir.Expr, ...]:
    """From a sequence of extents, or a single one."""
    extents = tuple(map(as_extent, shape if isinstance(shape, Sequence) and not isinstance(shape, str) else [shape]))
    if any(isinstance(extent, int) and extent < 0 for extent in extents):
        raise ValueError(f"extents can't be negative, but the shape is {show_shape(extents)}")
    return extents


def as_constant(value: Any, what: str) -> int:
    extent = as_extent(value, what)
    if not isinstance(extent, int):
        raise TypeError(f"{what} must be known while compiling, but `{extent}` is known only at run time")
    return extent


def for_user(value: ir.Operand) -> Any:
    """A Python int where the value is known, else a scalar."""
    number = ir.constant_of(value)
    return wrap(ir.as_expr(value)) if number is None else number


def show_shape(shape: Sequence[ir.Operand]) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"
