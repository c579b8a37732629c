"""Spend the shared memory that is left over on further stages of the pipelines that a producer warp fills."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.ir.schedule import MOST_STAGES
from tilec.targets.target import WARPGROUP, Target

SMALL_STAGE, LARGE_RESULT = 16 << 10, 128 * 128  # bytes, elements
SLACK = 256  # bytes, for the new stages' barriers and for alignment


def choose_stages(kernel: ir.Kernel, target: Target) -> tuple[int, ...]:
    openings = ir.find(kernel.body, ir.Open)
    stages = {op: op.pipeline.depth for op in openings}
    loops = sorted(ir.find(kernel.body, ir.For), key=lambda loop: -len(ir.find(loop, ir.For)))
    filling = {fetch.pipeline: loop for loop in loops for fetch in ir.find(loop, ir.Fetch)}
    rings = {op: filling[op.pipeline] for op in openings if op.pipeline.has_producer and op.pipeline in filling}
    once = [op for op in openings if op.pipeline.has_producer and op not in rings]
    gemms = ir.find(kernel.body, ir.Gemm)
    if not kernel.schedule.padding or len(rings) != 1 or [g.planned.instruction.is_async for g in gemms] != [True]:
        return tuple(stages.values())
    ((ring, loop),) = rings.items()
    fetched = {fetch.dst.buffer for fetch in ir.find(kernel.body, ir.Fetch)}
    used = {view.buffer for view in ir.find(loop, ir.View) if view.buffer.scope is ir.Scope.SHARED}
    if ring.pipeline.depth < 2 or not ir.find(loop, ir.Gemm) or not used <= fetched or ir.find(kernel.body, ir.While):
        return tuple(stages.values())

    depth, tiles = ring.pipeline.depth, [op.buffer for op in ir.find(kernel.body, ir.Alloc)]
    tiles += [view.buffer for op in once for view in op.tiles + op.barriers]
    taken = SLACK + sum(tile.bytes for tile in tiles if tile.scope is ir.Scope.SHARED)
    stage = sum(stages.buffer.bytes for stages in ring.tiles) // depth
    wants_company = kernel.compute_threads == WARPGROUP and (stage <= SMALL_STAGE or gemms[0].c.size >= LARGE_RESULT)
    share = target.shared_share(blocks=2 if wants_company and taken <= target.shared_share(2) else 1)
    passes = Facts(kernel).bounds(ir.ceil_div(loop.stop - loop.start, loop.step))[1]
    fitting = depth + (min(share, target.shared_limit) - taken) // stage
    stages[ring] = max(depth, min(fitting, passes, MOST_STAGES))
    return tuple(stages.values())
