"""The passes, in order. Each is a pure function from a kernel to a kernel, and its docstring shows the change."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from tilec import ir
from tilec.canonicalize.aliased_copies import stage_overlapping_copies
from tilec.canonicalize.assumptions import Assumptions
from tilec.canonicalize.bounds import check_bounds
from tilec.canonicalize.convergence import check_convergence
from tilec.canonicalize.limits import check_limits
from tilec.canonicalize.masks import skip_idle_masks
from tilec.canonicalize.simplify import simplify
from tilec.canonicalize.specialise import specialise
from tilec.passes.grid.dependent_launch import allow_dependent_launch
from tilec.passes.grid.tile_scheduler import schedule_tiles
from tilec.passes.layout.conversions import convert_layouts
from tilec.passes.layout.expand import expand_tile_ops
from tilec.passes.layout.fragment_owners import give_fragments_owners
from tilec.passes.layout.inference import infer_layouts
from tilec.passes.layout.padding import pad_shared_rows
from tilec.passes.layout.placement import place_fragments
from tilec.passes.lower.reductions import lower_reductions
from tilec.passes.lower.scans import lower_scans
from tilec.passes.lower.threads import lower_to_threads
from tilec.passes.mma.async_waits import SHALLOWEST, sink_gemm_waits
from tilec.passes.mma.double_buffering import double_buffer_registers
from tilec.passes.mma.epilogue import drop_manual_staging, stage_stores
from tilec.passes.mma.instructions import choose_gemm_instructions
from tilec.passes.mma.operands import place_gemm_operands
from tilec.passes.pipelining.explicit_loads import choose_explicit_loads
from tilec.passes.pipelining.multi_buffering import multi_buffer_loads
from tilec.passes.pipelining.ping_pong import ping_pong_warpgroups
from tilec.passes.pipelining.prefetch import prefetch_loads
from tilec.passes.pipelining.register_reallocation import reallocate_registers
from tilec.passes.pipelining.stages import add_spare_stages
from tilec.passes.pipelining.warp_specialisation import specialise_warps
from tilec.passes.sync.allocation import SharedMemoryError, allocate_shared_memory
from tilec.passes.sync.barriers import insert_barriers
from tilec.targets.target import Target

Stages = dict[str, ir.Kernel]  # a kernel after each step, by the step's name

CANONICAL: list[Callable[[ir.Kernel, Assumptions], ir.Kernel]] = [
    simplify,
    check_convergence,
    check_bounds,
    specialise,
    stage_overlapping_copies,
]
PASSES: list[Callable[[ir.Kernel, Target], ir.Kernel]] = [
    # Where each tile lives, and which instruction moves or multiplies it.
    give_fragments_owners,
    place_fragments,
    choose_gemm_instructions,
    place_gemm_operands,
    drop_manual_staging,
    # When each load happens.
    choose_explicit_loads,
    multi_buffer_loads,
    prefetch_loads,
    # Which thread does what.
    skip_idle_masks,
    expand_tile_ops,
    infer_layouts,
    convert_layouts,
    lower_reductions,
    lower_scans,
    stage_stores,
    pad_shared_rows,
    add_spare_stages,
    sink_gemm_waits,
    double_buffer_registers,
    # The block as a whole. Tiles that share bytes need barriers too, so allocation comes first.
    schedule_tiles,
    allocate_shared_memory,
    insert_barriers,
    ping_pong_warpgroups,
    reallocate_registers,
    specialise_warps,
    allow_dependent_launch,
    lower_to_threads,
]
PASS_NAMES = [step.__name__ for step in (*CANONICAL, *PASSES)]


def run_pipeline(program: ir.Program, assumptions: Assumptions, target: Target) -> list[Stages]:
    """The stages of each of the program's kernels."""
    canonical = [canonicalize(kernel, assumptions) for kernel in program.kernels]
    return [stages | run_passes(stages[CANONICAL[-1].__name__], target) for stages in canonical]


def canonicalize(kernel: ir.Kernel, assumptions: Assumptions) -> Stages:
    """These steps know what the call promises, and nothing of the hardware."""
    check_limits(kernel)
    stages: Stages = {}
    kernel = kernel.replace(compute_threads=kernel.block_dim)
    for step in CANONICAL:
        kernel = stages[step.__name__] = step(kernel, assumptions)
    return stages


def run_passes(kernel: ir.Kernel, target: Target) -> Stages:
    """The kernel after each pass. If shared memory runs out, start again with less of what is only there for speed."""
    remarks: tuple[ir.Remark, ...] = ()
    while True:
        stages: Stages = {}
        current = kernel.with_body(kernel.body, remarks)
        try:
            for step in PASSES:
                current = stages[step.__name__] = step(current, target)
            return stages
        except SharedMemoryError:
            if (thriftier := next(_economies(current, target), None)) is None:
                raise
            if thriftier.spare_room == target.spare_room:
                remarks = (
                    ir.Remark(kernel.location, "it has fewer stages or unstaged stores, to fit in shared memory"),
                )
            target = thriftier


def _economies(kernel: ir.Kernel, target: Target) -> Iterator[Target]:
    depth = max((op.pipeline.depth for op in ir.find(kernel.body, ir.Open) if not op.pipeline.is_explicit), default=0)
    if target.spare_room:
        yield dataclasses.replace(target, spare_room=False)
    # Atomic additions from registers cost far more than a shallow ring does.
    if depth > (2 if any(op.adds for op in ir.find(kernel.body, ir.StagedStore)) else SHALLOWEST):
        yield dataclasses.replace(target, max_stages=depth - 1)
    if ir.find(kernel.body, ir.StagedStore):
        yield dataclasses.replace(target, staged_stores=False)
    if depth:
        yield dataclasses.replace(target, max_stages=depth - 1)
