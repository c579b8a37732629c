"""Give each pipeline the stages that the schedule has for it."""

from __future__ import annotations

from tilec import ir
from tilec.targets.target import Target


def add_spare_stages(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Only a producer's pipeline can change so late: no other op depends on the number of its stages.

    open tiles, depth 2      =>      open tiles, depth 6
    """
    deeper: dict[ir.Leaf, ir.Leaf] = {}
    for op, depth in zip(ir.find(kernel.body, ir.Open), kernel.schedule.stages, strict=True):
        if depth != op.pipeline.depth:
            assert op.pipeline.has_producer
            deeper[op.pipeline] = op.pipeline.replace(depth=depth)
            deeper |= {tiles.buffer: tiles.buffer.replace(shape=(depth, *tiles.shape[1:])) for tiles in op.tiles}
            deeper |= {signals.buffer: signals.buffer.replace(shape=(2, depth)) for signals in op.barriers}
    return kernel.with_body(ir.substitute(kernel.body, deeper))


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
