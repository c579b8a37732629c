"""Spend the shared memory that is left over on further stages of the pipelines that a producer warp fills.

A load that starts when a stage is freed must land before the stages ahead of it are used up. On an H100 an iteration
of a 128x128x64 GEMM takes 280 ns and a load twice that or more, so a loop that asks for 3 stages waits, and gets 6.
A loop with one stage, whose loads can't overlap its GEMMs at all, gets a second if that crowds out no block.
"""

from __future__ import annotations

import itertools

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.resources import estimate_resources, registers_holding
from tilec.ir.schedule import MOST_STAGES
from tilec.targets.generations import LOADED_LATENCY
from tilec.targets.target import THREAD_REGISTERS, Target

SLACK = 256  # bytes, for the new stages' barriers and for alignment
HELD_STAGES = 2  # the one that a GEMM reads, and the one of the GEMM that is still finishing


def choose_stages(kernel: ir.Kernel, target: Target) -> tuple[int, ...]:
    """For a kernel that has been laid out. Larger blocks could leave no room for one that a `while` loop spins for."""
    stages = {op: op.pipeline.depth for op in ir.find(kernel.body, ir.Open)}
    if not kernel.schedule.padding or ir.find(kernel.body, ir.While):
        return tuple(stages.values())
    loops = sorted(ir.find(kernel.body, ir.For), key=lambda loop: -len(ir.find(loop, ir.For)))
    innermost = {fetch.pipeline: loop for loop in loops for fetch in ir.find(loop, ir.Fetch)}
    produced = [op for op in stages if op.pipeline.has_producer]
    looped = {op: innermost[op.pipeline] for op in produced if op.pipeline in innermost}
    # In a persistent block, a tile that is loaded once for each of its tiles can be loaded ahead too.
    once = [op for op in produced if op not in looped]
    stages |= dict.fromkeys(once, 2) if kernel.schedule.is_persistent else {}
    if kernel.schedule.loop_stages is not None:
        return tuple(stages.values())

    tiles = [op.buffer for op in ir.find(kernel.body, ir.Alloc) if op.buffer.scope is ir.Scope.SHARED]
    tiles += [view.buffer for op in once for view in op.tiles + op.barriers]
    taken = SLACK + sum(tile.bytes for tile in tiles)
    if not _waits_for_loads(kernel, looped, target):
        single = [op for op in looped if op.pipeline.depth == 1 < kernel.schedule.most_stages]
        doubled = taken + sum(view.buffer.bytes for op in single for view in op.tiles)
        if single and _blocks(kernel, target, doubled) == _blocks(kernel, target, taken) > 0:
            stages |= dict.fromkeys(single, 2)
        return tuple(stages.values())

    stage = sum(view.buffer.bytes // op.pipeline.depth for op in looped for view in op.tiles)
    blocks = 2 if _leaves_gaps(kernel, stage, target) and taken <= target.shared_share(2) else 1
    spare, facts = (min(target.shared_share(blocks), target.shared_limit) - taken) // stage, Facts(kernel)
    for op, loop in looped.items():
        iterations = facts.bounds(ir.ceil_div(loop.stop - loop.start, loop.step))[1]
        stages[op] = max(stages[op], min(stages[op] + spare, iterations, MOST_STAGES))
    return tuple(stages.values())


def _blocks(kernel: ir.Kernel, target: Target, shared_bytes: int) -> int:
    return estimate_resources(kernel, target, shared_bytes).blocks_per_sm


def _waits_for_loads(kernel: ir.Kernel, looped: dict[ir.Open, ir.For], target: Target) -> bool:
    """Whether the kernel's GEMMs would go through their stages faster than loads arrive, and wait for nothing else.

    A loop of one stage has asked to save memory. Threads that fill an operand, or work between GEMMs, set the pace.
    """
    fetched = {fetch.dst.buffer for fetch in ir.find(kernel.body, ir.Fetch)}
    generation, paced = target.generation, set[ir.Gemm]()
    for op, loop in looped.items():
        gemms = ir.find(loop, ir.Gemm)
        work = (type(inner) for inner in ir.ops_in(loop.body) if isinstance(inner, ir.Gemm | ir.Parallel))
        batches = [kind for kind, _ in itertools.groupby(work)].count(ir.Gemm)
        read = {view.buffer for view in ir.find(loop, ir.View) if view.buffer.scope is ir.Scope.SHARED}
        if op.pipeline.depth < 2 or batches != 1 or not read <= fetched:
            return False
        seconds = sum(map(generation.gemm_seconds, gemms))
        if (op.pipeline.depth - HELD_STAGES) * seconds < LOADED_LATENCY * generation.dram_latency:
            paced.update(gemm for gemm in gemms if gemm.planned.instruction.is_async)
    return bool(paced) and paced.issuperset(ir.find(kernel.body, ir.Gemm))


def _leaves_gaps(kernel: ir.Kernel, stage_bytes: int, target: Target) -> bool:
    """Whether a second block is worth more than further stages. A lone warpgroup idles the tensor cores between short
    GEMMs, whose stage is less than a multiprocessor has in flight, and while it stores half of its registers.
    """
    gemms, threads = ir.find(kernel.body, ir.Gemm), kernel.compute_threads
    stores_long = 2 * registers_holding({gemm.c.buffer for gemm in gemms}, threads) > THREAD_REGISTERS
    is_alone = threads == gemms[0].planned.instruction.threads
    return is_alone and (stage_bytes <= target.generation.bytes_in_flight or stores_long)
