"""Cold time from a kernel to an sm_90 cubin, beside Warp and TileLang themselves. It needs no GPU.

    python -m venv /tmp/peers && /tmp/peers/bin/pip install warp-lang==1.20.1 tilelang==0.1.16   # TileLang needs nvcc
    python benchmarks/compile_time.py --peers /tmp/peers/bin/python

Both sides compile the same text from samples/, forward only, in a new process with empty caches. The figure is the
least of several runs, in CPU seconds with those of child processes. Importing the compiler is not counted.
"""

import argparse
import ast
import importlib
import os
import resource
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"
HEADINGS = {"warp": "import warp as wp", "tilelang": "import tilelang\nimport tilelang.language as T"}
WARP_ADD = """
def tiled_add(TILE=1024):
    @wp.kernel
    def add(a: wp.array(dtype=float), b: wp.array(dtype=float), out: wp.array(dtype=float)):
        start = wp.tid() * TILE
        total = wp.tile_load(a, shape=TILE, offset=start) + wp.tile_load(b, shape=TILE, offset=start)
        wp.tile_store(out, total, offset=start)

    return add
"""

# Each case's dialect, its factory, the factory's arguments, and how many times faster tilec aims to be.
CASES = {
    "tilelang add": ("tilelang", "vector_sum", "1 << 24", 4),
    "tilelang gemm": ("tilelang", "matmul", "4096, 4096, 4096", 4),
    "tilelang attention": ("tilelang", "flash_attention", "4, 16, 16, 4096, 128, False, dtype='float16'", 4),
    "warp add": ("warp", "tiled_add", "", 2),
    "warp gemm": ("warp", "tiled_matmul", "wp.float16, 128, 128, 32", 15),
}


def module_text(case):
    """A module with just this case's factory, less `tilelang.jit`, so that it returns the program uncompiled."""
    dialect, factory, arguments, _ = CASES[case]
    tree = ast.parse("\n".join([WARP_ADD, *((SAMPLES / name).read_text() for name in ("kernels.py", "attention.py"))]))
    (function,) = (node for node in tree.body if getattr(node, "name", None) == factory)
    function.decorator_list = []
    constants = [node for node in tree.body if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)]
    return "\n".join([HEADINGS[dialect], *map(ast.unparse, [*constants, function]), f"kernel = {factory}({arguments})"])


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def with_tilec(kernel, case):
    """The one variant that a large call with dense, aligned arrays compiles, the search for its tiling included."""
    from tilec.build.compile import ladder_of
    from tilec.build.exports import ExportOptions
    from tilec.targets.target import Target
    from tilec.tiling.choose import AUTO
    from tilec.toolchain.nvrtc import compile_cuda

    (program,) = kernel.__tilec_programs__(ExportOptions(rank={"warp add": 1, "warp gemm": 2}.get(case)))
    for source in ladder_of(program, Target("sm_90a")).fastest(AUTO).sources:
        assert compile_cuda(source, program.name, "sm_90a").cubin


def with_peer(kernel, case):
    if CASES[case][0] == "warp":
        import warp

        kernel.module.options["enable_backward"] = False
        warp.compile_aot_module(kernel.module, arch=90, module_dir="out", use_ptx=False)
        assert list(Path("out").rglob("*.cubin"))
    else:
        import tilelang

        target = tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_90a"})
        with target:  # what `tilelang.compile` does, short of loading the result
            assert tilelang.lower(kernel, target=target, enable_device_compile=True).kernel_source


def measure_here(case, compiler):
    if compiler == "tilec":
        importlib.import_module("tilec").compat.install()
        importlib.import_module("tilec.build.compile")  # a dialect may put it off, where the peers import all at once
    dialect = importlib.import_module(CASES[case][0])
    if compiler == "peer" and CASES[case][0] == "warp":
        dialect.init()
    Path("case.py").write_text(module_text(case))
    start = cpu_seconds()
    kernel = runpy.run_path("case.py", run_name="case")["kernel"]
    (with_tilec if compiler == "tilec" else with_peer)(kernel, case)
    return cpu_seconds() - start


def measure(python, case, compiler):
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("TILEC_CACHE_DIR", "WARP_CACHE_PATH", "TILELANG_CACHE_DIR", "CUDA_CACHE_PATH"), folder)
        command = [python, os.path.abspath(__file__), "--child", case, compiler]
        result = subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{case} failed with {compiler}:\n{result.stderr}")
    return float(result.stdout.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON", type=os.path.abspath, help="a Python that has the real packages")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("-k", default="", metavar="WORD", help="only the cases with this in their name")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(measure_here(*options.child))
        return

    print(f"{'':20}{'tilec':>9}" + f"{'peer':>9}{'faster':>8}{'aim':>5}" * bool(options.peers))
    for case in (case for case in CASES if options.k in case):
        ours = min(measure(sys.executable, case, "tilec") for _ in range(options.runs))
        row = f"{case:20}{ours:7.2f} s"
        if options.peers:
            theirs = min(measure(options.peers, case, "peer") for _ in range(options.runs))
            row += f"{theirs:7.2f} s{theirs / ours:7.1f}x{CASES[case][3]:4}x"
        print(row, flush=True)


if __name__ == "__main__":
    main()
