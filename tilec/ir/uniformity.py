"""Which values may differ between the threads of a team.

Variation starts at the thread index and at the results of atomics and intrinsics. It spreads to whatever is computed
from those, and to the local buffers that are stored to under a condition that varies, or by only part of a team.
"""

from __future__ import annotations

import sys
from typing import Any

from tilec.ir.expr import THREAD
from tilec.ir.memory import Scope
from tilec.ir.node import Leaf, find, walk
from tilec.ir.ops import Atomic, Block, For, Intrinsic, Let
from tilec.ir.schedule import Role
from tilec.ir.teams import Team, hull, ops_with_teams, overlap
from tilec.ir.tile_ops import Parallel


class Uniformity:
    def __init__(self, body: Block) -> None:
        self.varying: set[Leaf] = {THREAD, *_set_by_part_of_a_team(body)}
        known = 0
        while len(self.varying) > known:
            known = len(self.varying)
            self._spread(body, divergent=False)

    def varies(self, tree: Any) -> bool:
        return any(isinstance(node, Leaf) and node in self.varying for node in walk(tree))

    def _spread(self, block: Block, divergent: bool) -> None:
        for op in block:
            varies = isinstance(op, Atomic | Intrinsic | Parallel) or self.varies(op.operands)
            if varies and isinstance(op, Atomic | Intrinsic | Parallel | Let | For):
                self.varying.update(op.defined)
            if varies or divergent:
                written = (access.buffer for access in op.own_accesses() if access.writes)
                self.varying.update(buffer for buffer in written if buffer.scope is Scope.LOCAL)
            for inner in op.blocks:
                self._spread(inner, divergent or varies)


def _set_by_part_of_a_team(body: Block) -> list[Leaf]:
    """The local buffers that a team reads, after only some of its threads, in a role, may have written them."""
    if not find(body, Role):
        return []
    readers: dict[Leaf, set[Team]] = {}
    writers: dict[Leaf, set[Team]] = {}
    for op, team in ops_with_teams(body, range(sys.maxsize)):
        for access in op.own_accesses():
            if access.buffer.scope is Scope.LOCAL:
                (writers if access.writes else readers).setdefault(access.buffer, set()).add(team)
    return [
        buffer
        for buffer, teams in readers.items()
        if any(overlap(team, part) and hull(team, part) != part for team in teams for part in writers.get(buffer, ()))
    ]
