"""Write the CUDA of the samples, the benchmarks and some random programs to a folder, and run none of it."""

# ruff: noqa: E402

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import re
import sys
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
sys.path[:0] = [str(ROOT / folder) for folder in ("", "benchmarks", "samples", "samples/transformer", "tests/fuzz")]

import programs
from cells import Undefined

import tilec.compat
from tilec.autodiff import differentiate
from tilec.build import recording
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions, GenericKernel, find_kernels
from tilec.build.kernels import valid_forms
from tilec.build.source import import_file
from tilec.diagnostics import CompileError

SAMPLES = ("kernels", "attention", "ranking", "network", "transformer/block_kernels", "transformer/block_attention")
ARCHS = ("sm_90a", "sm_80")


class Launched(BaseException):
    """Carries a random program's IR out of its first launch."""


def sample(path, name):
    kernel = find_kernels(import_file(ROOT / f"samples/{path}.py"))[name]
    for arch in ARCHS:
        with contextlib.suppress(GenericKernel):
            forms = valid_forms(name, kernel, ExportOptions(), lambda form, arch=arch: [*plan_variants(form, arch)])
            yield from ((f"{number} {arch}", variants) for number, (_, variants) in enumerate(forms))


def benchmark(name):
    from cases import CASES

    for candidate in CASES[name].candidates:
        yield candidate.label, itertools.islice(plan_variants(candidate.program(), candidate.arch), 1)


def random_program(seed):
    def intercept(program):
        raise Launched(program)

    for text in programs.drafts(seed):
        try:
            intercepted = mock.patch.multiple(recording, record=intercept, is_on=lambda: True, create=True)
            with intercepted, contextlib.suppress(Undefined):
                programs.run(text)
                return  # it was refused
        except Launched as launched:
            (program,), arch = launched.args, ARCHS["sm_80" in text]
            yield "forward", plan_variants(program, arch)
            if "gradients=" in text:
                with contextlib.suppress(CompileError):
                    yield "backward", plan_variants(differentiate(program), arch)
            return


def jobs(count):
    from cases import CASES

    for path in SAMPLES:
        yield from ((sample, path, name) for name in find_kernels(import_file(ROOT / f"samples/{path}.py")))
    yield from ((benchmark, name) for name in CASES)
    seeds = (seed for seed in itertools.count() if not programs.is_tape(seed))
    yield from ((random_program, seed) for seed in itertools.islice(seeds, count))


def name_of(job):
    return re.sub(r"\W+", "_", " ".join(map(str, (job[0].__name__, *job[1:]))))


def write(folder, job):
    for label, variants in job[0](*job[1:]):
        stem = name_of(job) + re.sub(r"\W+", "_", f" {label}")
        try:
            for number, variant in enumerate(variants):
                for launch, source in enumerate(variant.sources):
                    (folder / f"{stem}-{number}-{launch}.cu").write_text(source)
        except CompileError as error:
            (folder / f"{stem}.refused").write_text(f"{error.message}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=500, help="of random programs")
    parser.add_argument("--only", default="", help="a pattern for the files' names")
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    tilec.compat.install()
    options.folder.mkdir(parents=True, exist_ok=True)
    chosen = [job for job in jobs(options.count) if re.search(options.only, name_of(job))]
    with multiprocessing.get_context("fork").Pool(options.processes) as pool:
        pool.map(functools.partial(write, options.folder), chosen, chunksize=1)


if __name__ == "__main__":
    main()
