"""Spend the shared memory that is left over on further stages of TMA's rings."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.targets.target import WARPGROUP, Target

DEEPEST = 8
# A single warpgroup needs a second block beside it, to fill the gaps between short products or to cover a long store.
SMALL_STAGE, LARGE_RESULT = 16 << 10, 128 * 128  # bytes, elements
SLACK = 256  # bytes, for the new stages' barriers and for alignment


def add_spare_stages(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A loop of one wgmma is soon round, and then waits for its loads. So it gets more stages than it asked for.

    open tiles, depth 2      =>      open tiles, depth 6

    One stage means that nothing should run ahead, and is kept. So is any depth if threads fill an operand too, or if
    the kernel may spin: larger blocks could leave no room for the one that they wait for.
    """
    gemms, rings = ir.find(kernel.body, ir.Gemm), _looped(kernel)
    if not target.spare_room or len(rings) != 1 or [gemm.planned.instruction.is_async for gemm in gemms] != [True]:
        return kernel
    ((ring, loop),) = rings.items()
    fetched = {fetch.dst.buffer for fetch in ir.find(kernel.body, ir.Fetch)}
    used = {view.buffer for view in ir.find(loop, ir.View) if view.buffer.scope is ir.Scope.SHARED}
    if ring.pipeline.depth < 2 or not ir.find(loop, ir.Gemm) or not used <= fetched or ir.find(kernel.body, ir.While):
        return kernel

    depth, tiles = ring.pipeline.depth, [op.buffer for op in ir.find(with_second_stages(kernel).body, ir.Alloc)]
    taken = SLACK + sum(tile.bytes for tile in tiles if tile.scope is ir.Scope.SHARED)
    stage = sum(stages.buffer.bytes for stages in ring.tiles) // depth
    wants_company = kernel.compute_threads == WARPGROUP and (stage <= SMALL_STAGE or gemms[0].c.size >= LARGE_RESULT)
    share = target.shared_share(blocks=2 if wants_company and taken <= target.shared_share(2) else 1)
    passes = Facts(kernel).bounds(ir.ceil_div(loop.stop - loop.start, loop.step))[1]
    fitting = depth + (min(share, target.shared_limit) - taken) // stage
    return _with_depth(kernel, [ring], max(depth, min(fitting, passes, DEEPEST)))


def with_second_stages(kernel: ir.Kernel) -> ir.Kernel:
    """In a persistent block, a tile that is loaded once for each of its tiles can be loaded ahead too."""
    looped = _looped(kernel)
    return _with_depth(kernel, [op for op in _tma_rings(kernel) if op not in looped], 2)


def _tma_rings(kernel: ir.Kernel) -> list[ir.Open]:
    return [op for op in ir.find(kernel.body, ir.Open) if op.pipeline.has_producer]


def _looped(kernel: ir.Kernel) -> dict[ir.Open, ir.For]:
    """The rings that are filled in a loop, each with the innermost such loop."""
    loops = sorted(ir.find(kernel.body, ir.For), key=lambda loop: -len(ir.find(loop, ir.For)))
    filling = {fetch.pipeline: loop for loop in loops for fetch in ir.find(loop, ir.Fetch)}
    return {op: filling[op.pipeline] for op in _tma_rings(kernel) if op.pipeline in filling}


def _with_depth(kernel: ir.Kernel, rings: list[ir.Open], depth: int) -> ir.Kernel:
    deeper: dict[ir.Leaf, ir.Leaf] = {}
    for op in rings:
        deeper[op.pipeline] = op.pipeline.replace(depth=depth)
        deeper |= {tiles.buffer: tiles.buffer.replace(shape=(depth, *tiles.buffer.shape[1:])) for tiles in op.tiles}
        deeper |= {signals.buffer: signals.buffer.replace(shape=(2, depth)) for signals in op.barriers}
    return kernel.with_body(ir.substitute(kernel.body, deeper))
