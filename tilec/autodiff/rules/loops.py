"""The adjoint of a loop: its iterations, last first, each replayed from the state that it started with and then undone.

Most loops need no state for that. A sum's gradient is the same whatever had been summed so far. Where one does, as a
running product does, the loop is cut into checkpoint segments, each of as many states as fit on a small on-chip tape:

    for segment in reversed(segments):
        state = checkpoint
        for i before the segment:           body
        for i in the segment:               tape[i] = state; body
        for i in reversed(the segment):     state = tape[i]; body and back

A short loop is one segment, and replays nothing. If the state is too large for a tape, each segment is one iteration.
The names given to the IR's variables are part of the digest by which recordings find a backward kernel.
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

LONGEST_TAPE = 64  # iterations
SHARED_TAPE_BYTES = 16 * 1024  # for the block
LOCAL_TAPE_BYTES = 512  # for each thread


def replay_and_count(sweep: Sweep, op: ir.While, later: Later) -> Step:
    """A while loop is undone as the counted loop that does the same."""
    build, copies = sweep.build, sweep.save_reads(op, later)
    count = build.variable("passes", ir.const(0))
    (copy,) = ir.clone(replay((op,)))
    build.emit(copy.map_blocks(lambda body: (*body, ir.Store(count, count.load() + 1, location=op.location))))
    trip_count, iteration = build.let(count.load(), "passes"), ir.Var("turn")
    if sweep.diverges(op):
        sweep.uniformity.varying.update(ir.find((trip_count, iteration), ir.Leaf))
    counted = ir.For(iteration, ir.const(0), trip_count, ir.const(1), op.body, location=op.location)
    return sweep.using(copies, lambda: reverse_for(sweep, counted))


def reverse_for(sweep: Sweep, op: ir.For) -> None:
    build = sweep.build
    if sweep.gradients.owned is None and sweep.diverges(op) and _shares_elements(op, sweep.gradients.kernel.block_dim):
        op = _with_common_trip_count(sweep, op)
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
            loop.in_segments(carried, needed)
        else:
            hints = {name: value for name, value in op.annotations.items() if name in ("unroll", "num_stages")}
            with loop.last_first(loop.zero, loop.trip_count, **hints):
                pass


def _shares_elements(op: ir.For, threads: int) -> bool:
    """Whether one thread's iteration may see what another's earlier one left in a tile."""
    if any(inner.collective and not isinstance(inner, ir.Barrier) for inner in ir.ops_in(op.body)):
        return False  # all threads make the same iterations
    is_strided = op.start is ir.THREAD and ir.constant_of(op.step) == threads
    for tile in filter(is_tile, written_by(op.body)):
        views = [access.view for access in ir.accesses_in(op.body) if access.buffer is tile]
        axes = (set(indices) for indices in zip(*(view.indices for view in views), strict=True))
        if not any(indices == {ir.THREAD} or (is_strided and indices == {op.var}) for indices in axes):
            return True
    return False


def _with_common_trip_count(sweep: Sweep, op: ir.For) -> ir.For:
    """Threads start a loop together and end it apart, so in reverse those with fewer iterations must wait at first."""
    build, loop = sweep.build, _Loop(sweep, op, ())
    most = build.alloc("most_passes", loop.zero.dtype, (), ir.Scope.SHARED)[()]
    build.store(most, 0)
    build.atomic("max", most, loop.trip_count)
    iteration = ir.Var("turn", loop.zero.dtype)
    sweep.uniformity.varying.update(ir.find(loop.trip_count, ir.Leaf))
    own_iteration = ir.If(iteration < loop.trip_count, (loop.position(iteration), *op.body), location=op.location)
    stop, step = build.let(most.load()), ir.const(1, iteration.dtype)
    return ir.For(iteration, loop.zero, stop, step, (own_iteration,), location=op.location)


class _Loop:
    def __init__(self, sweep: Sweep, op: ir.For, undo: ir.Block) -> None:
        self.sweep, self.build, self.op, self.undo = sweep, sweep.build, op, undo
        self.start, self.step, stop = (ir.cast(bound, _counter_type(op)) for bound in (op.start, op.step, op.stop))
        direction = ir.select(self.step > 0, ir.const(1, stop.dtype), -1)
        trip_count = ir.ceil_div((stop - self.start) * direction, self.step * direction)
        self.trip_count = self.build.let(ir.call("max", trip_count, 0), "passes")
        self.zero = ir.const(0, stop.dtype)

    def in_segments(self, carried: list[ir.Buffer], needed: list[ir.Buffer]) -> None:
        build, length = self.build, _tape_length(needed)
        known = ir.constant_of(self.trip_count)
        if known is not None and known <= length:
            self.segment(needed, self.zero, self.trip_count, known)
            return
        checkpoints = {buffer: self.sweep.copy_of(buffer) for buffer in carried}
        segments = build.let(ir.ceil_div(self.trip_count, length), "segments")
        with build.loop(segments, "segment") as done:
            first = build.let((segments - 1 - done) * length, "first")
            for buffer, checkpoint in checkpoints.items():
                self.sweep.transfer(buffer.whole(), checkpoint.whole())
            with self.in_order(self.zero, first):
                pass
            end = build.let(ir.call("min", first + length, self.trip_count), "end")
            self.segment(needed, first, end, length)

    def segment(self, needed: list[ir.Buffer], first: ir.Expr, end: ir.Expr, length: int) -> None:
        """Undo up to `length` iterations, given the state before the first of them."""
        tapes = {buffer: self.tape(buffer, length) for buffer in needed if length > 1}
        if tapes:
            with self.in_order(first, end) as iteration:
                for buffer, tape in tapes.items():
                    self.sweep.transfer(tape[iteration - first], buffer.whole())
        with self.last_first(first, end) as iteration:
            for buffer, tape in tapes.items():
                self.sweep.transfer(buffer.whole(), tape[iteration - first])

    def tape(self, buffer: ir.Buffer, length: int) -> ir.View:
        scope = ir.Scope.LOCAL if is_local(buffer) else ir.Scope.SHARED
        return self.build.alloc(buffer.name, buffer.dtype, (length, *buffer.shape), scope).whole()

    @contextmanager
    def in_order(self, first: ir.Expr, end: ir.Expr) -> Iterator[ir.Expr]:
        """Replay these iterations, each after what the caller emits."""
        with self.build.loop(end, "turn", start=first) as iteration:
            yield iteration
            self.build.emit(*ir.clone((self.position(iteration), *replay(self.op.body))))

    @contextmanager
    def last_first(self, first: ir.Expr, end: ir.Expr, **hints: Any) -> Iterator[ir.Expr]:
        """Undo these iterations, each after what the caller emits."""
        with self.build.loop(end - first, "undone", **hints) as undone:
            iteration = self.build.let(end - 1 - undone)
            yield iteration
            self.build.emit(self.position(iteration), *self.undo)

    def position(self, iteration: ir.Expr) -> ir.Let:
        return ir.Let(self.op.var, ir.cast(self.start + iteration * self.step, self.op.var.dtype))


def _hoist_conversions(sweep: Sweep, body: ir.Block, carried: list[ir.Buffer], counter: ir.Var) -> ir.Block:
    """Emit now what every iteration would convert alike, such as a GEMM's gradient, and return the rest."""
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


def _tape_length(state: list[ir.Buffer]) -> int:
    local = sum(buffer.bytes for buffer in state if is_local(buffer))
    shared = sum(buffer.bytes for buffer in state) - local
    length = min(LONGEST_TAPE, LOCAL_TAPE_BYTES // max(1, local), SHARED_TAPE_BYTES // max(1, shared))
    return max(1, length)
