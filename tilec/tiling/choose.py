"""From the kernels that were written to the kernels that run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilec import ir
from tilec.targets.target import Target
from tilec.tiling.nests import Unsuitable, as_tile_ops
from tilec.tiling.search import WRITTEN, Candidate, Mode, Search, Tiler, Tiling


@dataclass(frozen=True)
class Request:
    mode: Mode = "auto"
    sizes: tuple[tuple[str, int], ...] = ()  # of the launch. They only guide the choice: any tiling is right for any.
    tilings: tuple[Tiling, ...] = ()  # one for each kernel, where they are not to be chosen


AUTO, AS_WRITTEN = Request(), Request("written")


@dataclass(frozen=True)
class Ranking:
    """The tilings that were considered for one kernel, the chosen one first; or why there were none."""

    candidates: Sequence[Candidate] = ()
    descriptions: Sequence[str] = ()
    obstacle: str = ""

    @property
    def choice(self) -> Tiling:
        return self.candidates[0].tiling if self.candidates else WRITTEN


def rank_tilings(kernel: ir.Kernel, target: Target, request: Request, thorough: bool = False) -> Ranking:
    """For a canonical kernel. Unless `thorough`, the search ends once a tiling is near the hardware's limit."""
    if request.mode == "written":
        return Ranking(obstacle="the tiling is `written`")
    try:
        tiler = Tiler(kernel, target)
    except Unsuitable as error:
        return Ranking(obstacle=str(error))
    candidates = Search(tiler, dict(request.sizes), request.mode).ranked(thorough)
    return Ranking(candidates, [tiler.describe(candidate.tiling) for candidate in candidates])


def retile(
    kernel: ir.Kernel, tiling: Tiling, target: Target, request: Request
) -> tuple[list[ir.Kernel], tuple[ir.Buffer, ...]]:
    """The kernels that stand for a canonical one, in order, and the workspaces that they need."""
    if tiling == WRITTEN:
        return [kernel], ()
    tiler, plainly = Tiler(kernel, target), Request("ordered", request.sizes)
    draft = tiler.draft(tiling.rewrites)

    def helpers(kernels: Sequence[ir.Kernel]) -> list[ir.Kernel]:
        plain = (as_tile_ops(helper).replace(declared_bytes=0) for helper in kernels)
        tiled = (retile(helper, rank_tilings(helper, target, plainly).choice, target, plainly) for helper in plain)
        return [helper for kernels, _ in tiled for helper in kernels]

    return [*helpers(draft.before), tiler.proposed(tiling), *helpers(draft.after)], draft.workspaces
