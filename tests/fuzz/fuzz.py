"""Check many random programs against their meaning, and print each kind of failure, shrunk, as a file to run.

The first of each kind is shrunk, and `make fuzz COUNT=1 FIRST=seed` shrinks any other. The `check(kernel, ...)` that
such a file calls also serves for kernels written by hand, as in `tests/kernels/test_regressions.py`.

A program may be refused, at one of its own lines, only if it holds a statement whose refusal the manual allows.
Refusals are counted apart, with their reasons. Some seeds also run with no hints (all with `--no-hints`), go through
NVRTC, or take a build's variants, as the JIT would seldom reach the fallback: see `programs.py`.
"""

import argparse
import collections
import functools
import gc
import itertools
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import time
from typing import NamedTuple

import batches
import programs
import tilings
from shrinking import shrink

from tilec.diagnostics import CompileError, InternalError
from tilec.runtime import get_device

SHARE = 500  # seeds to a process, which keeps all the code that it has loaded
PROGRESS_SECONDS = 30


class Result(NamedTuple):
    seed: int
    outcome: str  # what was compared, a refusal, or a failure's symptom
    report: str | None = None  # of a failure


def alone(try_seed, seed):
    with programs.time_limit(batches.PATIENCE):
        return try_seed(seed)


def report(seed, program, error):
    message = "".join(f"# {line}\n" for line in str(error).strip().splitlines()[:12])
    return f"# Seed {seed}. Run this with PYTHONPATH=tests/fuzz.\n{message}{program}"


def work(seeds, seen, options, pipe):
    """Send the device's name, and then each seed's result. On a GPU a failure ends it: it may spoil the context."""
    pipe.send((device := get_device()).name)
    gc.freeze()
    gc.set_threshold(500_000, 20, 100)
    try_seed = functools.partial(programs.try_seed, no_hints=options.no_hints)
    # An open tape would record the other programs' launches.
    batched = [seed for seed in seeds if device.is_emulator and not programs.is_tape(seed)]
    singly = ((seed, alone(try_seed, seed)) for seed in seeds if seed not in batched)
    try:
        for seed, (program, outcome) in itertools.chain(singly, batches.together(try_seed, batched)):
            if isinstance(outcome, str):
                pipe.send(Result(seed, outcome))
                continue
            symptom = f"{programs.family_of(seed)}, {programs.symptom(outcome)}"
            can_run_again = device.is_emulator or isinstance(outcome, AssertionError | CompileError | InternalError)
            if symptom not in seen and can_run_again and not programs.is_tape(seed):
                seen.add(symptom)
                program = shrink(program, outcome, options.shrink)
                outcome = programs.failure(program) or outcome  # by itself, a fault has the right lines
            pipe.send(Result(seed, symptom, report(seed, program, outcome)))
            if not device.is_emulator:
                return
    except batches.Stuck as stuck:
        (seed,) = stuck.args
        pipe.send(Result(seed, "it does not end", f"# Seed {seed} does not end."))
        os._exit(0)


class Tally:
    def __init__(self):
        self.start = self.last_shown = time.monotonic()
        self.device, self.families = "", collections.defaultdict(collections.Counter)
        self.reached = collections.Counter(dict.fromkeys(tilings.FEATURES, 0))
        self.failures, self.refusals = collections.defaultdict(list), collections.defaultdict(list)

    def add(self, seed, outcome, report):
        kinds = ["programs"]
        if report:
            print(f"# Seed {seed} fails too: {outcome}" if outcome in self.failures else report, flush=True)
            self.failures[outcome].append(seed)
            kinds += ["fail"]
        elif outcome.startswith("refused"):
            self.refusals[re.sub(r"`.*?`|\d+", "_", outcome)].append(seed)
            kinds += ["refused"]
        else:
            kinds += ["agree"] + ["gradients"] * ("gradients" in outcome) + ["gradient refused"] * ("(" in outcome)
            kinds += [kind for kind in ("bits", "no hints", "NVRTC") if kind in outcome]
            self.reached.update(set(outcome.split(", ")) & set(tilings.FEATURES))
        for family in (programs.family_of(seed), "all"):
            self.families[family].update(kinds)

    def show_progress(self, done_below):
        self.last_shown, counts = time.monotonic(), self.families["all"]
        summary = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        print(f"# {self.device}, {self.last_shown - self.start:.0f} s: {summary}; all below {done_below}", flush=True)

    def show(self):
        columns = ["programs", "agree", "refused", "fail", "gradients", "gradient refused", "bits", "no hints", "NVRTC"]
        print(f"# {'':18}", *columns, sep="  ")
        for family in filter(self.families.get, [*programs.AUTHORS, "all"]):
            print(f"# {family:18}", *(f"{self.families[family][kind]:{len(kind)}}" for kind in columns), sep="  ")
        print("# Reached:", ", ".join(f"{feature} {count}" for feature, count in self.reached.items()))
        print(f"# {sum(os.times()[:4]) / self.families['all']['programs']:.2f} s of CPU time for each")
        for outcome, seeds in self.refusals.items():
            print(f"# {len(seeds)} {outcome} - first at seed {min(seeds)}")
        for outcome, seeds in self.failures.items():
            print(f"# {outcome} - seeds {', '.join(map(str, sorted(seeds)))}")


def run(seeds, options):
    """If a process ends early, others take what it has left. If it died, they take fewer, to find which seed kills."""
    size = min(SHARE, -(-len(seeds) // options.processes))
    shares = collections.deque(seeds[at : at + size] for at in range(0, len(seeds), size))
    context, tally, running = multiprocessing.get_context("spawn"), Tally(), {}
    while shares or running:
        while shares and len(running) < options.processes:
            (pipe, far_end), share = context.Pipe(duplex=False), shares.popleft()
            arguments = share, set(tally.failures), options, far_end
            running[pipe] = context.Process(target=work, args=arguments, daemon=True), list(share)
            running[pipe][0].start()
            far_end.close()
        for pipe in multiprocessing.connection.wait(list(running), PROGRESS_SECONDS):
            process, left = running[pipe]
            try:
                message = pipe.recv()
            except EOFError:
                process.join()
                del running[pipe]
                if not tally.device:
                    sys.exit("error: no process could open the device")
                if process.exitcode and len(left) == 1:
                    tally.add(*left, "the process dies", f"# Seed {left[0]} ends its process with {process.exitcode}.")
                else:
                    shares.extendleft(filter(None, [left[::2], left[1::2]] if process.exitcode else [left]))
                continue
            if isinstance(message, str):
                tally.device = message
            else:
                left.remove(message.seed)
                tally.add(*message)
        if time.monotonic() - tally.last_shown > PROGRESS_SECONDS or not (shares or running):
            unfinished = [*shares, *(left for _, left in running.values())]
            tally.show_progress(min((share[0] for share in unfinished if share), default=seeds[-1] + 1))
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=programs.FIRST_EVERYDAY, help="the first seed")
    parser.add_argument("--family", choices=programs.AUTHORS, action="append", help="leave out the others' seeds")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--shrink", type=float, default=60, help="the seconds to spend on each kind of failure")
    parser.add_argument("--no-hints", action="store_true", help="delete the hints of every program, not just of some")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    seeds = [seed for seed in seeds if not options.family or programs.family_of(seed) in options.family]
    if not seeds or options.processes < 1:
        parser.error("there must be at least one seed and one process")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin
    tally = run(seeds, options)
    tally.show()
    return int(bool(tally.failures))


if __name__ == "__main__":
    sys.exit(main())
