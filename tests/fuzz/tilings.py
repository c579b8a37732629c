"""Force a random legal tiling on each kernel. The random programs are so small that the tiler would choose none."""

import contextvars
import random
from dataclasses import replace
from unittest import mock

from tilec import pipeline
from tilec.tiling import choose, search

seed = contextvars.ContextVar("seed", default=None)
forced = contextvars.ContextVar("forced")  # the names of the rewrites that were applied
LARGEST_FACTOR = 8


def _random_ranking(kernel, target, request):
    ranking = choose.rank_tilings(kernel, target, request)
    if seed.get() is None or ranking.obstacle:
        return ranking
    rng, tiler = random.Random(f"{seed.get()} {kernel.name}"), search.Tiler(kernel, target)
    rate, tiling = search.Search(tiler, dict(request.sizes), request.mode).rate, search.WRITTEN
    changes = [
        lambda tiling, knob=knob: tiling.with_rewrite(
            *knob[:2], rng.choice([n for n in knob[2] if n <= LARGEST_FACTOR])
        )
        for knob in tiler.knobs
        if min(knob[2], default=99) <= LARGEST_FACTOR
    ]
    changes += [lambda tiling: replace(tiling, threads=rng.choice(search.THREADS[:2]))]
    changes += [lambda tiling: replace(tiling, stages=rng.choice(search.STAGES))]
    for change in rng.sample(changes, len(changes)):
        if rng.random() < 0.7 and rate(changed := change(tiling)).prediction.fits:
            tiling = changed
    forced.get(set()).update(type(rewrite).__name__ for rewrite in tiling.rewrites)
    return choose.Ranking([rate(tiling)], [tiler.describe(tiling)])


def forcible():
    return mock.patch.object(pipeline, "rank_tilings", _random_ranking)
