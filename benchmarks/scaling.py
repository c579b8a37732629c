"""How compile time and memory grow with a kernel's length: ten times the statements may cost fifteen times as much.

    python benchmarks/scaling.py [--length 100] [--nvrtc] [-k fragments]

Each kernel is compiled in a process of its own, with an empty cache. Times are CPU seconds, and memory is what the
process grows by. tilec's own work is measured from the Python source to the CUDA text; `--nvrtc` goes on to the cubin.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

GROWTH, ALLOWED = 10, 15
LEAST_MEGABYTES = 8  # less growth than this is lost in the allocator's noise

WARP = """
import warp as wp

@wp.kernel
def long(x: wp.array2d[float], y: wp.array2d[float]):
    i = wp.tid()
{}
"""
TILELANG = """
import tilelang.language as T

@T.prim_func
def long(x: T.Tensor((4096, 256), "float32"), y: T.Tensor((4096, 256), "float32")):
    with T.Kernel(64, threads=128) as i:
{}
"""

# A kernel is its first lines, a step that repeats with {n} counting from 1 and {p} one behind, and its last line.
KERNELS = {
    "warp scalars": (WARP, "v0 = x[i, 0]", "v{n} = wp.sin(v{p}) * x[i, {n}] + {n}.0", "y[i, 0] = v{n}"),
    "warp stores": (WARP, "", "y[i, {n}] = x[i, {n}] + y[i, {p}]", ""),
    "warp fragments": (
        WARP,
        "t0 = wp.tile_load(x[i], shape=256)",
        "t{n} = t{p} * 0.5 + wp.tile_load(x[i + {n}], shape=256)",
        "wp.tile_store(y[i], t{n})",
    ),
    "warp shared tiles": (
        WARP,
        't0 = wp.tile_load(x, shape=(16, 16), offset=(i, 0), storage="shared")',
        't{n} = wp.tile_load(x, shape=(16, 16), offset=(i, {n}), storage="shared")\nt{n} += wp.tile_transpose(t{p})',
        "wp.tile_store(y, t{n}, offset=(i * 16, 0))",
    ),
    "tilelang scalars": (
        TILELANG,
        "j = T.get_thread_binding()\nv0 = x[i, j]",
        "v{n} = T.sin(v{p}) * x[i + {n}, j] + {n}.0",
        "y[i, j] = v{n}",
    ),
    "tilelang fragments": (
        TILELANG,
        't = T.alloc_fragment((256,), "float32")\nT.clear(t)',
        "for j in T.Parallel(256):\n    t[j] = t[j] * 0.5 + x[i + {n}, j]",
        "T.copy(t, y[i, :])",
    ),
    "tilelang shared tiles": (
        TILELANG,
        's0 = T.alloc_shared((256,), "float32")\nT.copy(x[i, :], s0)',
        's{n} = T.alloc_shared((256,), "float32")\nfor j in T.Parallel(256):\n    s{n}[j] = s{p}[255 - j] + {n}.0',
        "T.copy(s{n}, y[i, :])",
    ),
}


def kernel_text(name, length):
    frame, first, step, last = KERNELS[name]
    lines = [first, *(step.format(n=n, p=n - 1) for n in range(1, length + 1)), last.format(n=length)]
    return frame.format(textwrap.indent("\n".join(lines), " " * (4 if frame is WARP else 8)))


def compile_file(path, with_nvrtc):
    from tilec.build.compile import plan_variants
    from tilec.build.exports import ExportOptions
    from tilec.build.source import import_file
    from tilec.toolchain.nvrtc import compile_cuda

    (program,) = import_file(path).long.__tilec_programs__(ExportOptions(block_dim=128, rank=rank_of(path)))
    variant = next(plan_variants(program, "sm_90a"))
    if with_nvrtc:
        compile_cuda(variant.sources[0], "long", "sm_90a")


def rank_of(path):
    return 1 if "import warp" in path.read_text() else None


def measure_here(name, length, with_nvrtc):
    """Seconds and megabytes, after a kernel of one step has paid for the imports."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEC_CACHE_DIR"] = folder
        for stem, steps in (("short", 1), ("long", length)):
            path = Path(folder, f"{stem}.py")
            path.write_text(kernel_text(name, steps))
            seconds, kilobytes = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            compile_file(path, with_nvrtc)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - kilobytes) / 1024
    return time.process_time() - seconds, max(grown, LEAST_MEGABYTES)


def measure(name, length, with_nvrtc):
    command = [sys.executable, __file__, "--child", name, "--length", str(length), *["--nvrtc"] * with_nvrtc]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--length", type=int, default=100, help="the steps in the shorter kernel")
    parser.add_argument("--nvrtc", action="store_true", help="count NVRTC too")
    parser.add_argument("-k", default="", metavar="WORD", help="only the kernels with this in their name")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure_here(options.child, options.length, options.nvrtc)))
        return 0

    lengths, worst = (options.length, GROWTH * options.length), 0
    print(f"{'steps':22}{lengths[0]:>9}{lengths[1]:>9}{'time':>8}{lengths[0]:>9}{lengths[1]:>9}{'memory':>8}")
    for name in (name for name in KERNELS if options.k in name):
        (fast, small), (slow, large) = (measure(name, length, options.nvrtc) for length in lengths)
        worst = max(worst, slow / fast, large / small)
        times = f"{fast:7.2f} s{slow:7.2f} s{slow / fast:7.1f}x"
        print(f"{name:22}{times}{small:6.0f} MB{large:6.0f} MB{large / small:7.1f}x", flush=True)
    return int(worst > ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
