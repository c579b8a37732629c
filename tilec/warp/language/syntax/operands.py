"""A call's arguments and results, held in memory: autodiff gives gradients to buffers, and not to expressions."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.frontend import current
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import type_of
from tilec.warp.language.values.tiles import Tile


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
