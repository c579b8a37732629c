"""The user's records, laid out as C lays them out."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.descriptors import ArrayField, field_type
from tilec.warp.language.values.elements import Element, ElementType, Part
from tilec.warp.language.values.scalars import apply, element_type
from tilec.warp.language.values.trace import is_tracing


class Struct(Element):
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
        if issubclass(field, ArrayField):
            value = field() if value is None else value
        elif is_tracing() or issubclass(field, Struct):
            value = conform(value, field)
        else:
            value = field(value)  # type: ignore[call-arg]
        super().__setattr__(name, value)

    @classmethod
    def _assemble_(cls, scalars: Iterator[Any]) -> Self:
        return cls(*(field._assemble_(scalars) for field in cls._fields_.values()))

    @classmethod
    def _scalars_(cls, value: Struct) -> list[Any]:
        return [scalar for name, field in cls._fields_.items() for scalar in field._scalars_(getattr(value, name))]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def struct(declaration: type) -> type[Struct]:
    """Make a record type from a class of annotated fields: scalars, vectors, matrices, arrays and other structs."""
    annotations = inspect.get_annotations(declaration, locals=dict(sys._getframe(1).f_locals), eval_str=True)
    if not annotations:
        raise TypeError(f"the struct {declaration.__name__} has no annotated fields")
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
    return type(declaration.__name__, (Struct,), {**members, "numpy_dtype": staticmethod(lambda: layout)})


def combine_fields(primitive: str, left: Struct, right: Struct) -> Struct:
    """Add or subtract, field by field. A field that is not summed keeps its value from `left`."""
    kind = type(left)
    summed = [part.summed for part in kind._parts_ for _ in range(part.size)]
    scalars = zip(summed, kind._scalars_(left), kind._scalars_(conform(right, kind)), strict=True)
    return kind._assemble_(apply(primitive, own, other) if is_summed else own for is_summed, own, other in scalars)


def _zero(field: Any) -> Any:
    return field(0) if issubclass(field, Composite) else field()


def _c_layout(fields: dict[str, ElementType]) -> np.dtype[Any]:
    return np.dtype([(name, field._layout_) for name, field in fields.items()], align=True)


def _offset(layout: np.dtype[Any], name: str) -> int:
    assert layout.fields is not None
    return int(layout.fields[name][1])


def _is_summed(part: Part) -> bool:
    return part.summed and (part.dtype.is_float or part.dtype.size >= 4)
