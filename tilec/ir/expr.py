"""Scalar expressions: typed trees with no side effects.

Python's operators build them, and constants fold on the way: `(i * 64 + 0) // 1` is `i * 64`. `//` and `%` round down,
as in Python. `==` compares trees, so the comparison is spelt `call("eq", a, b)`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, ClassVar, TypeAlias, TypeGuard

import numpy as np

from tilec.diagnostics import CompileError, InternalError
from tilec.ir.dtypes import DType, boolean, f32, i32, i64
from tilec.ir.node import Leaf, Node, cached_property

Operand: TypeAlias = "Expr | bool | int | float"
LONGEST_EXPRESSION = 20_000  # operations, written out in full: `x = x + x` doubles them
DEEPEST_EXPRESSION = 1_000


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        return call(name, other, self) if reflected else call(name, self, other)

    return method


class Expr(Node):
    dtype: DType
    length, depth = 1, 1  # of its tree

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", reflected=True)
    __and__, __or__, __xor__ = _operator("bitand"), _operator("bitor"), _operator("bitxor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __bool__(self) -> bool:
        raise InternalError(f"the truth of `{self}` is not known while compiling")


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: Any
    dtype: DType
    _parts: ClassVar[Any] = {}

    def __eq__(self, other: object) -> bool:
        # By their text, so that 0.0 differs from -0.0 and NaN equals itself, if it has the same sign.
        is_alike = isinstance(other, Const) and self.dtype is other.dtype and repr(self.value) == repr(other.value)
        return is_alike and math.copysign(1, self.value) == math.copysign(1, other.value)  # type: ignore[attr-defined]

    @cached_property
    def _hash(self) -> int:
        return hash(repr(self.value))

    def __hash__(self) -> int:
        return self._hash


@dataclass(eq=False)
class Var(Leaf, Expr):
    """A value that is set once: by the launcher, a loop, or the op that defines it. What changes is a local buffer."""

    name: str = ""  # the user's name; a temporary has none, and may be folded into its use
    dtype: DType = i32


@dataclass(frozen=True, eq=False)
class Primitive:
    """One scalar operation. `primitives.py` defines them all."""

    name: str
    cuda: str  # a C++ operator, or a function
    reference: Callable[..., Any]  # its meaning, on NumPy values
    arity: int
    kinds: tuple[str, ...]  # of the dtypes that it accepts
    result: DType | None = None  # if not that of its operands
    partials: Callable[..., tuple[Operand, ...]] | None = None  # from the operands and the result, each derivative
    exact: bool = False  # NumPy and the GPU give the same bits, so constants may be folded


PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, init=False)
class Call(Expr):
    """A primitive applied to operands. `select`, `and` and `or` evaluate only the operands that decide them."""

    name: str
    args: tuple[Expr, ...]
    dtype: DType

    def __init__(self, name: str, args: tuple[Expr, ...], dtype: DType) -> None:
        """Most nodes are these, so it is written for speed."""
        vars(self).update(name=name, args=args, dtype=dtype)
        self.__post_init__()

    def __post_init__(self) -> None:
        measure(self, self.args)
        kinds = self._bits
        for arg in self.args:
            kinds |= arg._kinds
        vars(self).update(_parts={"args": self.args}, _kinds=kinds)

    @cached_property
    def _hash(self) -> int:
        return hash((self.name, self.args, self.dtype.name))

    def __hash__(self) -> int:
        return self._hash

    def rebuild(self, changes: dict[str, Any]) -> Expr:
        if self.name == "cast":
            return cast(changes["args"][0], self.dtype)
        if self.name == "bitcast":
            return bitcast(changes["args"][0], self.dtype)
        return select(*changes["args"]) if self.name == "select" else call(self.name, *changes["args"])


def is_modular(expr: Expr) -> TypeGuard[Call]:
    """Whether it is a sum or a product of signed words, whose low bits depend only on the low bits of its operands."""
    if not isinstance(expr, Call) or expr.dtype not in (i32, i64):
        return False
    if expr.name == "shl":
        return isinstance(count := expr.args[1], Const) and 0 <= count.value < 8 * expr.dtype.size - 1
    return expr.name in ("add", "sub", "mul", "neg")


def is_wrap(expr: Expr) -> TypeGuard[Call]:
    return isinstance(expr, Call) and expr.name == "wrap"


def measure(expr: Expr, operands: tuple[Expr, ...]) -> None:
    """Record a new expression's size, and refuse it before anything has to walk a tree too large."""
    length = depth = 0
    for operand in operands:
        length += operand.length
        if operand.depth > depth:
            depth = operand.depth
    if length >= LONGEST_EXPRESSION or depth >= DEEPEST_EXPRESSION:
        excess = f"is more than {DEEPEST_EXPRESSION:,} operations deep"
        excess = excess if depth >= DEEPEST_EXPRESSION else f"has more than {LONGEST_EXPRESSION:,} parts"
        raise CompileError(f"this expression {excess}", hint="use a loop, or keep its parts in variables of the kernel")
    vars(expr).update(length=length + 1, depth=depth + 1)


TRUE, FALSE = Const(True, boolean), Const(False, boolean)
THREAD = Var("thread")  # the index of the executing thread in its block


def const(value: Any, dtype: DType | None = None) -> Const:
    """A constant; by default a bool, a float32, or the narrower of int32 and int64 that holds it."""
    return _whole_const(value, dtype) if type(value) is int else _const(value, dtype)


def _const(value: Any, dtype: DType | None) -> Const:
    if dtype is None:
        if isinstance(value, bool | np.bool_):
            dtype = boolean
        elif isinstance(value, int | np.integer):
            dtype = i32 if -(2**31) <= value < 2**31 else i64
        else:
            dtype = f32
    return Const(dtype.convert(value), dtype)


_whole_const = lru_cache(4096)(_const)


def as_expr(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else const(value)


def constant_of(value: Operand) -> Any:
    """The number that `value` is known to be, or None."""
    if isinstance(value, Expr):
        return value.value if isinstance(value, Const) else None
    return value


def cast(value: Operand, dtype: DType) -> Expr:
    if isinstance(value, Expr) and value.dtype is dtype and not (dtype.is_float and isinstance(value, Const)):
        return value
    if (known := constant_of(value)) is not None:
        return const(known, dtype)
    assert isinstance(value, Expr)
    return value if value.dtype is dtype else Call("cast", (value,), dtype)


def bitcast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype is dtype else Call("bitcast", (value,), dtype)


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Expr:
    test, (first, second) = as_expr(condition), _unify("select", (if_true, if_false))
    if isinstance(test, Const):
        return first if test.value else second
    return first if first == second else Call("select", (test, first, second), first.dtype)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    return reduce(lambda so_far, condition: call("and", so_far, condition), conditions, result)


def ceil_div(numerator: Operand, denominator: Operand) -> Expr:
    return (as_expr(numerator) + (denominator - 1)) // denominator


def as_ceil_div(expr: Expr) -> tuple[Expr, int] | None:
    """The length and the unit, if this is a `ceil_div` of signed words by a constant."""
    match expr:
        case Call("floordiv", (Call("add", (length, Const(extra))), Const(int(unit)))) if extra == unit - 1 > 0:
            return (length, unit) if expr.dtype in (i32, i64) else None
    return None


def call(name: str, *operands: Operand) -> Expr:
    """Apply a primitive. Its operands share one type, which Python numbers adopt; int32 widens to meet int64."""
    primitive, args = PRIMITIVES[name], _unify(name, operands)
    if len(args) != primitive.arity or args[0].dtype.kind not in primitive.kinds:
        raise InternalError(f"`{name}` does not take ({', '.join(arg.dtype.name for arg in args)})")
    dtype = primitive.result or args[0].dtype
    first, last = args[0], args[-1]
    if wide := first.dtype.computed_in:
        return cast(call(name, *(cast(arg, wide) for arg in args)), dtype)
    if isinstance(first, Const) or isinstance(last, Const):
        known = [constant_of(arg) for arg in args]
        if primitive.exact and None not in known and not _is_undefined(name, first.dtype, known):
            return (_folded if first.dtype.is_float else _folded_whole)(primitive, first.dtype, *known)
        if len(args) == 2 and not first.dtype.is_float and (simpler := _identity(name, args, known)) is not None:
            return simpler
    return Call(name, args, dtype)


def _folded(primitive: Primitive, dtype: DType, *known: Any) -> Const:
    result = primitive.result or dtype
    with np.errstate(all="ignore"):
        computed = f32 if dtype.is_float and dtype.size < 4 else dtype  # as the headers do
        values = [np.array(value, computed.numpy) for value in known]
        return const(np.asarray(primitive.reference(*values)).item(), result)


_folded_whole = lru_cache(4096)(_folded)


def _unify(name: str, operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    if len(operands) == 2:  # by far the commonest case: index arithmetic
        left, right = operands
        if isinstance(left, Expr):
            if type(right) is int and left.dtype is i32:
                right = const(right)
            if isinstance(right, Expr) and left.dtype is right.dtype and not left.dtype.is_float:
                return left, right
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    if dtypes <= {i32}:
        dtypes |= {const(operand).dtype for operand in operands if not isinstance(operand, Expr)}
    if dtypes == {i32, i64}:
        dtypes = {i64}
    if len(dtypes) != 1:
        raise InternalError(f"the operands of `{name}` differ in type: {sorted(dtype.name for dtype in dtypes)}")
    (dtype,) = dtypes
    return tuple(cast(operand, dtype) for operand in operands)


def _is_undefined(name: str, dtype: DType, values: list[Any]) -> bool:
    if name in ("shl", "shr"):
        return not 0 <= values[1] < 8 * dtype.size
    return name in ("div", "rem", "floordiv", "floormod") and ((dtype.is_float and name != "div") or values[1] == 0)


_NEUTRAL = {"add": 0, "mul": 1, "and": True, "or": False, "bitor": 0, "bitxor": 0}
_ABSORBING = {"mul": 0, "and": False, "or": True, "bitand": 0}
_NEUTRAL_ON_THE_RIGHT = {"sub": 0, "div": 1, "floordiv": 1, "shl": 0, "shr": 0}


def _identity(name: str, args: tuple[Expr, ...], known: list[Any]) -> Expr | None:
    """What an integer or boolean operation comes to when one operand is neutral or absorbing."""
    match name, args:
        case "add" | "sub", (Call("add", (base, Const() as first)), Const() as second):
            return base + call(name, first, second)
    for side in (0, 1):
        if name in _NEUTRAL and known[side] == _NEUTRAL[name]:
            return args[1 - side]
        if name in _ABSORBING and known[side] == _ABSORBING[name]:
            return args[side]
    if name in _NEUTRAL_ON_THE_RIGHT and known[1] == _NEUTRAL_ON_THE_RIGHT[name]:
        return args[0]
    return const(0, args[0].dtype) if name in ("rem", "floormod") and known[1] == 1 else None
