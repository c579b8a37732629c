"""What a copy or an atomic between two regions covers, and in which order it reads and writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.frontend import fault
from tilec.tilelang.language.values.scalars import show_shape
from tilec.tilelang.language.values.tensors import Element, Extent, Indices, Region, Tensor, each_position, region_of
from tilec.tilelang.language.values.trace import builder, trace
from tilec.tilelang.lowering.reads import keeper

DISTANCE_FROM_REGISTERS = {ir.Scope.LOCAL: 0, ir.Scope.FRAGMENT: 0, ir.Scope.SHARED: 1, ir.Scope.GLOBAL: 2}
MOST_READ_FIRST = 1 << 14  # elements of global memory that are read at once, before any is written
Put: TypeAlias = Callable[[Indices, ir.Expr], None]  # writes a value at these indices of the target's tensor


@dataclass(frozen=True)
class Transfer:
    """Two regions of the same extents, apart from those of 1."""

    source: Region
    target: Region
    ends: dict[int, Extent]  # for the long axes along which one of the user's slices may stop sooner
    has_room: ir.Expr = ir.TRUE  # no slice that takes a single element is empty

    def covers(self, position: Indices) -> ir.Expr:
        return ir.all_of(position[axis] < end for axis, end in self.ends.items())

    @property
    def is_complete(self) -> ir.Expr:
        return ir.all_of(ir.as_expr(end) >= self.source.squeezed[axis] for axis, end in self.ends.items())

    @property
    def is_viewable(self) -> bool:
        return self.source.is_viewable and self.target.is_viewable

    def clipped(self) -> Transfer:
        """Cut to the ends that are known while compiling."""
        sizes = dict(enumerate(self.source.squeezed))
        known = {axis: end for axis, end in self.ends.items() if isinstance(end, int) and isinstance(sizes[axis], int)}
        shape, rest = list((sizes | known).values()), {a: end for a, end in self.ends.items() if a not in known}
        return Transfer(self.source.resized(shape), self.target.resized(shape), rest, self.has_room)

    def each(self, put: Put, private: bool) -> None:
        """Give `put` each element of the source, as it was before any was written."""
        source, target, build = self.source, self.target, builder()
        if source.may_overlap(target):
            sizes = [extent for extent in source.extents if isinstance(extent, int)]
            is_small = len(sizes) == len(source.extents) and math.prod(sizes) <= MOST_READ_FIRST
            if source.scope is ir.Scope.GLOBAL and not is_small:
                return self._in_safe_order(put, private)
            source = source.staged(private, self.covers)
        with each_position(source.squeezed, private) as position, build.when(self.covers(position)):
            put(target.at(position), source.tensor.load(source.at(position)))

    def _in_safe_order(self, put: Put, private: bool) -> None:
        """As `memmove` does: piece by piece, from the end if the target lies after the source."""
        source, target, build = self.source, self.target, builder()
        if source.tensor is not target.tensor or source.long_axes != target.long_axes:
            message = f"these parts of `{source.name}` may overlap, and are too large to be read first"
            raise UnsupportedError(message, hint="go through a tile, or through scratch from T.alloc_global")
        is_after: ir.Expr = ir.FALSE
        for axis in reversed(source.long_axes):
            first, second = source.starts[axis], target.starts[axis]
            is_after = ir.select(ir.call("eq", first, second), is_after, second > first)
        sizes = [build.let(ir.call("max", ir.cast(extent, ir.i64), 0)) for extent in source.squeezed]
        total, piece = build.let(math.prod(sizes[1:], start=sizes[0]), "total"), 1 if private else ir.CHUNK
        backwards, pieces = build.let(is_after, "backwards"), build.let(ir.ceil_div(total, piece), "pieces")
        staged = build.alloc("staged", source.dtype.stored, [piece], ir.Scope.LOCAL if private else ir.Scope.FRAGMENT)
        with build.loop(pieces, "piece") as count:
            start = build.let(ir.select(backwards, pieces - 1 - count, count) * piece, "start")
            for is_reading in (True, False):
                with each_position([piece], private) as (item,):
                    position = ir.unflatten(start + item, sizes)
                    with build.when(ir.call("and", start + item < total, self.covers(position))):
                        if is_reading:
                            build.store(staged[item], source.tensor.load(source.at(position)))
                        else:
                            put(target.at(position), staged[item].load())


def paired(src: Any, dst: Any) -> Transfer:
    """Both sides of a copy, brought to the same extents.

    T.copy(A[r, c], tile)           a point is the corner of a region as large as the other side
    T.copy(A[b, r:r+20, :], tile)   the side that is nearer the registers gives the extents, and the other its ends
    """
    source, target = region_of(src, "the source"), region_of(dst, "the destination")
    if isinstance(src, Element):
        return Transfer(_from_corner(source, target), target, {})
    if isinstance(dst, Element):
        return Transfer(source, _from_corner(target, source), {})
    source, target, has_room = _with_single_elements(source, target, isinstance(src, Tensor))
    shapes = f"{show_shape(source.extents)} of `{source.name}` to {show_shape(target.extents)} of `{target.name}`"
    pairs = list(zip(source.squeezed, target.squeezed, strict=False))
    known = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
    both_whole = isinstance(src, Tensor) and isinstance(dst, Tensor)
    if len(source.squeezed) != len(target.squeezed) or (both_whole and any(a != b for a, b in known)):
        raise fault(ValueError, f"cannot copy {shapes}", hint="a copy neither broadcasts, reshapes nor transposes")
    if DISTANCE_FROM_REGISTERS[source.scope] <= DISTANCE_FROM_REGISTERS[target.scope]:
        ends = dict(_early_ends(target, source.squeezed)) if isinstance(dst, Region) else {}
        return Transfer(source, target.resized(source.squeezed), ends, has_room)
    if isinstance(dst, Tensor) and any(a > b for a, b in known):
        raise ValueError(f"cannot copy {shapes}: the source is longer")
    ends = dict(_early_ends(source, target.squeezed)) if isinstance(src, Region) else {}
    return Transfer(source.resized(target.squeezed), target, ends, has_room)


def _with_single_elements(source: Region, target: Region, is_whole: bool) -> tuple[Region, Region, ir.Expr]:
    """If the sides differ in rank, an axis of one element cuts the one that faces it to one too. Also `has_room`.

    T.copy(row, O[r : r + n, :])    a whole tile of one row fills one row, if `n` is not 0
    T.copy(row, O[r, c : c + 1])    a slice of one element takes the first
    """
    room: list[Extent] = []
    if is_whole and len(target.squeezed) > len(source.squeezed):
        facing = zip(reversed(target.sliced), reversed(source.extents), strict=False)
        axes = [axis for axis, size in facing if size == 1 and not isinstance(target.extents[axis], int)]
        room, target = [target.extents[axis] for axis in axes], _cut_to_one(target, axes)
    if len(target.squeezed) < len(source.squeezed) <= len(target.sliced):
        pairs = zip(reversed(source.long_axes), reversed(target.sliced), strict=False)
        source = _cut_to_one(source, [axis for axis, other in pairs if target.extents[other] == 1])
    return source, target, ir.all_of(ir.as_expr(extent) > 0 for extent in room)


def _cut_to_one(region: Region, axes: list[int]) -> Region:
    return replace(region, extents=tuple(1 if axis in axes else size for axis, size in enumerate(region.extents)))


def _early_ends(region: Region, shape: tuple[Extent, ...]) -> Iterator[tuple[int, Extent]]:
    """Where a slice may stop short of `shape`. Not at the edge of a global tensor, which is checked anyway."""
    for position, (axis, wanted) in enumerate(zip(region.long_axes, shape, strict=True)):
        extent, enough = region.extents[axis], [wanted]
        if region.scope is ir.Scope.GLOBAL:
            enough.append(region.tensor.extents[axis] - region.starts[axis])
        if extent != wanted and not trace().algebra.reaches_any(*_spelt_out(extent, *enough)):
            yield position, extent if isinstance(extent, int) else builder().let(extent)


def _spelt_out(*extents: Extent) -> Iterator[ir.Expr]:
    return (keeper().spelt_out(ir.as_expr(extent)) for extent in extents)


def _from_corner(point: Region, other: Region) -> Region:
    extents = list(other.extents)
    while len(extents) > len(point.starts) and 1 in extents:
        extents.remove(1)
    if len(extents) > len(point.starts):
        shape = show_shape(other.extents)
        raise ValueError(f"`{point.name}` has {len(point.starts)} axes, so it can't hold {shape} of `{other.name}`")
    return Region(point.tensor, point.starts, (*[1] * (len(point.starts) - len(extents)), *extents))
