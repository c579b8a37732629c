"""Check that random Warp programs, and the listed ones, give the values and gradients of real Warp's CPU back end.

python tests/differential/warp_values.py --peer .peers/bin/python --first 0 --count 1000
python tests/differential/warp_values.py --show 17

Warp's answers are kept under build/, so a second run costs only tilec's side.

Warp doubles some gradients through shared tiles, so where a tile program's gradient differs, central differences
decide.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import warp_listed
import warp_running
from warp_running import program_of

import tilec.warp as wp
from tilec.diagnostics import TilecError

BATCH = 100  # programs for each start of the peer
MOST_UNANSWERED = 0.05  # Warp fails to compile a few valid programs; more than this is a fault of the generator
ROUNDINGS, SPREADS = 16, 4  # how far a float may be from Warp's: in roundings, and in what nudging the inputs moved it


def answers_folder(peer):
    ask = "from importlib.metadata import version; print(version('warp-lang'))"
    version = subprocess.run([peer, "-c", ask], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    folder = Path(__file__).parents[2] / "build" / "differential" / f"warp-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def ask_peer(peer, folder, programs):
    """Have Warp answer those that it has not yet. Its compiler's warnings show only if it dies."""
    if seeds := [str(each.seed) for each in programs if not warp_running.answer_path(folder, each).exists()]:
        result = subprocess.run([peer, warp_running.__file__, folder, *seeds], capture_output=True, text=True)
        if result.returncode:
            seed = next(each.seed for each in programs if not warp_running.answer_path(folder, each).exists())
            sys.exit(f"Warp ended with status {result.returncode} at program {seed}:\n{result.stderr[-2000:]}")


def compare(ours, runs, epsilon):
    """Which elements differ from the first of Warp's runs, and which are steady enough for that to mean something."""
    if ours.dtype.kind != "f":
        steady = (runs == runs[0]).all(axis=0)
        return steady & (ours != runs[0]), steady
    runs = runs.astype(float)
    with np.errstate(invalid="ignore"):
        spread, size = np.ptp(runs, axis=0), 1 + np.abs(runs[0])
        steady = np.isfinite(runs).all(axis=0) & (spread < max(0.01, 64 * epsilon) * size)
        return steady & ~(np.abs(ours - runs[0]) <= ROUNDINGS * epsilon * size + SPREADS * spread), steady


def central_difference(kernel, program, name, at):
    """The slope of the seeded outputs along one element of an input, from values alone."""
    step, sums = program.epsilon ** (1 / 3), []
    for change in (step, -step):
        data, seeds = warp_running.random_data(program)
        data[name][at] += change
        outputs = warp_running.run(wp, kernel, program, data, {})
        sums.append(sum((outputs[output].astype(float) * seed).sum() for output, seed in seeds.items()))
    return (sums[0] - sums[1]) / (2 * step)


def judge(program, answer, scratch, tally):
    """The outcome, and what there is to say of it. Warp doubles some gradients of shared tiles, so values arbitrate."""
    if "refusal" in answer:
        return "unanswered", f"Warp cannot run it: {str(answer['refusal'])[-300:]}"
    try:
        kernel = warp_running.load_kernel(program, "tilec.warp", scratch)
        results = warp_running.run(wp, kernel, program, *warp_running.random_data(program))
    except TilecError as error:
        return "differ", f"tilec refuses it: {error}"
    verdict = "agree", ""
    for name, runs in answer.items():
        differs, steady = compare(results[name], runs, program.epsilon)
        tally["gradients" if name.endswith(".grad") else "values"] += (steady & (runs[0] != 0)).sum()
        tally["unsteady"] += (~steady).sum()
        for at in map(tuple, np.argwhere(differs).tolist()):
            ours, theirs = results[name][at], runs[0][at]
            remark = f"{name}{list(at)} is {ours}, but {theirs} in Warp"
            if not (program.is_tiled and name.endswith(".grad")):
                return "differ", remark
            slope = central_difference(kernel, program, name.removesuffix(".grad"), at)
            if not abs(ours - slope) < abs(theirs - slope) / 10:
                return "differ", f"{remark}, and {slope} by central differences"
            verdict = "overruled", f"{remark}; central differences give {slope}, so Warp is wrong"
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", default=sys.executable, help="a Python that has warp-lang")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--show", type=int, metavar="SEED", help="print a program, and run nothing")
    options = parser.parse_args()
    if options.show is not None:
        return print(program_of(options.show).source("tilec.warp"))
    folder, tally = answers_folder(options.peer), Counter()
    seeds = [*warp_listed.SEEDS, *range(options.first, options.first + options.count)]
    with tempfile.TemporaryDirectory() as scratch:
        for start in range(0, len(seeds), BATCH):
            programs = [program_of(seed) for seed in seeds[start : start + BATCH]]
            ask_peer(options.peer, folder, programs)
            for program in programs:
                with np.load(warp_running.answer_path(folder, program)) as answer:
                    outcome, remark = judge(program, answer, scratch, tally)
                tally[outcome] += 1
                if remark:
                    print(f"program {program.seed}: {remark}", flush=True)
    print(f"Warp programs: {tally['agree']} agree and {tally['differ']} differ;", end=" ")
    print(f"Warp cannot run {tally['unanswered']}, and has a wrong gradient in {tally['overruled']}")
    print(f"They compared {tally['values']:,} values and {tally['gradients']:,} gradients other than zero,", end=" ")
    print(f"and left out {tally['unsteady']:,} that are ill-conditioned")
    return tally["differ"] > 0 or tally["unanswered"] > 1 + MOST_UNANSWERED * len(seeds)


if __name__ == "__main__":
    sys.exit(main())
