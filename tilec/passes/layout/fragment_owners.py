"""Give each fragment to one thread group, whose registers then hold it."""

from __future__ import annotations

import itertools

from tilec import ir
from tilec.analysis.thread_groups import ThreadGroup, group_of, ops_with_groups, overlap, users_of
from tilec.diagnostics import CompileError
from tilec.passes.layout.placement import move_to_shared, why_shared
from tilec.targets.target import Target


def give_fragments_owners(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Groups with no thread in common each get a fragment of their own. Groups that overlap meet in shared memory.

    alloc f, g: fragment                    alloc f_1, f_2: fragment;  alloc g: shared
    copy x -> g                       =>    copy x -> g
    role 0..128: f = g + 1                  role 0..128: f_1 = g + 1
    role 128..256: f = g + 2                role 128..256: f_2 = g + 2
    """
    if not ir.find(kernel.body, ir.Role):
        return kernel
    users = users_of(kernel)
    disputed = [tile for tile, groups in users.items() if tile.scope is ir.Scope.FRAGMENT and len(groups) > 1]
    common = [tile for tile in disputed if any(overlap(*two) for two in itertools.combinations(users[tile], 2))]
    copies = {tile: {group: tile.replace() for group in users[tile]} for tile in disputed if tile not in common}
    _check_each_group_writes(kernel, set(copies))

    def visit(block: ir.Block, group: ThreadGroup) -> list[ir.Op]:
        ops: list[ir.Op] = []
        for op in block:
            if isinstance(op, ir.Alloc) and op.buffer in copies:
                ops += [op.replace(buffer=copy) for copy in copies[op.buffer].values()]
                continue
            own = group_of(op, group) if isinstance(op, ir.Role) else group
            mine = {tile: by_group[own] for tile, by_group in copies.items() if own in by_group}
            ops.append(ir.substitute(op.map_blocks(lambda inner, own=own: visit(inner, own)), mine))
        return ops

    remarks = [why_shared(tile, "thread groups that overlap access it", tile.location) for tile in common]
    return kernel.with_body(move_to_shared(tuple(visit(kernel.body, range(kernel.compute_threads))), common), remarks)


def _check_each_group_writes(kernel: ir.Kernel, fragments: set[ir.Buffer]) -> None:
    ops = ops_with_groups(kernel.body, range(kernel.compute_threads))
    accesses = [(op, group, access) for op, group in ops for access in op.own_accesses()]
    written = {(access.buffer, group) for _, group, access in accesses if access.writes}
    for op, group, access in accesses:
        if access.buffer in fragments and (access.buffer, group) not in written:
            raise CompileError(
                f"threads {group[0]} to {group[-1]} read the fragment `{access.buffer.name}`, but only others write it",
                op.location,
                hint="a fragment lives in the registers of the threads that use it; pass it on through shared memory",
            )
