"""Choose a kernel's tiling: list candidates without lowering them, and rank them by their predicted time.

Each site of each rewrite is a knob, and so are the threads and the stages. The search takes the best candidate so far,
and rates those that differ from it by one notch. From 32x32x32 tiles it reaches 128x256x64 in a few dozen.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tilec import ir
from tilec.analysis.loads import plan_loads
from tilec.diagnostics import CompileError
from tilec.targets.target import WARPGROUP, Target
from tilec.tiling.cost import NEVER, Prediction, helper_seconds, predict
from tilec.tiling.features import Features
from tilec.tiling.nests import Unsuitable, as_tile_ops, is_array, require
from tilec.tiling.rewrites.clusters import SplitLoopInCluster, SplitRow
from tilec.tiling.rewrites.coarsen import CoarsenGrid
from tilec.tiling.rewrites.rewrite import tile_loops
from tilec.tiling.rewrites.split import SplitLoop
from tilec.tiling.tilings import STAGES, THREADS, WRITTEN, Mode, Tiler, Tiling
from tilec.tiling.work import Sizes, Work

WORTHWHILE = 1.07  # how much faster than the written tiling another must be
WORTHWHILE_FOR_GEMM = 1.04  # for which the model errs least
EXACT_ENOUGH = 1.05  # how much slower than the best a tiling may be, and win because it keeps the bits
NOTICEABLE = 1.01
CLOSE_ENOUGH = 1.05  # to the least time that the work could take
PATIENCE = 3  # candidates whose neighbours are no better, before the search ends
DOUBTFUL_REGISTERS = 24  # by which the estimate may be too high. The written tiling gets the benefit of the doubt.
MANY_BLOCKS, MANY_WAVES = 16, 8  # for each multiprocessor. Beyond either, more blocks are of no use.


@dataclass(frozen=True)
class Candidate:
    tiling: Tiling
    prediction: Prediction
    keeps_bits: bool

    @property
    def seconds(self) -> float:
        return self.prediction.seconds


class Search:
    def __init__(self, tiler: Tiler, sizes: Sizes, mode: Mode) -> None:
        self.tiler, self.sizes, self.mode = tiler, sizes, mode
        self.seen: dict[Tiling, Candidate] = {}
        self._work = functools.cache(lambda kernel: Work(kernel, sizes))

    def ranked(self, thorough: bool = False) -> list[Candidate]:
        """The choice, and then the others that fit, fastest first."""
        written = self.rate(WRITTEN)
        best = self._descend(thorough, lambda _: True)
        if self._adds_kernels(best):  # they gain so much at once that slower ways to a better tiling go unexplored
            best = min(best, self._descend(thorough, lambda item: not self._adds_kernels(item)), key=_rank)
        fitting = self._fitting()
        exact = (item for item in fitting if item.keeps_bits and item.seconds <= EXACT_ENOUGH * best.seconds)
        choice = best if best.keeps_bits else next(exact, best)
        is_well_known = choice.keeps_bits and len(ir.find(self.tiler.kernel.body, ir.Gemm)) == 1
        if choice.seconds * (WORTHWHILE_FOR_GEMM if is_well_known else WORTHWHILE) >= written.seconds:
            choice = min(
                (item for item in fitting if _is_safe(item, written)), key=lambda item: item.seconds, default=written
            )
        return [choice, *(item for item in fitting if item is not choice)]

    def _descend(self, thorough: bool, is_wanted: Callable[[Candidate], bool]) -> Candidate:
        written = best = self.rate(WRITTEN)
        # Most kernels that were tuned by hand have no better neighbour, and that is all that their search costs.
        patience, explored = 2 * PATIENCE if thorough else 1 if written.prediction.fits else PATIENCE, set[Tiling]()
        while patience and (thorough or best.seconds > CLOSE_ENOUGH * written.prediction.least):
            unexplored = (item for item in self._fitting() or [written] if item.tiling not in explored)
            if (start := next(filter(is_wanted, unexplored), None)) is None:
                break
            explored.add(start.tiling)
            found = min(filter(is_wanted, [start, *map(self.rate, self._neighbours(start))]), key=_rank)
            if found.seconds * NOTICEABLE < best.seconds:
                best, patience = found, max(patience, PATIENCE if found.seconds * EXACT_ENOUGH < written.seconds else 1)
            else:
                patience -= 1
        return best

    def _adds_kernels(self, candidate: Candidate) -> bool:
        return bool(self.tiler.draft(candidate.tiling.rewrites).workspaces)

    def _fitting(self) -> list[Candidate]:
        return sorted((item for item in self.seen.values() if item.prediction != NEVER), key=_rank)

    def _neighbours(self, candidate: Candidate) -> Iterator[Tiling]:
        tiling, kernel = candidate.tiling, self.tiler.proposed(candidate.tiling)
        # Less than a warpgroup pays only for tiny GEMMs, and where threads meet in every iteration of a loop.
        meets_often = bool(ir.find(tuple(ir.find(kernel.body, ir.For)), ir.Combiner))
        allowed = [count for count in THREADS if count >= WARPGROUP or meets_often or ir.find(kernel.body, ir.Gemm)]
        more = [count for count in allowed if count == 2 * kernel.compute_threads]
        fewer = [count for count in allowed if 2 * count == kernel.compute_threads]
        for turned, is_coarser in self._turned(candidate):
            yield turned
            if is_coarser and (rated := self.rate(turned)) is not _ILLEGAL:
                yield from self._refilled(turned)
                yield from (replace(turned, threads=count) for count in more if not rated.prediction.fits)
        yield from self._refilled(tiling)
        for rewrite in (rewrite for rewrite in tiling.rewrites if isinstance(rewrite, SplitLoopInCluster)):
            without = tiling.with_rewrite(SplitLoopInCluster, rewrite.site, 0)  # a workspace allows any factor
            yield (swapped := without.with_rewrite(SplitLoop, rewrite.site, rewrite.factor))
            yield from self._refilled(swapped)
        yield from (replace(tiling, threads=count) for count in more + fewer or [WARPGROUP])
        if ir.find(tuple(tile_loops(self.tiler.nested)), ir.Gemm):
            now = max((load.stages for load in plan_loads(kernel, self.tiler.target).loads), default=1)
            counts = [n for n in STAGES if n < now][-1:] + [n for n in STAGES if n > now][:1]
            yield from (replace(tiling, stages=count) for count in counts)

    def _turned(self, candidate: Candidate) -> Iterator[tuple[Tiling, bool]]:
        """With one factor a notch lower, a notch higher or doubled; and whether that merges more blocks."""
        tiling, prediction = candidate.tiling, candidate.prediction
        factors = {(type(rewrite), rewrite.site): rewrite.factor for rewrite in tiling.rewrites}
        is_full = prediction.fits and self._waves(tiling) >= min(MANY_BLOCKS, MANY_WAVES * prediction.resident)
        for kind, site, choices in self.tiler.knobs:
            now = factors.get((kind, site), 0)
            is_futile = is_full and kind.spreads and kind is not SplitRow  # shorter rows hide each other's waits
            lower, higher = [0, *(n for n in choices if n < now)], [n for n in choices if n > now and not is_futile]
            doubled = [n for n in higher if n >= max(2, 2 * now)][:1]
            for factor in {*lower[-1:], *higher[:1], *doubled} - {now}:
                yield tiling.with_rewrite(kind, site, factor), kind is CoarsenGrid and factor > now

    def _waves(self, tiling: Tiling) -> float:
        return (
            self._work(self.tiler.draft(tiling.rewrites).kernel).blocks / self.tiler.target.generation.multiprocessors
        )

    def _refilled(self, tiling: Tiling) -> Iterator[Tiling]:
        """With a split that it has set to fill the last wave, of one block on each multiprocessor or of several."""
        for rewrite in tiling.rewrites if self.rate(tiling) is not _ILLEGAL else ():
            choices = next(
                factors for kind, site, factors in self.tiler.knobs if (kind, site) == (type(rewrite), rewrite.site)
            )
            if rewrite.spreads and (waves := self._waves(tiling)):
                filling = [factor for factor in choices if waves * factor / rewrite.factor <= math.ceil(waves)]
                yield from (tiling.with_rewrite(type(rewrite), rewrite.site, factor) for factor in filling[-1:])

    def rate(self, tiling: Tiling) -> Candidate:
        if tiling not in self.seen:
            try:
                self.seen[tiling] = self._rated(tiling)
            except (Unsuitable, CompileError):
                self.seen[tiling] = _ILLEGAL
        return self.seen[tiling]

    def _rated(self, tiling: Tiling) -> Candidate:
        tiler, draft = self.tiler, self.tiler.draft(tiling.rewrites)
        keeps_bits = tiling == WRITTEN or tiler.keeps_bits(tiling)
        require(keeps_bits or self.mode == "auto", "it changes the order of a sum")
        require(
            tiling == WRITTEN or not _loops_over_batches(draft.kernel), "its accumulators would leave their registers"
        )
        features = Features.of(tiler.proposed(tiling), self._work(draft.kernel), tiler.target)
        if tiling == WRITTEN:
            features.spilt = max(0, features.spilt - DOUBTFUL_REGISTERS)
        prediction = predict(features)
        others = sum(map(self._helper_seconds, draft.before + draft.after))
        return Candidate(
            tiling,
            replace(prediction, seconds=prediction.seconds + others) if others and prediction != NEVER else prediction,
            keeps_bits,
        )

    def _helper_seconds(self, nested: ir.Kernel) -> float:
        if not ir.find(nested.body, ir.Gemm):
            return helper_seconds(self._work(nested), self.tiler.target.generation)
        return peer_ranking(nested, self.tiler.target, tuple(self.sizes.items()))[0].seconds


def _loops_over_batches(nested: ir.Kernel) -> bool:
    """A GEMM on a slice of a batch goes through shared memory each time."""
    loops = (loop for loop in tile_loops(nested) if any(isinstance(op, ir.For) for op in loop.body))
    return any(len(gemm.c.buffer.shape) > 2 for gemm in ir.find(tuple(loops), ir.Gemm))


def is_peer(nested: ir.Kernel) -> bool:
    """Whether a kernel that a rewrite adds does a share of the real work, and so needs a whole search of its own."""
    stores = (access for access in ir.accesses_in(tuple(tile_loops(nested))) if access.writes)
    return bool(ir.find(nested.body, ir.Gemm)) or any(is_array(access.buffer) for access in stores)


@functools.lru_cache(16)
def peer_ranking(nested: ir.Kernel, target: Target, sizes: tuple[tuple[str, int], ...]) -> list[Candidate]:
    """The rewrite that made the kernel has regrouped its sums already."""
    return Search(_peer_tiler(nested, target), dict(sizes), "auto").ranked()


@functools.lru_cache(16)
def _peer_tiler(nested: ir.Kernel, target: Target) -> Tiler:
    return Tiler(as_tile_ops(nested), target)


def _is_safe(candidate: Candidate, written: Candidate) -> bool:
    """Double buffering that costs no resident block can't lose, however little it is predicted to gain."""
    is_doubled = candidate.tiling == Tiling(stages=2) and candidate.prediction.resident >= written.prediction.resident
    return is_doubled and candidate.seconds < written.seconds


def _rank(candidate: Candidate) -> float:
    """Of two that are as fast, the plainer."""
    tiling = candidate.tiling
    changes = sum(1 + math.log2(rewrite.factor) / 4 for rewrite in tiling.rewrites)
    return candidate.seconds * math.pow(NOTICEABLE, changes + bool(tiling.threads) + bool(tiling.stages) / 2)


_ILLEGAL = Candidate(WRITTEN, NEVER, False)
