"""Do a block's work for several neighbouring values of a counter at once, as `vmap` would.

                                                    nest i, j in 128x32:  a[i, j] = x[row * 128 + i, j]
    nest i, j in 64x32:  a[i, j] = x[row * 64 + i, j]       nest i in 32:  b[i] = w[i]
    nest i in 32:        b[i] = w[i]                  =>    nest s, i in 2x32:  c[s, i] = y[row * 2 + s, i]
    nest i in 32:        c[i] = y[row, i]

What ignores the counter is done once. A dimension that the counter extends is widened, and everything else gains one.
Either is right for any nest and any tile, so the choice between them decides only how good the result is.
"""

from __future__ import annotations

from collections.abc import Hashable, Set
from typing import Any

import numpy as np

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import evaluate
from tilec.tiling.nests import Nest, is_array, require
from tilec.tiling.rewrites.dimensions import Dimensions, Member, extended_axes, extends
from tilec.tiling.rewrites.tails import Predication

LONGEST_INLINED = 60  # nodes


def varying_in(block: ir.Block, counter: ir.Var, accumulators: Set[ir.Buffer] = frozenset()) -> set[ir.Leaf]:
    """The variables and tiles that differ from one value of the counter to the next."""
    varying: set[ir.Leaf] = {counter}

    def spread(ops: ir.Block, forced: bool) -> None:
        for op in ops:
            is_whole = isinstance(op, Nest) or not ir.find(op, Nest)
            if varies := forced or _varies(op if is_whole else op.operands, varying):
                written = (access.buffer for access in op.accesses() if access.writes and is_whole)
                varying.update(
                    () if isinstance(op, Nest) else op.defined,
                    (b for b in written if not is_array(b) and b not in accumulators),
                )
            for inner in () if is_whole else op.blocks:
                spread(inner, varies)

    known = 0
    while known < (known := len(varying)):
        spread(block, False)
    return varying


def _varies(tree: Any, varying: Set[ir.Leaf]) -> bool:
    if isinstance(tree, ir.Op) and _as_nest(tree).has_effects:
        return True
    return not varying.isdisjoint(ir.find(tree, ir.Leaf))


def _as_nest(op: ir.Op) -> Nest:
    return op if isinstance(op, Nest) else Nest((), (), (op,), location=op.location)


def only_nests_vary(block: ir.Block, counter: ir.Var, written: Set[Hashable]) -> ir.Block:
    """Turn the scalar code that depends on the counter into nests of one point, and its branches into predicates."""
    varying = varying_in(block, counter)
    values: dict[Any, Any] = {}

    def visit(ops: ir.Block) -> list[ir.Op]:
        result: list[ir.Op] = []
        for original in ops:
            holds_nests = not isinstance(original, Nest) and bool(ir.find(original, Nest))
            varies = _varies(original.operands if holds_nests else original, varying)
            if isinstance(original, ir.Alloc) and varies and original.buffer.scope is ir.Scope.LOCAL:
                values[original.buffer] = original.buffer.replace(scope=ir.Scope.FRAGMENT)
            match op := ir.substitute(original, values):
                case ir.Let(var, value) if varies:
                    result += define(var, value, op)
                case ir.If(condition, then, otherwise) if varies and holds_nests:
                    result += define(taken := ir.Var("taken", ir.boolean), condition, op)
                    for branch, active in ((then, values[taken]), (otherwise, ir.call("not", values[taken]))):
                        result += Predication(tuple(visit(branch)), active, written).block
                case _ if holds_nests:
                    require(not varies, "the number of iterations of a loop depends on it")
                    result.append(op.map_blocks(visit))
                case _:
                    result.append(_as_nest(op) if varies and not isinstance(op, ir.Alloc) else op)
        return result

    def define(var: ir.Var, value: ir.Expr, origin: ir.Op) -> list[ir.Op]:
        sources = [load.source.buffer for load in ir.find(value, ir.Load)]
        if value.length <= LONGEST_INLINED and all(is_array(b) and b.memory not in written for b in sources):
            values[var] = value
            return []
        kept = ir.Buffer(var.name, var.dtype, (), ir.Scope.FRAGMENT, origin.location)
        values[var] = kept[()].load()
        return [ir.Alloc(kept), _as_nest(ir.Store(kept[()], value, location=origin.location))]

    return tuple(visit(block))


class Merger:
    """`merged` counts the groups of `factor` values. GEMMs into the `accumulators` take a group as a longer K."""

    def __init__(
        self, block: ir.Block, counter: ir.Var, factor: int, accumulators: Set[ir.Buffer] = frozenset()
    ) -> None:
        self.counter, self.factor, self.merged = counter, factor, ir.Var(counter.name, counter.dtype)
        self.varying, self.accumulators = varying_in(block, counter, accumulators), accumulators
        self.nests = [nest for nest in ir.find(block, Nest) if _varies(nest, self.varying) or self._accumulates(nest)]
        self.dimensions = Dimensions(tuple(self.nests))
        folded = {
            self.dimensions.of(axis) for nest in self.nests if not self._accumulates(nest) for axis in nest.folded
        }
        self.wide: Set[Member] = {
            self.dimensions.of(axis) for nest in self.nests for axis in self._seeds(nest)
        } - folded
        allocated = (op.buffer for op in ir.find(block, ir.Alloc))
        used = {tile for nest in self.nests for tile in nest.tiles()}
        self.tiles = {tile: self._widened(tile) for tile in allocated if tile in self.varying and tile in used}
        self.block = self._block(block)

    def _accumulates(self, nest: Nest) -> bool:
        return isinstance(nest.fold, ir.Gemm) and nest.fold.c.buffer in self.accumulators

    def _seeds(self, nest: Nest) -> list[ir.Var]:
        if not isinstance(gemm := nest.fold, ir.Gemm):
            return extended_axes(self.counter, nest)
        m, n, k = nest.axes
        left, right = (_varies(view, self.varying) for view in (gemm.a, gemm.b))
        require(not _varies(gemm.accumulate, self.varying), "whether a GEMM accumulates depends on it")
        if self._accumulates(nest):
            require(left and right, "an operand of a GEMM is the same in every iteration")
            return [k]
        require(not (left and right), "both operands of a GEMM depend on it")
        return [n if right else m]

    def _widened(self, tile: ir.Buffer) -> tuple[ir.Buffer, int | None]:
        """The new tile, and the dimension of the old one that grew, if any did."""
        for position in self.dimensions.positions(tile, self.wide):
            shape = (extent * self.factor if at == position else extent for at, extent in enumerate(tile.shape))
            return tile.replace(shape=tuple(shape)), position
        return tile.replace(shape=(self.factor, *(extent for extent in tile.shape if extent > 1))), None

    def _block(self, block: ir.Block) -> ir.Block:
        def visit(op: ir.Op) -> ir.Op:
            if isinstance(op, ir.Alloc) and op.buffer in self.tiles:
                return op.replace(buffer=self.tiles[op.buffer][0])
            if isinstance(op, Nest):
                return self._nest(op) if op in self.nests else op
            return op.map_blocks(self._block)

        return tuple(map(visit, block))

    def _nest(self, nest: Nest) -> Nest:
        candidates = self._seeds(nest) if isinstance(nest.fold, ir.Gemm) else self.dimensions.axes(nest, self.wide)
        axis, extent = (candidates[0], nest.extents[candidates[0]]) if candidates else (ir.Var(), 1)
        wide = ir.Var(axis.name or "part")
        part = wide // extent

        def rule(node: Any) -> Any:
            if isinstance(node, ir.View) and node.buffer in self.tiles:
                return self._element(node, axis, extent, wide)
            if isinstance(node, ir.Call) and ir.is_modular(node) and extends(self.counter, axis, extent, node):
                old, new = (
                    Linear.of(ir.cast(counter, node.dtype)) * size + Linear.of(ir.cast(within, node.dtype))
                    for counter, size, within in (
                        (self.counter, extent, axis),
                        (self.merged, extent * self.factor, wide),
                    )
                )
                return (Linear.of(node) + (new - old) * Linear.of(node).terms[ir.cast(axis, node.dtype)]).expr()
            return node

        values = {self.counter: self.merged * self.factor + ir.cast(part, self.counter.dtype), axis: wide % extent}
        body = ir.substitute(ir.rewrite(nest.body, rule), values)
        if not candidates:
            return nest.replace(axes=(wide, *nest.axes), shape=(self.factor, *nest.shape), body=body)
        axes, folded = ir.substitute((nest.axes, nest.folded), {axis: wide})
        shape = tuple(size * self.factor if own is axis else size for own, size in nest.extents.items())
        return nest.replace(axes=axes, shape=shape, folded=folded, body=body)

    def _element(self, view: ir.View, axis: ir.Var, extent: int, wide: ir.Var) -> ir.View:
        (tile, position), part = self.tiles[view.buffer], wide // extent
        require(view.padding is None, "a tile on the chip is read past its end")
        if position is None:
            kept = (index for index, size in zip(view.indices, view.buffer.shape, strict=True) if size > 1)
            return tile[(part, *kept)]
        index, size = view.indices[position], view.buffer.shape[position]
        if set(ir.find(index, ir.Leaf)) == {axis}:  # such as `j // 2`, which may just carry on
            reached = evaluate(index, {axis: np.arange(extent * self.factor)}).reshape(self.factor, extent)
            carries_on = (reached == reached[0] + size * np.arange(self.factor)[:, None]).all()
            index = ir.substitute(index, {axis: wide}) if carries_on else part * size + index
        else:
            index = part * size + index
        return tile[(*view.indices[:position], index, *view.indices[position + 1 :])]
