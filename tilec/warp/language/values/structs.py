"""The user's records, laid out as C lays them out."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.descriptors import ArrayField, field_type
from tilec.warp.language.values.elements import Element, ElementType, Part
from tilec.warp.language.values.scalars import apply, describe, element_type, int8, is_scalar
from tilec.warp.language.values.trace import is_tracing


class _OfClass:
    """A property of the class, which a field of the same name hides."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type) -> Any:
        return self.compute(owner)


class Field(NamedTuple):
    label: str
    type: Any


class Struct(Element):
    cls = _OfClass(lambda own: own)  # in Warp the decorator gives an object, and this is the class of its values
    key = _OfClass(lambda own: own.__name__)
    vars = _OfClass(lambda own: {name: Field(name, kind) for name, kind in (own._fields_ | own._arrays_).items()})

    _fields_: ClassVar[dict[str, ElementType]]
    _arrays_: ClassVar[dict[str, ArrayType]]

    def __init__(self, *values: Any, **named: Any) -> None:
        if len(values) > len(self._fields_):
            raise TypeError(f"{type(self).__name__} has {len(self._fields_)} fields, but got {len(values)} values")
        defaults = {name: _zero(field) for name, field in self._fields_.items()}
        for name, value in (defaults | dict(zip(self._fields_, values, strict=False)) | named).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if (field := self._fields_.get(name)) is None:
            raise AttributeError(f"{type(self).__name__} has no field `{name}`")
        if value is None:
            value = _zero(field)
        elif issubclass(field, ArrayField):
            _check_array(field, value)
        elif is_tracing() or issubclass(field, Struct):
            value = conform(value, field)
        elif issubclass(field, Composite) and is_scalar(value) and not isinstance(value, bool | np.generic):
            raise TypeError(f"the field `{name}` is {field.__name__}; to fill it, write wp.{field.__name__}({value})")
        else:
            value = field(value)  # type: ignore[call-arg]
        super().__setattr__(name, value)

    @classmethod
    def _assemble_(cls, scalars: Iterator[Any]) -> Self:
        return cls(*(field._assemble_(scalars) for field in cls._fields_.values()))

    @classmethod
    def _scalars_(cls, value: Struct) -> list[Any]:
        return [scalar for name, field in cls._fields_.items() for scalar in field._scalars_(getattr(value, name))]

    def to(self, device: Any) -> Self:
        """A copy whose arrays are on this device."""
        fields = vars(self).values()
        return type(self)(*(field.to(device) if hasattr(type(field), "to") else field for field in fields))

    def numpy_value(self) -> Any:
        """The record that it is in an array."""
        record, scalars = np.zeros(self._layout_.itemsize, np.uint8), iter(self._scalars_(self))
        for part in self._parts_:
            block = np.array([part.dtype.convert(next(scalars)) for _ in range(part.size)], part.dtype.numpy)
            record[part.offset : part.offset + block.nbytes] = block.view(np.uint8)
        return record.view(self._layout_)[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def struct(declaration: type | None = None, *, module: Any = None) -> Any:
    """Make a record type from a class of annotated fields: scalars, vectors, matrices, arrays and other structs.

    Its other members, such as a `@wp.func` or a method for the host, are those of the type.
    """
    if declaration is None:
        return struct
    if issubclass(declaration, Struct):
        raise RuntimeError(f"the struct {declaration.__name__} cannot inherit from another")
    annotations = inspect.get_annotations(declaration, locals=dict(sys._getframe(1).f_locals), eval_str=True)
    annotations = annotations or {"_padding_": int8}  # as in C++, an empty one takes a byte
    arrays = {name: kind for name, kind in annotations.items() if isinstance(kind, ArrayType)}
    fields = {name: field_type(kind) if name in arrays else element_type(kind) for name, kind in annotations.items()}
    layout = _c_layout(fields)
    parts = tuple(
        Part(f".{name}{part.path}", part.dtype, part.shape, _offset(layout, name) + part.offset, _is_summed(part))
        for name, field in fields.items()
        for part in field._parts_
    )
    members = {"_fields_": fields, "_arrays_": arrays, "_layout_": layout, "_parts_": parts}
    members |= {"__module__": declaration.__module__, "__doc__": declaration.__doc__}
    written = {name: member for base in declaration.__mro__[-2::-1] for name, member in vars(base).items()}
    members |= {name: member for name, member in written.items() if name not in fields and not name.startswith("__")}
    return type(declaration.__name__, (Struct,), {**members, "numpy_dtype": staticmethod(lambda: layout)})


def combine_fields(primitive: str, left: Struct, right: Struct) -> Struct:
    """Add or subtract, field by field. A field that is not summed keeps its value from `left`."""
    kind = type(left)
    summed = [part.summed for part in kind._parts_ for _ in range(part.size)]
    scalars = zip(summed, kind._scalars_(left), kind._scalars_(conform(right, kind)), strict=True)
    return kind._assemble_(apply(primitive, own, other) if is_summed else own for is_summed, own, other in scalars)


def _check_array(field: type[ArrayField], value: Any) -> None:
    """Another library's array is checked when it is launched."""
    kind = getattr(value, "type", None)
    if isinstance(value, list | tuple) or is_scalar(value) or (isinstance(kind, ArrayType) and kind != field._kind_):
        raise TypeError(f"a field of type {field._kind_} cannot hold {kind or describe(value)}")


def _zero(field: Any) -> Any:
    return field(0) if issubclass(field, Composite) else field()


def _c_layout(fields: dict[str, ElementType]) -> np.dtype[Any]:
    return np.dtype([(name, field._layout_) for name, field in fields.items()], align=True)


def _offset(layout: np.dtype[Any], name: str) -> int:
    assert layout.fields is not None
    return int(layout.fields[name][1])


def _is_summed(part: Part) -> bool:
    return part.summed and (part.dtype.is_float or part.dtype.size >= 4)
