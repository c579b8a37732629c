"""Move tiles to and from arrays. Outside an array, on either side, a load gives zero and a store is dropped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec import ir
from tilec.frontend import fault
from tilec.warp.language.builtins.registry import tile_builtin
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import describe, known
from tilec.warp.language.values.tiles import Tile, as_tile, offsets, tile_axis, tile_shape
from tilec.warp.language.values.trace import trace

GROUP = "Loads and stores"


@tile_builtin(GROUP)
def tile_load(
    a: Any, shape: Any, offset: Any = None, storage: str = "register", bounds_check: bool = True, aligned: bool = False
) -> Tile:
    """Read a window of an array. Without `bounds_check` it must lie inside; alignment is checked at each launch."""
    extents = tile_shape(shape)
    window = _window(_array(a, extents, "tile_load"), extents, offset, bounds_check)
    result = Tile.new(a.dtype, extents, storage)
    for source, target in zip(window, result.views, strict=True):
        trace().build.copy(source, target)
    return result


@tile_builtin(GROUP)
def tile_store(a: Any, t: Any, offset: Any = None, bounds_check: bool = True, aligned: bool = False) -> None:
    """Overwrite a window of an array."""
    window = _window(_destination(a, t, "tile_store"), t.shape, offset, bounds_check)
    for source, target in zip(t.views, window, strict=True):
        trace().build.copy(source, target)


@tile_builtin(GROUP)
def tile_atomic_add(a: Any, t: Any, offset: Any = None, bounds_check: bool = True) -> Tile:
    """Add to a window of an array, atomically for each element, and return the old values."""
    return _scatter_add(t, _window(_destination(a, t, "tile_atomic_add"), t.shape, offset, bounds_check))


@tile_builtin(GROUP)
def tile_load_indexed(
    a: Any, indices: Any, shape: Any, offset: Any = None, axis: Any = 0, storage: str = "register"
) -> Tile:
    """Gather from an array: along `axis`, position k reads `offset + indices[k]`."""
    extents = tile_shape(shape)
    result = Tile.new(_array(a, extents, "tile_load_indexed").dtype, extents, storage)
    window = _indexed_window(a, indices, result, offset, axis)
    with trace().each_element(extents) as at:
        result.place(at).write(_place(result, window, at).read())
    return result


@tile_builtin(GROUP)
def tile_store_indexed(a: Any, indices: Any, t: Any, offset: Any = None, axis: Any = 0) -> None:
    """Scatter to an array. Of several writes to one element, any may win."""
    _scatter(t, _indexed_window(_destination(a, t, "tile_store_indexed"), indices, t, offset, axis))


@tile_builtin(GROUP)
def tile_atomic_add_indexed(a: Any, indices: Any, t: Any, offset: Any = None, axis: Any = 0) -> Tile:
    """Scatter and add to an array, and return the old values. Repeated indices accumulate."""
    return _scatter_add(t, _indexed_window(_destination(a, t, "tile_atomic_add_indexed"), indices, t, offset, axis))


def index_vector(indices: Any, user: str) -> ir.View:
    """The view of a tile of indices."""
    tile = as_tile(indices, user).promote()
    if not tile.has_scalars or not tile.scalar_dtype.is_integer or len(tile.shape) != 1:
        raise ValueError(f"{user}() needs a 1-D integer index tile, not {describe(tile)}")
    return tile.views[0]


def _array(a: Any, shape: Sequence[int], user: str) -> Array:
    if not isinstance(a, Array):
        raise TypeError(f"{user}() needs an array first, not {describe(a)}")
    if a.ndim != len(shape):
        raise ValueError(f"{user}(): the array has {a.ndim} dimension(s), but the tile has the shape {tuple(shape)}")
    return a


def _destination(a: Any, t: Any, user: str) -> Array:
    array = _array(a, as_tile(t, user).shape, user)
    if array.dtype is not t.dtype:
        message = f"{user}(): the array holds {array.dtype.__name__}, but the tile {t.dtype.__name__}"
        raise fault(TypeError, message, hint="convert the tile with wp.tile_astype")
    return array


def _window(array: Array, shape: Sequence[int], offset: Any, bounded: Any) -> tuple[ir.View, ...]:
    corner = offsets(offset, len(shape))

    def locate(at: Sequence[ir.Expr]) -> list[ir.Expr]:
        return [start + index for start, index in zip(corner, at, strict=True)]

    return array.views(shape, locate, bool(known(bounded, "bounds_check")))


def _indexed_window(array: Array, indices: Any, tile: Tile, offset: Any, axis: Any) -> tuple[ir.View, ...]:
    table, along = index_vector(indices, "an indexed access"), tile_axis(tile, axis)
    corner = offsets(offset, len(tile.shape))
    if table.shape[0] != tile.shape[along]:
        raise ValueError(f"there are {table.shape[0]} indices, but axis {along} of the tile has {tile.shape[along]}")

    def locate(at: Sequence[ir.Expr]) -> list[ir.Expr]:
        moved = [*at[:along], ir.memory.as_index(table[at[along]].load()), *at[along + 1 :]]
        return [start + index for start, index in zip(corner, moved, strict=True)]

    return array.views(tile.shape, locate)


def _place(tile: Tile, window: Sequence[ir.View], at: tuple[ir.Expr, ...]) -> Place:
    return Place(tile.dtype, tuple(view[at] for view in window))


def _scatter(tile: Tile, window: Sequence[ir.View]) -> None:
    with trace().each_element(tile.shape) as at:
        _place(tile, window, at).write(tile.read(*at))


def _scatter_add(tile: Tile, window: Sequence[ir.View]) -> Tile:
    if not all(part.dtype.is_float or part.dtype.size >= 4 for part in tile.dtype._parts_ if part.summed):
        raise TypeError(f"an atomic add only supports floats and 32- and 64-bit integers, not {tile.dtype.__name__}")
    old = Tile.new(tile.dtype, tile.shape)
    with trace().each_element(tile.shape) as at:
        old.place(at).write(_place(tile, window, at).update_atomically("add", tile.read(*at)))
    return old
