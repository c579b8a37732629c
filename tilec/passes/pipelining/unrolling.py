"""Keep memory busy where a kernel has too few threads to do that with one iteration's loads each."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.targets.generations import LOADED_LATENCY
from tilec.targets.target import Target

LEAST_UNROLLED, MOST_UNROLLED = 4, 32  # iterations; the C++ compiler would do fewer by itself
MOST_HELD = 256  # bytes that one thread's early loads may take of its registers
LONGEST_UNROLLED = 4000  # nodes


def unroll_for_loads(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """ptxas starts the loads of an unrolled loop together, if they are from arrays that the kernel never writes.

    for t in range(1024)                for t in range(1024), unrolled 16 times
      h = h * a[t, j] + x[t, j]   =>      h = h * a[t, j] + x[t, j]
    """
    extents = [ir.constant_of(extent) for extent in kernel.grid]
    if None in extents or ir.find(kernel.body, ir.Gemm) or not ir.find(kernel.body, ir.For):
        return kernel
    facts, generation = Facts(kernel), target.generation
    threads = kernel.compute_threads * max(1, math.prod(extents) / generation.multiprocessors)
    written = {access.buffer.memory for access in ir.accesses_in(kernel.body) if access.writes}

    def loaded(op: ir.Op, counter: ir.Var) -> int:
        """The bytes that one thread loads, of those that change with the counter."""
        views = {a.view for a in op.own_accesses() if a.buffer.scope is ir.Scope.GLOBAL}
        moving = (view for view in views if counter in ir.find(facts.expand(view.indices), ir.Var))
        inner = sum(loaded(each, counter) for block in op.blocks for each in block)
        return sum(view.bytes for view in moving if view.buffer.memory not in written) + _repeats(op, facts) * inner

    def length(op: ir.Op) -> int:
        inner = sum(length(each) for block in op.blocks for each in block)
        return len(ir.find(op.operands, ir.Node)) + _repeats(op, facts) * inner

    def unrolled(loop: Any) -> Any:
        if not isinstance(loop, ir.For) or "unroll" in loop.annotations or not _is_straight(loop.body, facts):
            return loop
        if not (size := sum(loaded(op, loop.var) for op in loop.body)):
            return loop
        wanted = 2 ** math.ceil(math.log2(LOADED_LATENCY * generation.bytes_in_flight / (threads * size)))
        room = min(MOST_UNROLLED, MOST_HELD // size, LONGEST_UNROLLED // sum(map(length, loop.body)))
        count = min(wanted, 1 << room.bit_length() >> 1)
        is_worth = count >= LEAST_UNROLLED and not 0 < _repeats(loop, facts) < count
        return loop.replace(annotations={**loop.annotations, "unroll": count}) if is_worth else loop

    return kernel.with_body(ir.rewrite_ops(kernel.body, unrolled))


def _repeats(op: ir.Op, facts: Facts) -> int:
    """How often one thread runs its blocks; 0 if that is not known."""
    if isinstance(op, ir.For):
        return facts.constant(facts.simplify(ir.ceil_div(op.stop - op.start, op.step))) or 0
    return op.layout.register_count if isinstance(op, ir.Parallel) and op.layout else 1


def _is_straight(block: ir.Block, facts: Facts) -> bool:
    """Whether it waits for nothing, and has only loops that will be unrolled."""
    waits = any(isinstance(op, ir.Barrier | ir.Signal | ir.While) for op in ir.ops_in(block))
    return not waits and all(0 < _repeats(loop, facts) <= MOST_UNROLLED for loop in ir.find(block, ir.For))
