"""Choose a smaller block for a kernel that sorts, if nothing in it could tell.

A sort is fastest when each thread holds many keys. Its network is built for one block size, which also decides the
order of equal keys, and a backward pass must find the same order. So the choice is made here, ahead of both passes.
"""

from __future__ import annotations

from tilec import ir
from tilec.library.register_sort import fewest_threads
from tilec.passes.gemm_instructions import observes_threads
from tilec.warp.values.trace import Trace

FRAGMENT_BYTES = 512  # that a thread can hold beside the network


def best_block_size(body: ir.Block, launch: Trace) -> int:
    if not launch.sorts or launch.shows_block_dim:
        return launch.threads
    sorting = {op for _, ops in launch.sorts for op in ops}
    own = ir.rewrite(body, lambda op: [] if isinstance(op, ir.Op) and op in sorting else op)
    if observes_threads(own) or ir.find(own, ir.Gemm):
        return launch.threads
    held = sum(op.buffer.bytes for op in ir.find(own, ir.Alloc) if op.buffer.scope is ir.Scope.FRAGMENT)
    threads = max(fewest_threads(count) for count, _ in launch.sorts)
    while held > threads * FRAGMENT_BYTES:
        threads *= 2
    return min(threads, launch.threads)
