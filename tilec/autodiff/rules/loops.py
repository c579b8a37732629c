"""The adjoint of a loop: its passes, last first, each replayed from the state that it started with and then undone.

Most loops need no state for that. A sum's gradient is the same whatever had been summed so far. Where one does, as a
running product does, the passes are taken in rounds of as many states as fit in a small history:

    for round in reversed(rounds):
        state = entry
        for turn before the round:          body
        for turn in the round:              history[turn] = state; body
        for turn in reversed(the round):    state = history[turn]; body and back

A short loop is one round, and replays nothing. If the state is too large for any history, each round is one pass.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from tilec import ir
from tilec.autodiff.effects import free_leaves, inner_leaves, is_local, is_tile, written_by
from tilec.autodiff.prune import is_whole, prune
from tilec.autodiff.replay import replay
from tilec.autodiff.sweep import Later, Step, Sweep

LONGEST_HISTORY = 64  # passes
SHARED_HISTORY_BYTES = 16 * 1024  # for the block
LOCAL_HISTORY_BYTES = 512  # for each thread


def replay_and_count(sweep: Sweep, op: ir.While, later: Later) -> Step:
    """A while loop is undone as the counted loop that does the same."""
    build, copies = sweep.build, sweep.save_reads(op, later)
    count = build.variable("passes", ir.const(0))
    (copy,) = ir.clone(replay((op,)))
    build.emit(copy.map_blocks(lambda body: (*body, ir.Store(count, count.load() + 1, location=op.location))))
    passes, turn = build.let(count.load(), "passes"), ir.Var("turn")
    if sweep.diverges(op):
        sweep.uniformity.varying.update(ir.find((passes, turn), ir.Leaf))
    counted = ir.For(turn, ir.const(0), passes, ir.const(1), op.body, location=op.location)
    return sweep.using(copies, lambda: reverse_for(sweep, counted))


def reverse_for(sweep: Sweep, op: ir.For) -> None:
    build = sweep.build
    if sweep.gradients.owned is None and sweep.diverges(op) and _shares_elements(op, sweep.gradients.kernel.block_dim):
        op = _with_common_passes(sweep, op)
    with sweep.within(op):
        with build.collect() as ops:
            sweep.both_ways(op.body)
        undo, carried = tuple(ops), written_by(op.body)
        written = {access.buffer for access in ir.accesses_in(undo) if access.writes}
        gradients = written - inner_leaves(undo) - set(carried)
        undo, live = prune(undo, gradients)
        undo = _hoist_conversions(sweep, undo, carried, op.var)
        needed = [buffer for buffer in carried if buffer in live]
        loop = _Loop(sweep, op, undo)
        if needed:
            loop.in_rounds(carried, needed)
        else:
            hints = {name: value for name, value in op.annotations.items() if name in ("unroll", "num_stages")}
            with loop.last_first(loop.zero, loop.passes, **hints):
                pass


def _shares_elements(op: ir.For, threads: int) -> bool:
    """Whether one thread's pass may see what another's earlier pass left in a tile."""
    if any(inner.collective and not isinstance(inner, ir.Barrier) for inner in ir.ops_in(op.body)):
        return False  # all threads make the same passes
    is_strided = op.start is ir.THREAD and ir.constant_of(op.step) == threads
    for tile in filter(is_tile, written_by(op.body)):
        views = [access.view for access in ir.accesses_in(op.body) if access.buffer is tile]
        axes = (set(indices) for indices in zip(*(view.indices for view in views), strict=True))
        if not any(indices == {ir.THREAD} or (is_strided and indices == {op.var}) for indices in axes):
            return True
    return False


def _with_common_passes(sweep: Sweep, op: ir.For) -> ir.For:
    """Threads start a loop together and end it apart, so in reverse those with fewer passes must wait at first."""
    build, loop = sweep.build, _Loop(sweep, op, ())
    most = build.alloc("most_passes", loop.zero.dtype, (), ir.Scope.SHARED)[()]
    build.store(most, 0)
    build.atomic("max", most, loop.passes)
    turn = ir.Var("turn", loop.zero.dtype)
    sweep.uniformity.varying.update(ir.find(loop.passes, ir.Leaf))
    own_pass = ir.If(turn < loop.passes, (loop.position(turn), *op.body), location=op.location)
    stop, step = build.let(most.load()), ir.const(1, turn.dtype)
    return ir.For(turn, loop.zero, stop, step, (own_pass,), location=op.location)


class _Loop:
    def __init__(self, sweep: Sweep, op: ir.For, undo: ir.Block) -> None:
        self.sweep, self.build, self.op, self.undo = sweep, sweep.build, op, undo
        self.start, self.step, stop = (ir.cast(bound, _counter_type(op)) for bound in (op.start, op.step, op.stop))
        direction = ir.select(self.step > 0, ir.const(1, stop.dtype), -1)
        passes = ir.ceil_div((stop - self.start) * direction, self.step * direction)
        self.passes = self.build.let(ir.call("max", passes, 0), "passes")
        self.zero = ir.const(0, stop.dtype)

    def in_rounds(self, carried: list[ir.Buffer], needed: list[ir.Buffer]) -> None:
        build, length = self.build, _history_length(needed)
        known = ir.constant_of(self.passes)
        if known is not None and known <= length:
            self.round(needed, self.zero, self.passes, known)
            return
        entries = {buffer: self.sweep.copy_of(buffer) for buffer in carried}
        rounds = build.let(ir.ceil_div(self.passes, length), "rounds")
        with build.loop(rounds, "round") as done:
            first = build.let((rounds - 1 - done) * length, "first")
            for buffer, entry in entries.items():
                self.sweep.transfer(buffer.whole(), entry.whole())
            with self.in_order(self.zero, first):
                pass
            self.round(needed, first, build.let(ir.call("min", first + length, self.passes), "end"), length)

    def round(self, needed: list[ir.Buffer], first: ir.Expr, end: ir.Expr, length: int) -> None:
        """Undo up to `length` passes, given the state before the first of them."""
        histories = {buffer: self.history(buffer, length) for buffer in needed if length > 1}
        if histories:
            with self.in_order(first, end) as turn:
                for buffer, history in histories.items():
                    self.sweep.transfer(history[turn - first], buffer.whole())
        with self.last_first(first, end) as turn:
            for buffer, history in histories.items():
                self.sweep.transfer(buffer.whole(), history[turn - first])

    def history(self, buffer: ir.Buffer, length: int) -> ir.View:
        scope = ir.Scope.LOCAL if is_local(buffer) else ir.Scope.SHARED
        return self.build.alloc(buffer.name, buffer.dtype, (length, *buffer.shape), scope).whole()

    @contextmanager
    def in_order(self, first: ir.Expr, end: ir.Expr) -> Iterator[ir.Expr]:
        """Replay these passes, each after what the caller emits."""
        with self.build.loop(end, "turn", start=first) as turn:
            yield turn
            self.build.emit(*ir.clone((self.position(turn), *replay(self.op.body))))

    @contextmanager
    def last_first(self, first: ir.Expr, end: ir.Expr, **hints: Any) -> Iterator[ir.Expr]:
        """Undo these passes, each after what the caller emits."""
        with self.build.loop(end - first, "undone", **hints) as undone:
            turn = self.build.let(end - 1 - undone)
            yield turn
            self.build.emit(self.position(turn), *self.undo)

    def position(self, turn: ir.Expr) -> ir.Let:
        return ir.Let(self.op.var, ir.cast(self.start + turn * self.step, self.op.var.dtype))


def _hoist_conversions(sweep: Sweep, body: ir.Block, carried: list[ir.Buffer], counter: ir.Var) -> ir.Block:
    """Emit now what every pass would convert alike, such as a product's gradient, and return the rest."""
    writes = Counter(access.buffer for access in ir.accesses_in(body) if access.writes)
    inner = ir.defined_in(body)
    converted = (sweep.conversions & inner) | {
        alloc.buffer
        for alloc, copy in pairwise(body)
        if isinstance(alloc, ir.Alloc) and isinstance(copy, ir.Copy) and copy.dst == alloc.buffer.whole()
        if is_tile(copy.src.buffer) and is_whole(copy.src) and copy.src.dtype is not copy.dst.dtype
        if writes[alloc.buffer] == 1 and copy.src.buffer not in inner
    }
    changing: set[ir.Leaf] = {*inner, *writes, *carried, counter}
    steady: set[ir.Leaf] = set()
    hoisted = []
    for op in body:
        made = {*written_by((op,)), *(() if op.blocks else op.defined)}
        is_alike = all(leaf in made | steady or leaf not in changing for leaf in free_leaves((op,)))
        if made and made <= converted and is_alike and not isinstance(op, ir.Alloc | ir.For):
            steady |= made
            hoisted.append(op)
    moved = [op for op in body if op in hoisted or (isinstance(op, ir.Alloc) and op.buffer in steady)]
    sweep.build.emit(*moved)
    return tuple(op for op in body if op not in moved)


def _counter_type(op: ir.For) -> ir.DType:
    return ir.i32 if op.var.dtype is ir.i32 else ir.i64


def _history_length(state: list[ir.Buffer]) -> int:
    local = sum(buffer.bytes for buffer in state if is_local(buffer))
    shared = sum(buffer.bytes for buffer in state) - local
    length = min(LONGEST_HISTORY, LOCAL_HISTORY_BYTES // max(1, local), SHARED_HISTORY_BYTES // max(1, shared))
    return max(1, length)
