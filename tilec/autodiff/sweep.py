"""Go forward over a block, and then back.

The forward half replays each op, and returns a step that will emit its adjoint. The variables that it defines are
still in scope on the way back, so a statement's adjoint needs nothing saved. Tile ops and loops do read memory again,
and get a copy of whatever will have changed by then:

                                    t0 = t                          forward
    t = t * u               =>      t = t * u
    y[...] = t                      d_t = d_y[...]; d_y[...] = 0    back
                                    d_u += d_t * t0; d_t *= u

The adjoint of such an op may overwrite anything that the op itself writes, as earlier ops hold copies of that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.analysis.uniformity import Uniformity
from tilec.autodiff import custom, folds, loops, parallel, scalars, tiles
from tilec.autodiff.effects import free_leaves, is_global, is_local, is_tile, read_by, written_by
from tilec.autodiff.gradients import Gradients, assign
from tilec.autodiff.prune import raise_refusals
from tilec.autodiff.replay import refused, replay
from tilec.diagnostics import CompileError

Step = Callable[[], None]
Later = frozenset[ir.Buffer]  # the buffers that change between a point of the forward half and the same point back

STATEMENTS: dict[type, Callable[[Any, Any], None]] = {
    ir.Let: scalars.reverse_let,
    ir.Store: scalars.reverse_store,
    ir.Atomic: scalars.reverse_atomic,
    ir.Intrinsic: scalars.reverse_intrinsic,
}
REREADING: dict[type, Callable[[Any, Any], None]] = {
    ir.For: loops.reverse_for,
    ir.Parallel: parallel.reverse_parallel,
    ir.Copy: tiles.reverse_copy,
    ir.Gemm: tiles.reverse_gemm,
    ir.Reduce: folds.reverse_reduce,
    ir.Scan: folds.reverse_scan,
}


class Sweep:
    def __init__(self, gradients: Gradients, global_writes: Sequence[tuple[ir.Op, ir.Buffer]]) -> None:
        self.gradients, self.build = gradients, gradients.build
        self.global_writes = global_writes  # of the whole program
        self.uniformity = Uniformity(gradients.kernel.body)
        self.together = True  # all threads come here, so a tile op may be emitted
        self.gathered: dict[ir.Var, ir.View] = {}  # where a parallel loop collects the gradient of a broadcast load
        self.conversions: set[ir.Leaf] = set()  # what is defined to make a gradient into a product's factor

    def both_ways(self, block: ir.Block) -> None:
        self.forward(block, frozenset())()

    def forward(self, block: ir.Block, later: Later) -> Step:
        changes = [later]
        for op in reversed(block[1:]):
            changes.append(changes[-1].union(written_by((op,))))
        steps = []
        for op in block:
            self.build.location, after = op.location, changes.pop()
            if self.matters(op):
                steps.append((op, self.replay_and_save(op, after)))
            else:
                self.build.emit(*replay((op,)))
        unopened = {op.buffer for op in block if isinstance(op, ir.Alloc)} & self.gradients.active

        def back() -> None:
            for op, step in reversed(steps):
                self.build.location = op.location
                self.gradients.zeros.clear()
                for leaf in free_leaves((op,)):
                    if isinstance(leaf, ir.Buffer) and leaf in unopened:
                        unopened.remove(leaf)
                        self.gradients.open(leaf, is_local(leaf))
                    elif isinstance(leaf, ir.Var) and leaf in self.gradients.active and _keeps_cells(op):
                        self.gradients.open_cell(leaf)
                step()

        return back

    def matters(self, op: ir.Op) -> bool:
        """Whether the op has an adjoint."""
        if isinstance(op, ir.Alloc):
            return False
        if any(isinstance(inner, ir.Barrier) for inner in ir.ops_in((op,))):
            return True
        results = [*op.defined, *(access.buffer for access in op.accesses() if access.writes)]
        return not self.gradients.active.isdisjoint(results)

    def replay_and_save(self, op: ir.Op, later: Later) -> Step:
        self.check(op)
        match op:
            case ir.Barrier():
                self.build.emit(op)
                return lambda: self.build.emit(ir.Barrier())
            case ir.If():
                return self.branch(op, later)
            case ir.WithAdjoint():
                return custom.replay_and_save(self, op)
        if statement := STATEMENTS.get(type(op)):
            self.build.emit(*replay((op,)))
            return lambda: statement(self, op)
        copies = self.copy_changing(read_by((op,)), later.union(written_by((op,))))
        if isinstance(op, ir.While):
            op = loops.replay_and_count(self, op)
        else:
            self.build.emit(*ir.clone(replay((op,))))
        return self.using(copies, lambda: REREADING[type(op)](self, op))

    def check(self, op: ir.Op) -> None:
        if type(op) not in (*STATEMENTS, *REREADING, ir.Barrier, ir.If, ir.While, ir.WithAdjoint):
            raise CompileError(f"{type(op).__name__} has no gradient", op.location)
        views = [access.view for access in op.own_accesses()]
        if not self.gradients.active.isdisjoint(ir.find(tuple(view.padding for view in views), ir.Leaf)):
            raise CompileError("no gradient can pass to the value that stands in for missing elements", op.location)
        gathers = any(is_global(load.source.buffer) for load in ir.find(op.operands, ir.Load))
        if op.collective and gathers:  # the adjoint repeats such loads, as part of its views
            raise_refusals((op,))
        if op.collective and not op.blocks and any(is_local(view.buffer) and view.shape for view in views):
            raise CompileError("a tile operation on a thread's own array has no gradient", op.location)

    def branch(self, op: ir.If, later: Later) -> Step:
        """Each side saves its values in cells that outlive it. Where threads take both, the second is undone first."""
        copies = {}
        if self.together and self.diverges(op):
            # No tile can be copied within, so the loops there get their copies now.
            inner_loops = tuple(inner for inner in ir.ops_in((op,)) if isinstance(inner, ir.For | ir.While))
            written = written_by((op,))
            steady = [buffer for buffer in read_by((op,)) if is_tile(buffer) and buffer not in written]
            copies = self.copy_changing([buffer for buffer in steady if buffer in read_by(inner_loops)], later)
            later = later.difference(copies)
        with self.within(op):
            then, then_back = self.side(op.then, later.union(written_by(op.otherwise)))
            otherwise, otherwise_back = self.side(op.otherwise, later)
        self.build.emit(op.replace(then=then, otherwise=otherwise))

        def back() -> None:
            with self.within(op):
                second, first = otherwise_back(), then_back()
            if op.otherwise:
                self.build.emit(ir.If(ir.call("not", op.condition), second, first))
            else:
                self.build.emit(ir.If(op.condition, first))

        return self.using(copies, back)

    def side(self, block: ir.Block, later: Later) -> tuple[ir.Block, Callable[[], ir.Block]]:
        with self.build.collect() as ops:
            step = self.forward(block, later)
        replayed: list[ir.Op] = []
        reopening: list[ir.Op] = []
        for op in ops:
            if isinstance(op, ir.Alloc):
                self.build.emit(op)
                continue
            replayed.append(op)
            if isinstance(op, ir.Let) and _is_index_arithmetic(op):
                reopening.append(op)
            elif not op.blocks:
                for var in ir.find(tuple(op.defined), ir.Var):
                    cell = self.build.alloc(var.name or "saved", var.dtype, (), ir.Scope.LOCAL)[()]
                    replayed.append(ir.Store(cell, var, location=op.location))
                    reopening.append(ir.Let(var, cell.load(), location=op.location))

        def back() -> ir.Block:
            with self.build.collect() as undoing:
                step()
            return ir.clone((*reopening, *undoing))

        return tuple(replayed), back

    def diverges(self, op: ir.Op) -> bool:
        return isinstance(op, ir.Parallel) or self.uniformity.varies(op.operands)

    @contextmanager
    def within(self, op: ir.Op) -> Iterator[None]:
        """For emitting the blocks of `op`. One that holds a tile op is reached by all, whatever can be proved."""
        before = self.together
        holds_tile_op = any(inner.collective for block in op.blocks for inner in ir.ops_in(block))
        self.together = before and (holds_tile_op or not self.diverges(op))
        self.gradients.zeros.clear()
        yield
        self.together = before

    def copy_changing(self, buffers: Sequence[ir.Buffer], changing: Later) -> dict[ir.Buffer, ir.Buffer]:
        return {buffer: self.copy_of(buffer) for buffer in buffers if buffer in changing}

    def copy_of(self, buffer: ir.Buffer) -> ir.Buffer:
        copy = self.build.alloc(buffer.name, buffer.dtype, buffer.shape, buffer.scope)
        self.transfer(copy.whole(), buffer.whole())
        return copy

    def transfer(self, target: ir.View, source: ir.View) -> None:
        if self.together or is_local(target.buffer):
            assign(self.build, target, source)
            return
        stand_in = ir.Store(target[(0,) * len(target.shape)], ir.const(0, target.dtype), location=self.build.location)
        message = f"the gradient needs earlier contents of `{source.buffer.name}`, which a thread's own loop can't keep"
        self.build.emit(refused(stand_in, message, "keep the running value in a variable, or write to another tile"))

    def using(self, copies: dict[ir.Buffer, ir.Buffer], step: Step) -> Step:
        def on_copies() -> None:
            with self.build.collect() as ops:
                step()
            self.build.emit(*ir.substitute(tuple(ops), copies))

        return on_copies

    def is_only_updated_by(self, atomic: ir.Atomic) -> bool:
        writers = (op for op, buffer in self.global_writes if buffer is atomic.target.buffer)
        return all(isinstance(op, ir.Atomic) and op.kind == atomic.kind for op in writers)


def _keeps_cells(op: ir.Op) -> bool:
    """Whether the op's adjoint adds to variables' gradients from within a block of its own."""
    return isinstance(op, ir.If | ir.For | ir.While | ir.Parallel)


def _is_index_arithmetic(op: ir.Let) -> bool:
    """Such a value is computed again rather than saved, so that later passes still see its range and alignment."""
    return not op.var.dtype.is_float and not ir.find(op.value, ir.Load)
