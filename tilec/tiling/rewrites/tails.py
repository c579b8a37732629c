"""Keep merged blocks or iterations within the grid or the loop that was written, which need not cover its arrays.

With `dim=3` blocks of 32 rows merged in twos, the second block has 32 rows that nobody asked for. Where it can be, the
array is *clipped*: the kernel sees it end at row 96, so its bounded views and tensor maps do the rest. What is left is
*predicated*: it either runs for nothing, if that can't show, or stands under a test.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import Nest, copy_in, is_array, require


def clipped_arrays(kernel: ir.Kernel, counter: ir.Var, count: ir.Expr, facts: Facts) -> dict[ir.Buffer, ir.Buffer]:
    """For each array that every access steps through with the counter, the part that its first `count` values reach."""
    if not (ir.defined_in(kernel.body) | set(kernel.blocks)).isdisjoint(ir.find(count, ir.Leaf)) or ir.find(
        count, ir.Load
    ):
        return {}
    steps: dict[ir.Buffer, set[tuple[int, int] | None]] = defaultdict(set)
    for access in ir.accesses_in(kernel.body):
        if is_array(access.buffer):
            steps[access.buffer].add(_step(access.view, counter, facts))
    clipped = {}
    for array, (first, *others) in steps.items():
        if first and not others:
            axis, step = first
            end = _least(ir.as_expr(array.shape[axis]), count, step)
            clipped[array] = array.replace(shape=(*array.shape[:axis], end, *array.shape[axis + 1 :]))
    return clipped


def _step(view: ir.View, counter: ir.Var, facts: Facts) -> tuple[int, int] | None:
    """The axis whose index is `counter * step` and less than one more step, and that step."""
    for axis, index in enumerate(view.indices):
        line, term = Linear.of(index), ir.cast(counter, index.dtype)
        if (step := line.terms.get(term, 0)) > 0:
            rest = (line - Linear.of(term) * step).expr()
            low, high = facts.bounds(rest)
            if 0 <= low <= high < step and counter not in ir.find(rest, ir.Var):
                return axis, step
    return None


def _least(extent: ir.Expr, count: ir.Expr, step: int) -> int | ir.Expr:
    if ir.as_ceil_div(count) == (extent, step):
        return extent
    end = ir.cast(ir.call("min", ir.cast(extent, ir.i64), ir.cast(count, ir.i64) * step), extent.dtype)
    return int(end.value) if isinstance(end, ir.Const) else end


def with_clipped(block: ir.Block, clipped: dict[ir.Buffer, ir.Buffer]) -> ir.Block:
    def clip(node: Any) -> Any:
        return (
            _bounded(node.replace(buffer=clipped[node.buffer]))
            if isinstance(node, ir.View) and node.buffer in clipped
            else node
        )

    return ir.rewrite(block, clip)


def _bounded(view: ir.View) -> ir.View:
    return view if view.padding is not None else view.replace(padding=ir.const(0, view.dtype))


class Predication:
    """Makes a block harmless where `active` fails, without a branch around any nest.

    It ignores accesses to `clipped` arrays, which miss them just then. The tiles in `zeroed` are to hold zeros then.
    """

    def __init__(
        self,
        block: ir.Block,
        active: ir.Expr,
        written: Set[Any],
        clipped: Set[ir.Buffer] = frozenset(),
        zeroed: Set[ir.Buffer] = frozenset(),
    ) -> None:
        self.active, self.written, self.clipped, self.zeroed = active, written, clipped, zeroed
        self.private = ir.defined_in(block)
        self.block = self._block(block)

    def _block(self, block: ir.Block) -> ir.Block:
        return tuple(self._nest(op) if isinstance(op, Nest) else op.map_blocks(self._block) for op in block)

    def _nest(self, nest: Nest) -> Nest:
        if isinstance(gemm := nest.fold, ir.Gemm) and {gemm.a.buffer, gemm.b.buffer} <= self.zeroed:
            return nest
        if self._may_run_anyway(nest):
            return ir.rewrite(nest, lambda n: _bounded(n) if isinstance(n, ir.View) and is_array(n.buffer) else n)
        require(not nest.fold, "a GEMM, a reduction or a scan would have to stand under a test")
        stores = [op for op in nest.body if isinstance(op, ir.Store) and op.target.buffer in self.private]
        direct = [op.target for op in stores if op.target.buffer in nest.tiles() and self._is_fixed(op.target, nest)]
        writes = [access.view for access in nest.accesses() if access.writes and access.buffer in self.zeroed]
        require(set(writes) <= set(direct), "an operand of a GEMM is filled under a test")
        zeros = tuple(ir.Store(target, ir.const(0, target.dtype), location=nest.location) for target in direct)
        return nest.replace(body=(ir.If(self.active, nest.body, zeros, location=nest.location),))

    def _may_run_anyway(self, nest: Nest) -> bool:
        if not self.zeroed.isdisjoint(nest.tiles(written=True)):
            source, _ = copy_in(nest) or (None, None)
            return source is not None and source.buffer in self.clipped and source.padding == ir.const(0, source.dtype)
        for op in ir.ops_in(nest.body):
            has_open_end = isinstance(op, ir.While) or (isinstance(op, ir.For) and ir.find(op.operands, ir.Leaf))
            if op.observable or has_open_end:
                return False
        return all(self._is_harmless(access, nest) for access in nest.accesses())

    def _is_harmless(self, access: ir.Access, nest: Nest) -> bool:
        if is_array(access.buffer):
            return access.buffer in self.clipped or access.buffer.memory not in self.written
        return (access.buffer in self.private or not access.writes) and self._is_fixed(access.view, nest)

    @staticmethod
    def _is_fixed(element: ir.View, nest: Nest) -> bool:
        """Whether its indices are in range whatever the nest reads."""
        counters = {*nest.axes, *(loop.var for loop in ir.find(nest.body, ir.For))}
        return counters.issuperset(ir.find(element.indices, ir.Leaf))
