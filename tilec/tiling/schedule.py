"""Give each kernel its schedule.

`propose_schedule` reads the canonical tile IR, and is quick enough to ask of many candidates. But only layout inference
reveals a kernel's scratch (layout conversions, the partial results of reductions, epilogue subtiles), and a guess would
either waste a stage or overflow. So the rest is chosen from a rehearsal, which the pipeline keeps and does not repeat:

    proposed     threads, instructions, and the stages that the loaded tiles alone leave room for
    laid out     spare stages, persistence and clusters
    allocated    blocks per multiprocessor, and registers

If the scratch tips the allocation over the limit, there is a second choice, with less of what is only there for speed.

It gives up padding and spare stages first, then stages down to three, then the staged epilogue, and then the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from tilec import ir
from tilec.analysis.loads import plan_loads
from tilec.analysis.resources import (
    PLAIN_OVERHEAD,
    WORKING_REGISTERS,
    consumer_registers,
    estimate_resources,
    least_shared_bytes,
    plain_blocks_per_sm,
)
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.passes.grid.planning import plan_grid
from tilec.passes.mma.async_waits import SHALLOWEST
from tilec.passes.pipelining.register_reallocation import moves_registers
from tilec.passes.pipelining.unrolling import LEAST_UNROLLED, unrollings
from tilec.passes.sync.allocation import SharedMemoryError, shared_bytes
from tilec.targets.target import MAX_THREADS, WARP, WARPGROUP, Target, launch_registers
from tilec.tiling.stages import choose_stages
from tilec.tiling.threads import blocks_at_once, choose_threads

FEW_BLOCKS = range(2, 5)  # on a multiprocessor: one fewer would show


class Rehearsal(Protocol):
    """Runs the passes that follow, on a kernel with the part of its schedule that they read."""

    def lay_out(self, kernel: ir.Kernel) -> ir.Kernel: ...

    def place(self, laid_out: ir.Kernel) -> ir.Kernel: ...


def choose_schedule(program: ir.Program, target: Target, rehearsal: Rehearsal) -> ir.Program:
    """A kernel that comes with a proposal keeps it, as far as it fits. No kernel's body changes."""
    proposed = (k if k.schedule.compute_threads else propose_schedule(k, target) for k in program.kernels)
    return program.replace(kernels=tuple(_completed(kernel, target, rehearsal) for kernel in proposed))


def propose_schedule(kernel: ir.Kernel, target: Target, threads: int = 0, stages: int | None = None) -> ir.Kernel:
    """The kernel with the first group of its schedule's fields. `threads` and `stages` override the usual choices."""
    kernel = choose_threads(kernel.replace(schedule=ir.Schedule(loop_stages=stages)), target, threads)
    while (loads := plan_loads(kernel, target).loads) and least_shared_bytes(kernel.body, loads) > target.shared_limit:
        fewer = max(load.stages for load in loads) - 1
        kernel = _economising(kernel, replace(kernel.schedule, padding=False, most_stages=fewer))
    return kernel


def _completed(kernel: ir.Kernel, target: Target, rehearsal: Rehearsal) -> ir.Kernel:
    fitted, placed = _fitted(kernel, target, rehearsal)
    if _is_left_alone(fitted, target):
        other, placed = _fitted(kernel.with_schedule(bulk_loads=False), target, rehearsal)
        if estimate_resources(placed, target, shared_bytes(placed.body)).blocks_per_sm > 1:
            return other.declined("it has no producer warp, so that two blocks fit on a multiprocessor")
    return fitted


def _fitted(kernel: ir.Kernel, target: Target, rehearsal: Rehearsal) -> tuple[ir.Kernel, ir.Kernel]:
    """The kernel with all of its schedule, and as it has been placed."""
    while True:
        laid_out = rehearsal.lay_out(kernel)
        laid_out = laid_out.replace(schedule=plan_grid(laid_out, target))
        try:
            placed = rehearsal.place(laid_out.with_schedule(stages=choose_stages(laid_out, target)))
            return kernel.replace(schedule=_with_launch(placed, target)), placed
        except SharedMemoryError:
            if (thriftier := next(_economies(laid_out), None)) is None:
                raise
            kernel = _economising(kernel, thriftier)


def _is_left_alone(kernel: ir.Kernel, target: Target) -> bool:
    """Whether a producer may be why a lone warpgroup has no second block to fill its waits.

    It runs ahead into the next loop, so one loop's stages can't take the memory of another's, as with cp.async.
    """
    schedule = kernel.schedule
    if (schedule.compute_threads, schedule.blocks_per_sm) != (WARPGROUP, 1) or not schedule.producer_threads:
        return False
    loops = {load.loop for load in plan_loads(kernel, target).loads if load.loop}
    return len(loops) > 1 and not has_explicit_schedule(kernel.body)


def _economies(laid_out: ir.Kernel) -> Iterator[ir.Schedule]:
    """What can be given up, cheapest first."""
    schedule, stores = laid_out.schedule.for_layout(), ir.find(laid_out.body, ir.StagedStore)
    pipelines = [op.pipeline for op in ir.find(laid_out.body, ir.Open) if not op.pipeline.is_explicit]
    stages = max((pipeline.depth for pipeline in pipelines), default=0)
    if schedule.padding:
        yield replace(schedule, padding=False)
    # Atomic additions from registers cost far more than a shallow pipeline does.
    if stages > (2 if any(op.adds for op in stores) else SHALLOWEST):
        yield replace(schedule, most_stages=stages - 1)
    if stores:
        yield replace(schedule, staged_epilogue=False, padding=True)
    if laid_out.schedule.is_persistent:
        yield replace(schedule, may_persist=False)
    if stages:
        yield replace(schedule, most_stages=stages - 1)
    if schedule.whole_operands and ir.find(laid_out.body, ir.Gemm):
        yield replace(schedule, whole_operands=False)


def _economising(kernel: ir.Kernel, schedule: ir.Schedule) -> ir.Kernel:
    loss = "fewer stages" if schedule.staged_epilogue == kernel.schedule.staged_epilogue else "no staged epilogue"
    loss = loss if schedule.whole_operands else "its operands copied in slices"
    remark = ir.Remark(kernel.location, f"it has {loss}, to fit in shared memory")
    felt = replace(schedule, padding=kernel.schedule.padding, may_persist=kernel.schedule.may_persist)
    is_felt = felt != kernel.schedule and remark not in kernel.remarks
    return kernel.replace(schedule=schedule).with_body(kernel.body, [remark] * is_felt)


def _with_launch(placed: ir.Kernel, target: Target) -> ir.Schedule:
    """Registers can only move between whole warpgroups, so the producer warp comes with one where that is of use."""
    schedule, threads = placed.schedule, placed.compute_threads
    if (crowd := blocks_at_once(placed, target)) > 1:
        return replace(schedule, blocks_per_sm=crowd)
    if schedule.is_clustered and not ir.find(placed.body, ir.Gemm) + ir.find(placed.body, ir.Open):
        # While a cluster meets, only other blocks load. Left alone, ptxas may give one up for a few registers.
        blocks = plain_blocks_per_sm(placed, estimate_resources(placed, target, shared_bytes(placed.body)), target)
        return replace(schedule, blocks_per_sm=blocks if blocks in FEW_BLOCKS else 0)
    if not any(op.pipeline.has_producer for op in ir.find(placed.body, ir.Open)):
        return replace(schedule, blocks_per_sm=int(moves_registers(placed, target)) or _few_blocks(placed, target))
    if threads % WARPGROUP:
        return replace(schedule, producer_threads=WARP)
    blocks = estimate_resources(placed, target, shared_bytes(placed.body)).blocks_per_sm
    registers = consumer_registers(threads, blocks)
    gains = registers > launch_registers(threads + WARPGROUP, blocks)
    return replace(schedule, producer_threads=WARPGROUP, blocks_per_sm=blocks, registers=registers * gains)


def _few_blocks(placed: ir.Kernel, target: Target) -> int:
    """Fewer than might fit on a multiprocessor, if their loops can spend the registers on loads in flight; or 0."""
    extents, threads = [ir.constant_of(extent) for extent in placed.grid], placed.compute_threads
    if None in extents or ir.find(placed.body, ir.Gemm) or not ir.find(placed.body, ir.For):
        return 0
    each = max(1, math.ceil(math.prod(extents) / target.generation.multiprocessors))
    blocks = min(each, MAX_THREADS // threads)
    counts = unrollings(placed, target, min(each, 2 * blocks) * threads).values()
    if max(counts, default=0) < LEAST_UNROLLED * (2 if blocks < each else 1):
        return 0
    own = sum(op.buffer.bytes for op in ir.find(placed.body, ir.Alloc) if op.buffer.scope is ir.Scope.LOCAL)
    needed = estimate_resources(placed, target, shared_bytes(placed.body)).registers - WORKING_REGISTERS
    return blocks if 2 * (needed + own // ir.f32.size + PLAIN_OVERHEAD) <= launch_registers(threads, blocks) else 0
