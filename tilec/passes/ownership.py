"""Give each fragment to one team, whose registers then hold it."""

from __future__ import annotations

import itertools

from tilec.diagnostics import CompileError
from tilec.ir import Alloc, Block, Buffer, Kernel, Op, Scope, find, substitute
from tilec.ir.program import Remark
from tilec.ir.schedule import Role
from tilec.ir.teams import Team, ops_with_teams, overlap, team_of, users_of
from tilec.passes.placement import move_to_shared
from tilec.passes.target import Target


def give_fragments_owners(kernel: Kernel, target: Target) -> Kernel:
    """Teams with no thread in common each get a fragment of their own. Teams that overlap meet in shared memory.

    alloc f, g: fragment                    alloc f_1, f_2: fragment;  alloc g: shared
    copy x -> g                       =>    copy x -> g
    role 0..128: f = g + 1                  role 0..128: f_1 = g + 1
    role 128..256: f = g + 2                role 128..256: f_2 = g + 2
    """
    if not find(kernel.body, Role):
        return kernel
    users = users_of(kernel)
    disputed = {tile: teams for tile, teams in users.items() if tile.scope is Scope.FRAGMENT and len(teams) > 1}
    common = [
        tile for tile, teams in disputed.items() if any(overlap(*two) for two in itertools.combinations(teams, 2))
    ]
    copies = {tile: {team: tile.replace() for team in teams} for tile, teams in disputed.items() if tile not in common}
    _check_each_team_writes(kernel, set(copies))

    def visit(block: Block, team: Team) -> list[Op]:
        ops: list[Op] = []
        for op in block:
            if isinstance(op, Alloc) and op.buffer in copies:
                ops += [op.replace(buffer=copy) for copy in copies[op.buffer].values()]
                continue
            own = team_of(op, team) if isinstance(op, Role) else team
            mine = {tile: by_team[own] for tile, by_team in copies.items() if own in by_team}
            ops.append(substitute(op.map_blocks(lambda inner, own=own: visit(inner, own)), mine))
        return ops

    remarks = [
        Remark(tile.location, f"`{tile.name}` is in shared memory, because several teams use it") for tile in common
    ]
    return kernel.with_body(move_to_shared(tuple(visit(kernel.body, range(kernel.team))), common), remarks)


def _check_each_team_writes(kernel: Kernel, fragments: set[Buffer]) -> None:
    uses = [
        (op, team, access)
        for op, team in ops_with_teams(kernel.body, range(kernel.team))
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
