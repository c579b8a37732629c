"""Do a block's work for several neighbouring values of a counter at once, as `vmap` would.

    nest i, j in 64x32:  a[i, j] = x[row * 64 + i, j]       nest i, j in 128x32:  a[i, j] = x[row * 128 + i, j]
    nest i in 32:        b[i] = w[i]                  =>    nest i in 32:         b[i] = w[i]
    nest i in 32:        c[i] = y[row, i]                   nest p, i in 2x32:    c[p, i] = y[row * 2 + p, i]

What ignores the counter is done once. A dimension that the counter extends is widened, and everything else gains one.
Either is right for any nest and any tile, so the choice between them decides only how good the result is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import evaluate
from tilec.analysis.visits import MOST_POINTS, is_arithmetic
from tilec.tiling.nests import Nest, is_array, require
from tilec.tiling.rewrites.dimensions import Dimensions, extended_axes, extends, unwrapped
from tilec.tiling.rewrites.groups import Across, Group
from tilec.tiling.rewrites.partials import is_narrow


def merged(block: ir.Block, group: Group) -> ir.Block:
    """For a block in which only nests vary."""
    return _Merger(block, group).block(block)


class _Merger:
    def __init__(self, block: ir.Block, group: Group) -> None:
        self.group = group
        nests = [nest for nest in ir.find(block, Nest) if group.varies(nest) or isinstance(nest, Across)]
        self.nests, self.dimensions = set(nests), Dimensions(tuple(nests))
        folded = (axis for nest in nests if not isinstance(nest, Across) for axis in nest.folded)
        wanted = (axis for nest in nests for axis in self._wanted(nest))
        self.wide = set(map(self.dimensions.of, wanted)) - set(map(self.dimensions.of, folded))
        self.trails = _runs_along_rows(nests, group.counter)  # a dimension that is gained comes last
        used = {tile for nest in nests for tile in nest.tiles()}
        self.tiles = {tile: self._widened(tile) for tile in used & group.varying}

    def block(self, block: ir.Block) -> ir.Block:
        def visit(op: ir.Op) -> ir.Op:
            if isinstance(op, ir.Alloc) and op.buffer in self.tiles:
                return op.replace(buffer=self.tiles[op.buffer][0])
            if isinstance(op, Nest):
                return self._nest(op) if op in self.nests else op
            return op.map_blocks(self.block)

        return tuple(map(visit, block))

    def _wanted(self, nest: Nest) -> list[ir.Var]:
        """The axes that it would have widened. A GEMM needs the one along which its members can stand side by side."""
        if not isinstance(gemm := nest.fold, ir.Gemm):
            return extended_axes(self.group.counter, nest)
        (m, n, k), left, right = nest.axes, self.group.varies(gemm.a), self.group.varies(gemm.b)
        if isinstance(nest, Across):
            require(left and right, "an operand of a GEMM is the same in every iteration")
            return [k]
        require(not (left and right and is_narrow(gemm.c.dtype)), "its GEMMs would be rounded to 16 bits at every step")
        return [] if left and right else [n if right else m]

    def _widened(self, tile: ir.Buffer) -> tuple[ir.Buffer, int | None]:
        """The new tile, and the dimension of the old one that grew, if any did."""
        for position in self.dimensions.positions(tile, self.wide):
            shape = (size * self.group.factor if at == position else size for at, size in enumerate(tile.shape))
            return tile.replace(shape=tuple(shape)), position
        return tile.replace(shape=self._gained(self.group.factor, [size for size in tile.shape if size > 1])), None

    def _gained(self, new: Any, old: Iterable[Any]) -> tuple[Any, ...]:
        return (*old, new) if self.trails else (new, *old)

    def _nest(self, nest: Nest) -> ir.Op:
        factor, is_gemm, is_across = self.group.factor, isinstance(nest.fold, ir.Gemm), isinstance(nest, Across)
        require(not (nest.fold and self.group.varies(_settings(nest.fold))), "how a fold combines depends on it")
        candidates = self._wanted(nest) if is_gemm else [] if is_across else self.dimensions.axes(nest, self.wide)
        axis = candidates[0] if candidates else ir.Var("part")
        wide = ir.Var(axis.name)
        body = self._body(nest.body, axis, nest.extents.get(axis, 1), wide)
        if candidates:
            axes, folded = ir.substitute((nest.axes, nest.folded), {axis: wide})
            shape = tuple(size * factor if own is axis else size for own, size in nest.extents.items())
        elif is_gemm:  # the members have no operand in common, so they take turns
            return ir.For(wide, ir.const(0), ir.const(factor), ir.const(1), (nest.replace(body=body),))
        else:
            axes, shape = self._gained(wide, nest.axes), self._gained(factor, nest.shape)
            folded = (wide,) if is_across else nest.folded
        marks = {"location": nest.location, "annotations": nest.annotations, "partly_written": nest.partly_written}
        return Nest(axes, shape, body, folded=folded, **marks)  # type: ignore[arg-type]

    def _body(self, body: ir.Block, axis: ir.Var, extent: int, wide: ir.Var) -> ir.Block:
        """With `wide` running through the axis once for each member."""
        group = self.group

        def rule(node: Any) -> Any:
            if isinstance(node, ir.View) and node.buffer in self.tiles:
                return self._element(node, axis, extent, wide)
            if not (isinstance(node, ir.Call) and ir.is_modular(node) and extends(group.counter, axis, extent, node)):
                return node
            counter, within = (ir.cast(var, node.dtype) for var in (group.counter, axis))
            line = Linear.of(node)
            wraps = counter not in line.terms or line.terms.get(within, 0) * extent != line.terms[counter]
            line = unwrapped(node) if wraps else line
            step, merged = line.terms[within], Linear.of(ir.cast(group.merged, node.dtype))
            start = line.without([counter, within]) + merged * (step * extent * group.factor)
            start = Linear.of(ir.call("wrap", start.expr())) if wraps else start
            return (start + Linear.of(ir.cast(wide, node.dtype)) * step).expr()

        return ir.substitute(ir.rewrite(body, rule), {**group.member(wide // extent), axis: wide % extent})

    def _element(self, view: ir.View, axis: ir.Var, extent: int, wide: ir.Var) -> ir.View:
        (tile, position), part, factor = self.tiles[view.buffer], wide // extent, self.group.factor
        require(view.padding is None, "a tile on the chip is read past its end")
        if position is None:
            kept = (index for index, size in zip(view.indices, view.buffer.shape, strict=True) if size > 1)
            return tile[self._gained(part, kept)]
        index, size = view.indices[position], view.buffer.shape[position]
        carries_on = index is axis and extent == size  # as `j // 2` may too, from one member's elements to the next's
        if isinstance(index, ir.Call) and extent * factor <= MOST_POINTS and is_arithmetic(index, {axis}):
            reached = evaluate(index, {axis: np.arange(extent * factor)}).reshape(factor, extent)
            carries_on = (reached == reached[0] + size * np.arange(factor)[:, None]).all()
        index = ir.substitute(index, {axis: wide}) if carries_on else part * size + index
        return tile[(*view.indices[:position], index, *view.indices[position + 1 :])]


def _runs_along_rows(nests: list[Nest], counter: ir.Var) -> bool:
    """Whether most of the elements that these nests move have the next member's beside them, as in `x[i, counter]`."""
    votes = 0
    for nest in nests:
        for view in (access.view for access in nest.accesses() if is_array(access.buffer)):
            last = unwrapped(view.indices[-1]).terms if view.indices else {}
            is_beside = any(last.get(ir.cast(counter, dtype)) == 1 for dtype in (ir.i32, ir.i64))
            votes += math.prod(nest.shape) * (1 if is_beside else -1) * (counter in ir.find(view, ir.Var))
    return votes > 0 and not ir.find(tuple(nests), ir.Gemm)


def _settings(fold: ir.Gemm | ir.Reduce | ir.Scan) -> tuple[Any, ...]:
    """What it has one of for all of its elements."""
    paddings = tuple(view.padding for view in ir.find(fold, ir.View))
    return paddings, fold.accumulate if isinstance(fold, ir.Gemm) else fold.combiner
