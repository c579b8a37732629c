"""Put a kernel's blocks in the clusters that it asks for, if they work together. Otherwise those are only a hint."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilec import ir
from tilec.tilelang.lowering.threads.waits import with_tiles_first


def form_clusters(kernel: ir.Kernel, shape: Sequence[int], reaches_out: bool) -> ir.Kernel:
    """`reaches_out` if one block may touch another's shared memory unannounced, so that they must start together."""
    size, calls = math.prod(shape), ir.find(kernel.body, ir.Intrinsic)
    if size == 1:
        return kernel
    is_whole = (ir.call("eq", extent % count, 0) for extent, count in zip(kernel.grid, shape, strict=False))
    kernel = kernel.replace(requires=(*kernel.requires, *(test for test in is_whole if test != ir.TRUE)))
    meets = any(call.effects.convergence is ir.Convergence.CLUSTER for call in calls)
    if not (reaches_out or meets or ir.find(kernel.body, ir.Foreign)):
        return kernel
    reached = (access.buffer for call in calls for access in call.pointed_at)
    tiles = [buffer for buffer in dict.fromkeys(reached) if buffer.scope is ir.Scope.SHARED]
    body = with_tiles_first(kernel.body, tiles)
    ready = next((at for at, op in enumerate(body) if not isinstance(op, ir.Alloc | ir.InitMbarriers)), len(body))
    join = ir.JoinCluster(size, tuple(tile.whole() for tile in tiles), location=kernel.location)
    meeting = [ir.Intrinsic("tc::hw::sync_cluster", location=kernel.location)] * reaches_out
    kernel = kernel.with_body((*body[:ready], join, *meeting, *body[ready:]))
    return kernel if size == shape[0] else _along_the_first_axis(kernel, shape)


def _along_the_first_axis(kernel: ir.Kernel, shape: Sequence[int]) -> ir.Kernel:
    """The same clusters with the same ranks, on a grid whose first axis runs through each cluster in turn."""
    size, blocks = math.prod(shape), [ir.Var(f"cluster_{block.name}", block.dtype) for block in kernel.blocks]
    counts = [extent // count for extent, count in zip(kernel.grid, shape, strict=False)]
    clusters, within = [blocks[0] // size, *blocks[1:]], ir.digit_values(blocks[0] % size, shape)
    indices = (cluster * count + offset for cluster, count, offset in zip(clusters, shape, within, strict=False))
    body = (*map(ir.Let, kernel.blocks, indices), *kernel.body)
    return kernel.replace(grid=(counts[0] * size, *counts[1:]), blocks=tuple(blocks), body=body)
