"""Views of tiles, and their single elements. Each use here makes its tile count as shared."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.warp.language.builtins.operators import operate
from tilec.warp.language.builtins.registry import builtin, tile_builtin
from tilec.warp.language.builtins.tiles.memory import index_vector
from tilec.warp.language.values import indexing
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import describe, known, known_integer, truth
from tilec.warp.language.values.tiles import Tile, as_tile, offsets, tile_axis, tile_shape
from tilec.warp.language.values.trace import trace

GROUP = "Views and elements"


@tile_builtin(GROUP)
def tile_view(t: Any, offset: Any, shape: Any = None) -> Tile:
    """With `shape`, the box at `offset`. Without, integers in `offset` drop their axes and slices keep them."""
    tile, entries = as_tile(t, "tile_view"), indexing.as_tuple(offset)
    if shape is None:
        if not isinstance(view := tile.select(entries, wrap=False), Tile):
            raise ValueError("tile_view() must leave at least one axis; read one element with tile_extract()")
        return view
    if any(isinstance(entry, slice) for entry in entries):
        raise ValueError("tile_view() cannot take 'shape' together with a slice")
    return _box(tile, (*entries, *[0] * (len(tile.shape) - len(entries))), tile_shape(shape))


def _box(tile: Tile, offset: Any, shape: tuple[int, ...]) -> Tile:
    if len(shape) != len(tile.shape):
        raise ValueError(f"a box of shape {shape} and the tile of shape {tile.shape} differ in rank")
    corner = offsets(offset, len(shape))
    for start, extent, limit in zip(corner, shape, tile.shape, strict=True):
        if not 0 <= (ir.constant_of(start) or 0) <= limit - extent:
            at = ", ".join(map(str, corner))
            raise ValueError(f"a box of shape {shape} at ({at}) is out of bounds: it does not fit {tile.shape}")
    return tile.view(shape, lambda *at: [start + index for start, index in zip(corner, at, strict=True)])


@tile_builtin(GROUP)
def tile_assign(dst: Any, src: Any, offset: Any = None) -> None:
    """Copy `src` into a box of `dst`, converting scalars. If they overlap, all of `src` is read first."""
    target, source = as_tile(dst, "tile_assign"), as_tile(src, "tile_assign")
    if target.dtype is not source.dtype and not (target.has_scalars and source.has_scalars):
        raise TypeError(f"cannot assign {describe(source)} to {describe(target)}")
    _box(target, offset, source.shape).assign(source)


@tile_builtin(GROUP)
def tile_transpose(a: Any) -> Tile:
    """The transpose of a 2-D tile, as a view."""
    tile = as_tile(a, "tile_transpose")
    if len(tile.shape) != 2:
        raise ValueError(f"tile_transpose() needs a 2-D tile, not one of shape {tile.shape}")
    return tile.view(tile.shape[::-1], lambda i, j: (j, i))


@tile_builtin(GROUP)
def tile_broadcast(a: Any, shape: Any) -> Tile:
    """A view that repeats a tile to a larger shape, by NumPy's rules."""
    tile, extents = as_tile(a, "tile_broadcast"), tile_shape(shape)
    added = len(extents) - len(tile.shape)
    if added < 0 or any(own not in (1, wanted) for own, wanted in zip(tile.shape, extents[added:], strict=True)):
        raise ValueError(f"cannot broadcast a tile of shape {tile.shape} to {extents}")
    return tile.view(extents, lambda *at: [0 if n == 1 else i for i, n in zip(at[added:], tile.shape, strict=True)])


@tile_builtin(GROUP)
def tile_reshape(t: Any, shape: Any) -> Tile:
    """A view of a contiguous tile with another shape, in which one extent may be -1."""
    tile = as_tile(t, "tile_reshape")
    given = [known_integer(extent, "the shape of a tile") for extent in indexing.as_tuple(shape)]
    extents = list(given)
    if given.count(-1) == 1 and 0 not in given:
        extents[given.index(-1)] = tile.size // -math.prod(given)
    if math.prod(extents) != tile.size:
        raise ValueError(f"cannot reshape a tile of shape {tile.shape} to {tuple(given)}")
    dense = [math.prod(tile.shape[axis + 1 :]) for axis, extent in enumerate(tile.shape) if extent > 1]
    if tile.strides != dense:
        raise ValueError("tile_reshape() requires a contiguous tile; copy this view into a new tile first")
    return tile.reshaped(tile_shape(extents))


@tile_builtin(GROUP)
def tile_squeeze(t: Any, axis: Any = None) -> Tile:
    """A view without the axes of length 1: all of them, or those that `axis` names."""
    tile = as_tile(t, "tile_squeeze")
    unit_axes = {position for position, extent in enumerate(tile.shape) if extent == 1}
    dropped = unit_axes if axis is None else {tile_axis(tile, entry) for entry in indexing.as_tuple(axis)}
    if not dropped <= unit_axes:
        raise ValueError(f"tile_squeeze() cannot drop axis {min(dropped - unit_axes)} of the shape {tile.shape}")
    return tile.reshaped([extent for position, extent in enumerate(tile.shape) if position not in dropped] or [1])


@tile_builtin(GROUP)
def tile_slice_indexed(t: Any, indices: Any) -> Tile:
    """What `t[indices, :]` means: a copy of the chosen rows, or columns for `t[:, indices]`. Negative ones wrap."""
    tile, entries = as_tile(t, "tile_slice_indexed").promote(), indexing.as_tuple(indices)
    gathered = [axis for axis, entry in enumerate(entries) if not isinstance(entry, slice)]
    is_partial = any(isinstance(entry, slice) and entry != slice(None) for entry in entries)
    if len(gathered) != 1 or is_partial or len(entries) > len(tile.shape):
        raise ValueError("indexing one axis with a tile requires ':' on all other axes")
    (axis,) = gathered
    table = index_vector(entries[axis], "tile_slice_indexed")

    def element_at(*at: ir.Expr) -> Any:
        position = indexing.wrapped(indexing.integer(table[at[axis]].load()), tile.shape[axis])
        return tile.read(*at[:axis], position, *at[axis + 1 :])

    return Tile.computed((*tile.shape[:axis], *table.shape, *tile.shape[axis + 1 :]), element_at)


def _element(a: Any, indices: tuple[Any, ...], user: str) -> Place:
    tile = as_tile(a, user)
    rank = len(tile.shape)
    if not isinstance(place := tile.select(indices[:rank], wrap=False), Place):
        raise TypeError(f"{user}() needs an integer index for each of the tile's {rank} axes")
    return place.component(indices[rank:]) if indices[rank:] else place


@builtin(GROUP)
def tile_extract(a: Any, *indices: Any) -> Any:
    """One element, which may differ between threads. Further indices pick a component, row or entry of it."""
    return _element(a, indices, "tile_extract").read()


def _scattered(a: Any, arguments: tuple[Any, ...], named: dict[str, Any], user: str) -> tuple[Place, Any, ir.Expr]:
    arguments += tuple(named.pop(name) for name in (*"ijkl", "value", "has_value") if name in named)
    if named or len(arguments) != len(as_tile(a, user).shape) + 2:
        raise TypeError(f"{user}() takes a tile, an index for each of its axes, a value and has_value")
    *indices, value, has_value = arguments
    return _element(a, tuple(indices), user), value, truth(has_value)


@tile_builtin(GROUP)
def tile_scatter_add(a: Any, *indices_value_and_flag: Any, atomic: bool = True, **named: Any) -> None:
    """Each thread with `has_value` adds its value to an element. Without `atomic`, no two may choose the same."""
    given = indices_value_and_flag
    if len(given) == len(as_tile(a, "tile_scatter_add").shape) + 3:
        given, atomic = given[:-1], given[-1]
    place, value, has_value = _scattered(a, given, named, "tile_scatter_add")
    with trace().build.when(has_value):
        if known(atomic, "atomic"):
            place.update_atomically("add", value)
        else:
            place.write(operate("add", place.read(), value))


@tile_builtin(GROUP)
def tile_scatter_masked(a: Any, *indices_value_and_flag: Any, **named: Any) -> None:
    """Each thread with `has_value` overwrites an element. No two may choose the same."""
    place, value, has_value = _scattered(a, indices_value_and_flag, named, "tile_scatter_masked")
    with trace().build.when(has_value):
        place.write(value)
