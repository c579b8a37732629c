"""Keep merged blocks or iterations within the grid or the loop that was written, which need not cover its arrays.

With `dim=3` blocks of 32 rows merged in twos, the second block has 32 rows that nobody asked for. Where it can be, the
array is *clipped*: the kernel sees it end at row 96, so its bounded views and tensor maps do the rest. What is left is
*predicated*: it either runs for nothing, if that can't show, or stands under a test. An access that the author left
unchecked always does, so that it stays unchecked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.liveness import is_live
from tilec.tiling.nests import Nest, copy_in, fill, holds_nests, is_array, require
from tilec.tiling.rewrites.groups import Across, Group

FARTHEST = 1 << 30  # that a group's index may run on: if it overflows, it is then negative, and still misses
SIZE_ARITHMETIC = ("add", "sub", "mul", "floordiv", "floormod", "div", "min", "max", "cast")  # as the launcher does it


def with_tail(block: ir.Block, group: Group, others: Set[ir.Buffer] = frozenset()) -> ir.Block:
    """The block, made harmless in members beyond the count. `others` are the arrays that the kernel uses elsewhere."""
    if not group.is_ragged:
        return _cleared(block, group)
    clipped = clipped_arrays(block, group, others)
    members, left = ir.Var("members"), ir.call("min", group.count - group.merged * group.factor, group.factor)
    block = Predication(ir.substitute(block, clipped), group.part < members, group, {*clipped.values()}).block
    is_tested = members in ir.find(block, ir.Var)
    return (*[ir.Let(members, ir.cast(left, ir.i32), bounds=(1, group.factor))] * is_tested, *_cleared(block, group))


def _cleared(block: ir.Block, group: Group) -> ir.Block:
    """A tile that only some members write starts as zeros, since the others read it too."""
    ops: list[ir.Op] = []
    for at, op in enumerate(block):
        ops.append(op.map_blocks(lambda inner: _cleared(inner, group)) if holds_nests(op) else op)
        if isinstance(op, ir.Alloc) and op.buffer in group.tested and is_live(block[at + 1 :], op.buffer):
            ops.append(fill(op.buffer, 0, op.location))
    return tuple(ops)


def clipped_arrays(block: ir.Block, group: Group, others: Set[ir.Buffer] = frozenset()) -> dict[ir.Buffer, ir.Buffer]:
    """For each array that every access steps through with the counter, the part that the real members reach."""
    count = group.facts.expand(group.count)
    is_plain = all(call.name in SIZE_ARITHMETIC and call.dtype in (ir.i32, ir.i64) for call in ir.find(count, ir.Call))
    if not (is_plain and group.symbols.issuperset(ir.find(count, ir.Leaf))):
        return {}
    computed = {leaf for op in ir.ops_in(block) if not op.blocks for leaf in op.defined}
    steps: dict[ir.Buffer, set[tuple[int, int] | None]] = defaultdict(set)
    for access in ir.accesses_in(block):
        if is_array(access.buffer) and access.buffer not in others:
            steps[access.buffer].add(_step(access.view, group, computed))
    clipped = {}
    for array, (first, *rest) in steps.items():
        if first and not rest:
            axis, step = first
            end = _least(ir.as_expr(array.shape[axis]), count, step, group)
            clipped[array] = array.replace(shape=(*array.shape[:axis], end, *array.shape[axis + 1 :]))
    return clipped


def _step(view: ir.View, group: Group, computed: Set[ir.Leaf]) -> tuple[int, int] | None:
    """The axis whose index is `counter * step` and less than one more step, and that step."""
    for axis, index in enumerate(view.indices if view.padding is not None else ()):
        line, term = Linear.of(index), ir.cast(group.counter, index.dtype)
        if 0 < (step := line.terms.get(term, 0)) <= FARTHEST // group.factor:
            rest = line.without([term]).expr()
            low, high = group.facts.bounds(rest)
            if 0 <= low <= high < step and not group.varies(rest) and computed.isdisjoint(ir.find(rest, ir.Var)):
                return axis, step
    return None


def _least(extent: ir.Expr, count: ir.Expr, step: int, group: Group) -> int | ir.Expr:
    end = extent
    if ir.as_ceil_div(count) != (extent, step) and (count, step) != (extent, 1):
        natural = count if group.facts.bounds(count)[0] >= 0 else ir.call("max", count, 0)
        end = ir.cast(ir.call("min", ir.cast(extent, ir.i64), ir.cast(natural, ir.i64) * step), extent.dtype)
    return int(end.value) if isinstance(end, ir.Const) else end


class Predication:
    """Makes a block harmless in the members where `active` fails, without a branch around any nest.

    Their accesses to `clipped` arrays miss, and they may leave anything in the block's own tiles and the `spoilt` ones.
    A GEMM across the group gets zeros from them in both operands, as 0 times infinity is not 0. What is common to all
    members is left alone, on the understanding that one of them is active.
    """

    def __init__(
        self,
        block: ir.Block,
        active: ir.Expr,
        group: Group,
        clipped: Set[ir.Buffer] = frozenset(),
        spoilt: Set[ir.Buffer] = frozenset(),
    ) -> None:
        self.active, self.group, self.clipped, self.private = active, group, clipped, ir.defined_in(block) | spoilt
        gemms = [nest.fold for nest in ir.find(block, Across) if isinstance(nest.fold, ir.Gemm)]
        self.zeroed = {view.buffer for gemm in gemms for view in (gemm.a, gemm.b)}
        require(self.zeroed <= self.private, "an operand of a GEMM is not a tile of the loop's own")
        self.may_run_for_none = True  # nothing in it needs an active member
        self.block = self._block(block)

    def _block(self, block: ir.Block) -> ir.Block:
        self.may_run_for_none &= all(isinstance(op, Nest | ir.Alloc) for op in block)
        return tuple(self._nest(op) if isinstance(op, Nest) else op.map_blocks(self._block) for op in block)

    def _nest(self, nest: Nest) -> Nest:
        if isinstance(nest, Across):
            return nest
        if self._may_run_anyway(nest):
            return _unpromised(nest)
        if not self.group.varies(nest):
            self.may_run_for_none = False
            return nest
        require(not nest.fold, "a GEMM, a reduction or a scan would have to stand under a test")
        self.group.tested.update(nest.tiles(written=True))
        selects = [self._as_select(op, nest) for op in _unpromised(nest).body]
        if None not in selects and all(a.view.padding is not None for a in nest.accesses() if is_array(a.buffer)):
            return nest.replace(body=tuple(new for op in selects if op for new in self._gathering_first(op)))
        return nest.replace(body=(ir.If(self.active, nest.body, location=nest.location),))

    def _as_select(self, op: ir.Op, nest: Nest) -> ir.Op | None:
        """Loads under a select can still move as vectors."""
        if isinstance(op, ir.Let):
            return op.replace(value=ir.select(self.active, op.value, ir.const(0, op.var.dtype)))
        if isinstance(op, ir.Store) and not is_array(op.target.buffer) and self._is_in_range(op.target):
            is_private = op.target.buffer in self.private
            if is_private or set(nest.axes) <= set(op.target.indices):
                idle = ir.const(0, op.target.dtype) if is_private else op.target.load()
                return op.replace(value=ir.select(self.active, op.value, idle))
        return None

    def _gathering_first(self, op: ir.Op) -> list[ir.Op]:
        """Unless its index is a load too. Such a load goes ahead of the select, if it may run for nothing."""
        lets: list[ir.Op] = []

        def hoist(node: Any) -> Any:
            reads = [ir.Access(load.source, ir.Mode.READ) for load in ir.find(node, ir.Load)]
            if isinstance(node, ir.Load) and len(reads) > 1 and all(map(self._is_harmless, reads)):
                lets.append(ir.Let(var := ir.Var("gathered", node.dtype), node, location=op.location))
                return var
            return node

        op = ir.rewrite(op, hoist)
        return [*lets, op]

    def _may_run_anyway(self, nest: Nest) -> bool:
        if not self.zeroed.isdisjoint(nest.tiles(written=True)):
            source, _ = copy_in(nest) or (None, None)
            if not (source and source.buffer in self.clipped and source.padding == ir.const(0, source.dtype)):
                return False
        for op in ir.ops_in(nest.body):
            has_open_end = isinstance(op, ir.While) or (isinstance(op, ir.For) and not self._is_fixed(op.operands))
            if op.observable or has_open_end:
                return False
        return all(map(self._is_harmless, nest.accesses()))

    def _is_harmless(self, access: ir.Access) -> bool:
        if is_array(access.buffer):
            is_constant = access.view.padding is not None and access.buffer.memory not in self.group.written
            return is_constant or access.buffer in self.clipped
        return (access.buffer in self.private or not access.writes) and self._is_in_range(access.view)

    def _is_fixed(self, tree: Any) -> bool:
        return self.group.symbols.issuperset(ir.find(tree, ir.Leaf))

    def _is_in_range(self, element: ir.View) -> bool:
        """Whatever the nest reads, and whichever of its own tests hold."""
        bounds = zip(map(self.group.facts.bounds, element.indices), element.buffer.shape, strict=True)
        is_counted = self.group.counters.issuperset(ir.find(element.indices, ir.Leaf))
        return is_counted and all(low >= 0 and high < size for (low, high), size in bounds)


def _unpromised(nest: Nest) -> Nest:
    """The bounds that come with a variable hold only for real members."""

    def plain(op: ir.Op) -> ir.Op:
        return op.replace(bounds=None) if isinstance(op, ir.Let) and op.bounds else op

    return nest.replace(body=ir.rewrite_ops(nest.body, plain))
