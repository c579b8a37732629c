"""Give each fragment to one team, whose registers then hold it."""

from __future__ import annotations

import itertools

from tilec import ir
from tilec.analysis.thread_groups import ThreadGroup, group_of, ops_with_groups, overlap, users_of
from tilec.diagnostics import CompileError
from tilec.passes.layout.placement import move_to_shared
from tilec.targets.target import Target


def give_fragments_owners(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Teams with no thread in common each get a fragment of their own. Teams that overlap meet in shared memory.

    alloc f, g: fragment                    alloc f_1, f_2: fragment;  alloc g: shared
    copy x -> g                       =>    copy x -> g
    role 0..128: f = g + 1                  role 0..128: f_1 = g + 1
    role 128..256: f = g + 2                role 128..256: f_2 = g + 2
    """
    if not ir.find(kernel.body, ir.Role):
        return kernel
    users = users_of(kernel)
    disputed = {tile: teams for tile, teams in users.items() if tile.scope is ir.Scope.FRAGMENT and len(teams) > 1}
    common = [
        tile for tile, teams in disputed.items() if any(overlap(*two) for two in itertools.combinations(teams, 2))
    ]
    copies = {tile: {team: tile.replace() for team in teams} for tile, teams in disputed.items() if tile not in common}
    _check_each_team_writes(kernel, set(copies))

    def visit(block: ir.Block, team: ThreadGroup) -> list[ir.Op]:
        ops: list[ir.Op] = []
        for op in block:
            if isinstance(op, ir.Alloc) and op.buffer in copies:
                ops += [op.replace(buffer=copy) for copy in copies[op.buffer].values()]
                continue
            own = group_of(op, team) if isinstance(op, ir.Role) else team
            mine = {tile: by_team[own] for tile, by_team in copies.items() if own in by_team}
            ops.append(ir.substitute(op.map_blocks(lambda inner, own=own: visit(inner, own)), mine))
        return ops

    remarks = [
        ir.Remark(tile.location, f"`{tile.name}` is in shared memory, because several teams use it") for tile in common
    ]
    return kernel.with_body(move_to_shared(tuple(visit(kernel.body, range(kernel.compute_threads))), common), remarks)


def _check_each_team_writes(kernel: ir.Kernel, fragments: set[ir.Buffer]) -> None:
    uses = [
        (op, team, access)
        for op, team in ops_with_groups(kernel.body, range(kernel.compute_threads))
        for access in op.own_accesses()
    ]
    written = {(access.buffer, team) for _, team, access in uses if access.writes}
    for op, team, access in uses:
        if access.buffer in fragments and (access.buffer, team) not in written:
            raise CompileError(
                f"threads {team[0]} to {team[-1]} read the fragment `{access.buffer.name}`, but only others write it",
                op.location,
                hint="a fragment lives in the registers of the threads that use it; pass it on through shared memory",
            )
