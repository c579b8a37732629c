"""What a tiling is, and the kernels that one makes of a written kernel."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any, Literal

from tilec import ir
from tilec.analysis.replication import observes_threads
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.diagnostics import CompileError
from tilec.passes.layout.inference import has_ordered_fold
from tilec.targets.target import Target
from tilec.tiling.features import planned_gemms
from tilec.tiling.nesting import as_nests
from tilec.tiling.nests import Unsuitable, as_tile_ops, require
from tilec.tiling.rewrites.accumulate import AccumulateGemm, DeferReduction, GatherAtomics
from tilec.tiling.rewrites.clusters import SplitLoopInCluster, SplitRow
from tilec.tiling.rewrites.coarsen import CoarsenGrid, CoarsenLoop, VectoriseLoop
from tilec.tiling.rewrites.depth import SplitDepth
from tilec.tiling.rewrites.independence import blocks_may_meet
from tilec.tiling.rewrites.interchange import Interchange
from tilec.tiling.rewrites.operands import Repack, TransposeGemm
from tilec.tiling.rewrites.rewrite import Draft, Rewrite
from tilec.tiling.rewrites.split import SplitLoop, SplitTile
from tilec.tiling.rewrites.spread import SpreadLoops
from tilec.tiling.rewrites.stream import StreamRow
from tilec.tiling.rewrites.unflatten import UnflattenGrid
from tilec.tiling.schedule import propose_schedule

Mode = Literal["auto", "ordered", "written"]
REWRITES: tuple[type[Rewrite], ...] = (
    Interchange,
    UnflattenGrid,
    AccumulateGemm,
    SplitTile,
    SplitDepth,
    CoarsenGrid,
    CoarsenLoop,
    SplitLoop,
    DeferReduction,
    VectoriseLoop,
    SpreadLoops,
    GatherAtomics,
    TransposeGemm,
    SplitLoopInCluster,
    SplitRow,
    StreamRow,
    Repack,
)
THREADS = (32, 64, 128, 256, 512, 1024)
STAGES = (2, 3, 4, 6, 8)


@dataclass(frozen=True)
class Tiling:
    """By default, the one that was written."""

    rewrites: tuple[Rewrite, ...] = ()  # in the order of `REWRITES`
    threads: int = 0
    stages: int | None = None

    def with_rewrite(self, kind: type[Rewrite], site: int, factor: int) -> Tiling:
        """A factor of 0 takes it away."""
        others = [rewrite for rewrite in self.rewrites if (type(rewrite), rewrite.site) != (kind, site)]
        rewrites = others + [kind(site, factor)] * bool(factor)
        return replace(self, rewrites=tuple(sorted(rewrites, key=lambda r: (REWRITES.index(type(r)), r.site))))

    def saved(self) -> dict[str, Any]:
        """As JSON."""
        return vars(self) | {"rewrites": [[type(rewrite).__name__, *astuple(rewrite)] for rewrite in self.rewrites]}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Tiling:
        kinds = {kind.__name__: kind for kind in REWRITES}
        return cls(
            tuple(kinds[name](*fields) for name, *fields in saved["rewrites"]), saved["threads"], saved["stages"]
        )


WRITTEN = Tiling()


class Tiler:
    """The tilings of one canonical kernel. It raises `Unsuitable` if the written one is the only one."""

    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        require(not has_explicit_schedule(kernel.body), "it is scheduled by hand")
        require(not blocks_may_meet(kernel), "its blocks may wait for each other, or see each other's work")
        require(not observes_threads(kernel.body), "its threads work together in ways that depend on their number")
        self.kernel, self.target, self.nested = kernel, target, as_nests(kernel)
        self.knobs = [(kind, *choice) for kind in REWRITES for choice in kind.choices(self.nested)]
        self.proposed = functools.cache(self._proposed)
        self._drafts: dict[tuple[Rewrite, ...], Draft | Unsuitable] = {(): Draft(self.nested)}

    def draft(self, rewrites: tuple[Rewrite, ...]) -> Draft:
        if rewrites not in self._drafts:
            try:
                last, most = rewrites[-1], self.target.generation.largest_cluster
                require(not last.needs_cluster or last.factor <= most, "the target has no such clusters")
                self._drafts[rewrites] = last.apply(self.draft(rewrites[:-1]))
            except (Unsuitable, CompileError) as error:  # a rewrite may pass a limit that the kernel keeps
                self._drafts[rewrites] = Unsuitable(str(error))
        if isinstance(draft := self._drafts[rewrites], Unsuitable):
            raise draft
        return draft

    def _proposed(self, tiling: Tiling) -> ir.Kernel:
        """The main kernel, in tile ops."""
        kernel = _tile_ops(self.draft(tiling.rewrites).kernel) if tiling.rewrites else self.kernel
        return propose_schedule(kernel, self.target, tiling.threads, tiling.stages)

    def keeps_bits(self, tiling: Tiling) -> bool:
        """A GEMM's bits depend on its instruction, and a reduction's on its threads."""
        new, old = self.proposed(tiling), self.proposed(WRITTEN)
        instructions = [
            [(g.planned.instruction, g.planned.dtype) for g in planned_gemms(k, self.target)] for k in (new, old)
        ]
        # Tensor cores sum 8-bit floats to fewer bits than they do the same values widened.
        narrow = [any(dtype.is_float and dtype.bits < 16 for _, dtype in used) for used in instructions]
        require(narrow[0] <= narrow[1], "its sums would lose precision")
        scalar = [sum(instruction.is_scalar for instruction, _ in used) for used in instructions]
        require(not scalar[0] or bool(scalar[1]), "it would leave the tensor cores")
        moves_sums = new.compute_threads != old.compute_threads and has_ordered_fold(old)
        return not (self.draft(tiling.rewrites).regroups or moves_sums or instructions[0] != instructions[1])

    def describe(self, tiling: Tiling) -> str:
        phrases = [rewrite.describe(self.nested) for rewrite in tiling.rewrites]
        phrases += [f"{tiling.threads} threads"] * bool(tiling.threads) + [f"{tiling.stages} stages"] * bool(
            tiling.stages
        )
        return ", ".join(phrases) or "as written"


_tile_ops = functools.lru_cache(8)(as_tile_ops)
