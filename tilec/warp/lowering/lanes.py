"""Two things that Warp lets a tile op do with values that differ between threads, put as the IR wants them."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.analysis.uniformity import Uniformity
from tilec.warp.lowering.agreement import Complaint, stop_if, trip_count
from tilec.warp.lowering.variation import meets_lanes

TRIP_COUNTS_DIFFER = Complaint(
    "the threads of a block make different numbers of passes through tile operations",
    "round the loop's end up to a multiple of its step, and give the idle threads a neutral value with wp.where",
)


def with_register_layouts(body: ir.Block, block_dim: int) -> ir.Block:
    """In `tile * x`, where each thread has its own `x`, row-major element n meets that of thread `n % block_dim`."""
    if not ir.find(body, ir.Parallel):
        return body
    uniformity = Uniformity(body)

    def pinned(loop: Any) -> Any:
        if not isinstance(loop, ir.Parallel) or loop.layout is not None or not meets_lanes(loop, uniformity.varying):
            return loop
        size, n = math.prod(loop.shape), ir.Var("n")
        threads, registers = ir.Digit(block_dim, 0, 1), ir.Digit(math.ceil(size / block_dim), 0, block_dim)
        elements = ir.substitute(loop.body, dict(zip(loop.axes, ir.unflatten(n, loop.shape), strict=True)))
        layout = ir.Layout.of((size,), [threads], [registers])
        return loop.replace(axes=(n,), shape=(size,), body=elements, layout=layout)

    return ir.rewrite(body, pinned, ir.Parallel)


def with_even_loops(body: ir.Block) -> ir.Block:
    """Loops in which each thread starts at its own place, but which hold tile ops.

    Warp requires all threads to make the same number of iterations of such a loop, which the back end cannot prove. So
    the loop runs on the count of thread 0, and a thread whose own count differs stops the kernel with a message:

        for i in range(thread, n, 64):           if len(range(thread, n, 64)) != len(range(0, n, 64)): trap
            ...                            =>    for first in range(0, n, 64):
                                                     i = thread + first
    """
    loops = [op for op in ir.ops_in(body) if isinstance(op, ir.For) and _holds_tile_ops(op)]
    if all(isinstance(loop.start, ir.Const) for loop in loops):
        return body
    uniformity = Uniformity(body)
    definitions = {op.var: op.value for op in ir.ops_in(body) if isinstance(op, ir.Let)}

    def in_thread_zero(node: Any) -> Any:
        if node is ir.THREAD:
            return ir.const(0)
        is_derived = isinstance(node, ir.Var) and node in uniformity.varying and node in definitions
        if is_derived and not ir.find(definitions[node], ir.Load):
            return ir.rewrite(definitions[node], in_thread_zero)
        return node

    def even(node: Any) -> Any:
        if not isinstance(node, ir.For) or not uniformity.varies(node.start) or not _holds_tile_ops(node):
            return node
        start = ir.rewrite(node.start, in_thread_zero)
        return node if uniformity.varies((start, node.stop, node.step)) else _from_common_start(node, start)

    return ir.rewrite(body, even)


def _holds_tile_ops(loop: ir.For) -> bool:
    return any(op.collective for op in ir.ops_in(loop.body))


def _from_common_start(loop: ir.For, start: ir.Expr) -> list[ir.Op]:
    build = ir.Builder(loop.location)
    counts = (trip_count(each, loop.stop, loop.step) for each in (loop.start, start))
    stop_if(build, ir.call("ne", *counts), TRIP_COUNTS_DIFFER)
    lead, first = build.let(loop.start - start), ir.Var("first", loop.var.dtype)
    own = ir.Let(loop.var, first + lead, location=loop.location)
    build.emit(loop.replace(var=first, start=start, body=(own, *loop.body)))
    return list(build.finish())
