"""Which threads run each op. A thread group is a range of the block's threads.

A kernel's body runs in its first `Kernel.compute_threads`: the user's block size, unless the compiler chose another.
The rest, up to `Kernel.threads`, are launched for a producer. A `Role` narrows the group for its own body:

    kernel(compute_threads=256)     thread group
      copy x -> s                   0..256
      role first=128, count=128
        copy s -> y                 128..256, in which THREAD counts from 0 again

A tile op is shared out among its group, and a barrier waits for that group. So within a role, every pass sees what it
would in a small block of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tilec import ir

ThreadGroup = range
BY_HAND = ir.Arrive | ir.AwaitPhase | ir.NamedBarrier | ir.TmaLoad | ir.AsyncCopy | ir.AwaitCopies | ir.JoinCluster


def group_of(role: ir.Role, outer: ThreadGroup) -> ThreadGroup:
    return outer[role.first : role.first + role.count]


def ops_with_groups(block: ir.Block, group: ThreadGroup) -> Iterator[tuple[ir.Op, ThreadGroup]]:
    """Every op at any depth, parents first. A role comes with its own group."""
    for op in block:
        own = group_of(op, group) if isinstance(op, ir.Role) else group
        yield op, own
        for inner in op.blocks:
            yield from ops_with_groups(inner, own)


def groups_of(kernel: ir.Kernel) -> dict[ir.Op, ThreadGroup]:
    return dict(ops_with_groups(kernel.body, range(kernel.compute_threads)))


def users_of(kernel: ir.Kernel) -> dict[ir.Buffer, list[ThreadGroup]]:
    """The groups that access each buffer."""
    users: dict[ir.Buffer, list[ThreadGroup]] = defaultdict(list)
    for op, group in ops_with_groups(kernel.body, range(kernel.compute_threads)):
        for access in op.own_accesses():
            if group not in users[access.buffer]:
                users[access.buffer].append(group)
    return users


def overlap(first: ThreadGroup, second: ThreadGroup) -> bool:
    return first.start < second.stop and second.start < first.stop


def hull(first: ThreadGroup, second: ThreadGroup) -> ThreadGroup:
    """The smallest group that holds both."""
    return range(min(first.start, second.start), max(first.stop, second.stop))


def is_explicit_sync(op: Any) -> bool:
    """Whether the op is a step of synchronisation that the user wrote."""
    is_written = isinstance(op, ir.Signal) and op.pipeline.is_explicit
    return is_written or isinstance(op, BY_HAND)


def has_explicit_schedule(tree: Any) -> bool:
    """Whether the user has dealt out the threads or synchronised them. The compiler then derives no schedule."""
    return any(isinstance(op, ir.Role) or is_explicit_sync(op) for op in ir.find(tree, ir.Op))
