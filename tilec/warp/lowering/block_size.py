"""Choose a smaller block for a kernel whose library routines ask for one, if nothing in the kernel could tell.

A routine, such as a sort, is built for one block size while the kernel is traced. That size may decide its result (the
order of equal keys), and a backward pass must find the same. So this choice is made here, and not with the schedule.
"""

from __future__ import annotations

from tilec import ir
from tilec.analysis.replication import observes_threads
from tilec.warp.language.values.trace import Trace

FRAGMENT_BYTES = 512  # that a thread can hold beside a routine's own
LARGEST_SHARE = 32  # elements of any other tile, for each thread


def best_block_size(body: ir.Block, launch: Trace) -> int:
    threads = max((best for best, _ in launch.best_threads), default=launch.threads)
    if threads >= launch.threads or launch.shows_block_dim:
        return launch.threads
    asking = {op for _, ops in launch.best_threads for op in ops}
    own = ir.rewrite(body, lambda op: [] if isinstance(op, ir.Op) and op in asking else op)
    if observes_threads(own) or ir.find(own, ir.Gemm) or _repeats_other_work(body, {*ir.ops_in(tuple(asking))}):
        return launch.threads
    tiles = [op.buffer for op in ir.find(own, ir.Alloc) if op.buffer.scope is not ir.Scope.LOCAL]
    held = sum(tile.bytes for tile in tiles if tile.scope is ir.Scope.FRAGMENT)
    while held > threads * FRAGMENT_BYTES or any(tile.size > threads * LARGEST_SHARE for tile in tiles):
        threads *= 2
    return min(threads, launch.threads)


def _repeats_other_work(body: ir.Block, asking: set[ir.Op]) -> bool:
    """Whether there is a loop of tile ops with none of those routines in it. That may well take longer than they do."""
    loops = [[*ir.ops_in((op,))] for op in ir.ops_in(body) if isinstance(op, ir.For | ir.While)]
    return any(asking.isdisjoint(ops) and any(op.collective for op in ops) for ops in loops)
