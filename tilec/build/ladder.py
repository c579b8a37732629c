"""A program's variants, and the order in which a build has a call try them. A variant is (assumptions, tiling).

A build can't see the calls. For a GEMM of run-time shapes its ladder may be:

    specialised, 128x256 tiles       for over 2048 blocks
    the same, with fewer stages      for over 2048 blocks, on GPUs with 99 KiB of shared memory
    specialised, split along K       for loops of at least 1024
    specialised, as written          for the smallest calls
    in place; unaligned              where they are of use
    the fallback, as written

The JIT has the call, and `jit.py` takes from here only the variants that it needs.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilec import ir
from tilec.build.sizes import USUAL, SizeSymbols, bucket_of, end_of
from tilec.build.symbols import Symbols
from tilec.build.variants import Usage, in_place, unaligned
from tilec.canonicalize.assumptions import FALLBACK, Assumptions
from tilec.passes.sync.allocation import SharedMemoryError
from tilec.pipeline import Pipeline
from tilec.runtime.manifest.checks import MAX_GRID
from tilec.runtime.manifest.entries import shared_bytes
from tilec.runtime.manifest.expressions import Expression, all_of
from tilec.targets.target import Target
from tilec.tiling.choose import AS_WRITTEN, Request, rank_only
from tilec.tiling.cost import Prediction
from tilec.tiling.tilings import WRITTEN, Tiling

Tilings = tuple[Tiling, ...]  # one for each kernel that was written
SMALLEST_GPU = Target("sm_86").shared_capacity  # 99 KiB, as on every A10, L4 and RTX card
WAVES = (4096, 8, 2, 0.5, 0.125)  # of written blocks, in the grids that a build tiles for
FEW_ROWS = 16  # the least value of a grid's only symbol that it tiles for
WORTH_A_VARIANT = 1.25  # how much faster than the rung above it a tiling must be
NEARLY_AS_GOOD = 1.07  # how much slower on the largest grid, to serve that too


@dataclass(frozen=True, eq=False)
class PlannedVariant:
    entry: dict[str, Any]  # as in the manifest, less what only NVRTC can tell
    sources: list[str]  # of each launch
    files: dict[str, str]  # the path of each Python file that the sources quote, by base name
    usage: Usage
    tilings: Tilings
    suits: Sequence[Expression] = ()  # those of its `requires` that only say where it is fastest

    def kept_for(self, purposes: Iterable[str], conditions: Sequence[Expression] = ()) -> PlannedVariant:
        changes = {"purpose": ", ".join(filter(None, purposes)), "requires": [*conditions, *self.entry["requires"]]}
        return replace(self, entry=self.entry | changes, suits=conditions)


class Typical(NamedTuple):
    """What a build was told of its calls: the sizes of an example, and the tilings that were timed fastest on it."""

    sizes: Mapping[str, int]
    tilings: Tilings = ()


class Specialisation:
    """One program under one set of assumptions. `conditions` has the `requires` that all of its variants share."""

    def __init__(self, symbols: Symbols, pipeline: Pipeline[PlannedVariant], conditions: Mapping[str, Any]) -> None:
        self.symbols, self.pipeline, self.conditions = symbols, pipeline, conditions
        self._lock = threading.RLock()

    @functools.cached_property
    def sizes(self) -> SizeSymbols:
        return SizeSymbols(self.symbols.program, self.pipeline.canonical)

    def variant(self, request: Request, is_optional: bool = False) -> list[PlannedVariant]:
        """An optional variant is only a quicker way, so there is none if it doesn't fit in shared memory."""
        try:
            with self._lock:
                return [self.pipeline.run(request)]
        except SharedMemoryError:
            if not is_optional:
                raise
            return []

    def choice(self, request: Request) -> Tilings:
        return tuple(ranking.choice for ranking in self.pipeline.rank(request))

    def seconds(self, tilings: Tilings, request: Request) -> float:
        return sum(prediction.seconds for prediction in self.predictions(tilings, request))

    def predictions(self, tilings: Tilings, request: Request) -> list[Prediction]:
        pairs = zip(self.pipeline.tileable(request.mode), tilings, strict=True)
        rankings = (rank_only(kernel, tiling, self.pipeline.target, request) for kernel, tiling in pairs)
        return [candidate.prediction for ranking in rankings for candidate in ranking.candidates]


class _Rung(NamedTuple):
    request: Request
    conditions: Sequence[Expression] = ()  # on sizes, under which it is faster than the rungs below
    purpose: str = ""


class Ladder:
    """The variants of one program for one target. Each is planned once."""

    def __init__(
        self, program: ir.Program, target: Target, specialise: Callable[[Symbols, Assumptions, Target], Specialisation]
    ) -> None:
        ir.verify(program)
        self.symbols, self.target = Symbols(program), target
        self._specialise = functools.cache(functools.partial(specialise, self.symbols))
        # Code for a target with no suffix also runs on later GPUs, and many of those have less shared memory.
        is_portable = target.arch[-1].isdigit() and target.shared_limit > SMALLEST_GPU
        self._smallest = replace(target, budget=SMALLEST_GPU) if is_portable else target

    def under(self, assumptions: Assumptions) -> Specialisation:
        return self._specialise(assumptions, self.target)

    def specialised(self) -> Specialisation:
        return self.under(Assumptions.specialised(self.symbols.program))

    def last_resort(self, request: Request) -> tuple[Specialisation, Request]:
        """The fallback is never retiled. If it doesn't fit, the tiler may still serve any arrays that are apart."""
        if self.under(FALLBACK).variant(AS_WRITTEN, is_optional=True):
            return self.under(FALLBACK), AS_WRITTEN
        return self.under(unaligned(self.symbols.program, keeps_unit_strides=False)), replace(request, tilings=())

    def fastest(self, request: Request, is_large: bool = True) -> PlannedVariant:
        """The specialised variant, tiled for a large launch or for the least."""
        usual = self.specialised()
        return usual.variant(self._at(usual, request, WAVES[0]) if is_large else _least_of(usual, request))[0]

    def for_build(self, request: Request, typical: Typical | None) -> Iterator[PlannedVariant]:
        """A variant that no call could reach is left out."""
        kept: list[PlannedVariant] = []
        for variant in self._all_for_build(request, typical):
            if not any(self._covers(earlier, variant) for earlier in kept):
                kept.append(variant)
                yield variant

    def first_request(self, request: Request, typical: Typical | None) -> Request:
        return self._rungs(self.specialised(), request, typical)[0].request

    def _all_for_build(self, request: Request, typical: Typical | None) -> Iterator[PlannedVariant]:
        usual = self.specialised()
        for rung in self._rungs(usual, request, typical):
            yield from self._with_smaller(usual, rung, is_optional=False)
        yield from self._with_smaller(usual, _Rung(AS_WRITTEN, purpose="where no other tiling applies"))
        if usual.pipeline.assumptions == FALLBACK:
            return
        medium = self._at(usual, replace(request, tilings=()), WAVES[1])
        for assumptions in in_place(self.symbols, usual.variant(rung.request)[0].usage):
            variants = self._specialise(assumptions, self._smallest)
            yield from (variant.kept_for(["in place"]) for variant in variants.variant(medium, is_optional=True))
        yield from self._repacking(usual, medium)
        variants, last = self.last_resort(medium)
        purpose = "the fallback" if variants.pipeline.assumptions == FALLBACK else "for any arrays that are apart"
        yield from self._with_smaller(variants, _Rung(last, purpose=purpose))

    def _repacking(self, usual: Specialisation, request: Request) -> Iterator[PlannedVariant]:
        """A GEMM on rows of an odd length is several times faster if the tiler first copies them to aligned ones."""
        program = usual.symbols.program
        gemms = ir.find(program.kernels, ir.Gemm)
        if gemms and request.mode != "written" and any(map(_is_about_rows, usual.conditions["requires"])):
            variants = self._specialise(unaligned(program), self._smallest)
            written, choice = (WRITTEN,) * len(program.kernels), variants.choice(request)
            if 2 * variants.seconds(choice, request) < variants.seconds(written, request):
                for variant in variants.variant(request, is_optional=True):
                    if len(variant.entry["workspaces"]) > len(program.workspaces):
                        yield variant.kept_for(["for unaligned rows"])

    def _with_smaller(
        self, variants: Specialisation, rung: _Rung, is_optional: bool = True
    ) -> Iterator[PlannedVariant]:
        for variant in variants.variant(rung.request, is_optional):
            yield variant.kept_for([rung.purpose], rung.conditions)
            if shared_bytes(variant.entry) > self._smallest.shared_limit:
                smaller = self._specialise(variants.pipeline.assumptions, self._smallest)
                for fitted in smaller.variant(replace(rung.request, tilings=()), is_optional=True):
                    yield fitted.kept_for([rung.purpose, f"within {SMALLEST_GPU >> 10} KiB"], rung.conditions)

    def _covers(self, earlier: PlannedVariant, later: PlannedVariant) -> bool:
        """Whether calls that `later` accepts would stop at `earlier`. Those beyond its limits can take the fallback."""
        first, second = earlier.entry, later.entry
        if shared_bytes(first) > max(shared_bytes(second), self._smallest.shared_limit):
            return False
        further = [condition for condition in first["requires"] if condition not in second["requires"]]
        if second["requires"]:
            return all(condition not in earlier.suits and _is_limit(condition) for condition in further)
        # The sanitizer, and a caller with no room for a workspace, need a fallback that is as written.
        return not further and (first["tiling_mode"] == "written" or second["tiling_mode"] != "written")

    def _scale(self, variants: Specialisation, waves: float) -> int:
        scales, wanted = dict(variants.sizes.scales()), waves * self.target.generation.multiprocessors
        return min(reversed(scales), key=lambda scale: abs(math.log(max(scales[scale], 1) / wanted)))

    def _at(self, variants: Specialisation, request: Request, waves: float) -> Request:
        return (
            request if request.sizes else replace(request, sizes=variants.sizes.supposed(self._scale(variants, waves)))
        )

    def _rungs(self, usual: Specialisation, request: Request, typical: Typical | None) -> list[_Rung]:
        if request.sizes or request.tilings or request.mode == "written":
            return [_Rung(request)]
        varies = usual.sizes.varying
        if typical is None:
            return self._by_size(usual, request) if varies else [_Rung(self._at(usual, request, WAVES[0]))]
        buckets = {name: bucket_of(size) for name, size in sorted(typical.sizes.items()) if name in usual.sizes.all}
        example = Request(request.mode, tuple((name, end_of(at)) for name, at in buckets.items()), typical.tilings)
        if not buckets.keys() & varies:
            return [_Rung(example)]
        is_like = all_of([["within", name, buckets[name][0], buckets[name][-1]] for name in varies if name in buckets])
        return [_Rung(example, [is_like], "for sizes like the example's"), *self._by_size(usual, request)]

    def _by_size(self, usual: Specialisation, request: Request) -> list[_Rung]:
        """The best tiling for each size of grid, unless its neighbour is nearly as good; and where each takes over."""
        sizes, written = usual.sizes, (WRITTEN,) * len(usual.pipeline.canonical)

        def gain(tilings: Tilings, other: Tilings, scale: int, length: int = USUAL) -> float:
            sized = replace(request, sizes=sizes.supposed(scale, length))
            ours, theirs = usual.seconds(tilings, sized), usual.seconds(other, sized)
            return 1 if ours == theirs else theirs / ours

        scales = {self._scale(usual, waves) for waves in WAVES}
        if len(sizes.of_grid) == 1:  # its value tells apart calls whose grids are alike
            scales.add(min(FEW_ROWS, *scales))
        chosen: list[tuple[int, Request, Tilings]] = []
        for scale in sorted(scales, reverse=True):
            sized = replace(request, sizes=sizes.supposed(scale))
            if chosen and all(p.seconds < WORTH_A_VARIANT * p.least for p in usual.predictions(chosen[-1][2], sized)):
                continue  # with no search
            tilings = usual.choice(sized)
            if chosen and gain(tilings, chosen[-1][2], scale) <= WORTH_A_VARIANT:
                continue
            if (
                len(chosen) == 1
                and not _spreads(tilings)
                and gain(chosen[0][2], tilings, chosen[0][0]) < NEARLY_AS_GOOD
            ):
                chosen.pop()
            chosen.append((scale, sized, tilings))

        rungs = []
        for (scale, sized, tilings), below in itertools.zip_longest(chosen, chosen[1:]):
            conditions: dict[str, Expression] = {}
            if below:
                conditions |= _from_scale(usual, _least(scale, functools.partial(gain, tilings, below[2])))
            if sizes.of_grid and sizes.of_loops and _spreads(tilings):
                least = _least(USUAL, functools.partial(gain, tilings, written, scale))
                if least > 1:
                    conditions[f"for loops of at least {least}"] = [">=", _joined("max", sizes.of_loops), least]
            rungs.append(_Rung(sized, list(conditions.values()), ", ".join(conditions)))
        return rungs + [_Rung(_least_of(usual, request), purpose="for the smallest calls")] * bool(conditions)


def _from_scale(variants: Specialisation, scale: int) -> dict[str, Expression]:
    """The condition that a call is over half as large as one of that scale, by its words."""
    sizes = variants.sizes
    if len(symbols := sizes.of_grid or sizes.of_loops) == 1 or not sizes.of_grid:
        return {f"for {' or '.join(symbols)} over {scale // 2}": [">", _joined("max", symbols), scale // 2]}
    blocks = _joined("+", (_joined("*", map(variants.symbols.expression, grid)) for grid in sizes.grids))
    half = dict(sizes.scales())[scale] // 2
    return {f"for over {half} blocks": [">", blocks, half]}


def _is_limit(condition: Expression) -> bool:
    """Such as that a size fits in 32 bits."""
    match condition:
        case ["<" | "<=", _, int(most)] | ["within", _, _, int(most)]:
            return most >= MAX_GRID[-1]
        case ["and", *parts]:
            return all(map(_is_limit, parts))
    return False


def _is_about_rows(condition: Expression) -> bool:
    match condition:
        case ["==", ["%", str(), _], 0]:
            return True
    return False


def _spreads(tilings: Tilings) -> bool:
    return any(rewrite.spreads for tiling in tilings for rewrite in tiling.rewrites)


def _least(start: int, gain: Callable[[int], float]) -> int:
    """Halve a power of two for as long as there is a gain at the half."""
    while start > 1 and gain(start // 2) > 1:
        start //= 2
    return start


def _joined(operator: str, operands: Iterable[Expression]) -> Expression:
    return functools.reduce(lambda left, right: [operator, left, right], operands)


def _least_of(variants: Specialisation, request: Request) -> Request:
    return replace(request, sizes=variants.sizes.supposed(1, 1))
