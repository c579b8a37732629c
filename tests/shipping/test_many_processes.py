"""Kernels, built and just in time, handed to spawned processes that use them from several threads."""

from shipping import run

PROGRAM = """
import multiprocessing, time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import shipped_cuda
import tilec.tilelang as tilelang
import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.runtime import Array, get_device
from tilec.toolchain import cache


@wp.kernel
def double(x: wp.array[float]):
    x[wp.tid()] *= 2.0


@tilelang.jit
def adding(amount):
    @T.prim_func
    def main(x: T.Tensor((4,), "float32"), unused: T.Tensor((amount,), "int8")):
        with T.Kernel(4, threads=1) as i:
            x[i] += amount
    return main


def work(built, warp_kernel, instance, amount):
    fetch, compiled = cache.fetch, []
    cache.fetch = lambda kind, inputs, build: fetch(kind, inputs, lambda: compiled.append(inputs) or build())

    def chain(start):
        x = Array.from_numpy(get_device(), np.full(4, start, np.float32))
        wp.launch(warp_kernel, dim=4, inputs=[x])
        instance(x, Array.empty(get_device(), "int8", (amount,)))
        return built(x, start).numpy().tolist() == [2 * start + amount] * 4 + [3 * start + amount] * 4

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(chain, range(8)))
    return sum(f"{amount}.0f" in str(inputs) for inputs in compiled)


if __name__ == "__main__":
    amount = 100_000 + time.time_ns() % 899_999  # so that no cache has it yet
    job = shipped_cuda.mirrored, double, adding(amount), amount
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print("compiled", sum(pool.starmap(work, [job, job], chunksize=1)), "time(s)")
"""


def test_spawned_ranks_take_kernels_and_compile_each_once(shipped_folder, tmp_path):
    (tmp_path / "ranks.py").write_text(PROGRAM)
    assert "compiled 1 time(s)" in run(tmp_path / "ranks.py", path=[shipped_folder.parent])
