"""The host time of one checked call on 32 elements, against torch.add's. It needs a GPU.

The speed is torch's time over ours, so more is better. Contenders take turns, and the GPU keeps up with all of them.
"""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

KERNELS = """
import tilelang
import tilelang.language as T
import warp as wp

Vector = T.Tensor((T.dynamic("n"),), "float32")

@T.prim_func
def add(a: Vector, b: Vector, out: Vector):
    with T.Kernel(T.ceildiv(a.shape[0], 128), threads=128) as block:
        for i in T.Parallel(128):
            out[block * 128 + i] = a[block * 128 + i] + b[block * 128 + i]

add_new = tilelang.compile(add, out_idx=[2])

@wp.kernel
def warp_add(a: wp.array[float], b: wp.array[float], out: wp.array[float]):
    first = wp.tid() * 256
    total = wp.tile_load(a, shape=256, offset=first) + wp.tile_load(b, shape=256, offset=first)
    wp.tile_store(out, total, offset=first)
"""
CALLS, TURNS = 500, 41


def built_package(folder):
    (folder / "tiny.py").write_text(KERNELS)
    major, minor = torch.cuda.get_device_capability()
    arch = f"sm_{major}{minor}" + "a" * (major == 9)
    command = [sys.executable, "-m", "tilec", "build", folder / "tiny.py", "-o", folder, "--arch", arch]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    sys.path.insert(0, str(folder))
    return importlib.import_module("tiny_cuda"), importlib.import_module("tiny_cuda.torch_ops")


def microseconds(*contenders):
    turns = [[] for _ in contenders]
    for _ in range(TURNS):
        for call, times in zip(contenders, turns, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times.append((time.perf_counter() - start) / CALLS * 1e6)
    return [statistics.median(times[1:]) for times in turns]


def main(folder):
    package, ops = built_package(folder)
    a, b, out, long_a, long_b, long_out = (torch.ones(size, device="cuda") for size in [32] * 3 + [64] * 3)

    def in_turn(add):
        return lambda: (add(a, b, out), add(long_a, long_b, long_out))

    def torch_add(a, b, out):
        torch.add(a, b, out=out)

    cases = {
        "add(a, b, out)": (lambda: package.add(a, b, out), lambda: torch.add(a, b, out=out)),
        "warp_add(a, b, out, dim=(1,))": (
            lambda: package.warp_add(a, b, out, dim=(1,)),
            lambda: torch.add(a, b, out=out),
        ),
        "out = add_new(a, b)": (lambda: package.add_new(a, b), lambda: torch.add(a, b)),
        "two calls, of two shapes": (in_turn(package.add), in_turn(torch_add)),
        "out = torch_ops.add_new(a, b)": (lambda: ops.add_new(a, b), lambda: torch.add(a, b)),
        "torch_ops.add(a, b, out)": (lambda: ops.add(a, b, out), lambda: torch.add(a, b, out=out)),
    }
    print(f"{torch.cuda.get_device_name()}, TILEC_DRIVER={os.environ.get('TILEC_DRIVER', '')}")
    print(f"{'call':32}{'tilec µs':>10}{'torch µs':>10}{'speed':>8}")
    for name, contenders in cases.items():
        ours, theirs = microseconds(*contenders)
        print(f"{name:32}{ours:10.2f}{theirs:10.2f}{theirs / ours:8.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
