"""The passes, in order. Each is a pure function from a kernel to a kernel, and its docstring shows the change."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tilec import ir
from tilec.canonicalize.aliases import merge_identical_arrays, stage_overlapping_copies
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
from tilec.passes.mma.async_waits import sink_gemm_waits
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
from tilec.tiling import choose_schedule
from tilec.tiling.choose import AS_WRITTEN, Ranking, Request, rank_tilings, retile
from tilec.tiling.search import WRITTEN

Stages = dict[str, ir.Kernel]  # a kernel after each step, by the step's name
Pass = Callable[[ir.Kernel, Target], ir.Kernel]

CANONICAL: list[Callable[[ir.Kernel, Assumptions], ir.Kernel]] = [
    simplify,
    check_convergence,
    check_bounds,
    specialise,
    stage_overlapping_copies,
    merge_identical_arrays,
]
# `choose_schedule` comes here. It rehearses the next two lists, each of which sees only its part of the schedule.
LAYOUT: list[Pass] = [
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
]
PLACEMENT: list[Pass] = [
    add_spare_stages,
    sink_gemm_waits,
    double_buffer_registers,
    schedule_tiles,
    allocate_shared_memory,
]
# Tiles that share bytes need barriers too, so allocation comes first.
LOWERING: list[Pass] = [
    insert_barriers,
    ping_pong_warpgroups,
    reallocate_registers,
    specialise_warps,
    allow_dependent_launch,
    lower_to_threads,
]
PASS_NAMES = [step.__name__ for step in (*CANONICAL, retile, choose_schedule, *LAYOUT, *PLACEMENT, *LOWERING)]


class Compiled(NamedTuple):
    program: ir.Program  # with the kernels and workspaces of its tilings
    stages: list[Stages]  # of each of those kernels
    rankings: list[Ranking]  # for each kernel that was written


def run_pipeline(
    program: ir.Program, assumptions: Assumptions, target: Target, request: Request = AS_WRITTEN
) -> Compiled:
    """A tiling whose scratch turns out not to fit gives way to the written one."""
    canonical = [canonicalize(kernel, assumptions) for kernel in program.kernels]
    request = request if assumptions.sizes_fit else AS_WRITTEN
    rankings = [] if request.tilings else [rank_tilings(_last(stages), target, request) for stages in canonical]
    tilings = request.tilings or tuple(ranking.choice for ranking in rankings)
    tiled, workspaces = list[Stages](), list(program.workspaces)
    for stages, tiling in zip(canonical, tilings, strict=True):
        kernels, needed = retile(_last(stages), tiling, target, request)
        own = _named_apart(needed, (*program.params, *workspaces))
        workspaces += own.values()
        assumptions = assumptions.with_workspaces(own.values())
        for kernel in ir.substitute(tuple(kernels), own):
            again = kernel if tiling == WRITTEN else _last(canonicalize(kernel, assumptions))
            tiled.append(stages | {retile.__name__: again})
    retiled = program.replace(kernels=tuple(map(_last, tiled)), workspaces=tuple(workspaces))
    try:
        compiled = run_passes(retiled, target)
    except SharedMemoryError:
        if all(tiling == WRITTEN for tiling in tilings):
            raise
        return run_pipeline(program, assumptions, target)
    return Compiled(retiled, [early | late for early, late in zip(tiled, compiled, strict=True)], rankings)


def _named_apart(buffers: Sequence[ir.Buffer], others: Sequence[Any]) -> dict[ir.Buffer, ir.Buffer]:
    """The launcher knows arrays by their names."""
    taken, renamed = {other.name for other in others}, {}
    for buffer in buffers:
        names = (f"{buffer.name}_{number}" if number else buffer.name for number in itertools.count())
        renamed[buffer] = buffer.replace(name=next(name for name in names if name not in taken))
        taken.add(renamed[buffer].name)
    return renamed


def canonicalize(kernel: ir.Kernel, assumptions: Assumptions) -> Stages:
    """These steps know what the call promises, and nothing of the hardware."""
    check_limits(kernel)
    stages: Stages = {}
    for step in CANONICAL:
        kernel = stages[step.__name__] = step(kernel, assumptions)
    return stages


def run_passes(program: ir.Program, target: Target) -> list[Stages]:
    """From a canonical program to threads."""
    passes = _Passes(target)
    return [passes.run_all(kernel) for kernel in choose_schedule(program, target, passes).kernels]


class _Passes:
    """Keeps what a rehearsal has made, so that the passes run once for the schedule that is chosen."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.kept: dict[Hashable, Stages] = {}

    def lay_out(self, kernel: ir.Kernel) -> ir.Kernel:
        return _last(self._run(LAYOUT, kernel, kernel.schedule.for_layout()))

    def place(self, laid_out: ir.Kernel) -> ir.Kernel:
        return _last(self._run(PLACEMENT, laid_out, laid_out.schedule.for_placement()))

    def run_all(self, kernel: ir.Kernel) -> Stages:
        stages, schedule = {choose_schedule.__name__: kernel}, kernel.schedule
        stages |= self._run(LAYOUT, kernel, schedule.for_layout())
        stages |= self._run(PLACEMENT, _last(stages), schedule.for_placement())
        return stages | self._run(LOWERING, _last(stages), schedule)

    def _run(self, passes: list[Pass], kernel: ir.Kernel, schedule: ir.Schedule) -> Stages:
        key = passes[0], schedule, kernel.name, kernel.grid, kernel.body, kernel.requires, kernel.remarks
        if key not in self.kept:
            stages: Stages = {}
            kernel = kernel.replace(schedule=schedule)
            for step in passes:
                kernel = stages[step.__name__] = step(kernel, self.target)
            self.kept[key] = stages
        return self.kept[key]


def _last(stages: Stages) -> ir.Kernel:
    return next(reversed(stages.values()))
