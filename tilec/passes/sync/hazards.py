"""Whether two accesses need a barrier between them: one writes, they can meet, and different threads may make them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache

from tilec import ir
from tilec.analysis.accesses import Axis, Index, Pattern, Same
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import ThreadGroup
from tilec.analysis.uniformity import Uniformity

Loop = ir.For | ir.While


@dataclass(frozen=True)
class Access:
    """To shared memory, or to global memory that the kernel writes."""

    view: ir.View
    writes: bool
    atomic: str  # the kind of atomic update, if it is one that needs no order among its like
    by_tile_op: bool
    owner: Hashable | None  # accesses with equal owners give each element to one and the same thread
    depends_on: frozenset[ir.Leaf]  # the owner holds while these keep their values
    pattern: Pattern = field(compare=False)
    group: ThreadGroup | None = None  # if a role within the code at hand made it
    by_hand: bool = False  # a foreign function makes it, whose author orders it with other threads' statements

    def __hash__(self) -> int:
        return hash((self.view.buffer, self.view.indices))

    @property
    def buffer(self) -> ir.Buffer:
        return self.view.buffer

    @property
    def kind(self) -> Hashable:
        return self.buffer, self.writes, self.atomic, self.by_tile_op, self.by_hand


class Hazards:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.facts, self.uniformity = Facts(kernel), Uniformity(kernel.body)
        self.threads = kernel.compute_threads
        arrays = (access for access in ir.accesses_in(kernel.body) if access.buffer.scope is ir.Scope.GLOBAL)
        self.written = {access.buffer.memory for access in arrays if access.writes}
        self.varying = self.uniformity.varying | ir.defined_in(tuple(ir.find(kernel.body, ir.Parallel)))
        # Modulo the number of threads, a loop that steps by that number stays at its start.
        loops = [loop for loop in ir.find(kernel.body, ir.For) if self.facts.is_multiple(loop.step, self.threads)]
        self.residues = {loop.var: self.facts.expand(loop.start) for loop in loops}
        self.changed_by = cache(lambda loop: ir.defined_in((loop,) if loop else ()))

    def lent_by_hand(self, body: ir.Block) -> list[Access]:
        """Writes of all of each tile that foreign functions order by hand. Their authors count on Warp's tile ops and
        stores to tiles, which are barriers there. So those are taken to make these.
        """
        calls = (op for op in ir.find(body, ir.Foreign) if op.effects.is_ordered_by_hand)
        lent = dict.fromkeys(at.buffer for op in calls for at in op.pointed_at if at.buffer.scope is ir.Scope.SHARED)
        views = (tile.whole() for tile in lent)
        return [Access(view, True, "", True, None, frozenset(), Pattern.of(view, self.facts)) for view in views]

    def accesses(self, op: ir.Op) -> list[Access]:
        """Those of a tile op or a plain statement; for control flow, those of its condition."""
        parts = ir.ops_in((op,)) if op.collective else (op,)
        return [
            self._describe(op, part, access)
            for part in parts
            for access in part.own_accesses()
            if access.buffer.scope is ir.Scope.SHARED or access.buffer.memory in self.written
        ]

    def is_possible(self, first: Access, second: Access) -> bool:
        """Whether there may be a hazard, as far as their kinds tell."""
        a, b = first.buffer, second.buffer
        if a.scope is not b.scope or not (first.writes or second.writes):
            return False
        # As in CUDA, nothing orders the global accesses of different threads' own statements.
        if a.scope is ir.Scope.GLOBAL and not (first.by_tile_op or second.by_tile_op):
            return False
        if a is b and (first.by_hand or second.by_hand):
            return any(not own.by_hand and (own.writes or own.by_tile_op) for own in (first, second))
        if a is b:
            return not first.atomic or first.atomic != second.atomic
        if a.scope is ir.Scope.SHARED:
            return a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes
        return a.memory == b.memory

    def between(self, first: Access, second: Access, loop: Loop | None = None) -> bool:
        """With a loop, the second is made in a later iteration of it."""
        if not self.is_possible(first, second):
            return False
        if first.buffer is not second.buffer:
            return True
        changed = self.changed_by(loop)
        if first.owner is not None and first.owner == second.owner and changed.isdisjoint(first.depends_on):
            return False

        def same(leaf: ir.Leaf) -> bool:
            return leaf not in self.varying and leaf not in changed

        if not first.pattern.may_meet(second.pattern, same) or self._keeps_to_thread(first, second, same):
            return False
        if isinstance(loop, ir.For) and not self.uniformity.varies((loop.start, loop.step)):
            return first.pattern.may_meet(second.pattern, same, later_in=loop)
        return True

    def _keeps_to_thread(self, first: Access, second: Access, same: Same) -> bool:
        """Whether the thread's index is a digit of both places, as in `s[(i * 256 + thread) * 8 + j]`."""
        if first.group != second.group or any(access.by_tile_op or access.view.shape for access in (first, second)):
            return False
        views = [self.facts.simplify_view(self.facts.expand(access.view)) for access in (first, second)]
        flat = [
            view.replace(indices=(self.facts.simplify(ir.flatten(view.indices, view.buffer.shape)),)) for view in views
        ]
        digits = {var for var in ir.find(tuple(flat), ir.Var) if not same(var)}
        return any(ir.THREAD in Pattern.of(both, self.facts).tells_apart(digits, same) for both in (views, flat))

    def _is_uniform(self, leaf: ir.Leaf) -> bool:
        return leaf not in self.varying

    def _describe(self, op: ir.Op, part: ir.Op, access: ir.Access) -> Access:
        view = access.view
        atomic = part.kind if isinstance(part, ir.Atomic) and access.writes else ""
        # It matters who stores last, and who takes a value first; but an integer may be a lock.
        if atomic == "nibble" or (atomic == "exchange" and view.dtype.is_float):
            atomic = ""
        pattern = Pattern.of(view, self.facts)
        owner, depends_on = self._owner(op, self.facts.expand(view.indices), pattern)
        by_hand = not op.collective and isinstance(op, ir.Foreign) and op.effects.is_ordered_by_hand
        return Access(
            view, access.writes, atomic, op.collective, owner, frozenset(depends_on), pattern, by_hand=by_hand
        )

    def _owner(self, op: ir.Op, indices: tuple[ir.Expr, ...], pattern: Pattern) -> tuple[Hashable | None, list[ir.Var]]:
        """What decides the thread that reaches each element, if just one does, and the variables in that."""
        if isinstance(op, ir.Parallel) and op.layout is not None and op.layout.replicas == 1:
            is_plain = all(self._follows_only(index, op.axes) for index in pattern.indices)
            if is_plain and pattern.tells_apart(op.axes, self._is_uniform).issuperset(op.axes):
                others = [var for var in ir.find(indices, ir.Var) if var not in op.axes]
                return (op.layout, ir.substitute(indices, dict(zip(op.axes, ir.AXES, strict=False)))), others
        elif not op.collective:
            for dimension, (expr, index) in enumerate(zip(indices, pattern.indices, strict=True)):
                residue = Linear.of(ir.substitute(expr, self.residues)) - Linear.of(ir.THREAD)
                if expr.dtype is ir.THREAD.dtype and self.facts.is_multiple(residue.expr(), self.threads):
                    return ("thread", dimension), []
                if index.coefficient(Axis.of(ir.THREAD)) and self._follows_only(index, (ir.THREAD,)):
                    return ("thread", dimension, expr), [var for var in ir.find(expr, ir.Var) if var is not ir.THREAD]
        return None, []

    def _follows_only(self, index: Index, axes: tuple[ir.Var, ...]) -> bool:
        return index.is_made_of(lambda leaf: leaf in axes or self._is_uniform(leaf))
