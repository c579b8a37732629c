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
