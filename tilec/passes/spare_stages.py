"""Spend the shared memory that is left over on further stages of TMA's rings."""

from __future__ import annotations

from tilec.ir import Alloc, For, Gemm, Kernel, Leaf, Scope, View, While, ceil_div, find, substitute
from tilec.ir.facts import Facts
from tilec.ir.schedule import Fetch, Open
from tilec.passes.target import WARPGROUP, Target

DEEPEST = 8
# A single warpgroup needs a second block beside it, to fill the gaps between short products or to cover a long store.
SMALL_STAGE, LARGE_RESULT = 16 << 10, 128 * 128  # bytes, elements
SLACK = 256  # bytes, for the new stages' barriers and for alignment


def deepen_rings(kernel: Kernel, target: Target) -> Kernel:
    """A loop of one wgmma is soon round, and then waits for its loads. So it gets more stages than it asked for.

    open tiles, depth 2      =>      open tiles, depth 6

    One stage means that nothing should run ahead, and is kept. So is any depth if threads fill an operand too, or if
    the kernel may spin: larger blocks could leave no room for the one that they wait for.
    """
    gemms, rings = find(kernel.body, Gemm), _looped(kernel)
    if not target.spare_room or len(rings) != 1 or [gemm.plan.instruction for gemm in gemms] != ["wgmma"]:
        return kernel
    ((ring, loop),) = rings.items()
    fetched = {fetch.dst.buffer for fetch in find(kernel.body, Fetch)}
    used = {view.buffer for view in find(loop, View) if view.buffer.scope is Scope.SHARED}
    if ring.pipeline.depth < 2 or not find(loop, Gemm) or not used <= fetched or find(kernel.body, While):
        return kernel

    depth, tiles = ring.pipeline.depth, [op.buffer for op in find(with_second_stages(kernel).body, Alloc)]
    taken = SLACK + sum(tile.bytes for tile in tiles if tile.scope is Scope.SHARED)
    stage = sum(stages.buffer.bytes for stages in ring.tiles) // depth
    wants_company = kernel.team == WARPGROUP and (stage <= SMALL_STAGE or gemms[0].c.size >= LARGE_RESULT)
    share = target.shared_share(blocks=2 if wants_company and taken <= target.shared_share(2) else 1)
    passes = Facts(kernel).bounds(ceil_div(loop.stop - loop.start, loop.step))[1]
    fitting = depth + (min(share, target.shared_limit) - taken) // stage
    return _with_depth(kernel, [ring], max(depth, min(fitting, passes, DEEPEST)))


def with_second_stages(kernel: Kernel) -> Kernel:
    """In a persistent block, a tile that is loaded once for each of its tiles can be loaded ahead too."""
    looped = _looped(kernel)
    return _with_depth(kernel, [op for op in _tma_rings(kernel) if op not in looped], 2)


def _tma_rings(kernel: Kernel) -> list[Open]:
    return [op for op in find(kernel.body, Open) if op.pipeline.engine == "tma"]


def _looped(kernel: Kernel) -> dict[Open, For]:
    """The rings that are filled in a loop, each with the innermost such loop."""
    loops = sorted(find(kernel.body, For), key=lambda loop: -len(find(loop, For)))
    filling = {fetch.pipeline: loop for loop in loops for fetch in find(loop, Fetch)}
    return {op: filling[op.pipeline] for op in _tma_rings(kernel) if op.pipeline in filling}


def _with_depth(kernel: Kernel, rings: list[Open], depth: int) -> Kernel:
    deeper: dict[Leaf, Leaf] = {}
    for op in rings:
        deeper[op.pipeline] = op.pipeline.replace(depth=depth)
        deeper |= {tiles.buffer: tiles.buffer.replace(shape=(depth, *tiles.buffer.shape[1:])) for tiles in op.tiles}
        deeper |= {signals.buffer: signals.buffer.replace(shape=(2, depth)) for signals in op.barriers}
    return kernel.with_body(substitute(kernel.body, deeper))
