"""Blocks that work together: the grid's barrier, and clusters."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from running import run

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import CompileError, TilecError


def launched(program, *arrays):
    run(program, *arrays)
    return arrays[-1]


def rotating(blocks, meets=True, absent=-1):
    @T.prim_func
    def main(X: T.Tensor((2, blocks, 64), "int32")):
        with T.Kernel(blocks, threads=64) as block:
            for step in range(3):
                for i in T.Parallel(64):
                    X[1 - step % 2, block, i] = X[step % 2, (block + 1) % blocks, 63 - i] + 1
                if meets and block != absent:
                    T.sync_grid()

    return main


@pytest.mark.parametrize("blocks", [5, 270])
def test_the_blocks_of_a_grid_meet(rng, blocks):
    x = rng.integers(0, 99, (2, blocks, 64), np.int32)
    assert_array_equal(launched(rotating(blocks), x.copy())[1], np.roll(x[0], -3, 0)[:, ::-1] + 3)


def test_pipelined_gemms_run_on_both_sides_of_the_grids_barrier(rng, arch):
    @T.macro
    def multiply(A, B, C, row):
        a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
        total = T.alloc_fragment((64, 64), "float32")
        T.clear(total)
        for k in T.Pipelined(4, num_stages=2):
            T.copy(A[row * 64, k * 32], a)
            T.copy(B[k * 32, 0], b)
            T.gemm(a, b, total)
        T.copy(total, C[row * 64, 0])

    @T.prim_func
    def main(A: T.Tensor((128, 128), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((128, 64))):
        middle = T.alloc_global((128, 64), "float16")
        with T.Kernel(2) as block:
            multiply(A, B, middle, block)
            T.sync_grid()
            multiply(A, middle, C, block)

    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((128, 128), (128, 64)))
    assert_array_equal(launched(main, a, b, np.zeros((128, 64), np.float32)), np.float32(a) @ (np.float32(a) @ b))


def test_the_emulator_finds_the_faults_of_a_grid(emulated):
    x = np.zeros((2, 3, 64), np.int32)
    tilelang.compile(rotating(3))(x)
    for program, message in [(rotating(3, meets=False), "race on"), (rotating(3, absent=1), "at the grid's barrier")]:
        with pytest.raises(TilecError, match=message):
            tilelang.compile(program)(x)
    with pytest.raises(Exception, match="must all run at once"):
        tilelang.compile(rotating(5000))(np.zeros((2, 5000, 64), np.int32))


def test_one_thread_group_cannot_stand_for_its_block():
    @T.prim_func
    def main(X: T.Tensor((8,))):
        with T.Kernel(2, threads=256), T.ws(1):
            T.sync_grid()

    with pytest.raises(CompileError, match="the whole block must reach this barrier"):
        tilelang.compile(main).get_kernel_source()


def passing_round(meets=True):
    @T.prim_func
    def main(X: T.Tensor((4, 4, 96), "int32"), Y: T.Tensor((4, 4, 3, 96), "int32")):
        with T.ClusterKernel(4, 4, cluster_dims=(2, 2), threads=64) as (x, y):
            own, first, second, common = [T.alloc_shared(96, "int32") for _ in range(4)]
            full, empty, rank = T.alloc_cluster_barrier(1), T.alloc_cluster_barrier(64), T.block_rank_in_cluster()
            T.copy(X[y, x, :], own)
            T.copy_cluster(own, first, dst_block=rank ^ 2)
            if meets:
                T.cluster_sync()
            T.copy(first, Y[y, x, 0, :])
            for step in range(2):
                T.copy_cluster(own, second, dst_block=rank ^ 1, remote_barrier=full)
                T.mbarrier_wait_parity(full, step)
                for i in T.Parallel(96):
                    own[i] = second[i] * 2
                T.mbarrier_arrive(empty, rank ^ 1)
                T.mbarrier_wait_parity(empty, step)
            T.copy(own, Y[y, x, 1, :])
            T.copy_cluster(X[y, x, :], common, cluster_mask=0b1010)
            for i in T.Parallel(96):
                Y[y, x, 2, i] = common[i] + 1000 * T.get_cluster_id(1)

    return main


def test_the_blocks_of_a_cluster_pass_tiles_round(device, rng):
    if device.capability < (9, 0):
        pytest.skip("needs clusters")
    x, (row, column) = rng.integers(0, 99, (4, 4, 96), np.int32), np.indices((4, 4))
    shared = x[np.where(column % 2, row // 2 * 2, row), column] + 1000 * (row // 2)[..., None]
    result = launched(passing_round(), x, np.zeros((4, 4, 3, 96), np.int32))
    assert_array_equal(result, np.stack([x[row ^ 1, column], 4 * x, shared], 2))


def test_the_sanitizer_finds_a_race_within_a_cluster(emulated, monkeypatch):
    monkeypatch.setenv("TILEC_ARCH", "sm_90a")
    arrays = np.zeros((4, 4, 96), np.int32), np.zeros((4, 4, 3, 96), np.int32)
    tilelang.compile(passing_round())(*arrays)
    with pytest.raises(TilecError, match=r"race on element .* of `first`"):
        tilelang.compile(passing_round(meets=False))(*arrays)


def test_clusters_are_needed_only_where_blocks_work_together(emulated, monkeypatch):
    @T.prim_func
    def main(Y: T.Tensor((6,), "int32")):
        with T.Kernel(6, cluster_dims=3) as block:
            Y[block] = T.get_cluster_id() * 10 + T.block_rank_in_cluster()

    monkeypatch.setenv("TILEC_ARCH", "sm_80")
    tilelang.compile(main)(y := np.zeros(6, np.int32))
    assert y.tolist() == [0, 1, 2, 10, 11, 12]
    with pytest.raises(CompileError, match="sm_80 has no clusters"):
        tilelang.compile(passing_round())(np.zeros((4, 4, 96), np.int32), np.zeros((4, 4, 3, 96), np.int32))
