"""Give each shared tile an offset, reusing the space of those that are dead."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilec.diagnostics import CompileError
from tilec.ir import (
    AXES,
    Alloc,
    Block,
    Buffer,
    For,
    If,
    Kernel,
    Op,
    Parallel,
    Scope,
    Store,
    View,
    While,
    find,
    ops_in,
    substitute,
)
from tilec.ir.boxes import VECTOR_BYTES, is_whole
from tilec.ir.facts import Facts
from tilec.ir.handovers import InitMbarriers, TmaLoad
from tilec.ir.schedule import Open, Role, StagedStore
from tilec.ir.teams import Team, users_of
from tilec.passes import tma
from tilec.passes.target import Target

LISTED_BUFFERS = 8
SMALL_TILE = 256  # bytes


class SharedMemoryError(CompileError):
    """A kernel needs more shared memory than the target has, or the budget allows."""


@dataclass(eq=False)
class Life:
    buffer: Buffer
    first: int  # positions in the program, both included
    last: int
    offset: int = 0
    team: Team | None = None  # that alone uses it. Teams run side by side, so positions order only one team's work

    def overlaps(self, other: Life) -> bool:
        is_ordered = self.team is not None and self.team == other.team
        return not is_ordered or (self.first <= other.last and other.first <= self.last)


def allocate_shared_memory(kernel: Kernel, target: Target) -> Kernel:
    """A tile lives from its allocation, moved as late as it can go, to its last use. The largest are placed first.

    alloc a, b, c                   offset
    a = ...                         0        a a . .
    b = f(a)                =>      4096     . b b .
    c = g(b)                        0        . . c c
    """
    body, lives, fetched = find_lives(kernel)
    # Reuse costs a barrier, which a few bytes of scratch are not worth.
    small = [life for life in lives if life.buffer.bytes <= SMALL_TILE]
    if sum(life.buffer.bytes for life in small) > 4 * SMALL_TILE or _place(lives, small, fetched) > target.shared_limit:
        _place(lives, [], fetched)

    body = substitute(body, {life.buffer: life.buffer.replace(offset=life.offset) for life in lives})
    if (needed := shared_bytes(body)) > target.shared_limit:
        raise _overflow(kernel, target, lives, needed)
    return kernel.with_body(body)


def find_lives(kernel: Kernel) -> tuple[Block, list[Life], set[Buffer]]:
    """The body with its allocations moved, each tile's life in it, and the tiles that asynchronous copies fill."""
    # The hardware may use these at any time.
    lasting = {op.staging for op in find(kernel.body, StagedStore)}
    lasting |= {view.buffer for op in find(kernel.body, Open) for view in op.barriers}
    fetched = {view.buffer for op in find(kernel.body, Open) for view in op.tiles}
    fetched |= (loaded := {op.dst.buffer for op in find(kernel.body, TmaLoad)})
    users = users_of(kernel)
    handed = {tile for tile, teams in users.items() if len(teams) > 1}
    handed |= loaded | {op.barriers.buffer for op in find(kernel.body, InitMbarriers)}
    body = _sink_allocations(kernel.body, lasting | handed, Facts(kernel))

    clock = itertools.count()
    lives = _lives(body, clock)
    end = next(clock)
    for life in lives:
        life.last = end if life.buffer in lasting else life.last
        life.team = None if life.buffer in handed else next(iter(users[life.buffer]), range(kernel.team))
    return body, lives, fetched


def _place(lives: list[Life], apart: list[Life], fetched: set[Buffer]) -> int:
    """Set each offset to the lowest that is free. Those `apart` share no bytes with one another. Returns the end."""
    placed: list[Life] = []
    for life in sorted(lives, key=lambda life: (-life.buffer.swizzle, -life.buffer.bytes)):
        alignment = max(8 * life.buffer.swizzle, tma.SHARED_ALIGNMENT if life.buffer in fetched else VECTOR_BYTES)
        life.offset = 0
        in_the_way = [other for other in placed if life.overlaps(other) or (life in apart and other in apart)]
        for other in sorted(in_the_way, key=lambda other: other.offset):
            if life.offset + life.buffer.bytes > other.offset:
                life.offset = max(life.offset, -(-(other.offset + other.buffer.bytes) // alignment) * alignment)
        placed.append(life)
    return max((life.offset + life.buffer.bytes for life in lives), default=0)


def shared_tiles(body: Block) -> list[Buffer]:
    return [op.buffer for op in ops_in(body) if isinstance(op, Alloc) and op.buffer.scope is Scope.SHARED]


def shared_bytes(body: Block) -> int:
    end = max((tile.offset + tile.bytes for tile in shared_tiles(body)), default=0)
    return -(-end // VECTOR_BYTES) * VECTOR_BYTES


def _users(block: Block) -> dict[Buffer, list[int]]:
    users: dict[Buffer, list[int]] = {}
    for position, op in enumerate(block):
        for buffer in dict.fromkeys(access.buffer for access in op.accesses()):
            users.setdefault(buffer, []).append(position)
    return users


def _sink_allocations(block: Block, lasting: set[Buffer], facts: Facts) -> Block:
    users = _users(block)
    waiting: dict[int, list[Alloc]] = {}
    result: list[Op] = []
    for position, op in enumerate(block):
        if (
            isinstance(op, Alloc)
            and op.buffer.scope is Scope.SHARED
            and op.buffer in users
            and op.buffer not in lasting
        ):
            waiting.setdefault(users[op.buffer][0], []).append(op)
            continue
        for alloc in waiting.get(position, ()):
            if len(users[alloc.buffer]) == 1 and (holder := _with_allocation(op, alloc, facts)):
                op = holder
            else:
                result.append(alloc)
        result.append(op if op.collective else op.map_blocks(lambda inner: _sink_allocations(inner, lasting, facts)))
    return tuple(result)


def _with_allocation(op: Op, alloc: Alloc, facts: Facts) -> Op | None:
    """The op with the allocation inside it, if the tile carries nothing in, or from one pass to the next."""
    if not isinstance(op, For | While | If | Role) or any(
        access.buffer is alloc.buffer for access in op.own_accesses()
    ):
        return None
    if isinstance(op, For | While) and not _overwrites(op.body[_users(op.body)[alloc.buffer][0]], alloc.buffer, facts):
        return None
    if sum(alloc.buffer in _users(block) for block in op.blocks) > 1:
        return None
    return op.map_blocks(lambda block: (alloc, *block) if alloc.buffer in _users(block) else block)


def _overwrites(op: Op, tile: Buffer, facts: Facts) -> bool:
    if not isinstance(op, Parallel) or any(access.reads and access.buffer is tile for access in op.accesses()):
        return False
    axes = dict(zip(op.axes, AXES, strict=False))
    stores = [inner.target for inner in op.body if isinstance(inner, Store) and inner.target.buffer is tile]
    return any(is_whole(View(tile, op.shape, substitute(target.indices, axes)), facts) for target in stores)


def _lives(block: Block, clock: Iterator[int]) -> list[Life]:
    lives: list[Life] = []
    own: dict[Buffer, Life] = {}
    for op in block:
        start = next(clock)
        if isinstance(op, Alloc) and op.buffer.scope is Scope.SHARED:
            own[op.buffer] = Life(op.buffer, start, start)
            lives.append(own[op.buffer])
        lives += [life for inner in op.blocks for life in _lives(inner, clock)]
        end = next(clock)
        for access in op.accesses():
            if access.buffer in own:
                own[access.buffer].last = end
    return lives


def _overflow(kernel: Kernel, target: Target, lives: list[Life], needed: int) -> SharedMemoryError:
    moments = [[other.buffer for other in lives if other.overlaps(replace(life, last=life.first))] for life in lives]
    peak = sorted(max(moments, key=lambda tiles: sum(tile.bytes for tile in tiles)), key=lambda tile: -tile.bytes)
    listed = [_described(tile) for tile in peak[:LISTED_BUFFERS]]
    listed += [f"{len(peak) - LISTED_BUFFERS} more"] * (len(peak) > LISTED_BUFFERS)
    limit = f"{target.arch} has" if target.shared_limit == target.shared_capacity else "the budget is"
    return SharedMemoryError(
        f"`{kernel.name}` needs {needed:,} bytes of shared memory, but {limit} {target.shared_limit:,}",
        peak[0].location or kernel.location,
        hint=f"use smaller tiles, or fewer at once; live at the peak: {', '.join(listed)}",
    )


def _described(tile: Buffer) -> str:
    name, line = f"`{tile.name}`" if tile.name else "a temporary", tile.location and tile.location.line
    return f"{name} ({tile.bytes:,} bytes, line {line})" if line else f"{name} ({tile.bytes:,} bytes)"
