"""Force a random legal tiling on each kernel. The random programs are so small that the tiler would choose none.

Every everyday seed gets one, and three in four of the others, with random threads and stages, backward kernels
included. It is a failure if a later pass refuses it. About a quarter of the everyday programs run under `ordered`, and
must then also give the bits of `written` on floats that round.
"""

import contextlib
import contextvars
import functools
import math
import random
from dataclasses import replace
from unittest import mock

from tilec import ir, pipeline
from tilec.diagnostics import CompileError
from tilec.passes.sync.allocation import SharedMemoryError
from tilec.tiling import choose, search
from tilec.tiling.features import planned_gemms
from tilec.tiling.nests import Unsuitable
from tilec.tiling.tilings import REWRITES, STAGES, THREADS, WRITTEN, Tiling

seed = contextvars.ContextVar("seed", default=None)
reached = contextvars.ContextVar("reached")  # those of the features below that a program's kernels have
SCHEDULES = {
    "persistent": lambda schedule: schedule.is_persistent,
    "multicast": lambda schedule: schedule.order.multicasts,
    "paired": lambda schedule: schedule.order.tail,
}
FEATURES = [*(kind.__name__ for kind in REWRITES), *SCHEDULES]
LARGEST_FACTOR, LARGEST_PRODUCT = 8, 64  # beyond which the emulator spends its time on idle parts

_ranked, _run_passes, _canonicalize = choose._ranked, pipeline.run_passes, pipeline.canonicalize


def _changes(tiler, rng):
    """Each kind of rewrite is as likely to come first, however many sites it has."""
    kinds, knobs = (rng.sample(items, len(items)) for items in (REWRITES, tiler.knobs))
    for kind, site, factors in sorted(knobs, key=lambda knob: kinds.index(knob[0])):
        if factors and rng.random() < 0.55:
            factor = rng.choice([factors[0], *(factor for factor in factors if factor <= LARGEST_FACTOR)])
            yield functools.partial(Tiling.with_rewrite, kind=kind, site=site, factor=factor)
    for field, values in (("threads", THREADS[:2]), ("stages", STAGES)):
        if rng.random() < 0.4:
            yield functools.partial(replace, **{field: rng.choice(values)})


def _suits_schedulers(tiler, tiling):
    """Persistent blocks need asynchronous GEMMs, and tiles that cost the same."""
    is_async = any(gemm.planned.instruction.is_async for gemm in planned_gemms(tiler.proposed(tiling), tiler.target))
    return is_async and not any(rewrite.spreads for rewrite in tiling.rewrites)


def _random_ranking(kernel, target, request, *options):
    """Of the kernels that a rewrite adds, a third get one too."""
    if seed.get() is None or request.mode == "written":
        return _ranked(kernel, target, request, *options)
    rng = random.Random(f"{seed.get()} {kernel.name}")
    if choose.ADDED in kernel.annotations and rng.random() < 2 / 3:
        return choose.Ranking()
    try:
        tiler = choose._tiler(kernel, target)
    except Unsuitable as error:
        return choose.Ranking(obstacle=str(error))
    rate, tiling = search.Search(tiler, dict(request.sizes), request.mode).rate, WRITTEN
    is_free = not _suits_schedulers(tiler, tiling) or rng.random() < 0.4
    for change in _changes(tiler, rng):
        changed = change(tiling)
        is_modest = math.prod(min(rewrite.factor, LARGEST_FACTOR) for rewrite in changed.rewrites) <= LARGEST_PRODUCT
        if is_modest and rate(changed).prediction.fits and (is_free or _suits_schedulers(tiler, changed)):
            tiling = changed
    reached.get(set()).update(type(rewrite).__name__ for rewrite in tiling.rewrites)
    return choose.Ranking([rate(tiling)], [tiler.describe(tiling)])


@contextlib.contextmanager
def _never_refused(*kernels):
    """The pipeline would go on to another tiling, and hide the fault."""
    try:
        yield
    except CompileError as error:
        described = [k.annotations[choose.DESCRIBED] for k in kernels if choose.DESCRIBED in k.annotations]
        if isinstance(error, SharedMemoryError) or not described:
            raise
        raise AssertionError(f"a tiling is refused: {error.message} {described}") from error


def _verified(kernel, assumptions):
    if {choose.DESCRIBED, choose.ADDED} & kernel.annotations.keys():
        own = {leaf for op in ir.find(kernel.body, ir.Op) for leaf in op.defined}
        outer = (leaf for leaf in ir.find(kernel.body, ir.Leaf) if getattr(leaf, "scope", 0) in (0, ir.Scope.GLOBAL))
        ir.verify_block(kernel.body, set(outer) - own)
    with _never_refused(kernel):
        return _canonicalize(kernel, assumptions)


def _watched(program, target):
    with _never_refused(*program.kernels):
        stages = _run_passes(program, target)
    schedules = [list(kernel.values())[-1].schedule for kernel in stages]
    reached.get(set()).update(name for name, has in SCHEDULES.items() if any(map(has, schedules)))
    return stages


@contextlib.contextmanager
def forcible():
    with (
        mock.patch.object(choose, "_ranked", _random_ranking),
        mock.patch.multiple(pipeline, canonicalize=_verified, run_passes=_watched),
    ):
        yield
