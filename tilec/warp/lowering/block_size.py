"""Choose a smaller block for a kernel that sorts, if nothing in it could tell.

A sort is fastest when each thread holds many keys. Its network is built for one block size, which also decides the
order of equal keys, and a backward pass must find the same order. So the choice is made here, ahead of both passes.
"""

from __future__ import annotations

from tilec import ir
from tilec.analysis.replication import observes_threads
from tilec.library.register_sort import fewest_threads, slot_bits
from tilec.warp.language.values.trace import Trace

FRAGMENT_BYTES = 512  # that a thread can hold beside the network
LARGEST_SHARE = 32  # elements of any other tile, for each thread


def best_block_size(body: ir.Block, launch: Trace) -> int:
    # The network in registers takes more shared memory than the other, so a sort that fits must not be moved to it.
    in_registers = all(slot_bits(count, launch.threads) for count, _ in launch.sorts)
    if not launch.sorts or not in_registers or launch.shows_block_dim:
        return launch.threads
    sorting = {op for _, ops in launch.sorts for op in ops}
    own = ir.rewrite(body, lambda op: [] if isinstance(op, ir.Op) and op in sorting else op)
    if observes_threads(own) or ir.find(own, ir.Gemm) or _repeats_other_work(body, {*ir.ops_in(tuple(sorting))}):
        return launch.threads
    tiles = [op.buffer for op in ir.find(own, ir.Alloc) if op.buffer.scope is not ir.Scope.LOCAL]
    held = sum(tile.bytes for tile in tiles if tile.scope is ir.Scope.FRAGMENT)
    threads = max(fewest_threads(count) for count, _ in launch.sorts)
    while held > threads * FRAGMENT_BYTES or any(tile.size > threads * LARGEST_SHARE for tile in tiles):
        threads *= 2
    return min(threads, launch.threads)


def _repeats_other_work(body: ir.Block, sorting: set[ir.Op]) -> bool:
    """Whether there is a loop of tile ops with no sort in it. That may well take longer than the sorts do."""
    loops = [[*ir.ops_in((op,))] for op in ir.ops_in(body) if isinstance(op, ir.For | ir.While)]
    return any(sorting.isdisjoint(ops) and any(op.collective for op in ops) for ops in loops)
