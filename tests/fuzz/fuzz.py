"""Check many random programs against their NumPy meaning, and print each kind of failure, shrunk, as a file to run."""

import argparse
import collections
import functools
import gc
import multiprocessing
import signal
import sys
import time

from programs import symptom, try_seed
from shrinking import shrink

from tilec.runtime import get_device

BATCH = 100  # seeds to a process: it keeps the code that it has loaded, and a fault on a GPU spoils its context
PATIENCE = 300  # seconds for one program


def give_up(*_):
    raise TimeoutError(f"it ran for {PATIENCE} seconds")


def run_batch(seeds, shrink_seconds):
    """For each seed: what was compared, or else the symptom and a report."""
    signal.signal(signal.SIGALRM, give_up)
    gc.freeze()
    gc.set_threshold(50_000)
    results, seen = [], set()
    for seed in seeds:
        signal.alarm(PATIENCE)
        program, outcome = try_seed(seed)
        signal.alarm(0)
        if isinstance(outcome, str):
            results.append((seed, outcome, None))
            continue
        if symptom(outcome) not in seen and shrink_seconds:
            program = shrink(program, outcome, shrink_seconds)
        seen.add(symptom(outcome))
        message = "".join(f"# {line}\n" for line in str(outcome).strip().splitlines()[:12])
        results.append(
            (seed, symptom(outcome), f"# Seed {seed}. Run this with PYTHONPATH=tests/fuzz.\n{message}{program}")
        )
    return get_device().name, results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--shrink", type=float, default=60, help="the seconds to spend on each failure")
    options = parser.parse_args()
    if options.count < 1 or options.processes < 1:
        parser.error("--count and --processes must be at least 1")

    seeds, start = range(options.first, options.first + options.count), time.monotonic()
    size = min(BATCH, -(-options.count // options.processes))
    batches = [seeds[at : at + size] for at in range(0, len(seeds), size)]
    agreed, failed = collections.Counter(), collections.defaultdict(list)
    with multiprocessing.get_context("spawn").Pool(options.processes, maxtasksperchild=1) as pool:
        for device, results in pool.imap(functools.partial(run_batch, shrink_seconds=options.shrink), batches):
            for seed, outcome, report in results:
                if report is None:
                    agreed[outcome] += 1
                    continue
                print(f"# Seed {seed} fails too: {outcome}" if outcome in failed else report)
                failed[outcome].append(seed)
            progress = f"{agreed.total()} agree and {sum(map(len, failed.values()))} fail, up to seed {seed}"
            print(f"# {device}, {time.monotonic() - start:.0f} s: {progress}", flush=True)
    for outcome, count in agreed.most_common():
        print(f"# {count} agree in {outcome}")
    for outcome, failing in failed.items():
        print(f"# {outcome} - seeds {', '.join(map(str, failing))}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
