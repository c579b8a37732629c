"""Vectors and matrices: lists of scalars, with the same arithmetic on host and device."""

from __future__ import annotations

import copyreg
import ctypes
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self, TypeVar, cast, get_args

import numpy as np

from tilec import ir
from tilec.frontend import fault
from tilec.warp.language.values import indexing
from tilec.warp.language.values.elements import Element, ElementType, Part, is_element_type, positions
from tilec.warp.language.values.literals import choices_of
from tilec.warp.language.values.scalars import (
    SCALAR_TYPES,
    Scalar,
    apply,
    converted,
    describe,
    folded,
    is_scalar,
    known_integer,
    lifted,
    literal,
    on_host,
    reusable,
    scalar_dtype,
)
from tilec.warp.language.values.trace import is_tracing, settled, trace

F = TypeVar("F", bound=Callable[..., Any])
MAX_COMPONENTS = 4096
# NVRTC's time grows with the square of the values that are live. So beyond these, they lie in memory, for loops.
MOST_APART = 1024  # components
MOST_WRITTEN_OUT = 1 << 14  # multiplications in a product of matrices

SUFFIXES = {
    **{ir.f16: "h", ir.f32: "f", ir.f64: "d", ir.i8: "b", ir.i16: "s", ir.i32: "i", ir.i64: "l"},
    **{ir.u8: "ub", ir.u16: "us", ir.u32: "ui", ir.u64: "ul"},
}


def widened(function: F) -> F:
    """Work on 16-bit floats in float32, and round once. The float16 length of (500, 1200) fits; its square does not."""

    @functools.wraps(function)
    def wide(*args: Any, **kwargs: Any) -> Any:
        dtypes = {dtype_of(value) for value in (*args, *kwargs.values())} - {None}
        if dtypes not in ({ir.f16}, {ir.bf16}):
            return function(*args, **kwargs)
        named = {name: _in_type(value, ir.f32) for name, value in kwargs.items()}
        return _in_type(function(*(_in_type(value, ir.f32) for value in args), **named), *dtypes)

    return cast(F, wide)


def dtype_of(value: Any) -> ir.DType | None:
    """That of a value's scalars, unless it is a literal."""
    if isinstance(value, Composite | Scalar):
        return value._dtype_
    value = lifted(value)
    return value.dtype if isinstance(value, ir.Expr) and not choices_of(value) else None


def _in_type(value: Any, dtype: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_in_type(item, dtype) for item in value)
    if isinstance(value, Composite):
        family: Any = value._family_
        return composite_type(family, value._shape_, dtype)._assemble_(iter(value.scalars()))
    return SCALAR_TYPES[dtype](value) if dtype_of(value) else value


def _held_by(value: Any, dtype: ir.DType) -> Any:
    """A literal component must keep its value, where a typed one is cast."""
    return value if dtype is ir.boolean else literal(value, dtype)


def _known(key: slice) -> slice:
    bounds = (key.start, key.stop, key.step)
    return slice(*(None if bound is None else known_integer(bound, "a slice bound") for bound in bounds))


def _operator(primitive: str, reflected: bool = False) -> Callable[[Composite, Any], Any]:
    def method(self: Composite, other: Any) -> Any:
        if is_scalar(other) and primitive in ("add", "sub") and not is_tracing():  # only the host repeats a scalar
            other = type(self)(other)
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
    _numbering_: ClassVar[Any]  # an array of its shape, with each component's position
    _declared_: ClassVar[type[Composite]]  # itself, or for a program's own subclass the base
    _wp_scalar_type_: ClassVar[type[Scalar]]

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
            scalars = [scalar if dtype_of(scalar) else _held_by(scalar, self._dtype_) for scalar in scalars]
        components = [self._component(scalar) for scalar in scalars]
        self.components = components * (self._length_ // len(components))

    @property
    def components(self) -> list[Any]:
        """A kernel's expressions; or on the host, the numbers in the memory of the ctypes array that it also is."""
        components: list[Any] = vars(self).get("traced") or ctypes.Array.__getitem__(cast(Any, self), slice(None))
        return components

    @components.setter
    def components(self, scalars: list[Any]) -> None:
        if is_tracing():
            vars(self)["traced"] = scalars
            vars(self).pop("_held_", None)
            if not all(isinstance(scalar, ir.Const) for scalar in scalars):
                return
            scalars = [scalar.value for scalar in scalars]  # plain Python that a kernel calls may give it to NumPy
        ctypes.Array.__setitem__(cast(Any, self), slice(None), scalars)

    def _component(self, scalar: Any) -> Any:
        if is_tracing():
            return settled(converted(scalar, self._dtype_))
        is_rounded_by_ctypes = type(scalar) is float and self._dtype_ in (ir.f32, ir.f64)
        return scalar if is_rounded_by_ctypes else self._dtype_.convert(scalar)

    @classmethod
    def _assemble_(cls, scalars: Iterator[Any]) -> Self:
        value = cls.__new__(cls)
        value.components = [value._component(next(scalars)) for _ in range(cls._length_)]
        return value

    @classmethod
    def _scalars_(cls, value: Composite) -> list[Any]:
        return [ir.cast(scalar, cls._dtype_) for scalar in value.components] if is_tracing() else value.components[:]

    def __class_getitem__(cls, parameters: Any) -> Any:
        """`Matrix[float, Literal[2], Literal[3]]`. What is not a scalar type or a number is left open."""
        given = [(*get_args(item), item)[0] for item in indexing.as_tuple(parameters)]
        extents = [item for item in given if isinstance(item, int)]
        shape = extents if len(extents) == len(cls._shape_) else cls._shape_
        dtypes = [item for item in given if isinstance(item, type) and item is not Any]
        return declared_type(cls, shape, dtypes[0] if dtypes else Any)

    def scalars(self) -> list[Any]:
        return self._scalars_(self)

    @classmethod
    def _is_large_(cls) -> bool:
        return cls._length_ > MOST_APART and is_tracing()

    @classmethod
    def _computed_(cls, entry: Callable[..., Any]) -> Self:
        """A value that a loop makes from the position of each component, in an array that is never written again."""
        held = trace().build.alloc("", cls._dtype_, cls._shape_, ir.Scope.LOCAL)
        with each_component(cls._shape_) as at:
            trace().build.store(held[at], converted(entry(*at), cls._dtype_))
        value = cls.__new__(cls)
        vars(value).update(traced=[held[at].load() for at in positions(cls._shape_)], _held_=held)
        return value

    def _in_memory_(self) -> ir.Buffer:
        """An array of its components, to be read only."""
        if "_held_" in vars(self):
            return cast(ir.Buffer, vars(self)["_held_"])
        if len(set(scalars := self.scalars())) == 1:
            return self._computed_(lambda *at: scalars[0])._in_memory_()
        held = trace().build.alloc("", self._dtype_, self._shape_, ir.Scope.LOCAL)
        for at, scalar in zip(positions(self._shape_), scalars, strict=True):
            trace().build.store(held[at], scalar)
        return held

    def map(self, function: Callable[..., Any], *others: Composite) -> Self:
        if self._is_large_():
            arrays = [self._in_memory_(), *(other._in_memory_() for other in others)]
            return self._computed_(lambda *at: function(*(settled(array[at].load()) for array in arrays)))
        return self._assemble_(map(function, self.scalars(), *(other.scalars() for other in others)))

    def times(self, other: Any) -> Composite | None:
        """Its product with another composite, if they have one."""
        return None

    @classmethod
    def piece_type(cls, shape: tuple[int, ...]) -> ElementType:
        """The type of a component, a row or a slice."""
        return shaped_type(shape, cls._dtype_)

    def _flat_indices(self, key: Any) -> tuple[ElementType, list[Any]]:
        """The type of what a key selects, and where its scalars are. On the host those are plain numbers."""
        if (shape := self._empty_selection(key)) is not None:
            return self.piece_type(shape), []
        if is_tracing():
            shape, locate = indexing.select(self._shape_, key)
            indexing.check_inside(locate(*[0] * len(shape)), self._shape_, type(self).__name__)
            return self.piece_type(shape), [ir.flatten(locate(*at), self._shape_) for at in positions(shape)]
        entries = (entry if isinstance(entry, slice) else operator.index(entry) for entry in indexing.as_tuple(key))
        chosen = self._numbering_[tuple(entries)]
        return self.piece_type(chosen.shape), chosen.ravel().tolist()

    def _empty_selection(self, key: Any) -> tuple[int, ...] | None:
        """The shape of a slice that holds nothing."""
        axes = zip((*indexing.as_tuple(key), slice(None)), self._shape_, strict=False)
        kept = [range(extent)[_known(entry)] for entry, extent in axes if isinstance(entry, slice)]
        return None if all(kept) else (0,) * len(kept)

    def __getitem__(self, key: Any) -> Any:
        piece, indices = self._flat_indices(key)
        scalars = self.scalars()
        if is_tracing():
            return piece._assemble_(indexing.pick(scalars, index) for index in indices)
        picked = piece._assemble_(scalars[index] for index in indices)
        return picked if isinstance(picked, Composite) else on_host(picked, self._dtype_)

    def __setitem__(self, key: Any, value: Any) -> None:
        """For the host. In a kernel, a variable that is changed lives in a `Place`."""
        piece, indices = self._flat_indices(key)
        components = self.components[:]
        for index, scalar in zip(indices, piece._scalars_(piece(value)), strict=True):  # type: ignore[call-arg]
            components[ir.constant_of(index)] = self._component(scalar)
        self.components = components

    @classmethod
    def key_of(cls, name: str) -> int | slice | None:
        """The index that an attribute stands for."""
        return cls._names_.index(name) if len(name) == 1 and name in cls._names_[: cls._length_] else None

    @classmethod
    def attribute_type(cls, name: str) -> ElementType:
        return cls._wp_scalar_type_

    def __getattr__(self, name: str) -> Any:
        if (key := self.key_of(name)) is None:
            raise AttributeError(f"{type(self).__name__} has no attribute `{name}`")
        return self[key] if isinstance(key, int) else self.attribute_type(name)._assemble_(iter(self.scalars()[key]))

    def __setattr__(self, name: str, value: Any) -> None:
        """It takes a program's own attributes, but none that looks like a component or a swizzle."""
        if (key := self.key_of(name)) is not None:
            self[key] = value
        elif set(name) <= set("xyzw"):
            raise AttributeError(f"{type(self).__name__} has no attribute `{name}`")
        else:
            super().__setattr__(name, value)

    def __len__(self) -> int:
        return self._shape_[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __eq__(self, other: object) -> bool:
        """It equals any sequence of the same numbers."""
        if isinstance(other, Composite):
            return self._shape_ == other._shape_ and self.components == other.components
        is_alike = isinstance(other, Sequence | np.ndarray) and len(other) == len(self)
        return is_alike and all(own == item for own, item in zip(self, cast(Any, other), strict=True))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.components))})"

    def __str__(self) -> str:
        return str(self.components)

    def __neg__(self) -> Self:
        return self.map(functools.partial(apply, "neg"))

    def __pos__(self) -> Self:
        return self

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mod__, __rmod__ = _operator("rem"), _operator("rem", reflected=True)
    __mul__, __rmul__, __matmul__ = _operator("mul"), _operator("mul", reflected=True), _operator("mul")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)


class Vector(Composite):
    _prefix_, _names_, _shape_ = "vec", "xyzw", (cast(int, Any),)

    def times(self, other: Any) -> Composite | None:
        return other.transposed.times(self) if isinstance(other, Matrix) else None


class Matrix(Composite):
    _prefix_, _shape_ = "mat", (cast(int, Any),) * 2

    def __init__(self, *values: Any) -> None:
        if is_tracing() and len(values) > 1 and all(isinstance(value, Vector) for value in values):
            # Warp has read these as rows on the host and as columns in a kernel.
            hint = "use wp.matrix_from_rows or wp.matrix_from_cols"
            raise fault(TypeError, "a matrix built from vectors is ambiguous", hint=hint)
        super().__init__(*values)

    def __str__(self) -> str:
        return "[" + ",\n ".join(map(str, self)) + "]"

    def get_row(self, row: int) -> Any:
        return self[row]

    def get_col(self, column: int) -> Any:
        return self[:, column]

    def set_row(self, row: int, value: Any) -> None:
        self[row] = value

    def set_col(self, column: int, value: Any) -> None:
        self[:, column] = value

    @widened
    def times(self, other: Any) -> Composite | None:
        if not isinstance(other, Vector | Matrix) or (len(other), other._dtype_) != (self._shape_[1], self._dtype_):
            return None
        kind = self.piece_type(self._shape_[:1] + other._shape_[1:])
        if is_tracing() and len(self) * other._length_ > MOST_WRITTEN_OUT:
            return _product_by_loops(self, other)
        columns = list(other.transposed) if isinstance(other, Matrix) else [other]
        result: Composite = kind._assemble_(inner_product(row, column) for row in self for column in columns)
        return result

    @property
    def transposed(self) -> Matrix:
        rows, columns = self._shape_
        kind = self.piece_type((columns, rows))
        if self._is_large_():
            held = self._in_memory_()
            return cast(type[Matrix], kind)._computed_(lambda i, j: held[j, i].load())
        result: Matrix = kind._assemble_(map(self.scalars().__getitem__, self._numbering_.T.flat))
        return result


class CompositeType(type(ctypes.Array)):  # type: ignore[misc]
    """A program's own subclass, as in `class vec6(vector(6, float))`, is the same type as its base."""

    def __eq__(cls, other: object) -> bool:
        return isinstance(other, CompositeType) and cls._declared_ is other._declared_

    def __hash__(cls) -> int:
        return id(cls._declared_)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Composite) and type(value)._declared_ is cls._declared_


def _pickled(kind: Any) -> Any:
    """A program's own subclass goes by its name."""
    is_declared = kind is kind._declared_
    return (composite_type, (kind._family_, kind._shape_, kind._dtype_)) if is_declared else kind.__qualname__


copyreg.pickle(CompositeType, _pickled)


@functools.cache
def composite_type(family: Any, shape: tuple[int, ...], dtype: ir.DType) -> type[Composite]:
    if min(shape) < 0:
        raise ValueError(f"a vector or matrix cannot have the shape {shape}")
    if math.prod(shape) > MAX_COMPONENTS:
        raise ValueError(f"a vector or matrix has at most {MAX_COMPONENTS:,} components; use a tile for {shape}")
    extents = ("x" if max(shape) > 9 else "").join(map(str, shape)) if family in (Vector, Matrix) else ""
    scalar = SCALAR_TYPES[dtype]
    members = {
        **{"_family_": family, "_dtype_": dtype, "_shape_": shape, "_length_": math.prod(shape)},
        **{"_parts_": (Part("", dtype, shape, 0),), "_layout_": np.dtype((dtype.numpy, shape))},
        "_numbering_": np.arange(math.prod(shape)).reshape(shape),
        "_type_": ctypes.c_float if dtype.is_float and dtype.size < 4 else scalar._type_,  # ctypes has no shorter float
        # Libraries read these, which are Warp's.
        **{"_wp_scalar_type_": scalar, "_wp_generic_type_str_": f"{family._prefix_}_t"},
        "_wp_type_params_": (*shape, scalar) if extents else (scalar,),
    }
    name = f"{family._prefix_}{extents}{SUFFIXES.get(dtype, f'_{dtype.name}')}"
    kind: Any = CompositeType(name, (family, ctypes.Array), members)
    kind._declared_ = kind
    return cast(type[Composite], kind)


def shaped_type(shape: tuple[int, ...], dtype: ir.DType) -> ElementType:
    """The scalar, vector or matrix of this shape."""
    return composite_type((Vector, Matrix)[len(shape) - 1], shape, dtype) if shape else SCALAR_TYPES[dtype]


class OpenType(type):
    """A type of vectors, say, with `Any` for its length or its scalars. All that fit count as its subclasses."""

    _pattern_: tuple[Any, ...]  # the family, the dtype, and each extent

    def __subclasscheck__(cls, given: Any) -> bool:
        if not (is_element_type(given) and issubclass(given, cls._pattern_[0])):
            return given is cls
        pairs = zip(cls._pattern_[1:], (given._dtype_, *given._shape_), strict=True)
        return all(wanted in (Any, actual) for wanted, actual in pairs)

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(type(value), cls)


@functools.cache
def _open_type(family: Any, *parameters: Any) -> type[Any]:
    spelling = ", ".join("Any" if item is Any else str(item) for item in (*parameters[1:], parameters[0]))
    return OpenType(f"{family._prefix_}({spelling})", (), {"_pattern_": (family, *parameters)})


def declared_type(family: Any, shape: Sequence[Any], dtype: Any) -> type[Composite]:
    """The type that a program spells with these extents and this scalar type, any of which may be `Any`."""
    extents = tuple(n if n is Any else known_integer(n, f"the size of a {family.__name__.lower()}") for n in shape)
    scalars: Any = Any if dtype is Any or isinstance(dtype, TypeVar) else scalar_dtype(dtype)
    is_open = Any in (scalars, *extents)
    return _open_type(family, scalars, *extents) if is_open else composite_type(family, extents, scalars)


def vector_type(length: Any, dtype: Any) -> type[Composite]:
    return declared_type(Vector, (length,), dtype)


def matrix_type(shape: Sequence[Any], dtype: Any) -> type[Composite]:
    rows, columns = shape
    return declared_type(Matrix, (rows, columns), dtype)


def flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Composite):
            yield from value.scalars()
        elif isinstance(value, tuple | list | range | np.ndarray):
            yield from flattened(value)
        elif is_scalar(value):
            yield value
        elif hasattr(value, "tolist"):  # a tensor
            yield from flattened([value.tolist()])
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
    if primitive not in ("mul", "div") and isinstance(right, type(left)):
        return left.map(operation, right)
    hint = "for each component by itself, use wp.cw_mul or wp.cw_div" if primitive in ("mul", "div") else ""
    raise fault(TypeError, f"`{primitive}` cannot be applied to {describe(left)} and {describe(right)}", hint=hint)


@widened
def inner_product(left: Composite, right: Composite) -> Any:
    if left._is_large_():
        build, a, b = trace().build, left._in_memory_(), right._in_memory_()
        total = build.variable("total", ir.const(-0.0 if left._dtype_.is_float else 0, left._dtype_))
        with each_component(left._shape_) as at:
            build.store(total, apply("add", total.load(), apply("mul", a[at].load(), b[at].load())))
        return settled(total.load())
    products = [apply("mul", *pair) for pair in zip(left.scalars(), right.scalars(), strict=True)]
    return reusable(folded(functools.partial(apply, "add"), products or [left._wp_scalar_type_(0)]))


def _product_by_loops(left: Composite, right: Composite) -> Composite:
    """Of two matrices. Each sum keeps its order."""
    build, a, b = trace().build, left._in_memory_(), right._in_memory_()

    def entry(i: ir.Var, j: ir.Var) -> ir.Expr:
        total = build.variable("total", apply("mul", a[i, 0].load(), b[0, j].load()))
        with build.loop(len(right), "k", start=1) as k:
            build.store(total, apply("add", total.load(), apply("mul", a[i, k].load(), b[k, j].load())))
        return total.load()

    return composite_type(Matrix, (len(left), right._shape_[1]), left._dtype_)._computed_(entry)


@contextmanager
def each_component(shape: Sequence[int]) -> Iterator[tuple[ir.Var, ...]]:
    with ExitStack() as loops:
        yield tuple(loops.enter_context(trace().build.loop(extent, unroll=False)) for extent in shape)


@widened
def cross_product(left: Composite, right: Composite) -> Composite:
    (x, y, z), (a, b, c) = left.scalars(), right.scalars()
    return type(left)(y * c - z * b, z * a - x * c, x * b - y * a)
