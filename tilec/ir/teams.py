"""Which threads run each op. A team is a range of the block's threads, and each `Role` narrows it.

    kernel(threads=256)             team
      copy x -> s                   0..256
      role first=128, count=128
        copy s -> y                 128..256, in which THREAD counts from 0 again

So within a role every pass sees what it would in a small block of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tilec.ir.handovers import Arrive, AwaitPhase, NamedBarrier, TmaLoad
from tilec.ir.memory import Buffer
from tilec.ir.node import walk
from tilec.ir.ops import Block, Op
from tilec.ir.program import Kernel
from tilec.ir.schedule import Role, Signal

Team = range


def team_of(role: Role, outer: Team) -> Team:
    return outer[role.first : role.first + role.count]


def ops_with_teams(block: Block, team: Team) -> Iterator[tuple[Op, Team]]:
    """Every op at any depth, parents first. A role comes with its own team."""
    for op in block:
        own = team_of(op, team) if isinstance(op, Role) else team
        yield op, own
        for inner in op.blocks:
            yield from ops_with_teams(inner, own)


def teams_of(kernel: Kernel) -> dict[Op, Team]:
    return dict(ops_with_teams(kernel.body, range(kernel.team)))


def users_of(kernel: Kernel) -> dict[Buffer, list[Team]]:
    """The teams that access each buffer."""
    users: dict[Buffer, list[Team]] = defaultdict(list)
    for op, team in ops_with_teams(kernel.body, range(kernel.team)):
        for access in op.own_accesses():
            if team not in users[access.buffer]:
                users[access.buffer].append(team)
    return users


def overlap(first: Team, second: Team) -> bool:
    return first.start < second.stop and second.start < first.stop


def hull(first: Team, second: Team) -> Team:
    return range(min(first.start, second.start), max(first.stop, second.stop))


def is_handover(op: Any) -> bool:
    """Whether the op is a step of synchronisation that the user wrote."""
    is_written = isinstance(op, Signal) and op.pipeline.engine == "role"
    return is_written or isinstance(op, Arrive | AwaitPhase | NamedBarrier | TmaLoad)


def is_arranged_by_hand(tree: Any) -> bool:
    """Whether the user has dealt out the threads or synchronised them. The compiler then derives no schedule."""
    return any(isinstance(node, Role) or is_handover(node) for node in walk(tree))
