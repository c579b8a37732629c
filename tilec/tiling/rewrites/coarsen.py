"""Coarsening: give each block the work of several, or each iteration of a loop the work of several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilec import ir
from tilec.analysis.liveness import carried
from tilec.tiling.nests import Nest, is_array, is_counted, simplified
from tilec.tiling.rewrites.control import with_common_control
from tilec.tiling.rewrites.groups import Across, Group, across
from tilec.tiling.rewrites.independence import require_apart, written_arrays
from tilec.tiling.rewrites.merging import merged
from tilec.tiling.rewrites.partials import Partial, is_narrow, plain_accumulators
from tilec.tiling.rewrites.rewrite import (
    Draft,
    Rewrite,
    axis_name,
    ceil_div,
    counted_loop,
    loop_name,
    tile_loops,
    with_axis,
    with_op,
)
from tilec.tiling.rewrites.tails import with_tail

FACTORS = (2, 4, 8, 16, 32, 64, 128, 256)


def _factors(count: ir.Expr, most: int = FACTORS[-1]) -> list[int]:
    known = ir.constant_of(count)
    return [factor for factor in FACTORS if factor <= most and (known is None or factor < 2 * known)]


class CoarsenGrid(Rewrite):
    """Neighbouring blocks become one, whose tiles are larger. They load what they have in common once."""

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        return enumerate(map(_factors, kernel.grid))

    def apply(self, draft: Draft) -> Draft:
        kernel = draft.kernel
        group = Group(kernel, kernel.body, kernel.blocks[self.site], kernel.grid[self.site], self.factor)
        body = merged(with_tail(with_common_control(kernel.body, group), group), group)
        length, unit = ir.as_ceil_div(group.count) or (group.count, 1)
        count = ir.ceil_div(length, unit * self.factor)
        return draft.resized(simplified(with_axis(kernel, self.site, group.merged, count, body)))

    def describe(self, kernel: ir.Kernel) -> str:
        return f"{self.factor} blocks along {axis_name(kernel, self.site)} merged into one"


class CoarsenLoop(Rewrite):
    """Neighbouring iterations of a loop become one. A GEMM that accumulates gets a longer K, in the same order.

    For any other accumulator, each member of the group has a partial result, and those meet after the loop.
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        for site, loop in enumerate(tile_loops(kernel)):
            is_plain = all(fold or is_array(buffer) for buffer, fold in carried(loop).items())
            if is_counted(loop) and is_plain and (factors := cls.factors(loop)):
                yield site, factors

    @staticmethod
    def factors(loop: ir.For) -> list[int]:
        return _factors(loop.stop, 16) if ir.find(loop, ir.Gemm) else []

    def apply(self, draft: Draft) -> Draft:
        kernel, loop = draft.kernel, counted_loop(draft.kernel, self.site)
        folds = plain_accumulators(loop)
        gemms = {tile: found for tile in folds if (found := _gemms_into(tile, loop))}
        partials = [Partial(tile, fold, loop, ir.Scope.FRAGMENT) for tile, fold in folds.items() if tile not in gemms]
        body = tuple(_as_across(op) if any(op in found for found in gemms.values()) else op for op in loop.body)
        body = ir.substitute(body, {partial.tile: partial.own for partial in partials})

        group = Group(kernel, body, loop.var, loop.stop, self.factor, (partial.own for partial in partials))
        regroups = require_apart(body, loop.var, group.facts, written_arrays(body) if loop.independent else ())
        regroups |= any(partial.regroups for partial in partials)
        regroups |= any(
            tile.dtype.is_float and (len(found) > 1 or is_narrow(tile.dtype)) for tile, found in gemms.items()
        )

        others = {access.buffer for access in ir.accesses_in(with_op(kernel, loop).body)}
        body = with_tail(with_common_control(body, group), group, others)
        shorter = loop.replace(var=group.merged, stop=ceil_div(loop.stop, self.factor, group.facts), body=body)
        ops = [*(op for partial in partials for op in partial.start()), shorter]
        for partial in partials:
            result, reduction = across(partial.own, partial.fold, loop.location)
            ops += [*reduction, partial.folded(partial.tile, result.__getitem__)]
        return draft.resized(simplified(with_op(kernel, loop, *merged(tuple(ops), group))), regroups)

    def describe(self, kernel: ir.Kernel) -> str:
        return f"{self.factor} iterations of {loop_name(kernel, self.site)} merged into one"


class VectoriseLoop(CoarsenLoop):
    """The same for a loop with no GEMM. It follows `SplitLoop`, so that its partial results meet before the blocks'."""

    @staticmethod
    def factors(loop: ir.For) -> list[int]:
        return [] if ir.find(loop, ir.Gemm) else _factors(loop.stop)


def _gemms_into(tile: ir.Buffer, loop: ir.For) -> list[ir.Op]:
    """The nests that accumulate into the tile, if all are GEMMs that every iteration runs on the same elements."""
    users = [op for op in loop.body if any(access.buffer is tile for access in op.accesses())]
    are_gemms = all(
        isinstance(op, Nest) and isinstance(op.fold, ir.Gemm) and {*ir.find(op.fold.c.indices, ir.Leaf)} <= {*op.axes}
        for op in users
    )
    return users if are_gemms else []


def _as_across(nest: ir.Op) -> Across:
    assert isinstance(nest, Nest)
    return Across(nest.axes, nest.shape, nest.body, folded=nest.folded, location=nest.location)
