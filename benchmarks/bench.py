"""Check each kernel's result, time it in turns with its baseline, and print the ratios. Needs a GPU and torch."""

from __future__ import annotations

import multiprocessing
import re
import statistics
import sys
from pathlib import Path

import click

import tilec.compat
from tilec.passes.grid.dependent_launch import allow_dependent_launch
from tilec.pipeline import LOWERING

TRIAL = 0.15  # of a turn, when choosing among tile shapes
NAME_WIDTH = 48


@click.command(help=__doc__)
@click.option("-k", "pattern", default="", metavar="REGEX", help="Only the cases whose names match.")
@click.option("--turn", default=100.0, show_default=True, metavar="MS", help="How long each side runs at a time.")
@click.option("-v", "--verbose", is_flag=True, help="Also print each tile shape's ratio in the trial.")
@click.option("--no-early-start", is_flag=True, help="Start each kernel only once the one before it has ended.")
def main(pattern: str, turn: float, verbose: bool, no_early_start: bool) -> None:
    try:
        import torch
    except ImportError:
        raise click.ClickException("the baselines come from torch, which is not installed") from None
    tilec.compat.install()
    if no_early_start:
        LOWERING.remove(allow_dependent_launch)
    sys.path.append(str(Path(__file__).parent.parent / "samples"))
    from cases import CASES

    names = [name for name in CASES if re.search(pattern, name)]
    if not names:
        raise click.UsageError(f"no case matches {pattern!r}")
    with multiprocessing.get_context("fork").Pool() as pool:  # forked before CUDA starts
        if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
            raise click.ClickException("the benchmarks need a Hopper GPU; the emulator's speed says nothing about one")
        pool.map(precompile, [(name, n) for name in names for n in range(len(CASES[name].candidates))], chunksize=1)

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, turns of {turn:g} ms")
    ratios = {}
    for title, is_untuned in (("tuned", False), ("untuned, with a cold cache", True)):
        if table := [name for name in names if bool(CASES[name].floor) == is_untuned]:
            print(f"\n{title:{NAME_WIDTH}} ratio {'floor' if is_untuned else '':5} {'tilec':>8} {'baseline':>8}")
            ratios |= {name: measure(name, turn, verbose) for name in table}
            summarise({name: ratios[name] for name in table})
    sys.exit(not all(ratios.values()))


def summarise(ratios: dict[str, float]) -> None:
    from cases import CASES

    for family in dict.fromkeys(CASES[name].family for name in ratios if CASES[name].family):
        members = [name for name in ratios if CASES[name].family == family]
        if right := [ratios[name] for name in members if ratios[name]]:
            print(f"Geometric mean of {len(right)} {family} cases: {statistics.geometric_mean(right):.3f}")
    if held := [ratios[name] >= CASES[name].floor for name in ratios if CASES[name].floor]:
        print(f"{sum(held)} of {len(held)} reach their floor")


def precompile(job: tuple[str, int]) -> None:
    from cases import CASES

    CASES[job[0]].candidates[job[1]].precompile("sm_90a")


def measure(name: str, turn: float, verbose: bool) -> float:
    """Print one row, and return its ratio; or 0 if some candidate's result was wrong."""
    import torch
    from cases import CASES
    from timing import race, race_cold

    torch.manual_seed(0)
    case = CASES[name]
    problem, kernels = case.problem(), {candidate.label: candidate.load() for candidate in case.candidates}
    if faults := [f"{label}: {fault}" for label, kernel in kernels.items() if (fault := problem.fault_of(kernel))]:
        print(f"{name:{NAME_WIDTH}} WRONG {'; '.join(faults)}", flush=True)
        return 0

    def speeds(labels: list[str], milliseconds: float) -> tuple[list[float], float]:
        contenders = [*(kernels[label] for label in labels), problem.baseline, *problem.rivals]
        launches = [problem.launches(function) for function in contenders]
        times = race_cold([first for first, *_ in launches]) if case.floor else race(launches, milliseconds)
        ours, base = times[: len(labels)], min(times[len(labels) :])
        return [problem.work / time / 1e9 for time in ours], (problem.baseline_work or problem.work) / base / 1e9

    best, trials = next(iter(kernels)), ""
    if len(kernels) > 1:
        tried, base = speeds(list(kernels), TRIAL * turn)
        best = list(kernels)[tried.index(max(tried))]
        trials = " | " + ", ".join(f"{label} {speed / base:.2f}" for label, speed in zip(kernels, tried, strict=True))
    (ours,), base = speeds([best], turn)
    floor = f"{case.floor:.2f}" if case.floor else ""
    figures = f"{ours / base:5.3f} {floor:>5} {ours:8.4g} {base:8.4g} {problem.unit}"
    print(f"{name:{NAME_WIDTH}} {figures}  {problem.baseline_name}; {best}{trials * verbose}", flush=True)
    return ours / base


if __name__ == "__main__":
    main()
