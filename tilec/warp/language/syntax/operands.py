"""A call's arguments and results, held in memory: autodiff gives gradients to buffers, and not to expressions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tilec import ir
from tilec.frontend import current
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import type_of
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.tiles import Tile


def members_of(value: Any) -> dict[Any, Any] | None:
    """Those of an argument that no one variable can hold: a tuple, a list, or a struct that has arrays."""
    if type(value) in (tuple, list):
        return dict(enumerate(value))
    has_arrays = isinstance(value, Struct) and any(isinstance(each, Array) for each in leaves(vars(value).values()))
    return vars(value) if has_arrays else None


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from [value] if (members := members_of(value)) is None else leaves(members.values())


def from_leaves(like: Any, given: Iterator[Any]) -> Any:
    if (members := members_of(like)) is None:
        return next(given)
    items = [from_leaves(member, given) for member in members.values()]
    return type(like)(*items) if isinstance(like, Struct) else type(like)(items)


def in_variable(name: str, value: Any) -> Place:
    place = Place.local(name, type_of(value))
    place.write(value)
    return place


def kept_outside(result: Any, outside: list[ir.Op]) -> Place | Tile:
    """Store a result in memory that is allocated in the block `outside`, and so outlives the present one."""
    with current().emitting_into(outside):
        held = Tile.new(result.dtype, result.shape) if isinstance(result, Tile) else Place.local("", type_of(result))
    held.assign(result) if isinstance(held, Tile) else held.write(result)
    return held


def value_of(held: Any) -> Any:
    return held.read() if isinstance(held, Place) else held
