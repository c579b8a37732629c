"""Whether two accesses need a barrier between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Bounds, Facts
from tilec.analysis.uniformity import Uniformity


class Sweep(NamedTuple):
    """An index that is `start + scale * counter`, and some more within bounds. The start is the same in each pass."""

    counter: ir.Var
    axis: int
    scale: int
    start: frozenset[tuple[ir.Expr, int]]


@dataclass(frozen=True)
class Touch:
    """An access to shared or global memory."""

    buffer: ir.Buffer
    writes: bool
    atomic: str  # the kind of atomic update, if it is one that needs no order among its like
    by_tile_op: bool
    extents: tuple[Bounds, ...]  # of each index
    owner: Hashable | None  # touches with equal owners give each element to one and the same thread
    depends_on: frozenset[ir.Leaf]  # the owner holds while these keep their values
    sweeps: tuple[tuple[Sweep, Bounds], ...]
    team: range | None = None  # if a role within the code at hand made it

    @property
    def kind(self) -> Hashable:
        return self.buffer, self.writes, self.atomic, self.by_tile_op


class Hazards:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.facts, self.uniformity = Facts(kernel), Uniformity(kernel.body)
        self.threads = kernel.compute_threads
        # Modulo the number of threads, a loop that steps by that number stays at its start.
        loops = [
            loop for loop in ir.find(kernel.body, ir.For) if self.facts.is_multiple(loop.step, kernel.compute_threads)
        ]
        self.residues = {loop.var: self.facts.expand(loop.start) for loop in loops}
        # The loops whose counters all threads agree on, and which never come back to a value.
        self.loops = {
            loop.var: loop
            for loop in ir.find(kernel.body, ir.For)
            if not self.uniformity.varies((loop.start, loop.step)) and self.facts.constant(loop.step)
        }
        self.defined_in = cache(lambda counter: ir.defined_in((self.loops[counter],)))

    def touches(self, op: ir.Op) -> list[Touch]:
        """Those of a tile op or a plain statement; for control flow, those of its condition."""
        parts = ir.ops_in((op,)) if op.collective else (op,)
        return [
            self._touch(op, part, access)
            for part in parts
            for access in part.own_accesses()
            if access.buffer.scope in (ir.Scope.SHARED, ir.Scope.GLOBAL)
        ]

    def may_conflict(self, first: Touch, second: Touch) -> bool:
        """As far as their kinds tell."""
        a, b = first.buffer, second.buffer
        if (
            a.scope is not b.scope
            or not (first.writes or second.writes)
            or (a is b and first.atomic == second.atomic != "")
        ):
            return False
        # As in CUDA, nothing orders the global accesses of different threads' own statements.
        if a.scope is ir.Scope.GLOBAL and not (first.by_tile_op or second.by_tile_op):
            return False
        if a is not b:
            overlap = (
                a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes if a.scope is ir.Scope.SHARED else False
            )
            return overlap or a.memory == b.memory
        return True

    def conflict(self, first: Touch, second: Touch, changed: Set[ir.Leaf] = frozenset()) -> bool:
        """`changed` holds the variables that took new values between the two."""
        if not self.may_conflict(first, second):
            return False
        if first.buffer is not second.buffer:
            return True
        if any(
            low > top or high < bottom for (low, high), (bottom, top) in zip(first.extents, second.extents, strict=True)
        ):
            return False
        return first.owner is None or first.owner != second.owner or not changed.isdisjoint(first.depends_on)

    def meet_across_passes(self, first: Touch, second: Touch, loop: ir.For | ir.While) -> bool:
        """Whether two different passes of the loop may reach one element, as `x[k * 64 + _0]:64` cannot."""
        theirs = dict(second.sweeps) if first.buffer is second.buffer and isinstance(loop, ir.For) else {}
        for sweep, (low, high) in first.sweeps:
            if sweep in theirs and sweep.counter in loop.defined:
                advance = abs(sweep.scale * (self.facts.constant(self.loops[sweep.counter].step) or 0))
                if max(high, theirs[sweep][1]) - min(low, theirs[sweep][0]) < advance:
                    return False
        return True

    def _sweeps(self, indices: tuple[ir.Expr, ...], facts: Facts) -> Iterator[tuple[Sweep, Bounds]]:
        for axis, index in enumerate(map(Linear.of, facts.expand(indices))):
            for counter, scale in index.terms.items():
                if isinstance(counter, ir.Var) and counter in self.loops:
                    start = {term: n for term, n in index.terms.items() if self._is_steady(term, counter)}
                    rest = index - Linear({**start, counter: scale}, 0, index.dtype)
                    yield Sweep(counter, axis, scale, frozenset(start.items())), facts.bounds(rest.expr())

    def _is_steady(self, term: ir.Expr, counter: ir.Var) -> bool:
        variables = set(ir.find(term, ir.Var))
        changes = ir.find(term, ir.Load) or variables & set(ir.AXES) or variables & self.defined_in(counter)
        return not changes and not self.uniformity.varies(term)

    def _touch(self, op: ir.Op, part: ir.Op, access: ir.Access) -> Touch:
        view, facts = access.view, self.facts.within(ir.AXES, access.view.shape)
        atomic = part.kind if isinstance(part, ir.Atomic) and access.writes else ""
        if atomic == "exchange" and view.dtype.is_float:  # it matters who takes a value first; an integer may be a lock
            atomic = ""
        owner, depends_on = self._owner(op, access)
        extents = tuple(map(facts.bounds, view.indices))
        sweeps = tuple(self._sweeps(view.indices, facts))
        return Touch(view.buffer, access.writes, atomic, op.collective, extents, owner, frozenset(depends_on), sweeps)

    def _owner(self, op: ir.Op, access: ir.Access) -> tuple[Hashable | None, list[ir.Var]]:
        indices = self.facts.expand(access.view.indices)
        if isinstance(op, ir.Parallel) and op.layout is not None and op.layout.replicas == 1:
            moving = [axis for axis, extent in zip(op.axes, op.shape, strict=True) if extent > 1]
            alone = [self._sole_variable(Linear.of(index), moving) for index in indices]
            others = [var for var in ir.find(indices, ir.Var) if var not in op.axes]
            if (
                set(alone) >= set(moving)
                and not ir.find(indices, ir.Load)
                and not self.uniformity.varies(tuple(others))
            ):
                inner = ir.defined_in(op.body)
                if inner.isdisjoint(others):
                    return (op.layout, ir.substitute(indices, dict(zip(op.axes, ir.AXES, strict=False)))), others
        elif not op.collective:
            for axis, index in enumerate(indices):
                residue = Linear.of(ir.substitute(index, self.residues)) - Linear.of(ir.THREAD)
                if index.dtype is ir.THREAD.dtype and self.facts.is_multiple(residue.expr(), self.threads):
                    return ("thread", axis), []
                if self._sole_variable(Linear.of(index), [ir.THREAD]) is not None and not ir.find(index, ir.Load):
                    others = [var for var in ir.find(index, ir.Var) if var is not ir.THREAD]
                    if not self.uniformity.varies(tuple(others)):
                        return ("thread", axis, index), others
        return None, []

    @staticmethod
    def _sole_variable(index: Linear, variables: list[ir.Var]) -> ir.Var | None:
        """The only one of the variables in the index, if it is a term of its own: the index then determines it."""
        moving = [term for term in index.terms if any(var in variables for var in ir.find(term, ir.Var))]
        return moving[0] if len(moving) == 1 and isinstance(moving[0], ir.Var) else None
