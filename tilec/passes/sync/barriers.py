"""Make the ops of a block take effect in program order."""

from __future__ import annotations

from collections.abc import Hashable, Set
from dataclasses import dataclass, field, replace
from typing import Any

from tilec import ir
from tilec.analysis.thread_groups import ThreadGroup, group_of, hull, is_explicit_sync, overlap
from tilec.passes.sync.hazards import Hazards, Touch
from tilec.passes.sync.lockstep import in_lockstep
from tilec.passes.sync.proxy_fences import (
    wgmma_reads_thread_writes,
)
from tilec.targets.target import Target

Touches = dict[Touch, None]  # an ordered set


@dataclass
class Stretch:
    """Some ops with their barriers in place, and what they leave open at each end."""

    ops: list[ir.Op] = field(default_factory=list)
    head: Touches = field(default_factory=dict)  # what may happen before their first barrier
    tail: Touches = field(default_factory=dict)  # and after their last
    has_barrier: bool = False  # on every path


def insert_barriers(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Put a barrier wherever an access may conflict with one that another thread made since the last barrier.

    for k in range(n)               for k in range(n)
      parallel: s[i] = x[k, i]        parallel: s[i] = x[k, i]
      parallel: t[i] += s[0]    =>    barrier
                                      parallel: t[i] += s[0]
                                      barrier

    A barrier under a condition that differs between threads is then moved out, by running that code in lockstep.

    A barrier covers the team that it stands in. Between two teams that share threads it covers both. Teams that share
    none are ordered by the team around them, unless the kernel synchronises by hand: that is then the user's to do.
    """
    body = tuple(_Placer(kernel).block(kernel.body, divergent=False).ops)
    if wgmma_reads_thread_writes(kernel.body):
        body = ir.rewrite_ops(body, lambda op: op.replace(fence=True) if isinstance(op, ir.Barrier) else op)
    return kernel.with_body(body)


class _Placer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.hazards, self.trusts_tile_ops = Hazards(kernel), kernel.convergent
        self.team, self.has_roles = range(kernel.compute_threads), bool(ir.find(kernel.body, ir.Role))
        self.by_hand = any(map(is_explicit_sync, ir.ops_in(kernel.body))) or _roles_spin(kernel.body)
        self.role = Stretch()  # gathers all that the innermost role does, whatever its own barriers

    def conflict(self, earlier: Touches, later: Touches, changed: Set[ir.Leaf] = frozenset()) -> bool:
        return any(
            self.hazards.conflict(first, second, changed) and self.meeting(first, second) == self.team
            for second in later
            for first in earlier
        )

    def meeting(self, first: Touch, second: Touch) -> ThreadGroup | None:
        """The threads that must meet, if these two conflict."""
        teams = first.team or self.team, second.team or self.team
        return hull(*teams) if overlap(*teams) else None if self.by_hand else self.team

    def narrow_barriers(
        self, op: ir.Op, earlier: Touches, later: Touches, changed: Set[ir.Leaf] = frozenset()
    ) -> list[ir.Op]:
        """For the conflicts between roles that only part of this team need wait for."""
        pairs = ((first, second) for second in later if second.team for first in earlier if first.team)
        teams = dict.fromkeys(self.meeting(*pair) for pair in pairs if self.hazards.conflict(*pair, changed))
        narrow = [team for team in teams if team and team != self.team]
        return [ir.Role("", team.start - self.team.start, len(team), tuple(_barrier(op).ops)) for team in narrow]

    def block(self, block: ir.Block, divergent: bool) -> Stretch:
        whole = Stretch()
        kinds: dict[Hashable, Touches] = {}  # its tail again, sorted so that most of a long one is passed over at once
        parts = [(op, part) for op in block for part in self.op(op, divergent)]
        for position, (op, part) in enumerate(parts):
            must_wait = any(self.conflicts_with_kind(alike, part.head) for alike in kinds.values())
            if not must_wait and self.by_hand and ir.find(op, ir.Role):
                # This role may wait for a later one, so what that one needs must be published before both.
                own = {touch: None for touch in whole.tail if not touch.team}
                must_wait = self.conflict(own, {t: None for _, later in parts[position:] for t in later.head if t.team})
            if must_wait:
                self.append(whole, _barrier(op))
            whole.ops += self.narrow_barriers(op, whole.tail, part.head)
            self.append(whole, part)
            if must_wait or part.has_barrier:
                kinds.clear()
            for touch in part.tail:
                kinds.setdefault(touch.kind, {})[touch] = None
            if self.has_roles:
                self.role.head |= part.head
                self.role.tail |= part.tail
        return whole

    def within(self, role: ir.Role) -> Stretch:
        outer = self.team, self.role
        self.team, self.role = team, gathered = group_of(role, self.team), Stretch()
        body = self.block(role.body, divergent=False)
        self.team, self.role = outer

        def signed(touches: Touches) -> Touches:
            return {t if t.team else replace(t, team=team, owner=t.owner and (team, t.owner)): None for t in touches}

        return Stretch([role.replace(body=tuple(body.ops))], signed(gathered.head), signed(gathered.tail))

    def conflicts_with_kind(self, alike: Touches, later: Touches) -> bool:
        sample = next(iter(alike))
        return self.conflict(alike, {touch: None for touch in later if self.hazards.may_conflict(sample, touch)})

    @staticmethod
    def append(whole: Stretch, part: Stretch) -> None:
        whole.ops += part.ops
        if not whole.has_barrier:
            whole.head |= part.head
        if part.has_barrier:
            whole.tail, whole.has_barrier = {}, True
        whole.tail |= part.tail

    def op(self, op: ir.Op, divergent: bool) -> list[Stretch]:
        if isinstance(op, ir.Barrier) or (isinstance(op, ir.Wait) and op.pipeline.is_self_filled):
            return [Stretch([op], has_barrier=True)]
        if isinstance(op, ir.Role):
            return [self.within(op)]
        own = dict.fromkeys(self.hazards.touches(op))
        if isinstance(op, ir.Arrive | ir.AwaitPhase | ir.InitMbarriers | ir.TmaLoad):
            signal = op.barriers if isinstance(op, ir.InitMbarriers) else op.barrier
            own = {touch: None for touch in own if touch.buffer is not signal.buffer}
        if isinstance(op, ir.TmaLoad):  # it waits for what came before, and the user's code waits for it
            return [Stretch([op], own)]
        if isinstance(
            op, ir.Fetch | ir.Open
        ):  # a pipeline orders its own stages; only its start can meet other accesses
            return [Stretch([op], own if isinstance(op, ir.Open) and op.pipeline.is_self_filled else {})]
        if isinstance(op, ir.StagedStore):  # its strips are private to each warp, and nothing else touches its array
            return [Stretch([op])]
        if isinstance(op, ir.If | ir.For | ir.While):
            return [self.control_flow(op, own, divergent)]
        reads = {touch: None for touch in own if not touch.writes}
        if isinstance(op, ir.Store | ir.Atomic) and self.conflict(
            reads, {touch: None for touch in own if touch.writes}
        ):
            return [part for step in _reading_first(op) for part in self.op(step, divergent)]
        return [Stretch([op], own, own)]

    def control_flow(self, op: ir.If | ir.For | ir.While, test: Touches, divergent: bool) -> Stretch:
        holds_tile_ops = any(inner.collective and not isinstance(inner, ir.Barrier) for inner in ir.ops_in((op,)))
        diverges = self.hazards.uniformity.varies(op.operands) and not (self.trusts_tile_ops and holds_tile_ops)
        branches = [self.block(block, divergent or diverges) for block in op.blocks]
        for branch in branches:
            if self.conflict(test, branch.head):
                branch.ops, branch.head, branch.has_barrier = _barrier(op).ops + branch.ops, {}, True
        if not isinstance(op, ir.If):
            self.close_loop(op, branches[0], test if isinstance(op, ir.While) else {})
        bodies = iter(branches)
        ops: list[ir.Op] = [op.map_blocks(lambda _: next(bodies).ops)]
        head = test | {touch: None for branch in branches for touch in branch.head}
        tail = test | {touch: None for branch in branches for touch in branch.tail}
        if diverges and isinstance(op, ir.If):
            # Both branches run at once, in different threads: one goes first, as the source has it.
            then, otherwise = branches
            if self.conflict(then.tail, otherwise.head):
                ops = [op.replace(then=tuple(then.ops + _barrier(op).ops), otherwise=tuple(otherwise.ops))]
        if diverges and not divergent and ir.find(ops[0], ir.Barrier):
            ops = in_lockstep(ops[0])
        return Stretch(ops, head, tail, isinstance(op, ir.If) and all(branch.has_barrier for branch in branches))

    def close_loop(self, loop: ir.For | ir.While, body: Stretch, test: Touches) -> None:
        changed = ir.defined_in((loop,))
        carried = body.tail
        if (
            isinstance(loop, ir.For) and loop.independent
        ):  # its passes are different blocks' work, or one parallel loop's
            carried = {touch: None for touch in carried if touch.buffer.scope is ir.Scope.SHARED}
        later = test | body.head
        if any(
            self.conflict({first: None}, {second: None}, changed)
            and self.hazards.meet_across_passes(first, second, loop)
            for second in later
            for first in carried
        ):
            self.append(body, _barrier(loop))
        else:
            body.ops += self.narrow_barriers(loop, carried, body.head, changed)


def _roles_spin(body: ir.Block) -> bool:
    """Whether a role may wait in a loop for a flag or a lock, which is synchronisation by hand too."""
    loops = ir.find(tuple(ir.find(body, ir.Role)), ir.While)
    return any(atomic.kind in ("load", "cas", "exchange") for atomic in ir.find(tuple(loops), ir.Atomic))


def _barrier(op: ir.Op) -> Stretch:
    return Stretch([ir.Barrier(location=op.location)], has_barrier=True)


def _reading_first(op: ir.Store | ir.Atomic) -> ir.Block:
    """`s[thread] = s[thread + 1]` as a read and a write, so that a barrier can stand between them."""
    build = ir.Builder(op.location)
    target = op.target.replace(indices=tuple(map(build.let, op.target.indices)))
    changes: dict[str, Any] = {"value": build.let(op.value)} if isinstance(op, ir.Store) else {}
    if isinstance(op, ir.Atomic):
        changes["values"] = tuple(map(build.let, op.values))
    build.emit(op.replace(target=target, **changes))
    return build.finish()
