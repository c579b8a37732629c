"""Reading and assigning `x[i]` and `x.field`. With `place`, an element stays a `Place`, to be stored through."""

from __future__ import annotations

from operator import getitem
from typing import Any

from tilec import ir
from tilec.frontend import Dialect, current, fault
from tilec.warp.language.builtins.tiles.views import tile_assign, tile_slice_indexed
from tilec.warp.language.syntax import variables
from tilec.warp.language.values import indexing, literals
from tilec.warp.language.values.addressed import AddressedArray
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.indexing import pick
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import (
    SCALAR_TYPES,
    common_dtype,
    describe,
    is_scalar,
    known_integer,
    lifted,
    type_of,
)
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import is_tracing

ATOMIC_UPDATES = ("add", "sub", "and", "or", "xor")


class Adjoints:
    """`wp.adjoint[x]` is the gradient of the parameter `x`, inside a `@wp.func_grad`."""


class Subscripts(Dialect):
    def __init__(self) -> None:
        self.adjoints: dict[int, Place | Tile | Array] = {}  # by the identity of a parameter's value

    def _select(self, container: Any, index: Any) -> Any:
        if isinstance(container, Tile):
            is_gather = any(isinstance(entry, Tile) for entry in indexing.as_tuple(index))
            return tile_slice_indexed(container, index) if is_gather else container.select(index)
        if isinstance(container, Array):
            return container.select(index)
        if isinstance(container, Place):
            return container.component(index)
        if isinstance(container, Adjoints):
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
            self._update(_as_place(target), name, value)

    def get_attribute(self, owner: Any, attribute: str, place: bool = False) -> Any:
        if isinstance(owner, Place):
            selected = owner.attribute(attribute)
            return AddressedArray.of(selected.read()) if issubclass(selected.element, ArrayField) else selected
        if isinstance(owner, Composite | ir.Expr) and attribute == "dtype":
            return SCALAR_TYPES[type_of(owner)._parts_[0].dtype]
        if isinstance(owner, ir.Expr):
            raise AttributeError(f"a {describe(owner)} has no attribute `{attribute}`")
        value = lifted(getattr(owner, attribute))
        return AddressedArray.of(value) if isinstance(value, ArrayField) and is_tracing() else value

    def set_attribute(self, owner: Any, attribute: str, value: Any) -> None:
        _as_place(owner).attribute(attribute).write(value)

    def update_attribute(self, owner: Any, attribute: str, name: str, value: Any) -> None:
        self._update(_as_place(owner).attribute(attribute), name, value)

    def _update(self, place: Place, name: str, value: Any) -> None:
        """In an array or a tile, `+=`, `-=` and the bitwise updates are atomic."""
        if name in ("and", "or", "xor") and issubclass(place.element, Struct):
            raise TypeError(f"bitwise inplace operators do not apply to the Warp struct {place.element.__name__}")
        if name in ATOMIC_UPDATES and not place.is_private:
            place.update_atomically(name, value)
        else:
            place.write(self.operate(name, place.read(), value))


def _as_place(target: Any) -> Place:
    if isinstance(target, Struct) and variables.holds_array(target):
        raise NotImplementedError("a struct that holds an array parameter cannot be changed")
    if not isinstance(target, Place):
        allowed = "a variable, or an element of an array or tile"
        raise TypeError(f"cannot assign to {describe(target)} here: only to {allowed}")
    return target
