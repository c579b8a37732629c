"""Kernels that do one thing at every index of an array, for the work around a backward pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilec import ir
from tilec.diagnostics import Location

THREADS, PER_BLOCK = 256, 1024
TILE_SIZE, UNKNOWN_EXTENT = 2048, 64

Action = Callable[[ir.Builder, tuple[ir.Expr, ...]], None]


def at_every_index(name: str, shape: Sequence[ir.Operand], act: Action, location: Location | None = None) -> ir.Kernel:
    build, block = ir.Builder(location), ir.Var("block")
    extents = [ir.cast(extent, ir.i64) for extent in shape]
    size = math.prod(extents, start=ir.cast(1, ir.i64))
    with build.parallel((PER_BLOCK,)) as (item,):
        position = build.let(ir.cast(block, ir.i64) * PER_BLOCK + item, "position")
        with build.when(position < size):
            act(build, tuple(ir.unflatten(position, extents)))
    grid = (ir.cast(ir.ceil_div(size, PER_BLOCK), ir.i32),)
    return ir.Kernel(name, grid, (block,), THREADS, build.finish(), location=location)


def in_tiles(name: str, array: ir.Buffer, usual: Sequence[ir.Operand], act: Action) -> ir.Kernel:
    """The same with no division, for an action whose views drop what lies outside. Tiles suit the `usual` shape."""
    tile: list[int] = []
    for axis, extent in reversed(list(enumerate(usual))):
        known, room = ir.constant_of(extent), TILE_SIZE // math.prod(tile)
        tile.insert(0, min(room, 1 << (known - 1).bit_length() if known else UNKNOWN_EXTENT if axis else room))
    build, blocks = ir.Builder(array.location), tuple(ir.Var(f"block{axis}") for axis in range(len(tile)))
    with build.parallel(tile) as at:
        act(build, tuple(block * size + within for block, size, within in zip(blocks, tile, at, strict=True)))
    grid = tuple(ir.cast(ir.ceil_div(extent, size), ir.i32) for extent, size in zip(array.shape, tile, strict=True))
    grid, blocks = grid[::-1] or (ir.const(1),), blocks[::-1] or (ir.Var("block"),)
    return ir.Kernel(name, grid, blocks, THREADS, build.finish(), location=array.location)


def clearing(buffer: ir.Buffer, location: Location | None) -> ir.Kernel:
    return at_every_index(f"clear_{buffer.name}", buffer.shape, lambda build, at: build.store(buffer[at], 0), location)


def add_element(build: ir.Builder, target: ir.View, amount: ir.View) -> None:
    """Add in the wider of the two types, so that there is one rounding."""
    wide = max(target.dtype, amount.dtype, key=lambda dtype: dtype.size)
    build.store(target, ir.cast(target.load(), wide) + ir.cast(amount.load(), wide))


def add_rounded(build: ir.Builder, target: ir.View, amount: ir.View) -> None:
    """The amount is first rounded to the target's type, so that a backward pass adds the same whatever was there."""
    rounded = ir.cast(ir.cast(amount.load(), target.dtype), amount.dtype)
    build.store(target, ir.cast(target.load(), amount.dtype) + rounded)
