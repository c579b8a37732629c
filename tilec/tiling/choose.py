"""From the kernels that were written to the kernels that run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilec import ir
from tilec.targets.target import Target
from tilec.tiling.nests import Unsuitable, as_tile_ops
from tilec.tiling.search import WORTHWHILE, Candidate, Search, is_peer, peer_ranking
from tilec.tiling.tilings import STAGES, THREADS, WRITTEN, Mode, Tiler, Tiling

DESCRIBED, ADDED = (
    "tiling",
    "added",
)  # a retiled kernel's annotations: its `Described` tiling, and whether it is a helper
LEAST_GAIN = 3e-6  # seconds. A launch that could not save as much is not worth a search.
RUNNERS_UP = 2  # that are tried if the choice overflows shared memory
TIGHTER = (0.75, 0.5)  # shares of the shared memory, to search within if nothing else fits


@dataclass(frozen=True)
class Request:
    mode: Mode = "auto"
    sizes: tuple[tuple[str, int], ...] = ()  # of the launch. They only guide the choice: any tiling is right for any.
    tilings: tuple[Tiling, ...] = ()  # one for each kernel, where they are not to be chosen


AUTO, AS_WRITTEN = Request(), Request("written")


@dataclass(frozen=True)
class Described:
    tiling: Tiling
    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Ranking:
    """The tilings that were considered for one kernel, the chosen one first; or why there were none."""

    candidates: Sequence[Candidate] = ()
    descriptions: Sequence[str] = ()
    obstacle: str = ""
    reason: str = ""  # for the choice, unless it is that it is predicted to be fastest

    @property
    def choice(self) -> Tiling:
        return self.candidates[0].tiling if self.candidates else WRITTEN

    @property
    def keeps_bits(self) -> bool:
        return not self.candidates or self.candidates[0].keeps_bits


@functools.lru_cache(16)
def _tiler(kernel: ir.Kernel, target: Target) -> Tiler:
    """Its drafts serve every size of launch."""
    return Tiler(kernel, target)


def rank_tilings(kernel: ir.Kernel, target: Target, request: Request, thorough: bool = False) -> Ranking:
    """For a canonical kernel. Unless `thorough`, the search ends once a tiling is near the hardware's limit."""
    return _ranked(kernel, target, request, thorough, 0 if thorough else LEAST_GAIN)


def _ranked(kernel: ir.Kernel, target: Target, request: Request, thorough: bool, least_gain: float) -> Ranking:
    if request.mode == "written":
        return Ranking(obstacle="the tiling is `written`")
    try:
        tiler = _tiler(kernel, target)
    except Unsuitable as error:
        return Ranking(obstacle=str(error))
    search = Search(tiler, dict(request.sizes), request.mode)
    written = search.rate(WRITTEN)
    least = written.prediction.least
    if not thorough and written.prediction.fits and written.seconds < max(least + least_gain, least * WORTHWHILE):
        reason = "it is so near the hardware's limit that no tiling could save much"
        return Ranking([written], [tiler.describe(WRITTEN)], reason=reason)
    candidates = search.ranked(thorough)
    reason = "no other is predicted to be much faster" if candidates[0].tiling == WRITTEN else ""
    return Ranking(candidates, [tiler.describe(candidate.tiling) for candidate in candidates], reason=reason)


def rank_only(kernel: ir.Kernel, tiling: Tiling, target: Target, request: Request, reason: str = "") -> Ranking:
    """The ranking in which this is the choice. It raises `Unsuitable` if the tiling would change the meaning."""
    try:
        tiler = _tiler(kernel, target)
    except Unsuitable as error:
        if tiling != WRITTEN:
            raise
        return Ranking(obstacle=str(error))
    tiler.draft(tiling.rewrites)
    rated = Search(tiler, dict(request.sizes), "auto").rate(tiling)
    return Ranking([replace(rated, tiling=tiling)], [tiler.describe(tiling)], reason=reason)


def is_offered(kernel: ir.Kernel, tiling: Tiling, target: Target, mode: Mode) -> bool:
    """Whether a search could have come to it."""
    try:
        tiler = _tiler(kernel, target)
    except Unsuitable:
        return tiling == WRITTEN
    knobs = [kind(site, factor) for kind, site, factors in tiler.knobs for factor in factors]
    is_known = {*tiling.rewrites} <= {*knobs} and tiling.threads in (0, *THREADS) and tiling.stages in (None, *STAGES)
    return is_known and Search(tiler, {}, mode).rate(tiling).tiling == tiling


def second_choices(kernel: ir.Kernel, first: Ranking, target: Target, request: Request) -> Iterator[Ranking]:
    """Only the passes reveal a tiling's scratch. If that overflows: the runners-up, the written one, smaller ones."""
    reason, tried = "a faster one did not fit in shared memory", {first.choice}
    for place in range(1, min(len(first.candidates), 1 + RUNNERS_UP)):
        if WRITTEN not in tried:
            tried.add(first.candidates[place].tiling)
            yield Ranking(first.candidates[place:], first.descriptions[place:], reason=reason)
    if WRITTEN not in tried:
        tried.add(WRITTEN)
        yield rank_only(kernel, WRITTEN, target, request, reason)
    for share in TIGHTER:
        ranking = rank_tilings(kernel, replace(target, budget=int(share * target.shared_limit)), request, thorough=True)
        if ranking.choice not in tried:
            tried.add(ranking.choice)
            with contextlib.suppress(Unsuitable):
                ranking = rank_only(kernel, ranking.choice, target, request, reason)
                yield from [ranking] * (ranking.keeps_bits or request.mode == "auto")


def retile(
    kernel: ir.Kernel, tiling: Tiling, target: Target, request: Request
) -> tuple[list[ir.Kernel], tuple[ir.Buffer, ...]]:
    """The kernels that stand for a canonical one, in order, and the workspaces that they need.

    A kernel that a rewrite adds is tiled in its turn, and may regroup only if that rewrite does.
    """
    if tiling == WRITTEN:
        return [kernel], ()
    tiler = _tiler(kernel, target)
    draft, workspaces = tiler.draft(tiling.rewrites), list[ir.Buffer]()
    own = Request("written" if ADDED in kernel.annotations else "auto" if draft.regroups else "ordered", request.sizes)

    def helpers(nested: Sequence[ir.Kernel]) -> Iterator[ir.Kernel]:
        for added, helper in zip(nested, map(_as_helper, nested), strict=True):
            if own.mode == "auto" and is_peer(added):
                choice = peer_ranking(added, target, request.sizes)[0].tiling
            else:
                choice = _ranked(helper, target, own, False, 0).choice
            kernels, needed = retile(helper, choice, target, own)
            workspaces.extend(needed)
            yield from kernels

    main = tiler.proposed(tiling)
    main = main.replace(annotations={**main.annotations, DESCRIBED: Described(tiling, tiler.describe(tiling))})
    return [*helpers(draft.before), main, *helpers(draft.after)], (*draft.workspaces, *workspaces)


@functools.lru_cache(16)
def _as_helper(nested: ir.Kernel) -> ir.Kernel:
    return as_tile_ops(nested).replace(declared_bytes=0, annotations={**nested.annotations, ADDED: True})
