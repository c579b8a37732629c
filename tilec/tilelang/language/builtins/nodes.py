"""Expressions and stores under the names of TVM's nodes, as helpers that build them by hand spell them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.frontend import current
from tilec.tilelang.language.builtins import maths, vectors
from tilec.tilelang.language.builtins.casts import cast
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.scalars import DataType, Scalar, Symbol, as_ir, convert, describe, wrap
from tilec.tilelang.language.values.tensors import Element, Tensor
from tilec.tilelang.language.values.trace import builder, is_in_kernel
from tilec.tilelang.language.values.vectors import Lanewise, lanewise, reinterpreted

GROUP = "TVM's spellings"
BINARY: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "Add": ("a + b", operator.add), "Sub": ("a - b", operator.sub), "Mul": ("a * b", operator.mul),
    "Div": ("T.truncdiv(a, b)", LANGUAGE.entries["truncdiv"].value),
    "Mod": ("T.truncmod(a, b)", LANGUAGE.entries["truncmod"].value),
    "FloorDiv": ("a // b", operator.floordiv), "FloorMod": ("a % b", operator.mod),
    "Min": ("T.min(a, b)", maths.minimum), "Max": ("T.max(a, b)", maths.maximum),
    "EQ": ("a == b", operator.eq), "NE": ("a != b", operator.ne), "LT": ("a < b", operator.lt),
    "LE": ("a <= b", operator.le), "GT": ("a > b", operator.gt), "GE": ("a >= b", operator.ge),
}  # fmt: skip


def _register(name: str, meaning: str, apply: Callable[[Any, Any], Any]) -> None:
    def node(a: Any, b: Any, span: None = None) -> Any:
        return apply(a if isinstance(a, Scalar | Lanewise) else wrap(as_ir(a)), b)

    node.__doc__ = f"`{meaning}`."
    LANGUAGE.builtin(GROUP, name=name)(node)


for _name, (_meaning, _apply) in BINARY.items():
    _register(_name, _meaning, _apply)

LANGUAGE.add("SizeVar", Symbol, GROUP)
LANGUAGE.add("StringImm", str, GROUP, "A string.")
LANGUAGE.add("boolean", DataType("bool"), GROUP, "`T.bool`.")
LANGUAGE.add("get_tvm_dtype", DataType, GROUP, "`T.dtype`.")
LANGUAGE.add("AnyDType", DataType, GROUP, "For annotations.")
LANGUAGE.add("Any", Any, GROUP, "For annotations.")


def _of_dtype(question: str) -> Callable[[Any], bool]:
    return lambda value: bool(getattr(DataType(value), question)())


for _name in ("is_float4", "is_float4_e2m1fn", "is_float4_e2m1_unpacked"):
    LANGUAGE.add(_name, _of_dtype(_name), "Types", "Whether a dtype is this one.")


class _Node(type):
    """Calling such a class gives a plain scalar, and `isinstance` asks what a scalar is made of."""

    holds: Callable[[Any], bool]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Scalar) and cls.holds(value)


@builtin(GROUP)
class IntImm(metaclass=_Node):
    """A constant of this dtype."""

    holds = staticmethod(lambda value: isinstance(value.expr, ir.Const) and not value.expr.dtype.is_float)

    def __new__(cls, dtype: Any, value: Any, span: None = None) -> Any:
        return cast(value, dtype)


@builtin(GROUP)
class FloatImm(IntImm):
    """A constant of this dtype."""

    holds = staticmethod(lambda value: isinstance(value.expr, ir.Const) and value.expr.dtype.is_float)


@builtin(GROUP)
class BufferLoad(metaclass=_Node):
    """`buffer[indices]`."""

    holds = staticmethod(lambda value: isinstance(value, Element))

    def __new__(cls, buffer: Any, indices: Sequence[Any]) -> Any:
        return buffer[tuple(indices)]


@builtin(GROUP)
def buffer_store(buffer: Any, value: Any, indices: Any) -> None:
    """`buffer[indices] = value`, for a tensor or a variable."""
    if not isinstance(buffer, Tensor | Element):
        raise TypeError(f"T.buffer_store needs a tensor, but got {describe(buffer)}")
    keys = tuple(indices) if isinstance(indices, Sequence) else (indices,)
    buffer[keys[0] if len(keys) == 1 else keys] = value


@builtin(GROUP, name="Let")
def let_expression(expr: Any, where: Mapping[Any, Any]) -> Any:
    """An expression, with a value for each of these variables."""
    return substituted(expr, list(where.items()))


def substituted(body: Any, bindings: Sequence[tuple[Any, Any]]) -> Any:
    if stranger := next((describe(var) for var, _ in bindings if not isinstance(var, Symbol)), None):
        raise TypeError(f"only a variable can be bound, not {stranger}")
    values = {var.expr: convert(value, var.expr.dtype) for var, value in bindings}
    if is_in_kernel():  # the body may have left calls and long subexpressions among the statements
        ops = builder().blocks[-1]
        ops[:] = ir.substitute(tuple(ops), values)
    return lanewise(lambda lane: wrap(ir.substitute(as_ir(lane), values)))(body)


@builtin(GROUP)
def bind(value: Any) -> Any:
    """A value, evaluated now, as when it is given a name."""
    return current().dialect.settle(value)


def _keeping_nan(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lanewise(lambda a, b: maths.if_then_else(a != a, a, maths.if_then_else(b != b, b, choose(a, b))))


@builtin(GROUP)
def call_intrin(dtype: Any, func_name: str, *args: Any) -> Any:
    """A function of `T` by its registered name, such as "tirx.exp"; or "tl.max_nan", "tl.min_nan" or "tl.pack_b16"."""
    entry = LANGUAGE.entries.get(name := str(func_name).rpartition(".")[2])
    if name in ("max_nan", "min_nan"):
        return cast(_keeping_nan(maths.maximum if name == "max_nan" else maths.minimum)(*args), dtype)
    if name == "pack_b16":
        return reinterpreted(vectors.shuffle(args, [0, 1]), DataType(dtype))
    if entry is None or not entry.supported or entry.group not in (maths.GROUP, vectors.GROUP):
        raise UnsupportedError(f"the intrinsic `{func_name}` is not supported by tilec", hint="use the functions of T")
    return cast(entry.value(*args), dtype)
