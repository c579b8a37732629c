"""Make the ops of a block take effect in program order."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from tilec import ir
from tilec.analysis.thread_groups import ThreadGroup, group_of, hull, is_explicit_sync, overlap
from tilec.passes.sync.hazards import Access, Hazards, Loop
from tilec.passes.sync.lockstep import in_lockstep, meets_block
from tilec.passes.sync.proxy_fences import hardware_reads_thread_writes
from tilec.targets.target import Target

Accesses = dict[Access, None]  # an ordered set
LOCKSTEP = "this runs in lockstep, because it needs a barrier and threads may differ in whether they get there"


@dataclass
class Stretch:
    """Some ops with their barriers in place, and what they leave open at each end."""

    ops: list[ir.Op] = field(default_factory=list)
    head: Accesses = field(default_factory=dict)  # what may happen before their first barrier
    tail: Accesses = field(default_factory=dict)  # and after their last
    has_barrier: bool = False  # on every path


def insert_barriers(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Put a barrier wherever an access has a hazard with one that another thread made since the last barrier.

    for k in range(n)               for k in range(n)
      parallel: s[i] = x[k, i]        parallel: s[i] = x[k, i]
      parallel: t[i] += s[0]    =>    barrier
                                      parallel: t[i] += s[0]
                                      barrier

    A barrier under a condition that differs between threads is then moved out, by running that code in lockstep.

    A barrier covers the thread group that it stands in. Between two groups that share threads it covers both. Those
    that share none are ordered by the group around them, unless the kernel synchronises by hand.
    """
    has_shared = any(buffer.scope is ir.Scope.SHARED for buffer in ir.find(kernel.body, ir.Buffer))
    if not has_shared and not any(op.collective for op in ir.ops_in(kernel.body)):
        return kernel
    placer = _Placer(kernel)
    body = tuple(placer.block(kernel.body, divergent=False).ops)
    if any(map(meets_block, ir.find(body, ir.Foreign))) and ir.find(body, ir.Barrier):
        placer = _Placer(kernel, counts_arrivals=True)
        body = tuple(placer.block(kernel.body, divergent=False).ops)
    if hardware_reads_thread_writes(kernel.body):
        body = ir.rewrite_ops(body, lambda op: op.replace(fence=True) if isinstance(op, ir.Barrier) else op)
    return kernel.with_body(body, placer.remarks)


class _Placer:
    def __init__(self, kernel: ir.Kernel, counts_arrivals: bool = False) -> None:
        self.counts_arrivals = counts_arrivals
        self.hazards, self.trusts_tile_ops = Hazards(kernel), kernel.convergent
        self.group, self.has_roles = range(kernel.compute_threads), bool(ir.find(kernel.body, ir.Role))
        self.by_hand = any(map(is_explicit_sync, ir.ops_in(kernel.body))) or _roles_spin(kernel.body)
        self.implied = dict.fromkeys(self.hazards.lent_by_hand(kernel.body))
        self.remarks: list[ir.Remark] = []
        self.role = Stretch()  # gathers all that the innermost role does, whatever its own barriers

    def has_hazard(self, earlier: Accesses, later: Accesses, loop: Loop | None = None) -> bool:
        return any(
            self.hazards.between(first, second, loop) and self.meeting(first, second) == self.group
            for second in later
            for first in earlier
        )

    def meeting(self, first: Access, second: Access) -> ThreadGroup | None:
        """The threads that must meet, if these two have a hazard."""
        groups = first.group or self.group, second.group or self.group
        return hull(*groups) if overlap(*groups) else None if self.by_hand else self.group

    def narrow_barriers(self, op: ir.Op, earlier: Accesses, later: Accesses, loop: Loop | None = None) -> list[ir.Op]:
        """For the hazards between roles that only part of this group need wait for."""
        pairs = ((first, second) for second in later if second.group for first in earlier if first.group)
        groups = dict.fromkeys(self.meeting(*pair) for pair in pairs if self.hazards.between(*pair, loop))
        narrow = [group for group in groups if group and group != self.group]
        return [ir.Role("", group.start - self.group.start, len(group), tuple(_barrier(op).ops)) for group in narrow]

    def block(self, block: ir.Block, divergent: bool) -> Stretch:
        whole = Stretch()
        kinds: dict[Hashable, Accesses] = {}  # its tail again, sorted so that most of a long one is passed over at once
        parts = [(op, part) for op in block for part in self.op(op, divergent)]
        for position, (op, part) in enumerate(parts):
            must_wait = any(self.has_hazard_with_kind(alike, part.head) for alike in kinds.values())
            if not must_wait and self.by_hand and ir.find(op, ir.Role):
                # This role may wait for a later one, so what that one needs must be published before both.
                own = {access: None for access in whole.tail if not access.group}
                needed = {access: None for _, later in parts[position:] for access in later.head if access.group}
                must_wait = self.has_hazard(own, needed)
            if must_wait:
                self.append(whole, _barrier(op))
            whole.ops += self.narrow_barriers(op, whole.tail, part.head)
            self.append(whole, part)
            if must_wait or part.has_barrier:
                kinds.clear()
            for access in part.tail:
                kinds.setdefault(access.kind, {})[access] = None
            if self.has_roles:
                self.role.head |= part.head
                self.role.tail |= part.tail
        return whole

    def within(self, role: ir.Role) -> Stretch:
        outer = self.group, self.role
        self.group, self.role = group, gathered = group_of(role, self.group), Stretch()
        body = self.block(role.body, divergent=False)
        self.group, self.role = outer

        def signed(access: Access) -> Access:
            if access.group:
                return access
            return replace(access, group=group, owner=access.owner and (group, access.owner))

        head, tail = (dict.fromkeys(map(signed, end)) for end in (gathered.head, gathered.tail))
        return Stretch([role.replace(body=tuple(body.ops))], head, tail)

    def has_hazard_with_kind(self, alike: Accesses, later: Accesses) -> bool:
        sample = next(iter(alike))
        return self.has_hazard(alike, {access: None for access in later if self.hazards.is_possible(sample, access)})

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
        own = dict.fromkeys(self.hazards.accesses(op))
        if isinstance(op, ir.Arrive | ir.AwaitPhase | ir.ExpectBytes | ir.InitMbarriers | ir.TmaLoad):
            signal = op.barriers if isinstance(op, ir.InitMbarriers) else op.barrier
            own = {access: None for access in own if access.buffer is not signal.buffer}
        if isinstance(op, ir.TmaLoad | ir.AsyncCopy):  # it waits for what came before, and the user's code waits for it
            return [Stretch([op], own)]
        if isinstance(op, ir.AwaitCopies):  # their writes happen here
            return [Stretch([op], tail=own)]
        if isinstance(op, ir.JoinCluster):
            return [Stretch([op])]
        if isinstance(op, ir.Fetch | ir.Open):  # a pipeline orders its own stages; only its start can meet others
            return [Stretch([op], own if isinstance(op, ir.Open) and op.pipeline.is_self_filled else {})]
        if isinstance(op, ir.StagedStore):  # each warp has its own subtiles, and nothing else accesses its array
            return [Stretch([op])]
        if isinstance(op, ir.If | ir.For | ir.While):
            return [self.control_flow(op, own, divergent)]
        reads = {access: None for access in own if not access.writes}
        writes = {access: None for access in own if access.writes}
        if isinstance(op, ir.Store | ir.Atomic) and self.has_hazard(reads, writes):
            return [part for step in _reading_first(op) for part in self.op(step, divergent)]
        stores_to_tile = isinstance(op, ir.Store) and op.target.buffer.scope is ir.Scope.SHARED
        is_implied = op.collective or (stores_to_tile and not divergent)
        return [Stretch([op], own | self.implied if is_implied else own, own)]

    def control_flow(self, op: ir.If | ir.For | ir.While, test: Accesses, divergent: bool) -> Stretch:
        tile_ops = (inner for inner in ir.ops_in((op,)) if inner.collective and not isinstance(inner, ir.Barrier))
        diverges = self.hazards.uniformity.varies(op.operands) and not (self.trusts_tile_ops and any(tile_ops))
        branches = [self.block(block, divergent or diverges) for block in op.blocks]
        for branch in branches:
            if self.has_hazard(test, branch.head):
                branch.ops, branch.head, branch.has_barrier = _barrier(op).ops + branch.ops, {}, True
        if not isinstance(op, ir.If):
            self.close_loop(op, branches[0], test if isinstance(op, ir.While) else {})
        bodies = iter(branches)
        ops: list[ir.Op] = [op.map_blocks(lambda _: next(bodies).ops)]
        head = test | {access: None for branch in branches for access in branch.head}
        tail = test | {access: None for branch in branches for access in branch.tail}
        if diverges and isinstance(op, ir.If):
            # Both branches run at once, in different threads: one goes first, as the source has it.
            then, otherwise = branches
            if self.has_hazard(then.tail, otherwise.head):
                ops = [op.replace(then=tuple(then.ops + _barrier(op).ops), otherwise=tuple(otherwise.ops))]
        is_counted = self.counts_arrivals and any(map(meets_block, ir.find(ops[0], ir.Foreign)))
        if diverges and not divergent and (is_counted or ir.find(ops[0], ir.Barrier)):
            ops = in_lockstep(ops[0])
            self.remarks.append(ir.Remark(op.location, LOCKSTEP))
        return Stretch(ops, head, tail, isinstance(op, ir.If) and all(branch.has_barrier for branch in branches))

    def close_loop(self, loop: Loop, body: Stretch, test: Accesses) -> None:
        carried = body.tail
        if isinstance(loop, ir.For) and loop.independent:  # its iterations are different blocks', or a parallel loop's
            carried = {access: None for access in carried if access.buffer.scope is ir.Scope.SHARED}
        if self.has_hazard(carried, test | body.head, loop):
            self.append(body, _barrier(loop))
        else:
            body.ops += self.narrow_barriers(loop, carried, body.head, loop)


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
