"""Reading and assigning `x[i]` and `x.field`. With `place`, an element stays a `Place`, to be stored through."""

from __future__ import annotations

import sys
from operator import getitem
from typing import Any

from tilec import ir
from tilec.frontend import Dialect, current, fault
from tilec.warp.language.builtins.tiles.views import tile_assign, tile_slice_indexed
from tilec.warp.language.syntax.operands import in_variable
from tilec.warp.language.syntax.operators import users_operator
from tilec.warp.language.syntax.variables import ElementVariable
from tilec.warp.language.values import indexing, literals
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.arrays.array import Shape
from tilec.warp.language.values.arrays.slots import Record, as_array
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.conforming import conform, conforms
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.indexing import pick
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import (
    SCALAR_TYPES,
    common_dtype,
    describe,
    element_type,
    is_scalar,
    known_integer,
    lifted,
    type_of,
)
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import is_tracing

ATOMIC_UPDATES = ("add", "sub", "and", "or", "xor")
MOST_PICKED = 512  # components, of which a run-time index picks one in registers. More are indexed in memory.


class Adjoints:
    """`wp.adjoint[x]` is the gradient of the parameter `x`, inside a `@wp.func_grad`."""


class Subscripts(Dialect):
    def __init__(self) -> None:
        self.adjoints: dict[int, Place | Tile | Array] = {}  # by the identity of a parameter's value

    def is_read_in_part(self, held: Any) -> bool:
        if isinstance(held, ElementVariable):
            return isinstance(held.place, Record) or _is_large(held.place.element)
        return isinstance(held, Array) and _is_large(held.dtype)

    def _select(self, container: Any, index: Any) -> Any:
        if isinstance(container, Composite) and _is_large(type(container)) and _varies(index) and is_tracing():
            container = in_variable("", container)
        if isinstance(container, Tile):
            is_gather = any(isinstance(entry, Tile) for entry in indexing.as_tuple(index))
            return tile_slice_indexed(container, index) if is_gather else container.select(index)
        if isinstance(container, Array):
            return container.select(index)
        if isinstance(container, Place):
            return container.component(index)
        if isinstance(container, Adjoints):
            if type(index) is tuple:
                return tuple(self._select(container, item) if id(item) in self.adjoints else None for item in index)
            if id(index) not in self.adjoints:
                raise TypeError("wp.adjoint[...] takes a float parameter of the @wp.func_grad that it stands in")
            return self.adjoints[id(index)]
        if is_scalar(container) or hasattr(container, "__tilec_view__"):
            raise TypeError(f"cannot index {describe(container)}")
        if isinstance(index, ir.Expr) and isinstance(container, tuple | list):
            if not isinstance(index, ir.Const) and all(map(is_scalar, container)):
                element = SCALAR_TYPES[common_dtype("indexing a tuple", tuple(map(lifted, container)))]
                position = indexing.wrapped(indexing.integer(index), len(container))
                indexing.check_inside([position], [len(container)], "tuple")
                picked = pick([conform(item, element) for item in container], position)
                is_typed = any(isinstance(lifted(item), ir.Expr) for item in container)
                return picked if is_typed else literals.one_of(picked, map(lifted, container))
            index = known_integer(index, "the index into a tuple")
        stage, item = current(), container[index]
        if stage.memo:  # an object of the user's may give something new each time
            item = stage.memo.result(getitem, (container, index), {}, item, stage.call_counts)
        return lifted(item)

    def get_item(self, container: Any, index: Any, place: bool = False) -> Any:
        if place and isinstance(container, Tile) and any(isinstance(entry, Tile) for entry in indexing.as_tuple(index)):
            raise ValueError("indexing with a tile gives a copy, which cannot be assigned to")
        selected = self._select(container, index)
        return selected.read() if isinstance(selected, Place) and not place else selected

    def set_item(self, container: Any, index: Any, value: Any) -> None:
        target = self.get_item(container, index, place=True)
        is_slice = isinstance(target, Place) and any(isinstance(entry, slice) for entry in indexing.as_tuple(index))
        if is_slice and not conforms(value, target.element):
            raise ValueError(f"this slice is a {describe(target)}, so it cannot be assigned a {describe(value)}")
        if not isinstance(target, Tile):
            return _as_place(target).write(value)
        if not isinstance(value, Tile) or value.shape != target.shape:
            wanted = f"a tile of matching shape {target.shape}"
            raise ValueError(f"assigning to a view requires {wanted}, not {describe(value)}")
        tile_assign(target, value)

    def update_item(self, container: Any, index: Any, name: str, value: Any) -> None:
        target = self.get_item(container, index, place=True)
        if isinstance(target, Tile) and isinstance(container, Adjoints):
            self.operate_in_place(name, target, value)
        elif isinstance(target, Tile):
            hint = "give the view a name, and update that"
            raise fault(ValueError, "compound assignment to a tile view is not supported", hint=hint)
        else:
            self._update(_as_place(target), name, value, is_element=not isinstance(container, Place))

    def get_attribute(self, owner: Any, attribute: str, place: bool = False) -> Any:
        if isinstance(owner, Place) and owner.has(attribute):
            selected = owner.attribute(attribute)
            return selected if place and not issubclass(selected.element, ArrayField) else as_array(selected.read())
        if isinstance(owner, Place):
            return self.get_attribute(owner.read(), attribute)
        if isinstance(owner, Array) and attribute == "shape":
            return Shape(owner.shape)
        kind = owner if isinstance(owner, type) else type(owner)
        if issubclass(kind, Composite) and attribute in ("length", "dtype") and is_tracing():
            return kind._length_ if attribute == "length" else SCALAR_TYPES[kind._dtype_]
        if attribute in ("float", "int") and owner is sys.modules["tilec.warp"]:  # only a kernel has these
            return element_type(float if attribute == "float" else int)
        if isinstance(owner, Composite | ir.Expr) and attribute == "dtype":
            return SCALAR_TYPES[type_of(owner)._parts_[0].dtype]
        if isinstance(owner, ir.Expr):
            raise AttributeError(f"a {describe(owner)} has no attribute `{attribute}`")
        value = lifted(getattr(owner, attribute))
        return as_array(value) if is_tracing() else value

    def set_attribute(self, owner: Any, attribute: str, value: Any) -> None:
        _as_place(owner).attribute(attribute).write(value)

    def update_attribute(self, owner: Any, attribute: str, name: str, value: Any) -> None:
        self._update(_as_place(owner).attribute(attribute), name, value)

    def _update(self, place: Place, name: str, value: Any, is_element: bool = False) -> None:
        """In an array or a tile, `+=`, `-=` and the bitwise updates are atomic, but for a user's own, on a part."""
        if name in ("and", "or", "xor") and issubclass(place.element, Struct):
            raise TypeError(f"bitwise inplace operators do not apply to the Warp struct {place.element.__name__}")
        is_plain = is_element and not issubclass(place.element, Struct)
        if name in ATOMIC_UPDATES and not place.is_private and (is_plain or not users_operator(name, (place, value))):
            place.update_atomically(name, value)
        else:
            place.write(self.operate(name, place.read(), value))


def _is_large(element: Any) -> bool:
    return any(part.size > MOST_PICKED for part in element._parts_)


def _varies(index: Any) -> bool:
    return any(isinstance(entry, ir.Expr) and not isinstance(entry, ir.Const) for entry in indexing.as_tuple(index))


def _as_place(target: Any) -> Place:
    if not isinstance(target, Place):
        allowed = "a variable, or an element of an array or tile"
        raise TypeError(f"cannot assign to {describe(target)} here: only to {allowed}")
    return target
