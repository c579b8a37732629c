"""The adjoint of a loop: its iterations, last first, each replayed from the state that it started with and then undone.

Most loops need no state for that. A sum's gradient is the same whatever had been summed so far. Where one does, as a
running product does, the states go on a tape. The loop is cut into checkpoint segments, each as long as the tape:

    for segment in reversed(segments):
        state = checkpoint
        for i before the segment:           body
        for i in the segment:               tape[i] = state; body
        for i in reversed(the segment):     state = tape[i]; body and back

A short loop has a tape on the chip. So has a thread's small state, with a second one for the segments' starts. Any
other is in global memory (`checkpoints.py`), is nearly always one segment, and is filled on the way forward.

The names of the variables in `in_segments` are part of the keys of old recordings (`build/old_recordings.py`).

The two tapes of a thread's state together span `LONGEST_TAPE` squared iterations. A tape in global memory holds as many
states as the launch's arguments say that the loop has, or `LONGEST_TAPE` if they don't.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from tilec import ir
from tilec.autodiff.checkpoints import Tape
from tilec.autodiff.effects import free_leaves, inner_leaves, is_local, is_tile, written_by
from tilec.autodiff.prune import is_whole, prune
from tilec.autodiff.replay import replay
from tilec.autodiff.sweep import Later, Step, Sweep

LONGEST_TAPE = 64  # iterations
SHARED_TAPE_BYTES = 16 * 1024  # for the block
LOCAL_TAPE_BYTES = 512  # for each thread
SHORTEST_TAPE = 8  # on the chip, for a loop of unknown length


def replay_onto_tape(sweep: Sweep, op: ir.For, later: Later) -> Step:
    build, copies, tape = sweep.build, sweep.save_reads(op, later), _new_tape(sweep, op)
    saves: list[ir.Op] = []
    if tape:
        loop = _Loop(sweep, op, ())
        first = build.let(tape.first_of(loop.trip_count), "first")
        with build.collect() as saves:
            tape.save(build, (ir.cast(op.var, loop.zero.dtype) - loop.start) // loop.step - first, tape.rows)
    build.emit(*ir.clone((op.replace(body=(*saves, *replay(op.body))),)))
    return sweep.using(copies, lambda: reverse_for(sweep, op, tape))


def _new_tape(sweep: Sweep, op: ir.For) -> Tape | None:
    """For all that the loop carries. Within a parallel loop there is none, as an iteration has no thread of its own."""
    if sweep.tapes is None or sweep.gradients.owned is not None or _needs_common_trip_count(sweep, op):
        return None
    with sweep.within(op):
        return sweep.tapes.new([buffer for buffer in written_by(op.body) if sweep.together or is_local(buffer)])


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


def reverse_for(sweep: Sweep, op: ir.For, filled: Tape | None = None) -> None:
    build, tape = sweep.build, filled or _new_tape(sweep, op)
    if _needs_common_trip_count(sweep, op):
        op = _with_common_trip_count(sweep, op)
    with sweep.within(op):
        with build.collect() as ops:
            sweep.both_ways(op.body)
        undo, carried = tuple(ops), written_by(op.body)
        written = {access.buffer for access in ir.accesses_in(undo) if access.writes}
        gradients = written - inner_leaves(undo) - set(carried) - (sweep.tapes.buffers if sweep.tapes else set())
        undo, live = prune(undo, gradients)
        undo = _hoist_conversions(sweep, undo, carried, op.var)
        needed = [buffer for buffer in carried if buffer in live]
        loop = _Loop(sweep, op, undo)
        if not needed:
            with loop.last_first(loop.zero, loop.trip_count, **loop.hints):
                pass
        elif tape and tape.rows.keys() >= set(needed) and (most := loop.outgrows_chip(tape, needed)) is not None:
            tape.reserve(needed, most)
            loop.from_global_tape(tape, carried, needed, is_filled=filled is not None)
        else:
            loop.in_segments(carried, needed)


def _needs_common_trip_count(sweep: Sweep, op: ir.For) -> bool:
    is_own = sweep.gradients.owned is None and sweep.diverges(op)
    return is_own and _shares_elements(op, sweep.gradients.kernel.block_dim)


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
        self.zero, self.count = ir.const(0, stop.dtype), trip_count
        self.hints = {name: value for name, value in op.annotations.items() if name in ("unroll", "num_stages")}

    def outgrows_chip(self, tape: Tape, needed: list[ir.Buffer]) -> ir.Expr | None:
        """The iterations to make room for, unless a tape on the chip will do."""
        most, length = tape.tapes.guess(self.count), _tape_length(needed)
        if all(map(is_local, tape.rows)) and _tape_length(list(tape.rows)) >= LONGEST_TAPE // 2:
            return None  # two levels of tape on the chip are quicker than so many trips to global memory
        if most is None:
            return ir.const(LONGEST_TAPE) if length < SHORTEST_TAPE else None
        return None if (most <= length) == ir.TRUE else most

    def from_global_tape(self, tape: Tape, carried: list[ir.Buffer], needed: list[ir.Buffer], is_filled: bool) -> None:
        build, length = self.build, ir.cast(tape.length, self.zero.dtype)

        def undo(first: ir.Expr, end: ir.Expr) -> None:
            with build.loop(end - first, "undone", **self.hints) as undone:
                iteration = ir.Var("turn", end.dtype)
                build.emit(ir.Let(iteration, end - 1 - undone, bounds=(0, max(0, tape.tapes.most(self.count) - 1))))
                tape.restore(build, iteration - first, needed)
                build.emit(self.position(iteration), *self.undo)

        if is_filled and tape.holds(self.count):
            undo(self.zero, self.trip_count)
            return
        checkpoints = {buffer: self.sweep.copy_of(buffer) for buffer in carried}
        with build.loop(ir.ceil_div(self.trip_count, length), "segment") as segment:
            end = build.let(self.trip_count - segment * length, "end")
            first = build.let(tape.first_of(end), "first")
            with build.when(segment > 0 if is_filled else ir.TRUE):
                for buffer, checkpoint in checkpoints.items():
                    self.sweep.transfer(buffer.whole(), checkpoint.whole())
                with self.in_order(self.zero, end) as iteration:
                    tape.save(build, iteration - first, needed)
            undo(first, end)

    def in_segments(self, carried: list[ir.Buffer], needed: list[ir.Buffer]) -> None:
        build, length = self.build, _tape_length(needed)
        known = ir.constant_of(self.trip_count)
        if known is not None and known <= length:
            self.segment(needed, self.zero, self.trip_count, known)
            return
        checkpoints = {buffer: self.sweep.copy_of(buffer) for buffer in carried}
        marks = _tape_length(carried) if self.sweep.tapes and all(map(is_local, carried)) else 1
        marks = marks if known is None else min(marks, -(-known // length))
        step, length = length, length * marks
        segments = build.let(ir.ceil_div(self.trip_count, length), "rounds")
        with build.loop(segments, "round") as done:
            first = build.let((segments - 1 - done) * length, "first")
            for buffer, checkpoint in checkpoints.items():
                self.sweep.transfer(buffer.whole(), checkpoint.whole())
            with self.in_order(self.zero, first):
                pass
            end = build.let(ir.call("min", first + length, self.trip_count), "end")
            if marks > 1:
                self.in_steps(carried, needed, first, end, step, marks)
            else:
                self.segment(needed, first, end, length)

    def in_steps(
        self, carried: list[ir.Buffer], needed: list[ir.Buffer], first: ir.Expr, end: ir.Expr, step: int, most: int
    ) -> None:
        """Undo up to `most` segments of `step` iterations, with a second tape for the state that each starts with."""
        build, marks = self.build, {buffer: self.tape(buffer, most) for buffer in carried}
        last = build.let((end - 1 - first) // step, "last")
        with build.loop(last, "mark") as mark:
            for buffer, tape in marks.items():
                self.sweep.transfer(tape[mark], buffer.whole())
            with self.in_order(first + mark * step, first + (mark + 1) * step):
                pass
        with build.loop(last + 1, "unmarked") as unmarked:
            with build.when(unmarked > 0):
                for buffer, tape in marks.items():
                    self.sweep.transfer(buffer.whole(), tape[last - unmarked])
            start = build.let(first + (last - unmarked) * step, "start")
            self.segment(needed, start, build.let(start + ir.call("min", end - start, step), "stop"), step)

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
