"""Vectors and matrices: lists of scalars, with the same arithmetic on host and device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from tilec import ir
from tilec.frontend import fault
from tilec.warp.language.values import indexing
from tilec.warp.language.values.elements import Element, ElementType, Part, positions
from tilec.warp.language.values.literals import choices_of
from tilec.warp.language.values.scalars import (
    SCALAR_TYPES,
    apply,
    converted,
    describe,
    is_scalar,
    known_integer,
    lifted,
    literal,
    reusable,
    scalar_dtype,
)
from tilec.warp.language.values.trace import is_tracing, settled

F = TypeVar("F", bound=Callable[..., Any])
MAX_COMPONENTS = 4096

SUFFIXES = {
    **{ir.f16: "h", ir.f32: "f", ir.f64: "d", ir.i8: "b", ir.i16: "s", ir.i32: "i", ir.i64: "l"},
    **{ir.u8: "ub", ir.u16: "us", ir.u32: "ui", ir.u64: "ul"},
}


def widened(function: F) -> F:
    """Work on 16-bit floats in float32, and round once. The float16 length of (500, 1200) fits; its square does not."""

    @functools.wraps(function)
    def wide(*args: Any, **kwargs: Any) -> Any:
        dtypes = {_dtype_of(value) for value in (*args, *kwargs.values())} - {None}
        if dtypes not in ({ir.f16}, {ir.bf16}):
            return function(*args, **kwargs)
        named = {name: _in_type(value, ir.f32) for name, value in kwargs.items()}
        return _in_type(function(*(_in_type(value, ir.f32) for value in args), **named), *dtypes)

    return cast(F, wide)


def _dtype_of(value: Any) -> ir.DType | None:
    value = lifted(value)
    if isinstance(value, ir.Expr) and not choices_of(value):
        return value.dtype
    return value._dtype_ if isinstance(value, Composite) else None


def _in_type(value: Any, dtype: Any) -> Any:
    if isinstance(value, Composite):
        family: Any = value._family_
        return composite_type(family, value._shape_, dtype)._assemble_(iter(value.scalars()))
    return converted(value, dtype) if _dtype_of(value) else value


def _held_by(value: Any, dtype: ir.DType) -> Any:
    """A literal component must keep its value, where a typed one is cast."""
    return value if dtype is ir.boolean else literal(value, dtype)


def _operator(primitive: str, reflected: bool = False) -> Callable[[Composite, Any], Any]:
    def method(self: Composite, other: Any) -> Any:
        return combine(primitive, other, self) if reflected else combine(primitive, self, other)

    return method


class Composite(Element):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """

    _dtype_: ClassVar[ir.DType]
    _shape_: ClassVar[tuple[int, ...]]
    _length_: ClassVar[int]
    _family_: ClassVar[type[Composite]]
    _prefix_: ClassVar[str]
    _names_: ClassVar[str] = ""  # of its components
    components: list[Any]

    def __init__(self, *values: Any, **named: Any) -> None:
        if named:
            values = tuple(flattened(values))
            for name in self._names_[len(values) : self._length_]:
                values += (named.pop(name, 0),)
        if named:
            raise TypeError(f"{type(self).__name__}() has no argument `{next(iter(named))}` here")
        scalars = list(flattened(values)) or [0]
        if len(scalars) not in (1, self._length_):
            raise ValueError(f"{type(self).__name__} has {self._length_} components, but got {len(scalars)}")
        if is_tracing():
            scalars = [scalar if _dtype_of(scalar) else _held_by(scalar, self._dtype_) for scalar in scalars]
        components = [self._component(scalar) for scalar in scalars]
        self.components = components * (self._length_ // len(components))

    def _component(self, scalar: Any) -> Any:
        if not is_tracing():
            return self._dtype_.convert(scalar)
        return settled(converted(scalar, self._dtype_))

    @classmethod
    def _assemble_(cls, scalars: Iterator[Any]) -> Self:
        value = cls.__new__(cls)
        value.components = [value._component(next(scalars)) for _ in range(cls._length_)]
        return value

    @classmethod
    def _scalars_(cls, value: Composite) -> list[Any]:
        return [ir.cast(scalar, cls._dtype_) for scalar in value.components] if is_tracing() else value.components[:]

    def scalars(self) -> list[Any]:
        return self._scalars_(self)

    def map(self, function: Callable[..., Any], *others: Composite) -> Self:
        return self._assemble_(map(function, self.scalars(), *(other.scalars() for other in others)))

    def times(self, other: Any) -> Composite | None:
        """Its product with another composite, if they have one."""
        return None

    @classmethod
    def piece_type(cls, shape: tuple[int, ...]) -> ElementType:
        """The type of a component, a row or a slice."""
        return shaped_type(shape, cls._dtype_)

    def _flat_indices(self, key: Any) -> tuple[ElementType, list[ir.Expr]]:
        shape, locate = indexing.select(self._shape_, key)
        indexing.check_inside(locate(*[0] * len(shape)), self._shape_, type(self).__name__)
        return self.piece_type(shape), [ir.flatten(locate(*at), self._shape_) for at in positions(shape)]

    def __getitem__(self, key: Any) -> Any:
        piece, indices = self._flat_indices(key)
        return piece._assemble_(indexing.pick(self.scalars(), index) for index in indices)

    def __setitem__(self, key: Any, value: Any) -> None:
        """For the host. In a kernel, a variable that is changed lives in a `Place`."""
        piece, indices = self._flat_indices(key)
        for index, scalar in zip(indices, piece._scalars_(piece(value)), strict=True):  # type: ignore[call-arg]
            self.components[ir.constant_of(index)] = self._component(scalar)

    @classmethod
    def key_of(cls, name: str) -> int | slice | None:
        """The index that an attribute stands for."""
        return cls._names_.index(name) if len(name) == 1 and name in cls._names_[: cls._length_] else None

    def __getattr__(self, name: str) -> Any:
        if (key := self.key_of(name)) is None:
            raise AttributeError(f"{type(self).__name__} has no attribute `{name}`")
        return self[key]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "components":
            super().__setattr__(name, value)
        elif (key := self.key_of(name)) is not None:
            self[key] = value
        else:
            raise AttributeError(f"{type(self).__name__} has no attribute `{name}`")

    def __len__(self) -> int:
        return self._shape_[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.components, dtype or self._dtype_.numpy).reshape(self._shape_)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.components == other.components

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.components))})"

    def __neg__(self) -> Self:
        return self.map(functools.partial(apply, "neg"))

    def __pos__(self) -> Self:
        return self

    __add__, __sub__ = _operator("add"), _operator("sub")
    __mul__, __rmul__, __matmul__ = _operator("mul"), _operator("mul", reflected=True), _operator("mul")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)


class Vector(Composite):
    _prefix_, _names_ = "vec", "xyzw"

    def times(self, other: Any) -> Composite | None:
        return other.transposed.times(self) if isinstance(other, Matrix) else None


class Matrix(Composite):
    _prefix_ = "mat"

    def __init__(self, *values: Any) -> None:
        if is_tracing() and len(values) > 1 and all(isinstance(value, Vector) for value in values):
            # Warp has read these as rows on the host and as columns in a kernel.
            hint = "use wp.matrix_from_rows or wp.matrix_from_cols"
            raise fault(TypeError, "a matrix built from vectors is ambiguous", hint=hint)
        super().__init__(*values)

    @widened
    def times(self, other: Any) -> Composite | None:
        if not isinstance(other, Vector | Matrix) or (len(other), other._dtype_) != (self._shape_[1], self._dtype_):
            return None
        columns = list(other.transposed) if isinstance(other, Matrix) else [other]
        kind = self.piece_type(self._shape_[:1] + other._shape_[1:])
        result: Composite = kind._assemble_(inner_product(row, column) for row in self for column in columns)
        return result

    @property
    def transposed(self) -> Matrix:
        rows, columns = self._shape_
        kind = self.piece_type((columns, rows))
        result: Matrix = kind._assemble_(self[row, column] for column, row in positions((columns, rows)))
        return result


@functools.cache
def composite_type(family: Any, shape: tuple[int, ...], dtype: ir.DType) -> type[Composite]:
    if min(shape) < 1:
        raise ValueError(f"a vector or matrix cannot have the shape {shape}")
    if math.prod(shape) > MAX_COMPONENTS:
        raise ValueError(f"a vector or matrix has at most {MAX_COMPONENTS:,} components; use a tile for {shape}")
    extents = ("x" if max(shape) > 9 else "").join(map(str, shape)) if family in (Vector, Matrix) else ""
    members = {
        **{"_family_": family, "_dtype_": dtype, "_shape_": shape, "_length_": math.prod(shape)},
        **{"_parts_": (Part("", dtype, shape, 0),), "_layout_": np.dtype((dtype.numpy, shape))},
    }
    return type(f"{family._prefix_}{extents}{SUFFIXES.get(dtype, f'_{dtype.name}')}", (family,), members)


def shaped_type(shape: tuple[int, ...], dtype: ir.DType) -> ElementType:
    """The scalar, vector or matrix of this shape."""
    return composite_type((Vector, Matrix)[len(shape) - 1], shape, dtype) if shape else SCALAR_TYPES[dtype]


def vector_type(length: Any, dtype: Any) -> type[Composite]:
    return composite_type(Vector, (known_integer(length, "the length of a vector"),), scalar_dtype(dtype))


def matrix_type(shape: Sequence[Any], dtype: Any) -> type[Composite]:
    rows, columns = (known_integer(extent, "the shape of a matrix") for extent in shape)
    return composite_type(Matrix, (rows, columns), scalar_dtype(dtype))


def flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Composite):
            yield from value.scalars()
        elif isinstance(value, tuple | list | np.ndarray):
            yield from flattened(value)
        elif is_scalar(value):
            yield value
        else:
            raise TypeError(f"a component must be a scalar, not {describe(value)}")


def combine(primitive: str, left: Any, right: Any) -> Any:
    """A binary operator with a composite on at least one side."""
    operation = functools.partial(apply, primitive)
    if is_scalar(right) and primitive not in ("add", "sub"):
        right = reusable(right)
        return left.map(lambda component: operation(component, right))
    if is_scalar(left) and primitive not in ("add", "sub"):
        left = reusable(left)
        return right.map(lambda component: operation(left, component))
    if primitive == "mul" and isinstance(left, Composite) and (result := left.times(right)) is not None:
        return result
    if primitive not in ("mul", "div") and type(left) is type(right):
        return left.map(operation, right)
    hint = "for each component by itself, use wp.cw_mul or wp.cw_div" if primitive in ("mul", "div") else ""
    raise fault(TypeError, f"`{primitive}` cannot be applied to {describe(left)} and {describe(right)}", hint=hint)


@widened
def inner_product(left: Composite, right: Composite) -> Any:
    products = [apply("mul", *pair) for pair in zip(left.scalars(), right.scalars(), strict=True)]
    return reusable(functools.reduce(functools.partial(apply, "add"), products))


@widened
def cross_product(left: Composite, right: Composite) -> Composite:
    (x, y, z), (a, b, c) = left.scalars(), right.scalars()
    return type(left)(y * c - z * b, z * a - x * c, x * b - y * a)
