"""Serial loops over independent elements are parallel loops."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from tilec import ir
from tilec.analysis.accesses import Pattern, outside
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.analysis.linear import Linear
from tilec.analysis.liveness import fold_of
from tilec.analysis.ranges import Facts
from tilec.analysis.uniformity import Uniformity
from tilec.canonicalize.conditions import known_in
from tilec.canonicalize.distribution import counts_up, distributed, hoisted, inner_loops

LONGEST_INNER_SUM = 1024  # iterations. A longer one may be worth splitting over blocks.
MOST_PER_THREAD = 128  # iterations of a loop that this makes. Longer ones are for the tiler to cut up.


def raise_serial_loops(kernel: ir.Kernel) -> ir.Kernel:
    """One that every thread repeats is dealt out. One in a parallel loop, or round a small one, becomes an axis of it.

    for j in range(64): s[j] = x[j]                     parallel j in 64: s[j] = x[j]
    parallel i in 128                           =>      parallel i, j in 128x8: y[i, j] = s[j]
      for j in range(8): y[i, j] = s[j]
    for k in range(n)                                   parallel i in 128
      parallel i in 128: t[i] += x[i, k]                  for k in range(n): t[i] += x[i, k]

    A sum only changes places, since it is for the tiler to regroup: along rows it goes inside, for `SpreadLoops`, and
    a long one down columns goes outside, where it can also be split over blocks.
    """
    if not ir.find(kernel.body, ir.For):
        return kernel
    raiser = _Raiser(kernel)
    return kernel.with_body(raiser.block(kernel.body))


def is_independent(loop: ir.For, facts: Facts, apart_from: Collection[ir.Buffer] = ()) -> bool:
    """Whether no iteration accesses what another writes."""
    is_plain = not any(op.observable or isinstance(op, ir.While) for op in ir.ops_in(loop.body))
    return is_plain and _keeps_apart(loop, [loop.var], facts, apart_from)


def _keeps_apart(loop: ir.For, axes: Collection[ir.Var], facts: Facts, apart_from: Collection[ir.Buffer] = ()) -> bool:
    """Whether executions that differ in any of the axes never share an element that one of them writes."""
    counters = ir.find(tuple(var for op in ir.ops_in((loop,)) if op.blocks for var in op.defined), ir.Var)
    own, accesses, same = ir.defined_in(loop.body), loop.accesses(), outside((loop,))
    for buffer in {access.buffer for access in accesses if access.writes} - own - {*apart_from}:
        views = [access.view for access in accesses if access.buffer.memory == buffer.memory]
        if buffer.absolute or any(view.buffer is not buffer for view in views):
            return False
        pattern = Pattern.of((facts.simplify_view(facts.expand(view)) for view in views), facts)
        used = [var for var in counters if var in axes or var in ir.find(facts.expand(tuple(views)), ir.Var)]
        if not (pattern.tells_apart(used, same).issuperset(axes) or pattern.is_injective(used, same)):
            return False
    return True


def trip_count(loop: ir.For) -> ir.Expr:
    """Of a loop that counts up. It may be negative."""
    if (loop.start, loop.step) == (ir.const(0), ir.const(1)):
        return loop.stop
    return (ir.call("max", loop.stop, loop.start) - loop.start - 1) // loop.step + 1


def trips(loop: ir.For) -> int:
    """0 unless it is known."""
    return max(0, int(ir.constant_of(trip_count(loop)) or 0))


def moves_memory(loop: ir.For) -> bool:
    return loop.var in ir.find(_views(loop, ir.Scope.GLOBAL, ir.Scope.SHARED, ir.Scope.FRAGMENT), ir.Var)


def runs_along_rows(loop: ir.Parallel, inner: ir.For) -> bool:
    """Whether the inner loop's iterations are nearer to each other in memory than the parallel ones are."""
    for view in _views(inner, ir.Scope.GLOBAL, ir.Scope.SHARED):
        if inner.var in ir.find(view.indices[-1:], ir.Var):
            steps = Linear.of(view.indices[-1]).terms
            return 1 not in map(steps.get, loop.axes)
    return False


def with_axis(loop: ir.Parallel, inner: ir.For, axis: ir.Var, extent: int) -> dict[ir.Var, int]:
    """The extents once an axis stands for the inner loop."""
    extents = dict(zip(loop.axes, loop.shape, strict=True))
    return extents | {axis: extent} if runs_along_rows(loop, inner) else {axis: extent} | extents


def _is_long_column_sum(loop: ir.Parallel, inner: ir.For) -> bool:
    """Whether it only accumulates in registers, from rows that the parallel loop already reads side by side."""
    own = ir.defined_in(inner.body)
    writes = [
        (op, a.buffer) for op in ir.ops_in(inner.body) for a in op.own_accesses() if a.writes and a.buffer not in own
    ]
    are_sums = all(buffer.scope in (ir.Scope.LOCAL, ir.Scope.FRAGMENT) and fold_of(op, buffer) for op, buffer in writes)
    is_long = not isinstance(trip_count(inner), ir.Const) or trips(inner) > LONGEST_INNER_SUM
    rows = (Linear.of(view.indices[-1]).terms for view in _views(inner, ir.Scope.GLOBAL) if view.indices)
    is_coalesced = any(steps.get(axis) == 1 for steps in rows for axis in loop.axes)
    return are_sums and is_long and is_coalesced and not runs_along_rows(loop, inner)


class _Raiser:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.known, self.threads = known_in(kernel), max(kernel.block_dim, 128)
        self.facts, self.varying = self.known.facts, Uniformity(kernel.body).varying

    def block(self, block: ir.Block) -> list[ir.Op]:
        return [new for op in block for new in self._op(op)]

    def _op(self, op: ir.Op) -> list[ir.Op]:
        if isinstance(op, ir.Parallel):
            return self._absorbed(op) if op.layout is None else [op]
        if op.collective or self._varies(op.operands):
            return [op]
        if isinstance(op, ir.For) and counts_up(op):
            if not ir.find(op, ir.Parallel) and self._is_repeated_map(plain := self.known.inlined(op)):
                return self._dealt_out(plain)
            op = op.map_blocks(self.block)
            return self._round_parallel(op)
        return [op.map_blocks(self.block)]

    def _varies(self, tree: Any) -> bool:
        return not self.varying.isdisjoint(set(ir.find(tree, ir.Leaf)) - ir.defined_in(tuple(ir.find(tree, ir.Op))))

    def _is_repeated_map(self, loop: ir.For) -> bool:
        """Every thread does the same, and it is as good done once."""
        if self._varies(loop) or any(op.collective or isinstance(op, ir.Atomic) for op in ir.ops_in(loop.body)):
            return False
        own = ir.defined_in(loop.body)
        written = {access.buffer for access in loop.accesses() if access.writes} - own
        read = {access.buffer.memory for access in loop.accesses() if access.reads}
        is_idempotent = all(buffer.scope is not ir.Scope.LOCAL and buffer.memory not in read for buffer in written)
        return is_idempotent and moves_memory(loop) and is_independent(loop, self.facts)

    def _dealt_out(self, loop: ir.For) -> list[ir.Op]:
        build = ir.Builder(loop.location)
        with build.parallel([trip_count(loop)], [loop.var.name]) as (axis,):
            build.emit(*ir.substitute(loop.body, {loop.var: loop.start + axis * loop.step}))
        ops = build.finish()
        self.facts.learn(ops)
        return self.block(ops) if trips(loop) else list(ops)

    def _round_parallel(self, loop: ir.For) -> list[ir.Op]:
        """The two change places, if the parallel loop is too small to give its threads whole vectors."""
        match self.known.inlined(loop).body if len(ir.find(loop, ir.Parallel)) == 1 else ():
            case (ir.Parallel(layout=None) as inner,) if self._is_small(inner) and not loop.independent:
                plain, fragments = loop.replace(body=(inner,)), _views(inner, ir.Scope.FRAGMENT)
                is_plain = not any(op.observable or isinstance(op, ir.While | ir.For) for op in ir.ops_in(inner.body))
                is_plain &= not ir.find(loop.operands, ir.Load) and moves_memory(plain)
                in_registers = loop.var not in ir.find(fragments, ir.Var) or 0 < trips(loop) <= MOST_PER_THREAD
                sunk = loop.replace(body=inner.body)
                is_plain &= in_registers and not _is_long_column_sum(inner, sunk)
                if is_plain and _keeps_apart(plain, inner.axes, self.facts):
                    return self._absorbed(inner.replace(body=(sunk,)))
        return [loop]

    def _is_small(self, loop: ir.Parallel) -> bool:
        sizes = [view.dtype.size for view in _views(loop, ir.Scope.GLOBAL)]
        return bool(sizes) and math.prod(loop.shape) * min(sizes) < self.threads * VECTOR_BYTES

    def _absorbed(self, loop: ir.Parallel) -> list[ir.Op]:
        plain = inlined = self.known.inlined(loop) if ir.find(loop, ir.For) else loop
        plain = plain.replace(body=body) if (body := ir.rewrite_ops(plain.body, self._in_step)) != plain.body else plain
        loop = loop if plain is inlined else plain
        room = MOST_PER_THREAD * self.threads // math.prod(plain.shape)
        maps = tuple(op for op in inner_loops(plain) if 0 < trips(op) <= room and is_independent(op, self.facts))
        if not any(map(moves_memory, maps)):
            sums = [op for op in inner_loops(plain) if _is_long_column_sum(plain, op)]
            return distributed(plain, sums, hoisted) if sums else [loop]
        # A local array becomes a fragment, so every loop that goes through it must become parallel.
        arrays = {view.buffer for op in maps for view in _views(op, ir.Scope.LOCAL) if view.buffer.size > 1}
        left = ir.rewrite_ops(plain.body, lambda op: [] if op in maps else op)
        is_shared_out = arrays.isdisjoint(access.buffer for access in ir.accesses_in(left))
        return distributed(plain, maps, self._with_axis) if is_shared_out else [loop]

    def _in_step(self, op: Any) -> Any:
        """`for j in range(t, n, 256)` counts alike in every iteration as `j = k * 256 + t`, under a guard."""
        if not isinstance(op, ir.For) or isinstance(op.start, ir.Const) or ir.find(op.operands, ir.Load):
            return op
        (low, high), step = self.facts.bounds(op.start), ir.constant_of(op.step) or 0
        if op.var.dtype is not ir.i32 or not 0 <= low <= high < step or not self.known.is_fixed(op.stop):
            return op
        count = ir.Var(op.var.name)
        body = ir.substitute(op.body, {op.var: count * step + op.start})
        guarded = ir.If(op.start < op.stop - count * step, body, location=op.location)
        stop = self.facts.simplify((ir.call("max", op.stop, 0) - 1) // step + 1)
        self.facts.learn(
            (new := op.replace(var=count, start=ir.const(0), stop=stop, step=ir.const(1), body=(guarded,)),)
        )
        return new

    def _with_axis(self, loop: ir.Parallel, inner: ir.For) -> list[ir.Op]:
        axis = ir.Var(inner.var.name)
        body = ir.substitute(inner.body, {inner.var: inner.start + axis * inner.step})
        extents = with_axis(loop, inner, axis, trips(inner))
        wider = loop.replace(axes=tuple(extents), shape=tuple(extents.values()), body=body)
        self.facts.learn((wider,))
        return self._absorbed(wider)


def _views(op: ir.Op, *scopes: ir.Scope) -> tuple[ir.View, ...]:
    return tuple(access.view for access in op.accesses() if access.buffer.scope in scopes)
