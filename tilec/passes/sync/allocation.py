"""Give each shared tile an offset, reusing the space of those that are dead."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.boxes import VECTOR_BYTES, is_whole
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import ThreadGroup, users_of
from tilec.diagnostics import CompileError
from tilec.targets.occupancy import occupancy
from tilec.targets.target import Target

LISTED_BUFFERS = 8
SMALL_TILE = 256  # bytes


class SharedMemoryError(CompileError):
    """A kernel needs more shared memory than the target has, or the budget allows."""


@dataclass(eq=False)
class Life:
    buffer: ir.Buffer
    first: int  # positions in the program, both included
    last: int
    offset: int = 0
    group: ThreadGroup | None = None  # that alone uses it. Groups run side by side, so positions order only one's work

    def overlaps(self, other: Life) -> bool:
        is_ordered = self.group is not None and self.group == other.group
        return not is_ordered or (self.first <= other.last and other.first <= self.last)


def allocate_shared_memory(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A tile lives from its allocation, moved as late as it can go, to its last use. The largest are placed first.

    alloc a, b, c                   offset
    a = ...                         0        a a . .
    b = f(a)                =>      4096     . b b .
    c = g(b)                        0        . . c c
    """
    if not shared_tiles(kernel.body):
        return kernel
    body, lives, fetched = find_lives(kernel)
    # Reuse costs a barrier, which a few bytes of scratch are not worth.
    small = [life for life in lives if life.buffer.bytes <= SMALL_TILE]
    if sum(life.buffer.bytes for life in small) > 4 * SMALL_TILE or _place(lives, small, fetched) > target.shared_limit:
        _place(lives, small := [], fetched)
    # Least of all between GEMMs, where the tensor cores wait for each barrier, if that crowds out no block.
    looped = {tile for loop in ir.find(body, ir.For) if ir.find(loop, ir.Gemm) for tile in shared_tiles(loop.body)}
    if alone := [life for life in lives if life.buffer in looped and life.buffer.bytes <= 4 * SMALL_TILE]:
        blocks = occupancy(target.arch, kernel.compute_threads, 1, _place(lives, small, fetched)).blocks_per_sm
        if _place(lives, small, fetched, alone) > min(target.shared_limit, target.shared_share(max(blocks, 1))):
            _place(lives, small, fetched)

    body = ir.substitute(body, {life.buffer: life.buffer.replace(offset=life.offset) for life in lives})
    if (needed := shared_bytes(body)) > target.shared_limit:
        raise _overflow(kernel, target, lives, needed)
    return kernel.with_body(body)


def find_lives(kernel: ir.Kernel) -> tuple[ir.Block, list[Life], set[ir.Buffer]]:
    """The body with its allocations moved, each tile's life in it, and the tiles that asynchronous copies move."""
    # The hardware, or another block, may use these at any time.
    lasting = {op.staging for op in ir.find(kernel.body, ir.StagedStore)}
    lasting |= {view.buffer for op in ir.find(kernel.body, ir.Open) for view in op.barriers}
    lasting |= {address.element.buffer for address in ir.find(tuple(ir.find(kernel.body, ir.Declare)), ir.Address)}
    lasting |= {at.buffer for op in ir.find(kernel.body, ir.Foreign) if op.keeps_pointers for at in op.pointed_at}
    fetched = {view.buffer for op in ir.find(kernel.body, ir.Open) for view in op.tiles}
    fetched |= (loaded := {op.dst.buffer for op in ir.find(kernel.body, ir.TmaLoad)})
    fetched |= {op.src.buffer for op in ir.find(kernel.body, ir.TmaStore)}
    users = users_of(kernel)
    common = {tile for tile, groups in users.items() if len(groups) > 1}
    common |= loaded | {op.barriers.buffer for op in ir.find(kernel.body, ir.InitMbarriers)}
    common |= {view.buffer for op in ir.find(kernel.body, ir.JoinCluster) for view in op.tiles}
    body = _sink_allocations(kernel.body, lasting | common, Facts(kernel))

    clock = itertools.count()
    lives = _lives(body, clock)
    end = next(clock)
    for life in lives:
        life.last = end if life.buffer in lasting else life.last
        life.group = None if life.buffer in common else next(iter(users[life.buffer]), range(kernel.compute_threads))
    return body, lives, fetched


def _place(lives: list[Life], apart: list[Life], fetched: set[ir.Buffer], alone: Sequence[Life] = ()) -> int:
    """Set each offset to the lowest that is free, and return the end.

    Those `apart` share no bytes with one another, and those `alone` with none.
    """
    placed: list[Life] = []
    for life in sorted(lives, key=lambda life: (-life.buffer.swizzle, -life.buffer.bytes)):
        alignment = max(8 * life.buffer.swizzle, tma.SHARED_ALIGNMENT if life.buffer in fetched else VECTOR_BYTES)
        life.offset = 0
        in_the_way = [
            other
            for other in placed
            if life.overlaps(other) or (life in apart and other in apart) or life in alone or other in alone
        ]
        for other in sorted(in_the_way, key=lambda other: other.offset):
            if life.offset + life.buffer.bytes > other.offset:
                life.offset = max(life.offset, -(-(other.offset + other.buffer.bytes) // alignment) * alignment)
        placed.append(life)
    return max((life.offset + life.buffer.bytes for life in lives), default=0)


def shared_tiles(body: ir.Block) -> list[ir.Buffer]:
    return [op.buffer for op in ir.find(body, ir.Alloc) if op.buffer.scope is ir.Scope.SHARED]


def shared_bytes(body: ir.Block) -> int:
    end = max((tile.offset + tile.bytes for tile in shared_tiles(body)), default=0)
    return -(-end // VECTOR_BYTES) * VECTOR_BYTES


def _users(block: ir.Block) -> dict[ir.Buffer, list[int]]:
    users: dict[ir.Buffer, list[int]] = {}
    for position, op in enumerate(block):
        for buffer in dict.fromkeys(access.buffer for access in op.accesses()):
            users.setdefault(buffer, []).append(position)
    return users


def _sink_allocations(block: ir.Block, lasting: set[ir.Buffer], facts: Facts) -> ir.Block:
    users = _users(block)
    waiting: dict[int, list[ir.Alloc]] = {}
    result: list[ir.Op] = []
    for position, op in enumerate(block):
        is_shared = isinstance(op, ir.Alloc) and op.buffer.scope is ir.Scope.SHARED
        if isinstance(op, ir.Alloc) and is_shared and op.buffer in users and op.buffer not in lasting:
            waiting.setdefault(users[op.buffer][0], []).append(op)
            continue
        for alloc in waiting.get(position, ()):
            if len(users[alloc.buffer]) == 1 and (holder := _with_allocation(op, alloc, facts)):
                op = holder
            else:
                result.append(alloc)
        result.append(op if op.collective else op.map_blocks(lambda inner: _sink_allocations(inner, lasting, facts)))
    return tuple(result)


def _with_allocation(op: ir.Op, alloc: ir.Alloc, facts: Facts) -> ir.Op | None:
    """The op with the allocation inside it, if the tile carries nothing in, or from one iteration to the next."""
    tile = alloc.buffer
    if not isinstance(op, ir.For | ir.While | ir.If | ir.Role) or any(a.buffer is tile for a in op.own_accesses()):
        return None
    if isinstance(op, ir.For | ir.While) and not _overwrites(op.body[_users(op.body)[tile][0]], tile, facts):
        return None
    if sum(alloc.buffer in _users(block) for block in op.blocks) > 1:
        return None
    return op.map_blocks(lambda block: (alloc, *block) if alloc.buffer in _users(block) else block)


def _overwrites(op: ir.Op, tile: ir.Buffer, facts: Facts) -> bool:
    if not isinstance(op, ir.Parallel) or any(access.reads and access.buffer is tile for access in op.accesses()):
        return False
    axes = dict(zip(op.axes, ir.AXES, strict=False))
    stores = [inner.target for inner in op.body if isinstance(inner, ir.Store) and inner.target.buffer is tile]
    return any(is_whole(ir.View(tile, op.shape, ir.substitute(target.indices, axes)), facts) for target in stores)


def _lives(block: ir.Block, clock: Iterator[int]) -> list[Life]:
    lives: list[Life] = []
    own: dict[ir.Buffer, Life] = {}
    for op in block:
        start = next(clock)
        if isinstance(op, ir.Alloc) and op.buffer.scope is ir.Scope.SHARED:
            own[op.buffer] = Life(op.buffer, start, start)
            lives.append(own[op.buffer])
        lives += [life for inner in op.blocks for life in _lives(inner, clock)]
        end = next(clock)
        for access in op.accesses():
            if access.buffer in own:
                own[access.buffer].last = end
    return lives


def _overflow(kernel: ir.Kernel, target: Target, lives: list[Life], needed: int) -> SharedMemoryError:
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


def _described(tile: ir.Buffer) -> str:
    name, line = f"`{tile.name}`" if tile.name else "a temporary", tile.location and tile.location.line
    return f"{name} ({tile.bytes:,} bytes, line {line})" if line else f"{name} ({tile.bytes:,} bytes)"
