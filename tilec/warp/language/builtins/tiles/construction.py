"""Make tiles from constants, and from the values that threads hold."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from tilec import ir
from tilec.warp.language.builtins.registry import BUILTINS, DIFFERENTIABLE, require_block, tile_builtin
from tilec.warp.language.values import indexing
from tilec.warp.language.values.annotations import TileType, open_element_type
from tilec.warp.language.values.composites import Composite, Matrix, Vector, shaped_type
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.gaps import Gaps
from tilec.warp.language.values.places import Place, scalars_of
from tilec.warp.language.values.rotations import Quaternion
from tilec.warp.language.values.scalars import SCALAR_TYPES, Scalar, describe, element_type, is_scalar, known, type_of
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.tiles import Tile, as_tile, tile_shape
from tilec.warp.language.values.trace import settled, trace

GROUP = "Making tiles"
MAX_RANGE_LENGTH = 2**31 - 1


@tile_builtin(GROUP, gradient=False)
def tile_empty(shape: Any, dtype: Any = float, storage: str = "register") -> Tile:
    """A tile whose contents are undefined."""
    return Tile.new(element_type(dtype), tile_shape(shape), storage)


@tile_builtin(GROUP, gradient=False)
def tile_zeros(shape: Any, dtype: Any = float, storage: str = "register") -> Tile:
    """A tile of zeros."""
    result = tile_empty(shape, dtype, storage)
    for view in result.views:
        trace().build.fill(view, 0)
    return result


@tile_builtin(GROUP, gradient=False)
def tile_ones(shape: Any, dtype: Any = float, storage: str = "register") -> Tile:
    """A tile of ones: in every component of a vector or matrix, but only in the first of a quaternion."""
    element: Any = element_type(dtype)
    if issubclass(element, Struct):
        raise TypeError(f"tile_ones() cannot fill the Warp struct {element.__name__}; use tile_full()")
    return tile_full(shape, element(1, 0, 0, 0) if issubclass(element, Quaternion) else element(1), dtype, storage)


@tile_builtin(GROUP)
def tile_full(shape: Any, value: Any, dtype: Any = None, storage: str = "register") -> Tile:
    """A tile with `value` in every element. A scalar is converted to `dtype`."""
    element: Any = type_of(value) if dtype is None else element_type(dtype)
    if is_scalar(value) and not issubclass(element, Struct):
        value = element(value)
    value = element._assemble_(map(settled, scalars_of(value, element)))
    return Tile.computed(tile_shape(shape), lambda *at: value, storage)


@tile_builtin(GROUP, gradient=False)
def tile_arange(*args: Any, dtype: Any = float, storage: str = "register") -> Tile:
    """A range as a tile, from one to three constants as for `range`. It is float32 unless `dtype` says otherwise."""
    element = element_type(dtype)
    if not issubclass(element, Scalar) or element._dtype_ is ir.boolean:
        raise TypeError(f"tile_arange() requires a numeric scalar dtype, not {element.__name__}")
    if not 1 <= len(args) <= 3:
        raise TypeError(f"tile_arange() takes 1 to 3 positional arguments, got {len(args)}")
    given = zip(("start", "stop", "step"), (0, *args, 1) if len(args) == 1 else (*args, 1), strict=False)
    start, stop, step = (_range_bound(name, value, element._dtype_) for name, value in given)
    if step == 0:
        raise ValueError(f"tile_arange() step cannot be zero in {element.__name__}")
    length = _range_length(start, stop, step, element._dtype_)
    first, stride = ir.const(start, element._dtype_), ir.const(step, element._dtype_)
    return Tile.computed((length,), lambda i: first + ir.cast(i, element._dtype_) * stride, storage)


def _range_bound(name: str, value: Any, dtype: ir.DType) -> int | float:
    number = known(value, f"tile_arange() {name}")
    if not isinstance(number, int | float):
        raise TypeError(f"tile_arange() {name} must be a number, not {describe(value)}")
    subject, (low, high) = f"tile_arange() {name}={number}", dtype.limits
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        raise ValueError(f"{subject} is too wide to use as an integer bound; write it as a float")
    if not low <= number <= high:
        raise ValueError(f"{subject} is out of range for {dtype.name}")
    if dtype.is_float:
        # An integer is rounded once, and not by way of float64.
        return float(np.array(number).astype(dtype.numpy)) if isinstance(number, int) else dtype.convert(number)
    if number != int(number):
        raise ValueError(f"{subject} has a fractional part, which {dtype.name} cannot hold")
    return int(number)


def _range_length(start: float, stop: float, step: float, dtype: ir.DType) -> int:
    exact = (Fraction(stop) - Fraction(start)) / Fraction(step)
    if exact <= 0:
        raise ValueError(f"tile_arange() needs a non-empty range, not ({start}, {stop}, {step})")
    if exact > MAX_RANGE_LENGTH:
        raise ValueError("tile_arange() spans more elements than can be counted")
    if not dtype.is_float:
        return math.ceil(exact)
    # Rounding to the type keeps (0, 0.3, 0.1) at three elements, though 0.3 / 0.1 is a little more than 3 in float32.
    span = dtype.convert(stop - start)
    rounded = dtype.convert(span / step)
    return max(1, math.ceil(rounded if math.isfinite(rounded) else exact))


@tile_builtin(GROUP)
def tile_from_thread(shape: Any, value: Any, thread_idx: Any, storage: str = "register") -> Tile:
    """A tile filled with the value that one thread holds."""

    def empty_at_first(gaps: Gaps, ops: ir.Block) -> None:
        """If that thread is not there to fill the mailbox, the whole tile is missing."""
        gaps.build.emit(*ops)
        for view in mailbox.views:
            gaps.keep(view, lambda *at: ir.FALSE)

    with trace().routine(empty_at_first, makes_gaps=True) as results:
        mailbox, build = Tile.new(type_of(value), (1,)).name("broadcast"), trace().build
        results += mailbox.views
    thread, threads = ir.memory.as_index(indexing.integer(thread_idx)), trace().block_dim
    if not 0 <= (ir.constant_of(thread) or 0) < threads:
        raise ValueError(f"tile_from_thread() names thread {thread}, but the block has {threads} (block_dim)")
    with build.when(ir.call("eq", ir.THREAD, thread)):
        mailbox.place((0,)).write(value)
    return Tile.computed(tile_shape(shape), lambda *at: mailbox.read(0), storage)


def _each_thread() -> Any:
    threads = trace().block_dim
    return trace().each_element((threads,), layout=ir.Layout.per_thread(threads))


def _last_axis_first(view: ir.View) -> ir.View:
    rank = len(view.shape)
    return view.permute([rank - 1, *range(rank - 1)])


class TileBuiltin:
    """A tile of one value from each thread: (block_dim,) of scalars, or with a vector's or matrix's axes in front.

    With `preserve_type` the elements keep the value's type. `wp.tile[T, M, N]` and `wp.tile(dtype=, shape=)` are types.
    """

    def __call__(
        self,
        x: Any = None,
        preserve_type: bool = False,
        *,
        dtype: Any = None,
        shape: Any = None,
        storage: str = "register",
    ) -> Any:
        if x is None:
            return TileType(open_element_type(dtype or Any), None if shape in (None, Any) else indexing.as_tuple(shape))
        require_block("tile()")
        element, threads = type_of(x), trace().block_dim
        x = element._assemble_(map(settled, scalars_of(x, element)))
        trace().gathers_threads |= not all(isinstance(part, ir.Const) for part in scalars_of(x, element))
        if known(preserve_type, "preserve_type") or not isinstance(x, Composite):
            result = Tile.new(element, (threads,))
            views = result.views
        elif isinstance(x, Vector | Matrix):
            result = Tile.new(SCALAR_TYPES[x._dtype_], (*x._shape_, threads))
            views = (_last_axis_first(result.views[0]),)
        else:
            raise TypeError(f"tile() of a {element.__name__} needs preserve_type=True")
        with _each_thread() as (thread,):
            Place(element, tuple(view[thread] for view in views)).write(x)
        return result

    def __getitem__(self, arguments: Any) -> TileType:
        dtype, *shape = indexing.as_tuple(arguments)
        extents = indexing.as_tuple(shape[0]) if len(shape) == 1 else tuple(shape)
        return TileType(open_element_type(dtype), extents or None)


tile = BUILTINS.add("tile", TileBuiltin(), GROUP)
DIFFERENTIABLE.add("tile")


@tile_builtin(GROUP)
def untile(a: Any) -> Any:
    """This thread's element, vector or matrix of a tile whose last extent is `block_dim`. It undoes `tile`."""
    *leading, last = as_tile(a, "untile").shape
    if last != trace().block_dim or len(leading) > 2:
        raise ValueError(f"untile() needs up to three axes, the last of {trace().block_dim} (block_dim), not {a.shape}")
    element: ElementType = a.dtype
    views = a.views
    if leading:
        element = shaped_type(tuple(leading), a.scalars("untile").dtype)
        views = (_last_axis_first(views[0]),)
    own = Place.local("", element)
    with _each_thread() as (thread,):
        own.write(Place(element, tuple(view[thread] for view in views)).read())
    return own.read()
