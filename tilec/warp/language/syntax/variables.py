"""What a name holds. Most hold a plain value; one that changes at run time holds memory.

total = float(0.0)            a constant, until
for k in range(n):            this loop moves `total` into a variable of each thread's own,
    total += x[k]
    t = t * 2.0               and copies each new `t` back into the tile that it had before the loop
"""

from __future__ import annotations

import ast
import functools
import math
import operator
from dataclasses import dataclass, field, replace
from typing import Any

from tilec import ir
from tilec.frontend import Function, Storage, current
from tilec.frontend.names import assigned_in
from tilec.warp.language.syntax.references import is_changed_in_part, is_lent
from tilec.warp.language.syntax.states import may_be_drawn_from, with_own_states
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.arrays.local import LocalArray, is_owner
from tilec.warp.language.values.arrays.slots import ArraySlot, as_array, needs_slots, own_place
from tilec.warp.language.values.conforming import conforms
from tilec.warp.language.values.elements import Element
from tilec.warp.language.values.literals import choices_of, one_of
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import Scalar, describe, is_scalar, lifted, type_of
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import settled, trace

IN_PLACE = (ast.Add, ast.Sub, ast.BitAnd, ast.BitOr, ast.BitXor)


@dataclass(eq=False)
class Variable(Storage):
    name: str
    # Control flow nested deeper than this relies on each assignment going to memory. Outside it the name is free again.
    level: float = field(default=math.inf, kw_only=True)

    def accepts(self, value: Any) -> bool:
        raise NotImplementedError

    def repeat(self) -> None:
        """From here on, an earlier iteration of a loop may have stored anything."""

    def require(self, value: Any, held: Any) -> None:
        if not self.accepts(value):
            kinds = f"{describe(held)} on one path or iteration, and {describe(value)} on another"
            raise TypeError(f"`{self.name}` is {kinds}")


@dataclass(eq=False)
class ElementVariable(Variable):
    place: Place
    floats: list[float] | None = field(default_factory=list)  # all that it may hold, while those are float literals

    is_lent: bool = False  # so a call may change it, even in the middle of an expression

    def accepts(self, value: Any) -> bool:
        return conforms(value, self.place.element)

    def load(self) -> Any:
        if self.is_lent or not issubclass(self.place.element, Scalar):
            return self.place.read()
        value = self.place.views[0].load()
        return one_of(value, self.floats) if self.floats and value.dtype is ir.f32 else value

    def store(self, value: Any) -> None:
        self.require(value, self.place)
        self.place.write(value)
        choices = choices_of(lifted(value))
        is_open = self.floats is not None and choices and all(isinstance(choice, float) for choice in choices)
        self.floats = [*(self.floats or ()), *choices] if is_open else None

    def repeat(self) -> None:
        self.floats = None


@dataclass(eq=False)
class TileVariable(Variable):
    tile: Tile

    def accepts(self, value: Any) -> bool:
        return isinstance(value, Tile) and value.type == self.tile.type

    def load(self) -> Tile:
        return self.tile

    def store(self, value: Any) -> None:
        """Where ways meet, the tile that each brings is still that tile."""
        self.rebind(value, is_same=True)

    def rebind(self, value: Any, *, is_same: bool = False) -> None:
        self.require(value, self.tile)
        if value is not self.tile:
            self.release_views()
            is_other = not value.shares_memory_with(self.tile)
            with trace().naming(value.is_view and is_other, is_same=is_same and is_other):
                self.tile.assign(value)

    def release_views(self) -> None:
        """A view is of the tile that the name meant when it was made, so the views move to a copy of that."""

        @functools.cache
        def former() -> dict[ir.Buffer, ir.Buffer]:
            with trace().naming(is_same=True):
                copy = self.tile.copy(counted=False)
            return {old.buffer: new.buffer for old, new in zip(self.tile.views, copy.views, strict=True)}

        def moved(held: Any) -> Any:
            if isinstance(held, Tile) and held.is_view and held.shares_memory_with(self.tile):
                return replace(held, views=ir.substitute(held.views, former()))
            if type(held) in (tuple, list) and any(map(operator.is_not, items := list(map(moved, held)), held)):
                return type(held)(items)
            return held

        names = current().frame.scope.names
        names.update({name: moved(held) for name, held in names.items()})


@dataclass(eq=False)
class ArrayVariable(Variable):
    like: Array
    slot: ArraySlot

    def accepts(self, value: Any) -> bool:
        return isinstance(value, Array) and value.type == self.like.type

    def load(self) -> Any:
        return as_array(self.slot.read())

    def store(self, value: Any) -> None:
        self.require(value, self.like)
        self.slot.write(value)


@dataclass(eq=False)
class LocalArrayVariable(Variable):
    array: LocalArray

    def accepts(self, value: Any) -> bool:
        return self.array.is_like(value)

    def load(self) -> LocalArray:
        return self.array

    def store(self, value: Any) -> None:
        if not self.accepts(value):
            raise TypeError(f"`{self.name}` is an array from wp.zeros(), so it can become only another of its shape")
        if value.buffers != self.array.buffers:
            self.array.assign(value)


@dataclass(eq=False)
class TupleVariable(Variable):
    items: list[Variable]

    def accepts(self, value: Any) -> bool:
        return isinstance(value, tuple) and len(value) == len(self.items)

    def load(self) -> tuple[Any, ...]:
        return tuple(current().dialect.settle(item.load()) for item in self.items)

    def store(self, value: Any) -> None:
        self.require(value, tuple(self.items))
        for item, own in zip(self.items, value, strict=True):
            item.store(own)

    def repeat(self) -> None:
        for item in self.items:
            item.repeat()


@dataclass(eq=False)
class LateVariable(Variable):
    """One that is declared before a loop, though only the first assignment in that loop gives it a type."""

    home: list[ir.Op]
    variable: Variable | None = None

    def load(self) -> Any:
        if self.variable is None:
            raise NameError(f"name `{self.name}` is not defined")
        return self.variable.load()

    def store(self, value: Any) -> None:
        if self.variable is None:
            with current().emitting_into(self.home):
                self.variable = allocate_for(self.name, value, current().frame.function)
        if self.variable is None:
            raise TypeError(f"{describe(value)} can't be chosen at run time")
        self.variable.store(value)
        self.repeat()

    def repeat(self) -> None:
        if self.variable:
            self.variable.repeat()


def allocate(name: str, like: Any) -> Variable | None:
    if is_owner(like):
        return LocalArrayVariable(name, like.like().name(name))
    if isinstance(like, Array):
        return ArrayVariable(name, like, ArraySlot(name, like.type, like))
    if isinstance(like, Tile):
        return TileVariable(name, Tile.new(like.dtype, like.shape).name(name))
    if is_scalar(like) or isinstance(like, Element):
        return ElementVariable(name, (own_place if needs_slots(like) else Place.local)(name, type_of(like)))
    if isinstance(like, tuple) and all(is_scalar(item) or isinstance(item, Element) for item in like):
        return TupleVariable(name, [item for each in like if (item := allocate(name, each))])
    return None


def allocate_for(name: str, like: Any, function: Function) -> Variable | None:
    """For a name of this function."""
    if isinstance(variable := allocate(name, like), ElementVariable):
        variable.is_lent = is_lent(name, like, function)
    return variable


def argument(name: str, value: Any, function: Function) -> Any:
    """What a parameter holds. Tiles, arrays and places go by reference, and everything else by copy."""
    if isinstance(value, Tile):
        return value.name(name)
    if isinstance(value, Place):
        return ElementVariable(name, value, is_lent=True, level=-math.inf)
    return holding(name, value.borrowed if isinstance(value, LocalArray) else value, function)


def own_copy(value: Any) -> Any:
    """A local array that has a name already is copied."""
    return value.copy() if is_owner(value) and value.is_named else value


def holds_array(value: Any) -> bool:
    return any(map(holds_array, vars(value).values())) if isinstance(value, Struct) else isinstance(value, Array)


def unshared(tile: Tile) -> Tile:
    """A tile that has a name already is copied, unless it is a view."""
    if not tile.is_named and (block := trace().build.blocks[-1]):
        trace().adoptions.setdefault(block[-1], set()).update(view.buffer for view in tile.views)
    with trace().naming():
        return tile.copy() if tile.is_named and not tile.is_view else tile


def holding(name: str, value: Any, function: Function) -> Any:
    """What a name of `function` holds when it is given a value afresh."""
    value = lifted(value)
    if isinstance(value, Tile):
        return unshared(value).name(name)
    if is_owner(value):
        return own_copy(value).name(name)
    is_drawn = may_be_drawn_from(name, value, function)
    is_changed = not isinstance(value, tuple) and is_changed_in_part(name, value, function)
    is_changed |= is_lent(name, value, function)
    if not is_changed and (holds_array(value) or (is_drawn and type(value) is tuple)):
        return with_own_states(value, is_drawn)
    if (is_drawn or is_changed) and (variable := allocate_for(name, value, function)) is not None:
        variable.store(value)
        return variable
    if isinstance(value, ir.Expr):
        return settled(value, name)
    return tuple(holding("", item, function) for item in value) if type(value) is tuple else value


def carried(name: str, held: Any, function: Function, control: ast.AST) -> Any:
    """What a name holds on entering `control`, a run-time branch or loop that assigns it."""
    if isinstance(held, TileVariable) and name in _rebound_in(control):
        held.release_views()
    if isinstance(held, Tile):
        if name not in _rebound_in(control):
            return held
        if not (held.storage.viewed or name in function.signature.parameters):
            return TileVariable(name, held)
    if is_owner(held):
        return LocalArrayVariable(name, held)
    if isinstance(held, Variable) or (variable := allocate(name, held)) is None:
        return held
    variable.store(held)
    return variable


def _rebound_in(control: ast.AST) -> set[str]:
    """The names that a branch or loop binds anew. `t += u` does not count, as it changes a tile in place."""
    rebinding = [
        node
        for node in ast.walk(control)
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr)
        or (isinstance(node, ast.AugAssign) and not isinstance(node.op, IN_PLACE))
    ]
    return set(assigned_in(rebinding))
