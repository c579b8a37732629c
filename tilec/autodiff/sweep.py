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

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.analysis.uniformity import Uniformity
from tilec.autodiff.checkpoints import Tapes
from tilec.autodiff.effects import free_leaves, is_global, is_local, read_by, written_by
from tilec.autodiff.gradients import Gradients, assign
from tilec.autodiff.prune import raise_refusals
from tilec.autodiff.replay import refused, replay
from tilec.diagnostics import CompileError

Step = Callable[[], None]
Later = frozenset[ir.Buffer]  # the buffers that change between a point of the forward half and the same point back
Rule = Callable[["Sweep", Any, Later], Step]  # replays an op, and saves what its step will need


class Sweep:
    def __init__(
        self,
        rules: Mapping[type, Rule],
        gradients: Gradients,
        global_writes: Sequence[tuple[ir.Op, ir.Buffer]],
        tapes: Tapes | None = None,
    ) -> None:
        self.rules, self.gradients, self.build = rules, gradients, gradients.build
        self.global_writes = global_writes  # of the whole program
        self.tapes = tapes  # None where there can be no workspace
        self.uniformity = Uniformity(gradients.kernel.body)
        self.together = True  # all threads come here, so a tile op may be emitted
        self.gathered: dict[ir.Var, ir.View] = {}  # where a parallel loop collects the gradient of a broadcast load
        self.conversions: set[ir.Leaf] = set()  # what is defined to make a gradient into a GEMM's operand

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
                self.check(op)
                steps.append((op, self.rules[type(op)](self, op, after)))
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

    def check(self, op: ir.Op) -> None:
        if type(op) not in self.rules:
            raise CompileError(f"{type(op).__name__} has no gradient", op.location)
        views = [access.view for access in op.own_accesses()]
        if not self.gradients.active.isdisjoint(ir.find(tuple(view.padding for view in views), ir.Leaf)):
            raise CompileError("no gradient can pass to the value that stands in for missing elements", op.location)
        gathers = any(is_global(load.source.buffer) for load in ir.find(op.operands, ir.Load))
        if op.collective and gathers:  # the adjoint repeats such loads, as part of its views
            raise_refusals((op,))
        if op.collective and not op.blocks and any(is_local(view.buffer) and view.shape for view in views):
            raise CompileError("a tile operation on a thread's own array has no gradient", op.location)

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

    def save_reads(self, op: ir.Op, later: Later) -> dict[ir.Buffer, ir.Buffer]:
        """Copies of what the op reads, where that will have changed by the time of its adjoint."""
        return self.copy_changing(read_by((op,)), later.union(written_by((op,))))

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
