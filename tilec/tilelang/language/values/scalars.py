"""Run-time scalars and their arithmetic, which also works outside a kernel, on sizes such as `T.dynamic("m") * 2`.

A Python float is a float32, and so is `i * 0.1` or `T.sqrt(2.0)`. But nobody chose that type, so such a scalar has a
*twin*: the same expression in float64, which takes its place wherever it meets a float64.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from tilec import ir
from tilec.frontend import Dialect, Storage, Value, fault, is_scalar, known
from tilec.frontend.dialect import PRIMITIVE_OF, Variable
from tilec.tilelang.language.registry import LANGUAGE
from tilec.tilelang.language.values.dtypes import TypeName
from tilec.tilelang.language.values.trace import builder, is_in_kernel

MAX_NODES = 256  # of one expression
BITWISE, SHIFTS = ("bitand", "bitor", "bitxor"), ("shl", "shr")
MODULAR = ("add", "sub", "mul", *BITWISE)  # a literal that wraps round gives these the same result
ALGEBRAIC = ("add", "sub", "mul", "neg", "abs", "min", "max", "select")  # they mean the same on integers and floats
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class DataType(TypeName):
    """A dtype, from its name or from a dtype of torch, NumPy or Python. Calling it casts, or makes a constant."""

    def __call__(self, value: Any = None) -> Any:
        if value is None:
            return Symbol("", self)
        is_plain = self.lanes == 1 and is_scalar(value)
        return wrap(convert(value, self.stored)) if is_plain else LANGUAGE.entries["cast"].value(value, self)


class Scalar(Value):
    twin: ir.Expr | None = None  # of an integer, it is a power: `T.pow(2, k)` may be a fraction where it meets a float

    def __init__(self, expr: ir.Expr) -> None:
        super().__init__(expr, ARITHMETIC)

    @property
    def dtype(self) -> DataType:
        return DataType(self.expr.dtype.name)

    @property
    def value(self) -> Any:
        return self.constant()

    def astype(self, dtype: Any) -> Any:
        return DataType(dtype)(self)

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
    dtypes = [ir.f32 if dtype is ir.e8m0 else dtype for dtype in dtypes]  # no narrower type is sure to have its range
    best = max(dtypes, key=lambda dtype: (dtype.is_float, dtype.kind != "bool", dtype.bits, dtype.kind == "uint"))
    rivals = [dtype for dtype in dtypes if dtype.is_float and dtype.bits == best.bits and dtype is not best]
    return ir.f32 if rivals else best.computed_in or best


class Arithmetic(Dialect):
    def wrap(self, expr: ir.Expr) -> Scalar:
        if is_in_kernel() and next(itertools.islice(ir.walk(expr), MAX_NODES, None), None) is not None:
            expr = builder().let(expr)  # or else squaring a value n times in a Python helper would make 2**n nodes
        return Symbol(expr) if isinstance(expr, ir.Var) else Scalar(expr)

    def expr(self, value: Any) -> ir.Expr:
        is_huge = isinstance(value, int) and value > ir.i64.limits[1]
        return ir.const(value, ir.u64) if is_huge else super().expr(value)

    def describe(self, value: Any) -> str:
        return "None" if value is None else getattr(value, "description", None) or super().describe(value)

    def convert(self, value: Any, dtype: ir.DType) -> ir.Expr:
        if dtype is ir.e5m2 and known(value) is not None and self.expr(value).dtype is not dtype:
            return ir.const(min(max(known(value), dtype.limits[0]), dtype.limits[1]), dtype)  # as at run time
        twin = twin_of(value)
        if twin is not None and dtype.is_float and (dtype is ir.f64 or not value.expr.dtype.is_float):
            return ir.cast(twin, dtype)
        return super().convert(value, dtype)

    def unify(self, name: str, operands: Sequence[Any]) -> list[ir.Expr]:
        dtype = self._common_dtype(PRIMITIVE_OF.get(name, name), operands)
        return [self.convert(operand, dtype) for operand in operands]

    def _common_dtype(self, name: str, operands: Sequence[Any]) -> ir.DType:
        dtypes = [self.expr(operand).dtype for operand in operands]
        if name == "select" and len(set(dtypes)) == 1 and dtypes[0].computed_in:
            return dtypes[0]
        if (dtype := promote(dtypes)) is ir.boolean:
            return dtype if name in (*BITWISE, *COMPARISONS, "select") else ir.i32
        literals = [known(x) for x in operands if not isinstance(x, Value) and isinstance(known(x), int)]
        typed = [promote([operand.expr.dtype]) for operand in operands if isinstance(operand, Value)]
        if not typed or not literals:
            return dtype
        if name in SHIFTS and typed[0].is_integer:
            return _shifted_dtype(name, operands, dtype)
        if name in BITWISE and typed[0].is_integer and max(literals[0], ~literals[0]) <= typed[0].limits[1]:
            return typed[0]  # `~0x80` is a mask for a uint8 too
        return dtype if name in MODULAR and dtype.is_integer else reduce(_holding, literals, dtype)

    def twinned(self, name: str, compute: Callable[..., Any], *operands: Any) -> Any:
        """`compute(*operands)`, with a twin if none of the operands chose a type of float."""
        result = compute(*operands)
        if not isinstance(result, Scalar) or result.twin is not None:
            return result
        if result.expr.dtype is ir.f32:
            has_twin = not any(is_typed_float(operand) for operand in operands)
        else:
            is_algebraic = result.expr.dtype.is_integer and name in ALGEBRAIC
            has_twin = is_algebraic and any(twin_of(operand) is not None for operand in operands)
        if has_twin:
            result.twin = compute(*(self.wrap(self.convert(operand, ir.f64)) for operand in operands)).expr
        return result

    def select(self, condition: ir.Expr, if_true: Any, if_false: Any) -> Any:
        return self.twinned("select", partial(super().select, condition), if_true, if_false)

    def settle(self, value: Any, name: str = "") -> Any:
        settled = super().settle(value, name)
        if twin_of(value) is not None:
            settled.twin = value.twin
        return settled

    def storage(self, name: str, like: Any) -> Storage | None:
        plain = super().storage(name, like)
        if twin_of(like) is None or not isinstance(plain, Variable):
            return plain
        return _Twins(plain.place, self, builder().alloc("", ir.f64, (), ir.Scope.LOCAL)[()])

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
        return self.twinned(name, partial(super().scalar_operation, name), *operands)


@dataclass(eq=False)
class _Twins(Variable):
    twin: ir.View

    def load(self) -> Scalar:
        value: Scalar = super().load()
        value.twin = self.twin.load()
        return value

    def store(self, value: Any) -> None:
        builder().store(self.twin, convert(value, ir.f64))
        super().store(value)


def twin_of(value: Any) -> ir.Expr | None:
    return value.twin if isinstance(value, Scalar) else None


def is_typed_float(value: Any) -> bool:
    """Whether it is a float whose type was chosen, and is not just that of its literals."""
    return isinstance(value, Value) and value.expr.dtype.is_float and twin_of(value) is None


def _shifted_dtype(name: str, operands: Sequence[Any], promoted: ir.DType) -> ir.DType:
    """A shift by a Python int keeps the type, unless all bits would go. A Python int that is shifted has 32 or more."""
    shifted, count = operands
    if not isinstance(shifted, Value):
        own = count.expr.dtype
        return own if own.size >= 4 and own.limits[0] <= shifted <= own.limits[1] else promoted
    dtype = promote([shifted.expr.dtype])
    if count < 0:
        raise ValueError("negative shift count")
    if name == "shl" and dtype.size < 4 and count >= 8 * dtype.size:
        return ir.u32 if dtype.kind == "uint" else ir.i32
    return dtype if count <= dtype.limits[1] else promoted


def _holding(dtype: ir.DType, literal: int) -> ir.DType:
    """The type in which a whole number meets `dtype` and keeps its value: `u < -1` is false, `half / 100000` not 0."""
    if dtype.limits[0] <= literal <= dtype.limits[1]:
        return dtype
    if dtype.is_float:
        return promote([dtype, ir.f32])
    if dtype is ir.u64 or not ir.i64.limits[0] <= literal <= ir.i64.limits[1]:
        hint = "cast one side to the type that is meant"
        raise fault(ValueError, f"{literal} is out of range for {dtype}", hint=hint)
    return ir.i64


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
