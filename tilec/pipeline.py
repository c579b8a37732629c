"""The passes, in order. Each is a pure function from a kernel to a kernel, and its docstring shows the change."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tilec import ir
from tilec.analysis.replication import observes_threads
from tilec.canonicalize.aliases import merge_identical_arrays, pin_lent_buffers, stage_overlapping_copies
from tilec.canonicalize.assumptions import Assumptions
from tilec.canonicalize.bounds import check_bounds
from tilec.canonicalize.convergence import check_convergence
from tilec.canonicalize.limits import check_limits
from tilec.canonicalize.masks import skip_idle_masks
from tilec.canonicalize.raising import Raised, raise_to_tiles
from tilec.canonicalize.simplify import simplify
from tilec.canonicalize.specialise import specialise
from tilec.diagnostics import CompileError
from tilec.passes.grid.dependent_launch import allow_dependent_launch
from tilec.passes.grid.inboxes import connect_inboxes
from tilec.passes.grid.tile_scheduler import schedule_tiles
from tilec.passes.layout.conversions import convert_layouts
from tilec.passes.layout.expand import expand_tile_ops
from tilec.passes.layout.exposure import expose_accesses
from tilec.passes.layout.fragment_owners import give_fragments_owners
from tilec.passes.layout.inference import ANY_ORDER, has_ordered_fold, infer_layouts
from tilec.passes.layout.padding import pad_shared_rows
from tilec.passes.layout.placement import place_fragments
from tilec.passes.lower.atomics.nibbles import join_nibble_pairs
from tilec.passes.lower.reductions import lower_reductions
from tilec.passes.lower.scans import lower_scans
from tilec.passes.lower.threads import lower_to_threads
from tilec.passes.mma.async_waits import sink_gemm_waits
from tilec.passes.mma.double_buffering import double_buffer_registers
from tilec.passes.mma.epilogue import drop_manual_staging, stage_stores
from tilec.passes.mma.hoisting import hoist_gemm_operands
from tilec.passes.mma.instructions import choose_gemm_instructions
from tilec.passes.mma.operands import place_gemm_operands
from tilec.passes.pipelining.batching import batch_loads
from tilec.passes.pipelining.bulk_stores import store_by_tma
from tilec.passes.pipelining.explicit_loads import choose_explicit_loads
from tilec.passes.pipelining.handshakes import multi_buffer_handshakes
from tilec.passes.pipelining.multi_buffering import multi_buffer_loads
from tilec.passes.pipelining.ping_pong import ping_pong_warpgroups
from tilec.passes.pipelining.prefetch import prefetch_loads
from tilec.passes.pipelining.register_reallocation import reallocate_registers
from tilec.passes.pipelining.stages import add_spare_stages
from tilec.passes.pipelining.unrolling import unroll_for_loads
from tilec.passes.pipelining.warp_specialisation import specialise_warps
from tilec.passes.pipelining.widening import widen_fetches
from tilec.passes.sync.allocation import SharedMemoryError, allocate_shared_memory
from tilec.passes.sync.barriers import insert_barriers
from tilec.passes.sync.clears import clear_after_loading
from tilec.targets.target import Target
from tilec.tiling import choose_schedule
from tilec.tiling.choose import AS_WRITTEN, DESCRIBED, Ranking, Request, rank_only, rank_tilings, retile, second_choices
from tilec.tiling.sums import without_spare_sums, without_unused_sums
from tilec.tiling.tilings import WRITTEN, Mode

Stages = dict[str, ir.Kernel]  # a kernel after each step, by the step's name
Pass = Callable[[ir.Kernel, Target], ir.Kernel]
Result = TypeVar("Result")
_Retiled = tuple[list[ir.Kernel], tuple[ir.Buffer, ...]]  # the kernels that stand for one, and their workspaces

CANONICAL: list[Callable[[ir.Kernel, Assumptions], ir.Kernel]] = [
    simplify,
    check_convergence,
    check_bounds,
    specialise,
    stage_overlapping_copies,
    merge_identical_arrays,
    pin_lent_buffers,
]
# `raise_to_tiles` and `retile` come here, and what they make is canonicalised again. Then `choose_schedule` rehearses
# the next two lists, each of which sees only its part of the schedule.
LAYOUT: list[Pass] = [
    # Where each tile lives, and which instruction moves or multiplies it.
    clear_after_loading,
    give_fragments_owners,
    place_fragments,
    choose_gemm_instructions,
    place_gemm_operands,
    hoist_gemm_operands,
    drop_manual_staging,
    # When each load happens.
    multi_buffer_handshakes,
    choose_explicit_loads,
    multi_buffer_loads,
    widen_fetches,
    prefetch_loads,
    batch_loads,
    store_by_tma,
    # Which thread does what.
    join_nibble_pairs,
    expose_accesses,
    skip_idle_masks,
    expand_tile_ops,
    infer_layouts,
    convert_layouts,
    lower_reductions,
    lower_scans,
    stage_stores,
    pad_shared_rows,
    connect_inboxes,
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
    unroll_for_loads,
    lower_to_threads,
]
_TILING = (raise_to_tiles, retile, choose_schedule)
PASS_NAMES = [step.__name__ for step in (*CANONICAL, *_TILING, *LAYOUT, *PLACEMENT, *LOWERING)]


class Compiled(NamedTuple):
    program: ir.Program  # with the kernels and workspaces of its tilings
    stages: list[Stages]  # of each of those kernels
    rankings: list[Ranking]  # for each kernel that was written
    request: Request  # the first that came to these tilings
    mode: Mode  # the strictest that allows them
    origins: list[int]  # for each kernel, the position of the written one that it comes from


def run_pipeline(
    program: ir.Program, assumptions: Assumptions, target: Target, request: Request = AS_WRITTEN
) -> Compiled:
    return Pipeline(program, assumptions, target, lambda compiled: compiled).run(request)


class _Refusal(NamedTuple):
    position: int  # of the written kernel whose tiling the passes refused
    error: CompileError


class Pipeline(Generic[Result]):
    """One program under one set of assumptions, for any number of requests.

    It canonicalises once, ranks once for each request, and runs the passes and `finish` once for each tiling.
    """

    def __init__(
        self, program: ir.Program, assumptions: Assumptions, target: Target, finish: Callable[[Compiled], Result]
    ) -> None:
        self.program, self.assumptions, self.target, self._finish = program, assumptions, target, finish
        self.stages = [canonicalize(kernel, assumptions) for kernel in program.kernels]
        self.rank, self.run = functools.cache(self._rank), functools.cache(self._run)
        self._raise = functools.cache(lambda kernel: raise_to_tiles(_in_any_order(kernel), assumptions))
        self.raised = functools.cache(self._raised)
        self.canonical = self.tileable("auto")
        self._outcomes: dict[Hashable, Result | _Refusal] = {}

    def _raised(self, mode: Mode) -> list[Raised]:
        """The forms that tilings speak of. Raising changes layouts, and with them the order of a reduction."""

        def may_change(kernel: ir.Kernel) -> bool:
            if mode != "ordered":
                return mode == "auto"
            has_threaded_gemm = ir.find(kernel.body, ir.Gemm) and observes_threads(kernel.body)
            return not (has_ordered_fold(kernel) or has_threaded_gemm)

        kernels, fit = map(_last, self.stages), self.assumptions.sizes_fit
        return [self._raise(kernel) if fit and may_change(kernel) else Raised(kernel, kernel) for kernel in kernels]

    def tileable(self, mode: Mode) -> list[ir.Kernel]:
        return [form.for_tiler for form in self.raised(mode)]

    def _rank(self, request: Request) -> list[Ranking]:
        if not self.assumptions.sizes_fit:
            return [Ranking(obstacle="tilings assume that sizes fit in 32 bits, and this variant does not")] * len(
                self.canonical
            )
        kernels = self.tileable(request.mode)
        if not request.tilings:
            return [rank_tilings(kernel, self.target, request) for kernel in kernels]
        pairs = zip(kernels, request.tilings, strict=True)
        return [rank_only(kernel, tiling, self.target, request, "it was asked for") for kernel, tiling in pairs]

    def _run(self, request: Request) -> Result:
        """What was raised may pass a limit, such as shared memory's, that the kernel as written keeps."""
        try:
            return self._tiled(request)
        except CompileError:
            if [form.untiled for form in self.raised(request.mode)] == [*map(_last, self.stages)]:
                raise
            return self._tiled(AS_WRITTEN)

    def _tiled(self, request: Request) -> Result:
        """A tiling that the passes refuse gives way to the next. Errors speak of the tiles that were written."""
        rankings, errors = list(self.rank(request)), dict[int, CompileError]()
        pairs = zip(self.raised(request.mode), rankings, strict=True)
        others = [second_choices(form.for_tiler, ranking, self.target, request) for form, ranking in pairs]
        while isinstance(outcome := self._outcome(rankings, request), _Refusal):
            position, error = outcome
            if rankings[position].choice == WRITTEN:
                errors[position] = error
                if rankings[position].obstacle or not isinstance(error, SharedMemoryError):
                    raise error
            if (other := next(others[position], None)) is None:
                raise errors[position]
            rankings[position] = other
        return outcome

    def _outcome(self, rankings: list[Ranking], request: Request) -> Result | _Refusal:
        pairs = zip(self.raised(request.mode), rankings, strict=True)
        starts = [(form.untiled if r.choice == WRITTEN else form.for_tiler, r.choice) for form, r in pairs]
        retiled = [retile(kernel, tiling, self.target, request) for kernel, tiling in starts]
        described = (kernel.annotations.get(DESCRIBED) for kernels, _ in retiled for kernel in kernels)
        if (key := (*starts, *described)) not in self._outcomes:
            self._outcomes[key] = self._compile(list(rankings), retiled, request)
        return self._outcomes[key]

    def _compile(self, rankings: list[Ranking], retiled: Sequence[_Retiled], request: Request) -> Result | _Refusal:
        forms = self.raised(request.mode)
        program, assumptions, compiled = self.program.replace(kernels=()), self.assumptions, list[Stages]()
        groups = without_spare_sums(self.program, list(map(_last, self.stages)), [kernels for kernels, _ in retiled])
        for position, (kernels, (_, needed)) in enumerate(zip(groups, retiled, strict=True)):
            own = _named_apart(needed, (*program.params, *program.workspaces))
            program = program.replace(workspaces=(*program.workspaces, *own.values()))
            assumptions = assumptions.with_workspaces(own.values())
            try:
                if rankings[position].choice != WRITTEN:
                    kernels = [
                        _last(canonicalize(kernel, assumptions)) for kernel in ir.substitute(tuple(kernels), own)
                    ]
                lowered = run_passes(program.replace(kernels=tuple(kernels)), self.target) if kernels else []
            except CompileError as error:
                return _Refusal(position, error)
            program = program.replace(kernels=(*program.kernels, *kernels))
            for kernel, late in zip(kernels, lowered, strict=True):
                tiling = {raise_to_tiles.__name__: forms[position].for_tiler, retile.__name__: kernel}
                compiled.append(self.stages[position] | tiling | late)
        origins = [position for position, kernels in enumerate(groups) for _ in kernels]
        mode = self._strictest(rankings, request.mode)
        return self._finish(Compiled(without_unused_sums(program), compiled, rankings, request, mode, origins))

    def _strictest(self, rankings: list[Ranking], mode: Mode) -> Mode:
        def starts(mode: Mode) -> list[ir.Kernel]:
            pairs = zip(self.raised(mode), rankings, strict=True)
            return [form.untiled if ranking.choice == WRITTEN else form.for_tiler for form, ranking in pairs]

        if all(ranking.choice == WRITTEN for ranking in rankings) and starts(mode) == starts("written"):
            return "written"
        keeps_bits = all(ranking.keeps_bits for ranking in rankings) and starts(mode) == starts("ordered")
        return "ordered" if keeps_bits else "auto"


def _in_any_order(kernel: ir.Kernel) -> ir.Kernel:
    """Where layouts may change anyway, a reduction's may follow the alignment of its arrays."""
    return kernel.replace(annotations={**kernel.annotations, ANY_ORDER: True}) if has_ordered_fold(kernel) else kernel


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
