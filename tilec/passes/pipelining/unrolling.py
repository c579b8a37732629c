"""Keep memory busy where one iteration's loads, in each of the threads, would not."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.targets.generations import LOADED_LATENCY
from tilec.targets.target import Target

LEAST_UNROLLED, MOST_UNROLLED = 4, 32  # iterations; the C++ compiler would do fewer by itself
MOST_HELD = 256  # bytes that one thread's early loads may take of its registers
LONGEST_UNROLLED = 16_000  # nodes


def unroll_for_loads(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """ptxas starts the loads of an unrolled loop together, if they are from arrays that the kernel never writes.

    for t in range(1024)                for t in range(1024), unrolled 16 times
      h = h * a[t, j] + x[t, j]   =>      h = h * a[t, j] + x[t, j]

    It needs registers for that, and so the schedule must have limited the blocks on a multiprocessor.
    """
    if not (blocks := kernel.schedule.blocks_per_sm):
        return kernel
    counts = unrollings(kernel, target, blocks * kernel.compute_threads)

    def unrolled(op: ir.Op) -> ir.Op:
        return op.replace(annotations={**op.annotations, "unroll": counts[op]}) if op in counts else op

    return kernel.with_body(ir.rewrite_ops(kernel.body, unrolled))


def unrollings(kernel: ir.Kernel, target: Target, threads: int) -> dict[ir.Op, int]:
    """For each loop that gains by it, with so many threads on a multiprocessor: the iterations to run together."""
    if not (loops := [loop for loop in ir.find(kernel.body, ir.For) if "unroll" not in loop.annotations]):
        return {}
    facts, counts = Facts(kernel), dict[ir.Op, int]()
    written = {access.buffer.memory for access in ir.accesses_in(kernel.body) if access.writes}

    def loaded(op: ir.Op, counter: ir.Var) -> int:
        """The bytes that one thread loads anew in each iteration. What all blocks load is in the cache."""
        views = {a.view for a in op.own_accesses() if a.buffer.scope is ir.Scope.GLOBAL}
        uses = ((view, set(ir.find(facts.expand(view.indices), ir.Var))) for view in views)
        fresh = (view for view, used in uses if counter in used and (used - own or not kernel.blocks))
        inner = sum(loaded(each, counter) for block in op.blocks for each in block)
        return sum(view.bytes for view in fresh if view.buffer.memory not in written) + _repeats(op, facts) * inner

    def length(op: ir.Op) -> int:
        inner = sum(length(each) for block in op.blocks for each in block)
        return len(ir.find(op.operands, ir.Node)) + _repeats(op, facts) * inner

    for loop in loops:
        own = {ir.THREAD, *ir.defined_in((loop,))}
        if _is_straight(loop.body, facts) and (size := sum(loaded(op, loop.var) for op in loop.body)):
            room = min(MOST_UNROLLED, MOST_HELD // size, LONGEST_UNROLLED // sum(map(length, loop.body)))
            wanted = LOADED_LATENCY * target.generation.bytes_in_flight / (threads * size)
            count, trips = 1 << int(min(2 * wanted, room)).bit_length() >> 1, _repeats(loop, facts)
            count = trips if 0 < trips <= min(2 * count, room) else count
            counts |= {loop: count} if count >= LEAST_UNROLLED else {}
    return counts


def _repeats(op: ir.Op, facts: Facts) -> int:
    """How often one thread runs its blocks; 0 if that is not known."""
    if isinstance(op, ir.For):
        return facts.constant(facts.simplify(ir.ceil_div(op.stop - op.start, op.step))) or 0
    return op.layout.register_count if isinstance(op, ir.Parallel) and op.layout else 1


def _is_straight(block: ir.Block, facts: Facts) -> bool:
    """Whether it waits for nothing, and has only loops that will be unrolled."""
    waits = any(isinstance(op, ir.Barrier | ir.Signal | ir.While | ir.Gemm) for op in ir.ops_in(block))
    return not waits and all(0 < _repeats(loop, facts) <= MOST_UNROLLED for loop in ir.find(block, ir.For))
