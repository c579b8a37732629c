"""Fit the cost model's constants to a card.

    python benchmarks/cost_model/calibrate.py time timings.jsonl    on a GPU: time some tilings, and append them
    python benchmarks/cost_model/calibrate.py fit timings.jsonl     anywhere: print the fitted constants

Time and fit in turns: each round times the tilings that the constants in `tilec/tiling/cost.py` favour.
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from calibration_kernels import EXACT_PROBLEMS, PROBLEMS

import tilec.tilelang as tilelang
from tilec import ir
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel
from tilec.canonicalize.assumptions import Assumptions
from tilec.pipeline import Pipeline
from tilec.targets.target import Target
from tilec.tiling.cost import FITTED, NEVER, Calibration, helper_seconds, predict
from tilec.tiling.features import Features
from tilec.tiling.search import Search
from tilec.tiling.tilings import WRITTEN, Tiler, Tiling
from tilec.tiling.work import Work

TARGET = Target("sm_90a")
BY_NAME = {f"{make.__name__}{tuple(sizes)}": (make, *sizes) for make, *sizes in PROBLEMS + EXACT_PROBLEMS}
FAVOURITES, RIVALS = 3, 5  # of each problem in a round: the best by the model, and others within `NEAR` of them
NEAR = 1.6
STEPS = (1.5, 1.5, 1.25, 1.25, 1.1, 1.1, 1.04, 1.04)  # factors by which a constant is tried up and down
HELD = ("overlap", "spill", "step_latency")  # too few timings depend on them
PULL = 1.5  # towards the present constants, which began as physical values
OPTIMISM = 1.8  # how much worse it is to underestimate a tiling, which may then be chosen


@dataclass(frozen=True)
class Timing:
    features: Features
    helpers: Sequence[Work]
    seconds: float

    def predicted(self, fit: Calibration) -> float:
        helpers = sum(helper_seconds(work, self.features.generation, fit) for work in self.helpers)
        return min(predict(self.features, fit).seconds + helpers, 1)


@functools.cache
def program_of(name: str) -> ir.Program:
    make, *sizes = BY_NAME[name]
    kernel = tilelang.compile(make(*sizes), pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
    program = next(iter(kernel.__tilec_programs__(ExportOptions())))
    if BY_NAME[name] in EXACT_PROBLEMS:
        return ir.rewrite(program, lambda op: op.replace(precision="exact") if isinstance(op, ir.Gemm) else op)
    return program


@functools.cache
def tiler_of(name: str) -> Tiler:
    program = program_of(name)
    return Tiler(Pipeline(program, Assumptions.specialised(program), TARGET, None).canonical[0], TARGET)


def tilings_to_time(name: str) -> list[Tiling]:
    ranked = Search(tiler_of(name), {}, "auto").ranked(thorough=True)
    near = [candidate for candidate in ranked[FAVOURITES:] if candidate.seconds < NEAR * ranked[0].seconds]
    chosen = ranked[:FAVOURITES] + random.sample(near, min(RIVALS, len(near)))
    return list(dict.fromkeys([WRITTEN, *(candidate.tiling for candidate in chosen)]))


def time_tilings(name: str) -> Iterator[dict]:
    import torch
    from timing import race_cold

    program, card = program_of(name), torch.cuda.get_device_properties(0)
    dram_rate = card.memory_clock_rate * 1e3 * 2 * card.memory_bus_width / 8
    shapes = [(param.buffer.shape, getattr(torch, param.buffer.dtype.name)) for param in program.params]
    arrays = [torch.randn(shape, device="cuda").to(dtype) for shape, dtype in shapes]
    for tiling in tilings_to_time(name):
        kernel = JitKernel(program)
        kernel.tilings = (tiling,)
        [milliseconds] = race_cold([functools.partial(kernel, *arrays)])
        yield {"problem": name, "tiling": tiling.saved(), "seconds": milliseconds / 1e3, "dram_rate": dram_rate}


def read_timings(path: Path) -> dict[tuple[str, float], list[Timing]]:
    """By problem and card."""
    timings = defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines()):
        tiler, tiling = tiler_of(row["problem"]), Tiling.from_saved(row["tiling"])
        if Search(tiler, {}, "auto").rate(tiling).prediction == NEVER:  # since it was timed
            continue
        draft = tiler.draft(tiling.rewrites)
        features = Features.of(tiler.proposed(tiling), Work(draft.kernel, {}), TARGET)
        features.generation = replace(features.generation, top_dram_rate=row["dram_rate"])
        helpers = [Work(kernel, {}) for kernel in draft.before + draft.after]
        timings[row["problem"], row["dram_rate"]].append(Timing(features, helpers, row["seconds"]))
    return timings


def error_of(timings: Sequence[Timing], fit: Calibration) -> float:
    """What counts is the order of a problem's fastest tilings, more than a factor that they all share."""
    fastest = min(timing.seconds for timing in timings)
    weights = [(fastest / timing.seconds) ** 1.5 for timing in timings]
    errors = [math.log(timing.predicted(fit) / timing.seconds) for timing in timings]
    bias = statistics.fmean(errors, weights)
    spread = (math.hypot(error - bias, 0.045) * (OPTIMISM if error < bias else 1) for error in errors)
    return sum(weight * size for weight, size in zip(weights, spread, strict=True)) + 2 * abs(bias)


def fitted(problems: Sequence[Sequence[Timing]]) -> Calibration:
    """By coordinate descent."""
    names = [field.name for field in fields(Calibration) if field.name not in HELD]

    @functools.cache
    def loss(fit: Calibration) -> float:
        drift = sum(math.log(getattr(fit, name) / getattr(FITTED, name)) ** 2 for name in names)
        return sum(error_of(timings, fit) for timings in problems) + PULL * drift

    fit = FITTED
    for step in STEPS:
        for name in names:
            for factor in (step, 1 / step):
                while loss(tried := replace(fit, **{name: getattr(fit, name) * factor})) < loss(fit) - 1e-3:
                    fit = tried
    return fit


def print_fit(path: Path) -> None:
    problems = read_timings(path)
    fit, regrets = fitted(list(problems.values())), []
    for (name, _), timings in problems.items():
        chosen = min(timings, key=lambda timing: timing.predicted(fit))
        regrets.append(chosen.seconds / min(timing.seconds for timing in timings))
        print(f"{name:60} the choice of {len(timings):2} takes {regrets[-1]:.2f} of the best's time")
    print(f"geometric mean {statistics.geometric_mean(regrets):.3f}, worst {max(regrets):.2f}")
    for field in fields(fit):
        print(f"    {field.name}: float = {float(f'{getattr(fit, field.name):.2g}'):g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("time", "fit"))
    parser.add_argument("timings", type=Path)
    parser.add_argument("--only", default="", help="time the problems whose names hold this")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parent.parent))  # for `timing`
    if options.command == "fit":
        return print_fit(options.timings)
    with options.timings.open("a") as file:
        for name in (name for name in BY_NAME if options.only in name):
            for row in time_tilings(name):
                print(json.dumps(row), file=file, flush=True)


if __name__ == "__main__":
    main()
