"""Each limit of docs/limits.md, from both sides: a kernel at it compiles, and one past it is refused within 2 seconds.

    python tests/limits/trials.py [--nvrtc] [-k WORD]

Each kernel is compiled in a process of its own, for sm_90a. Times are CPU seconds, from the Python source to the CUDA
text of the first variant; `--nvrtc` goes on to the cubins of all of a build's variants.
"""

import argparse
import functools
import os
import signal
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.build.source import as_diagnostic, import_file
from tilec.build.workers import in_isolation
from tilec.diagnostics import TilecError
from tilec.toolchain.nvrtc import compile_cuda

QUICK = 2  # seconds

WARP = """
import warp as wp
{before}
@wp.kernel
def k(x: wp.array[float], y: wp.array[float], at: int{more}):
{body}
"""
TILELANG = """
import tilelang.language as T
{before}
@T.prim_func
def k(x: T.Tensor((1 << 27,), "float32"), y: T.Tensor((1 << 27,), "float32"), at: T.int32):
    with T.Kernel(1, threads={threads}):
{body}
"""


def warp(*lines, before="", **params):
    more = "".join(f", {name}: {kind}" for name, kind in params.items())
    return WARP.format(before=before, more=more, body=textwrap.indent("\n".join(lines), " " * 4))


def tilelang(*lines, before="", threads=128):
    return TILELANG.format(before=before, threads=threads, body=textwrap.indent("\n".join(lines), " " * 8))


def reversed_in(kind, n, dtype="float32", threads=128):
    first = f"t = T.alloc_{kind}(({n},), '{dtype}')"
    return tilelang(first, "T.copy(x[0], t)", f"for i in T.Parallel({n}): y[i] = t[{n - 1} - i]", threads=threads)


def fragment(n):
    return tilelang(f"t = T.alloc_fragment(({n},), 'float16')", "T.copy(x[0], t)", "T.copy(t, y[0])", threads=8)


def two_vectors(n):
    return warp("y[0] = a[at] + b[at]", a="V", b="V", before=f"V = wp.types.vector({n}, float)")


def batch_of_signals(n):
    load = f"t = wp.tile_load(z, shape=({n}, 4096))"
    return warp(load, "wp.tile_fft(t)", "wp.tile_store(z, t)", z="wp.array2d[wp.vec2]")


def local_array(n):
    return tilelang(f"t = T.alloc_local(({n},), 'float32')", f"for i in T.serial({n}): t[i] = x[i]", "y[0] = t[at]")


def on_vectors(statement):
    return lambda n: warp(statement, v=f"wp.array[wp.types.vector({n}, float)]")


def on_matrices(statement):
    kinds = dict(m="wp.array[wp.types.matrix(({0}, {0}), float)]", v="wp.array[wp.types.vector({0}, float)]")
    return lambda n: warp(statement, **{name: kind.format(n) for name, kind in kinds.items()})


def on_signal(call):
    return lambda n: warp(f"t = wp.tile_load(z, shape={n})", call, "wp.tile_store(z, t)", z="wp.array[wp.vec2]")


def on_row(statement):
    return lambda n: warp(f"t = wp.tile_load(x, shape={n})", statement, "wp.tile_store(y, t)")


def on_square(statement):
    load = "t = wp.tile_load(m, shape=({0}, {0}))"
    return lambda n: warp(load.format(n), statement, "wp.tile_store(m, t)", m="wp.array2d[float]")


def calls(depth):
    step = "@wp.func\ndef f{0}(a: float):\n    return wp.sin(f{1}(a))\n"
    return warp(
        f"y[0] = f{depth - 1}(x[0])", before="f0 = wp.cos\n" + "".join(step.format(n, n - 1) for n in range(1, depth))
    )


def static_nest(outer, inner):
    loops = f"for i in range(wp.static({outer})):", f"  for j in range(wp.static({inner})):"
    return warp("s = x[0]", *loops, "    s = s * x[wp.static(i + j)]", "y[0] = s")


# A kernel of some size, a size that must compile, and those that must be refused.
TRIALS = {
    "threads": (lambda n: tilelang("T.copy(x[:4096], y[:4096])", threads=n), 1024, 1025),
    "shared memory": (lambda n: reversed_in("shared", n), 227 << 8, (227 << 8) + 1, 1 << 20),
    "one T.alloc": (lambda n: reversed_in("fragment", n, threads=1024), None, (1 << 20) + 1),
    "parameters": (two_vectors, 4088, 4096),
    "tile": (on_row("t = t * 2.0"), 1 << 22, (1 << 22) + 1),
    "copy": (lambda n: tilelang(f"T.copy(x[:{n}], y[:{n}])"), 1 << 26, (1 << 26) + 1),
    "parallel loop": (lambda n: tilelang(f"for i in T.Parallel({n}): y[i] = x[i] + 1"), 1 << 26, (1 << 26) + 1),
    "fragment": (fragment, 1 << 20, 1 << 21),
    "local array": (local_array, 1 << 16, (1 << 16) + 1),
    "vector, index": (on_vectors("a = v[0]; y[0] = a[at]"), 4096, 4097),
    "vector, sum": (on_vectors("v[0] = v[1] + v[2]"), 4096),
    "vector, dot": (on_vectors("y[0] = wp.dot(v[0], v[1])"), 4096),
    "vector, length": (on_vectors("y[0] = wp.length(v[0])"), 4096),
    "vector, argmax": (on_vectors("y[0] = float(wp.argmax(v[0]))"), 4096),
    "vector, max": (on_vectors("y[0] = wp.max(v[0])"), 4096),
    "vector, equal": (on_vectors("y[0] = float(v[0] == v[1])"), 4096),
    "matrix, product": (on_matrices("m[0] = m[1] * m[2]"), 64, 65),
    "matrix, by vector": (on_matrices("v[0] = m[0] * v[1]"), 64),
    "matrix, outer": (on_matrices("m[0] = wp.outer(v[0], v[1])"), 64),
    "matrix, trace": (on_matrices("y[0] = wp.trace(m[0])"), 64),
    "unrolled loop": (lambda n: static_nest(1, n), 16_384, 16_385),
    "T.unroll": (lambda n: tilelang(f"for i in T.unroll({n}): y[i % 7] += x[i]"), 65_536, 65_537),
    "statements": (lambda n: static_nest(n, 1000), None, 51, 10_000),
    "depth of calls": (calls, 64, 70),
    "depth of an expression": (lambda n: warp("a = x[0]", "y[0] = a" + " * a" * n), 990, 1001),
    "fft": (on_signal("wp.tile_fft(t)"), 8192, 1 << 15, 1 << 20, 10**6, 999_983),
    "fft, in batches": (batch_of_signals, 4, 8, 64),
    "sort": (on_row("u = t * 2.0; wp.tile_sort(t, u)"), 8192, 1 << 20),
    "scan": (on_row("t = wp.tile_scan_inclusive(t)"), 1 << 20),
    "sum": (on_row("t = t * wp.tile_sum(t)[0]"), 1 << 22),
    "argmax": (on_row("t = t * float(wp.tile_argmax(t)[0])"), 1 << 22),
    "cholesky": (on_square("t = wp.tile_cholesky(t)"), 128, 2000),
    "lu": (on_square("t, p, info = wp.tile_lu(t)"), 128, 2048),
    "ldlt": (on_square("t, p, info = wp.tile_ldlt(t)"), 128, 2048),
    "solve": (on_square("t = wp.tile_lower_solve(t, t * 2.0)"), 128, 2048),
    "matmul": (on_square("t = wp.tile_matmul(t, t)"), 128, 2048),
    "transpose": (on_square("t = t + wp.tile_transpose(t)"), 128, 2048),
}


def attempt(text, seconds, with_nvrtc):
    """The time taken, and what stopped it, if anything did. Past `seconds` the process is ended."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEC_CACHE_DIR"] = folder
        (path := Path(folder, "trial.py")).write_text(text)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        start, outcome = time.process_time(), ""
        try:
            program, *_ = import_file(path).k.__tilec_programs__(ExportOptions(rank=1 if "warp" in text else None))
            variants = plan_variants(program, "sm_90a")
            for variant in variants if with_nvrtc else [next(variants)]:
                for source in variant.sources if with_nvrtc else ():
                    compile_cuda(source, "k", "sm_90a")
        except Exception as error:
            kind = "refused" if as_diagnostic(error).location else "failed"
            outcome = f"{kind}: {str(error).splitlines()[0]}"
        return time.process_time() - start, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nvrtc", action="store_true", help="go on to the cubin")
    parser.add_argument("--seconds", type=float, default=60, help="the most that a kernel within a limit may take")
    parser.add_argument("-k", action="append", metavar="WORD", help="only the trials with this in their name")
    options = parser.parse_args()
    import tilec.tilelang
    import tilec.warp  # noqa: F401

    failures = 0
    for name, (kernel, within, *beyond) in TRIALS.items():
        if options.k and not any(word in name for word in options.k):
            continue
        for size in filter(None, [within, *beyond]):
            allowed = options.seconds if size == within else QUICK
            try:
                seconds, outcome = in_isolation(functools.partial(attempt, kernel(size), allowed, options.nvrtc))
            except TilecError:
                seconds, outcome = allowed, "unfinished"
            is_right = not outcome if size == within else outcome.startswith("refused")
            failures += not is_right
            print(f"{'ok' if is_right else 'WRONG':6}{name:24}{size:>11,}{seconds:7.2f} s  {outcome}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
