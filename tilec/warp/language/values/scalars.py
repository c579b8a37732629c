"""Numbers. In a kernel one is an IR expression, or a Python literal that takes the type of whatever it meets."""

from __future__ import annotations

import builtins
import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from tilec import ir
from tilec.frontend import fault
from tilec.ir.expr import DEEPEST_EXPRESSION, LONGEST_EXPRESSION
from tilec.warp.language.values import literals
from tilec.warp.language.values.elements import Element, ElementType, Part, is_element_type
from tilec.warp.language.values.trace import is_tracing, settled

SCALAR_TYPES: dict[ir.DType, type[Scalar]] = {}
OPERATORS = {  # the primitive for each of Python's
    **{name: name for name in ("add", "sub", "mul", "floordiv", "neg", "invert")},
    **{name: f"bit{name}" for name in ("and", "or", "xor")},
    **{"truediv": "div", "mod": "rem", "lshift": "shl", "rshift": "shr"},
}


def _operator(name: str, primitive: str, *, reflected: bool = False) -> Callable[..., Any]:
    """On the host, numbers of one type work as they do in a kernel. Any other mix is left to Python."""

    def method(self: Any, *others: Any) -> Any:
        dtype, operands = self._dtype_, (*others, self) if reflected else (self, *others)
        plain = (int, float) if dtype is ir.f64 else ()  # these lose nothing
        is_alike = all(type(x) in plain or PYTHON_TYPES.get(type(x), type(x)) is type(self) for x in others)
        if is_tracing() or not is_alike or dtype.kind not in ir.PRIMITIVES[primitive].kinds:
            python = getattr(super(Scalar, self), name, None)
            return python(*others) if python else NotImplemented
        return on_host(apply(primitive, *operands), dtype)

    return method


class Scalar(Element):
    """Calling a scalar type is a cast. On the host its instances are Python numbers that remember their type."""

    _dtype_: ClassVar[ir.DType]
    _type_: ClassVar[Any]  # of ctypes
    _length_ = 1

    def __init_subclass__(cls, dtype: ir.DType) -> None:
        cls._dtype_, cls._parts_, cls._layout_ = dtype, (Part("", dtype, (), 0),), dtype.numpy
        cls._type_ = ctypes.c_uint16 if dtype in (ir.f16, ir.bf16) else np.ctypeslib.as_ctypes_type(dtype.numpy)
        SCALAR_TYPES[dtype] = cls

    def __new__(cls, value: Any = 0) -> Any:
        if not is_scalar(value):
            raise TypeError(f"cannot convert {describe(value)} to {cls.__name__}")
        if is_tracing():
            return converted(value, cls._dtype_)
        return (float if cls._dtype_.is_float else int).__new__(cls, cls._dtype_.convert(value))  # type: ignore[type-var]

    @property
    def value(self) -> Any:
        return self._dtype_.convert(self)

    @classmethod
    def _assemble_(cls, scalars: Iterator[Any]) -> Any:
        return next(scalars)

    @classmethod
    def _scalars_(cls, value: Any) -> list[Any]:
        return [value]


for _name, _primitive in OPERATORS.items():
    setattr(Scalar, f"__{_name}__", _operator(f"__{_name}__", _primitive))
    if ir.PRIMITIVES[_primitive].arity == 2:
        setattr(Scalar, f"__r{_name}__", _operator(f"__r{_name}__", _primitive, reflected=True))


# fmt: off
class bool_(Scalar, int, dtype=ir.boolean): ...
class int8(Scalar, int, dtype=ir.i8): ...
class int16(Scalar, int, dtype=ir.i16): ...
class int32(Scalar, int, dtype=ir.i32): ...
class int64(Scalar, int, dtype=ir.i64): ...
class uint8(Scalar, int, dtype=ir.u8): ...
class uint16(Scalar, int, dtype=ir.u16): ...
class uint32(Scalar, int, dtype=ir.u32): ...
class uint64(Scalar, int, dtype=ir.u64): ...
class float16(Scalar, float, dtype=ir.f16): ...
class bfloat16(Scalar, float, dtype=ir.bf16): ...
class float32(Scalar, float, dtype=ir.f32): ...
class float64(Scalar, float, dtype=ir.f64): ...
# fmt: on


bool_.__name__ = bool_.__qualname__ = "bool"
PYTHON_TYPES: dict[Any, type[Scalar]] = {builtins.bool: bool_, int: int32, float: float32}


def on_host(number: Any, dtype: ir.DType) -> Any:
    """A number of this type as the host gets it: a float32, an int32 or a bool is Python's own."""
    return dtype.convert(number) if dtype in (ir.f32, ir.i32, ir.boolean) else SCALAR_TYPES[dtype](number)


def element_type(dtype: Any) -> ElementType:
    """What the user means by `dtype=`."""
    if is_element_type(dtype):
        element: ElementType = getattr(dtype, "_declared_", dtype)  # the base of a program's own subclass
        return element
    if isinstance(dtype, type) and dtype in PYTHON_TYPES:
        return PYTHON_TYPES[dtype]
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        for scalar in SCALAR_TYPES.values():
            if scalar._layout_.name == np.dtype(dtype).name:
                return scalar
    raise TypeError(f"{getattr(dtype, '__name__', dtype)} is not a scalar, vector, matrix or struct type")


def scalar_dtype(dtype: Any) -> ir.DType:
    if not issubclass(element := element_type(dtype), Scalar):
        raise TypeError(f"expected a scalar type, not {element.__name__}")
    return element._dtype_


def is_scalar(value: object) -> bool:
    return isinstance(value, ir.Expr | int | float) or (isinstance(value, np.generic) and value.dtype.name in ir.DTYPES)


def lifted(value: Any) -> Any:
    """In a kernel, a typed number from the host is a constant of that type. Anything else stays as it is."""
    if isinstance(value, Scalar):
        return ir.const(value.value, value._dtype_) if is_tracing() else value.value
    if isinstance(value, np.generic) and is_scalar(value):
        # NumPy's default types are what host arithmetic yields, so they count as literals.
        is_literal = value.dtype.name in ("int64", "float64") or not is_tracing()
        return value.item() if is_literal else ir.const(value.item(), ir.DTYPES[value.dtype.name])
    return value


def type_of(value: Any) -> ElementType:
    if isinstance(value, Element):
        return element_type(type(value))
    if not is_scalar(value):
        raise TypeError(f"expected a scalar, vector, matrix or struct, but got {describe(value)}")
    return SCALAR_TYPES[ir.as_expr(lifted(value)).dtype]


def describe(value: Any) -> str:
    """The type of a value, for a message."""
    if isinstance(value, Element) or is_scalar(value):
        return type_of(value).__name__
    if isinstance(value, type):
        return f"the type {value.__name__}"
    return str(getattr(value, "description", type(value).__name__))


def fits(value: Any, dtype: ir.DType) -> bool:
    """Nothing converts implicitly, but a whole literal suits any numeric type, and any literal suits a float."""
    value = lifted(value)
    if isinstance(value, ir.Expr):
        return value.dtype is dtype or all(fits(choice, dtype) for choice in literals.choices_of(value) or [None])
    if isinstance(value, builtins.bool) or dtype is ir.boolean:
        return isinstance(value, builtins.bool) and dtype is ir.boolean
    return isinstance(value, int) or (isinstance(value, float) and dtype.is_float)


def literal(value: Any, dtype: ir.DType) -> ir.Expr:
    """A value that `fits` a type, as IR."""
    value = lifted(value)
    if not isinstance(value, ir.Expr):
        return literals.constant(value, dtype)
    return value if value.dtype is dtype else literals.retyped(value, functools.partial(literal, dtype=dtype))


def converted(value: Any, dtype: ir.DType) -> ir.Expr:
    """An explicit cast. Literals go straight to the type, and not by way of float32 or int32."""
    value = lifted(value)
    if not isinstance(value, ir.Expr) or not (choices := literals.choices_of(value)):
        return ir.cast(value, dtype)
    rounded = [value.dtype.convert(+choice) for choice in choices]
    if dtype is value.dtype and isinstance(value, ir.Call):
        return value.replace()  # the copy is a choice no longer
    if dtype is value.dtype and rounded != choices:
        return ir.Call("cast", (value,), dtype)
    if list(map(dtype.convert, choices)) == list(map(dtype.convert, rounded)):
        return ir.cast(value, dtype)
    return literals.retyped(value, functools.partial(ir.cast, dtype=dtype))


def reusable(scalar: Any) -> Any:
    """A scalar that is computed once, however often it is used."""
    return settled(scalar) if isinstance(scalar, ir.Expr) else scalar


def folded(function: Callable[[Any, Any], Any], terms: Sequence[Any]) -> Any:
    """Reduce from the left. If that would be too much for one expression, the result so far is kept now and then."""
    parts = sum(term.length + 1 for term in terms if isinstance(term, ir.Expr))
    is_long = len(terms) > DEEPEST_EXPRESSION - 8 or 2 * parts > LONGEST_EXPRESSION - 100  # with room to use it twice
    total = terms[0]
    for count, term in enumerate(terms[1:], 1):
        total = function(reusable(total) if is_long and count % 16 == 0 else total, term)
    return total


def all_hold(conditions: Iterable[ir.Expr]) -> ir.Expr:
    """`ir.all_of`, for as many as a vector has components."""
    return ir.as_expr(folded(lambda so_far, condition: ir.call("and", so_far, condition), [ir.TRUE, *conditions]))


def common_dtype(operation: str, operands: tuple[Any, ...]) -> ir.DType:
    """That of the typed operands. Choices among literals give way to them, and literals to both."""
    typed = list(dict.fromkeys(operand.dtype for operand in operands if isinstance(operand, ir.Expr)))
    own = [ir.const(operand).dtype for operand in operands if is_scalar(operand) and not isinstance(operand, ir.Expr)]
    for dtype in typed + sorted(own, key=lambda dtype: -dtype.size):
        if all(fits(operand, dtype) for operand in operands):
            return dtype
    hint = f"nothing converts implicitly; cast one side, as in wp.{typed[0].name}(x)" if typed else ""
    raise fault(TypeError, f"`{operation}` cannot be applied to ({', '.join(map(describe, operands))})", hint=hint)


def apply(primitive: str, *operands: Any) -> Any:
    """One of the IR's primitives, under Warp's type rules. Literals alone give a literal."""
    if primitive in literals.PLAIN and all(type(operand) is float for operand in operands):
        return literals.PLAIN[primitive](*operands)
    values = tuple(map(lifted, operands))
    dtype, kinds = common_dtype(primitive, values), ir.PRIMITIVES[primitive].kinds
    is_typed = any(isinstance(value, ir.Expr) for value in values)
    if dtype.kind not in kinds and (is_typed or not (dtype.is_integer and "float" in kinds)):
        raise TypeError(f"`{primitive}` cannot be applied to {dtype.name}")
    if not is_typed:
        return literals.fold(primitive, values)
    if dtype.is_integer and (count := ir.constant_of(values[-1])) is not None:
        _check_count(primitive, dtype, values[-1], count)
    bits = [ir.cast(value, dtype) if literals.wraps_harmlessly(primitive, value, dtype) else value for value in values]
    return ir.call(primitive, *(literal(value, dtype) for value in bits))


def _check_count(primitive: str, dtype: ir.DType, operand: Any, count: int) -> None:
    """Refuse a constant power or shift whose result, as Python has it, this integer type would lose."""
    if primitive == "pow":
        literals.refuse_truncated(operand)
    if primitive == "pow" and count < 0:
        hint = f"for the fraction, write `float(x) ** {count}`"
        raise fault(ValueError, f"an integer to the power {count} is not an integer", hint=hint)
    if primitive == "shl" and not isinstance(operand, ir.Expr) and dtype.size < 4 and count >= 8 * dtype.size:
        hint = f"widen it first, as in `int(x) << {count}`"
        raise fault(ValueError, f"a shift keeps its type, so `<< {count}` leaves no bit of {dtype.name}", hint=hint)


def truth(value: Any) -> ir.Expr:
    if not is_scalar(value):
        raise TypeError(f"a condition must be a scalar, not {describe(value)}")
    if not isinstance(scalar := lifted(value), ir.Expr):
        return ir.const(builtins.bool(scalar))
    return scalar if scalar.dtype is ir.boolean else ir.call("ne", scalar, 0)


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    if not is_tracing() and not isinstance(condition, ir.Expr) and is_scalar(condition):
        return if_true if condition else if_false
    test, choices = truth(condition), (lifted(if_true), lifted(if_false))
    dtype = common_dtype("where", choices)
    first, second = map(literals.choices_of, choices)
    if isinstance(test, ir.Const) and first and second:
        return choices[not test.value]
    chosen = ir.select(test, *(literal(choice, dtype) for choice in choices))
    return literals.one_of(chosen, first + second) if first and second else chosen


def known(value: Any, what: str) -> Any:
    """The Python value of an argument that must be fixed at compile time."""
    value = lifted(value)
    if isinstance(value, ir.Expr) and not isinstance(value, ir.Const):
        raise fault(ValueError, f"{what} must be a compile-time constant", hint="compute it outside, or in wp.static()")
    return value.value if isinstance(value, ir.Const) else value


def known_integer(value: Any, what: str) -> int:
    number = known(value, what)
    if not isinstance(number, int) or isinstance(number, builtins.bool):
        raise TypeError(f"{what} must be an integer, not {describe(value)}")
    return int(number)
