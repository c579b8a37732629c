"""Run the tile ops of a flat launch with the threads that reach them, and leave the others out.

A thread is absent if it lies past the end of the grid, has returned, or did not take this branch or iteration. It
helps with the tile ops, and works out what all threads share, but does nothing of its own, and supplies no elements:

                                           here = i < n
    if i < n:                              if any thread is here:
        t = wp.tile(x[i])            =>        t = wp.tile(x[i] if here else 0), with a gap unless here
        y[i] = wp.tile_max(t)[0]               m = the greatest of t, but for its gaps
                                               if here: y[i] = m[0]

That is the only reading as long as the branch keeps to its own tiles, or only reads those that belong to no thread.
`if x[i] > 0: t = t * 2` might change all of `t` or one thread's elements, so there the threads must agree.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.warp.language.values.gaps import Gaps, Routine
from tilec.warp.language.values.trace import Trace
from tilec.warp.lowering.agreement import PATHS_DIFFER, Agreement, Threads, trip_count
from tilec.warp.lowering.masked_gradients import with_masked_gradient
from tilec.warp.lowering.masking import closing_gaps, emit_around_gaps
from tilec.warp.lowering.provenance import Provenance
from tilec.warp.lowering.variation import RoutineCall, Variation, needs_block


def emit_for_present_threads(launch: Trace, body: ir.Block, position: ir.Expr, live_threads: ir.Var | None) -> None:
    """`position` is the thread's in the grid. A block that may reach past the grid's end has `live_threads`."""
    build, present = launch.build, ir.TRUE if live_threads is None else live_threads > ir.THREAD
    if not any(map(needs_block, body)):
        with build.when(present):
            return build.emit(*body)
    gathered = _with_routines_gathered(body, launch.routines)
    whole = (*build.blocks[-1], *gathered)
    variation = Variation(whole, launch.threads, [position], ())
    presence = _Presence(Gaps(build, {}), variation, whole, present != ir.TRUE, launch.routines)
    presence.agreement.full = {} if live_threads is None else {live_threads: ir.const(launch.threads)}
    presence.block(gathered, Threads(present), is_last=True)


def _with_routines_gathered(body: ir.Block, routines: Mapping[ir.Op, Routine]) -> ir.Block:
    def gathered(op: Any) -> Any:
        if not isinstance(op, ir.Op) or (routine := routines.get(op)) is None:
            return op
        if op is not routine.ops[0]:
            return []
        return RoutineCall(routine.source or routine.ops, routine=routine, location=op.location)

    return ir.rewrite(body, gathered) if routines else body


class _Presence:
    def __init__(
        self, gaps: Gaps, variation: Variation, whole: ir.Block, lacks_threads: bool, routines: Mapping[ir.Op, Routine]
    ) -> None:
        self.build, self.gaps, self.variation, self.routines = gaps.build, gaps, variation, routines
        self.definitions = {op.var: op.value for op in ir.ops_in(whole) if isinstance(op, ir.Let)}
        self.agreement = Agreement(self.build, variation, self.definitions)
        self.tiles = Provenance(whole, variation, lacks_threads, gaps.masks)
        self.factors = self.tiles.factors(self.definitions)

    # Statements.

    def block(self, block: ir.Block, here: Threads, is_last: bool = False) -> None:
        """If this block `is_last`, the absent threads are done after its last tile op."""
        end = len(block)
        while is_last and end and not needs_block(block[end - 1]):
            end -= 1
        for op in block[:end]:
            self.build.location = op.location
            self.op(op, here, is_last and op is block[-1])
        self.alone(block[end:], here)

    def op(self, op: ir.Op, here: Threads, is_last: bool) -> None:
        build, varies = self.build, self.variation.varies
        if isinstance(op, RoutineCall):
            self.routine(op, here)
        elif self.variation.is_per_thread(op):
            emit_around_gaps(self.gaps, *self.supplied(op, here))
        elif op.collective:
            emit_around_gaps(self.gaps, self.agreement.on_offsets((op,), here)[0], ir.TRUE)
        elif isinstance(op, ir.Alloc):
            build.emit(op)
            self.open_masks([op.buffer])
        elif isinstance(op, ir.Let):
            self.let(op, here)
        elif op.blocks and (needs_block(op) or self.sets_common_value(op)):
            self.control(op, here, is_last)
        elif isinstance(op, ir.Store) and op.target.buffer.scope is ir.Scope.LOCAL and not varies(op.target.buffer):
            build.emit(op)
        elif isinstance(op, ir.Atomic | ir.Intrinsic) and op.result is not None and here.present != ir.TRUE:
            kept, result = build.variable("", ir.const(0, op.result.dtype)), op.result.replace()
            self.alone((op.replace(result=result), ir.Store(kept, result)), here)
            build.emit(ir.Let(op.result, kept.load()))
        else:
            self.alone((op,), here)

    def let(self, op: ir.Let, here: Threads) -> None:
        """The absent threads load a tile's factor too, if theirs is the same as the others'."""
        if here.present != ir.TRUE and op.var in self.factors and not self.agreement.follows_from_thread(op.var):
            alike = self.agreement.loaded_alike[op.var] = self.agreement.alike(op.value)
            here = Threads(ir.call("or", here.present, alike))
        self.build.emit(op.replace(value=self.guarded(op.value, here)))

    def supplied(self, loop: ir.Op, here: Threads) -> tuple[ir.Op, ir.Expr]:
        """A parallel loop, and whether this thread has the values that the loop takes from it."""
        if here.present == ir.TRUE or not isinstance(loop, ir.Parallel) or loop.layout is not None:
            return loop, here.present
        own, alike = ir.defined_in((loop,)), list[ir.Expr]()
        for leaf in dict.fromkeys(ir.find(loop, ir.Leaf)):
            if leaf in own or not self.variation.varies(leaf):
                continue
            if not isinstance(leaf, ir.Var):
                return loop, here.present
            known = self.agreement.alike(leaf)
            if known == ir.FALSE and (quotients := self.variation.shared_if(leaf)) is not None:
                lent, is_equal = self.agreement.lent(leaf, here)
                known = ir.all_of([is_equal, *map(self.agreement.alike, quotients)])
                loop = ir.substitute(loop, {leaf: lent})
            alike.append(known)
        return loop, ir.call("or", here.present, ir.all_of(alike))

    def open_masks(self, buffers: Iterable[Any]) -> None:
        for buffer in buffers:
            if buffer in self.tiles.gapped:
                self.gaps.open(buffer)

    def guarded(self, value: ir.Expr, here: Threads) -> ir.Expr:
        """An absent thread's own indices are meaningless, so it loads nothing with them."""
        is_unsafe = ir.find(value, ir.Load) and self.variation.varies(value)
        return ir.select(here.present, value, ir.const(0, value.dtype)) if is_unsafe else value

    def alone(self, ops: Sequence[ir.Op], here: Threads) -> None:
        """Emit what the threads that are here do by themselves."""
        ops, before = closing_gaps(self.gaps, tuple(ops)), self.build.blocks[-1]
        if before and isinstance(last := before[-1], ir.If) and last.condition is here.present and not last.otherwise:
            ops = (*before.pop().blocks[0], *ops)
        if ops:
            with self.build.when(here.present):
                self.build.emit(*ops)

    def sets_common_value(self, op: ir.Op) -> bool:
        written = {access.buffer for access in op.accesses() if access.writes} - ir.defined_in((op,))
        return any(buffer.scope is ir.Scope.LOCAL and not self.variation.varies(buffer) for buffer in written)

    def routine(self, call: RoutineCall, here: Threads) -> None:
        routine = call.routine
        with self.build.collect() as ops:
            self.open_masks(op.buffer for op in routine.ops if isinstance(op, ir.Alloc))
            if routine.around_gaps and routine.source:
                with self.build.collect() as source:
                    self.apart(self.gaps, call.body, here, self.variation.varying)
                routine.around_gaps(self.gaps, tuple(source))
            elif routine.around_gaps and not self.tiles.gapped.isdisjoint(ir.find(routine.ops, ir.Buffer)):
                routine.around_gaps(self.gaps, routine.ops)
            else:
                self.build.emit(*routine.ops)
        self.build.emit(*self.agreement.on_offsets(tuple(ops), here))

    def apart(self, gaps: Gaps, block: ir.Block, here: Threads, varying: Iterable[ir.Leaf]) -> None:
        """Emit ops that the analyses of the kernel have not looked into."""
        block = _with_routines_gathered(block, self.routines)
        variation = Variation(block, self.variation.threads, (), varying)
        _Presence(gaps, variation, block, here.present != ir.TRUE, self.routines).block(block, here, is_last=True)

    # Control flow.

    @contextmanager
    def scope(self) -> Iterator[list[ir.Op]]:
        outer, self.agreement.settled = self.agreement.settled, dict(self.agreement.settled)
        with self.build.collect() as ops:
            yield ops
        self.agreement.settled = outer

    def nested(self, block: ir.Block, here: Threads, is_last: bool = False) -> ir.Block:
        with self.scope() as ops:
            self.block(block, here, is_last)
        return tuple(ops)

    def control(self, op: ir.Op, here: Threads, is_last: bool) -> None:
        if isinstance(op, ir.WithAdjoint):
            op = op.replace(body=self.nested(op.body, here))
            self.build.emit(with_masked_gradient(op, self.gaps, here, self.variation.varying, self.apart))
        elif not self.tiles.splits(op):
            self.build.emit(op.map_blocks(lambda block: self.nested(block, here, is_last and isinstance(op, ir.If))))
        elif isinstance(op, ir.If):
            self.branch(op, here, is_last)
        elif isinstance(op, ir.For):
            self.counted_loop(op, here)
        elif isinstance(op, ir.While):
            self.open_loop(op, here)

    def named(self, value: ir.Expr, name: str = "") -> ir.Expr:
        """A value of each thread's own, evaluated now."""
        result = self.build.let(value, name)
        if result is not value and isinstance(result, ir.Var):
            self.definitions[result] = value
            self.variation.varying.update([result] * self.variation.varies(value))
        return result

    def those(self, here: Threads, condition: ir.Expr) -> Threads:
        return Threads(self.named(ir.call("and", here.present, condition), "present"), has_first=False)

    def branch(self, op: ir.If, here: Threads, is_last: bool) -> None:
        if self.tiles.must_agree(op, is_last):
            taken = self.agreement.common(op.condition, here, PATHS_DIFFER)
            return self.build.emit(op.replace(condition=taken).map_blocks(lambda arm: self.nested(arm, here, is_last)))
        taken = self.named(self.guarded(op.condition, here))
        for arm, condition in ((op.then, taken), (op.otherwise, ir.call("not", taken))):
            if any(map(needs_block, arm)):
                takers = self.those(here, condition)
                any_takes = self.agreement.greatest(takers.present, Threads())
                self.build.emit(ir.If(any_takes, self.nested(arm, takers, is_last)))
            elif arm:
                self.alone(arm, self.those(here, condition))

    def counted_loop(self, op: ir.For, here: Threads) -> None:
        """The block runs as many iterations as any of its threads does."""
        build, count_type = self.build, ir.i32 if op.var.dtype is ir.i32 else ir.i64
        start, stop, step = (self.named(self.guarded(bound, here)) for bound in (op.start, op.stop, op.step))
        trips = self.named(trip_count(*(ir.cast(bound, count_type) for bound in (start, stop, step))), "passes")
        agree = self.tiles.must_agree(op)
        most = self.agreement.common(trips, here, PATHS_DIFFER) if agree else self.agreement.greatest(trips, here)
        count = ir.Var("pass", count_type)
        with self.scope() as body:
            self.definitions[op.var] = start + ir.cast(count, op.var.dtype) * step
            build.emit(ir.Let(op.var, self.definitions[op.var]))
            self.block(op.body, here if agree else self.those(here, count < trips))
        zero, one = ir.const(0, count_type), ir.const(1, count_type)
        build.emit(op.replace(var=count, start=zero, stop=most, step=one, body=tuple(body)))

    def open_loop(self, op: ir.While, here: Threads) -> None:
        build, agree = self.build, self.tiles.must_agree(op)
        going, any_going = build.variable("going", here.present), build.variable("any_going", ir.TRUE)
        self.variation.varying.add(going.buffer)

        def vote() -> None:
            build.location = op.location
            if agree:
                return build.store(any_going, self.agreement.common(op.condition, here, PATHS_DIFFER))
            build.store(going, ir.call("and", going.load(), op.condition))
            build.store(any_going, self.agreement.greatest(going.load(), Threads()))

        vote()
        with self.scope() as body:
            self.block(op.body, here if agree else self.those(Threads(), going.load()))
            vote()
        build.emit(op.replace(condition=any_going.load(), body=tuple(body)))
