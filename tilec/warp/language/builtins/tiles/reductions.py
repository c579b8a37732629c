"""Reductions, scans and sorting."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Literal

from tilec import ir
from tilec.library import find_extreme, sort
from tilec.library.sorting import sorting_threads
from tilec.warp.language.builtins.operators import PRIMITIVE_OF, map_elements, operate
from tilec.warp.language.builtins.registry import tile_builtin
from tilec.warp.language.builtins.tiles.maps import as_function, tile_astype
from tilec.warp.language.values.composites import Composite, inner_product
from tilec.warp.language.values.conforming import conforms
from tilec.warp.language.values.elements import positions, scalar_dtypes
from tilec.warp.language.values.gaps import Gaps
from tilec.warp.language.values.places import scalars_of
from tilec.warp.language.values.scalars import SCALAR_TYPES, describe, folded, int32
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.tiles import Tile, as_tile, tile_axis
from tilec.warp.language.values.trace import trace

GROUP = "Reductions, scans and sorting"
COMBINERS = ("add", "mul", "min", "max", "bitand", "bitor", "bitxor")


@tile_builtin(GROUP)
def tile_sum(a: Any, axis: Any = None) -> Tile:
    """The sum of a tile, with shape (1,), or along one axis. Half-precision floats are summed in float32."""
    return _reduce("add", as_tile(a, "tile_sum"), axis)


@tile_builtin(GROUP)
def tile_min(a: Any, axis: Any = None) -> Tile:
    """The least element, with shape (1,), or along one axis. NaN is ignored."""
    return _reduce("min", _of_numbers(a, "tile_min"), axis)


@tile_builtin(GROUP)
def tile_max(a: Any, axis: Any = None) -> Tile:
    """The greatest element, with shape (1,), or along one axis. NaN is ignored."""
    return _reduce("max", _of_numbers(a, "tile_max"), axis)


@tile_builtin(GROUP, gradient=False)
def tile_argmin(a: Any) -> Tile:
    """The row-major position of the first least element, with shape (1,)."""
    return _position_of("min", _of_numbers(a, "tile_argmin"))


@tile_builtin(GROUP, gradient=False)
def tile_argmax(a: Any) -> Tile:
    """The row-major position of the first greatest element, with shape (1,)."""
    return _position_of("max", _of_numbers(a, "tile_argmax"))


@tile_builtin(GROUP)
def tile_reduce(op: Any, a: Any, axis: Any = None) -> Tile:
    """Fold a tile, or one axis of it, with a builtin or a `@wp.func`, in any order."""
    tile, primitive = as_tile(a, "tile_reduce"), PRIMITIVE_OF.get(op, "")
    if primitive == "add" or (primitive in COMBINERS and tile.has_scalars):
        return _reduce(primitive, tile, axis)
    return _fold(as_function(op, "tile_reduce"), tile, axis)


@tile_builtin(GROUP)
def tile_dot(a: Any, b: Any) -> Tile:
    """The sum of the products of matching elements and components, with shape (1,)."""
    if as_tile(a, "tile_dot").dtype is not as_tile(b, "tile_dot").dtype:
        raise TypeError(f"tile_dot() needs tiles of one type, not {describe(a)} and {describe(b)}")
    if not (a.scalar_dtype.is_float and a.scalar_dtype.size < 4) or issubclass(a.dtype, Struct):
        multiply = inner_product if issubclass(a.dtype, Composite) else lambda x, y: operate("mul", x, y)
        return _reduce("add", map_elements(multiply, (a, b)), None)

    def multiply_widened(x: Any, y: Any) -> ir.Expr:
        """The products of halves may be out of their range, though the sum is not."""
        pairs = zip(scalars_of(x, a.dtype), scalars_of(y, a.dtype), strict=True)
        return ir.as_expr(folded(operator.add, [ir.cast(p, ir.f32) * ir.cast(q, ir.f32) for p, q in pairs]))

    return tile_astype(_reduce("add", map_elements(multiply_widened, (a, b)), None), SCALAR_TYPES[a.scalar_dtype])


@tile_builtin(GROUP)
def tile_scan_inclusive(a: Any) -> Tile:
    """The running sum over the flattened tile, in its shape."""
    return _scan("add", _of_numbers(a, "tile_scan_inclusive"))


@tile_builtin(GROUP)
def tile_scan_exclusive(a: Any) -> Tile:
    """The sum of the elements before each one in the flattened tile, in its shape."""
    tile = _of_numbers(a, "tile_scan_exclusive")

    def sum_before(*at: ir.Expr) -> ir.Expr:
        position = ir.flatten(at, tile.shape)
        return ir.select(position > 0, sums[ir.call("max", position - 1, 0)].load(), 0)

    def with_the_same_gaps(gaps: Gaps, ops: ir.Block) -> None:
        gaps.build.emit(*ops)
        gaps.keep(result.views[0], gaps.exists(tile.views[0]))

    with trace().routine(with_the_same_gaps) as results:
        sums = _scan("add", tile).views[0].reshape((tile.size,))
        result = Tile.computed(tile.shape, sum_before)
        results += result.views
    return result


@tile_builtin(GROUP)
def tile_scan_min_inclusive(a: Any) -> Tile:
    """The running minimum over the flattened tile, in its shape. NaN is ignored."""
    return _scan("min", _of_numbers(a, "tile_scan_min_inclusive"))


@tile_builtin(GROUP)
def tile_scan_max_inclusive(a: Any) -> Tile:
    """The running maximum over the flattened tile, in its shape. NaN is ignored."""
    return _scan("max", _of_numbers(a, "tile_scan_max_inclusive"))


@tile_builtin(GROUP)
def tile_sort(keys: Any, values: Any) -> None:
    """Sort the flattened keys in place, ascending with NaN last, and move the values with them. It is not stable."""
    count = _of_numbers(keys, "tile_sort").promote().size
    if as_tile(values, "tile_sort").promote().size != count:
        raise ValueError(f"tile_sort() has {count} keys, but {values.size} values")
    payloads = [view.reshape((count, *view.shape[len(values.shape) :])) for view in values.views]
    launch, vector = trace(), keys.views[0].reshape((count,))

    def around_gaps(gaps: Gaps, ops: ir.Block) -> None:
        masks = [mask for mask in map(gaps.mask, payloads) if mask is not None]
        sort(gaps.build, vector, [*payloads, *masks], launch.threads, among=gaps.mask(vector))

    with launch.build.collect() as ops, launch.routine(around_gaps):
        sort(launch.build, vector, payloads, launch.threads)
    launch.build.emit(*ops)
    launch.best_threads.append((sorting_threads(count, launch.threads), tuple(ops)))


def _of_numbers(a: Any, user: str) -> Tile:
    tile = as_tile(a, user)
    if not tile.has_scalars or tile.scalar_dtype is ir.boolean:
        kind = "the Warp struct " if issubclass(tile.dtype, Struct) else ""
        raise TypeError(f"{user}() needs a tile of numbers, not of {kind}{tile.dtype.__name__}")
    return tile


def _combiner(primitive: str, dtype: ir.DType) -> ir.Combiner:
    if dtype.kind not in ir.PRIMITIVES[primitive].kinds:
        raise TypeError(f"`{primitive}` cannot be applied to {dtype.name}")
    rounds_badly = dtype.is_float and dtype.size < 4 and primitive in ("add", "mul")
    return ir.Combiner.of(primitive, ir.f32 if rounds_badly else dtype)


def _reduced(tile: Tile, axis: Any) -> tuple[Tile, tuple[ir.View, ...], tuple[int, ...]]:
    """A tile for the result of a reduction, its views as the IR wants them, and the axes to fold."""
    axes = tuple(range(len(tile.shape))) if axis is None else (tile_axis(tile.promote(), axis),)
    kept = [extent for position, extent in enumerate(tile.shape) if position not in axes]
    result = Tile.new(tile.dtype, kept or [1])
    return result, result.views if kept else tuple(view[0] for view in result.views), axes


def _reduce(primitive: str, tile: Tile, axis: Any) -> Tile:
    result, targets, axes = _reduced(tile, axis)
    for part, view, target in zip(tile.dtype._parts_, tile.views, targets, strict=True):
        if part.summed:
            combiner = _combiner(primitive, part.dtype)
            trace().build.emit(ir.Reduce((view,), (target,), axes, combiner))
        else:
            first = view.remap(target.shape, lambda *at: (*at[: axes[0]], *[0] * len(axes), *at[axes[0] :]))
            trace().build.copy(first, target)
    return result


def _fold(function: Callable[..., Any], tile: Tile, axis: Any) -> Tile:
    result, targets, axes = _reduced(tile, axis)
    sources, destinations = _components(tile, tile.views), _components(tile, targets)
    trace().build.emit(ir.Reduce(sources, destinations, axes, _user_combiner(function, tile)))
    return result


def _components(tile: Tile, views: tuple[ir.View, ...]) -> tuple[ir.View, ...]:
    """A view for each scalar of the element type."""
    return tuple(
        view.remap(view.shape[: len(view.shape) - len(part.shape)], lambda *at, inner=inner: (*at, *inner))
        for part, view in zip(tile.dtype._parts_, views, strict=True)
        for inner in positions(part.shape)
    )


def _user_combiner(function: Callable[..., Any], tile: Tile) -> ir.Combiner:
    left, right = (tuple(ir.Var(name, dtype) for dtype in scalar_dtypes(tile.dtype)) for name in ("left", "right"))
    with trace().build.collect() as body, trace().element_code():
        value = function(tile.dtype._assemble_(iter(left)), tile.dtype._assemble_(iter(right)))
        if not conforms(value, tile.dtype):
            raise TypeError(f"the function of tile_reduce() must return the tile element type, not {describe(value)}")
        results = tuple(scalars_of(value, tile.dtype))
    return ir.Combiner(left, right, tuple(body), results)


def _position_of(which: Literal["min", "max"], tile: Tile) -> Tile:
    _, position = find_extreme(trace().build, which, tile.views[0])
    result = Tile.new(int32, (1,))
    trace().build.copy(position, result.views[0][0])
    return result


def _scan(primitive: str, tile: Tile) -> Tile:
    source, result = tile.views[0], Tile.new(tile.dtype, tile.shape)
    flat_source, flat_result = source.reshape((tile.size,)), result.views[0].reshape((tile.size,))
    trace().build.emit(ir.Scan((flat_source,), (flat_result,), 0, _combiner(primitive, source.dtype)))
    return result
