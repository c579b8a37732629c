"""A loop needs a barrier between its iterations only if two of them can reach the same element."""

import pytest
from checking import Array, check
from running import source_of

import tilec.tilelang.language as T


@pytest.mark.parametrize(("advance", "barriers"), [(64, 0), (100, 0), (63, 1), (32, 1)])
def test_iterations_wait_for_each_other_only_if_their_tiles_overlap(advance, barriers):
    @T.prim_func
    def steps(y: T.Tensor((1024,), "float32")):
        with T.Kernel(2, threads=64) as block:
            for k in T.serial(4):
                for i in T.Parallel(64):
                    y[block * 512 + k * advance + i] = k

    assert source_of(steps, "sm_80").count("sync_block") == barriers


def test_an_iteration_reads_what_the_one_before_wrote():
    def kernel(y: T.Tensor((5, 64), "int32")):
        with T.Kernel(1, threads=64):
            for k in T.serial(4):
                for i in T.Parallel(64):
                    y[k + 1, i] = y[k, 63 - i] + 1

    check(kernel, {"y": Array((5, 64), "int32")})


@pytest.mark.parametrize(("written", "read", "step"), [(0, 1, 1), (1, 0, 1), (0, 1, -1), (1, 0, -1), (0, 2, 2)])
def test_neighbouring_rows_are_ordered_whichever_way_the_loop_runs(written, read, step):
    def kernel(y: T.Tensor((2, 8, 64), "int32"), z: T.Tensor((2, 8, 64), "int32")):
        with T.Kernel(2, threads=64) as block:
            for k in T.serial(*((0, 5) if step > 0 else (4, -1)), step):
                for i in T.Parallel(64):
                    y[block, k + written, i] = k + i
                for i in T.Parallel(64):
                    z[block, k, i] = y[block, k + read, 63 - i]

    check(kernel, {name: Array((2, 8, 64), "int32") for name in "yz"})


def test_a_start_that_moves_back_undoes_the_advance():
    def kernel(x: T.Tensor((4,), "int32"), y: T.Tensor((512,), "int32")):
        with T.Kernel(1, threads=64):
            for k in T.serial(4):
                back = k * 64 - x[k] % 2
                for i in T.Parallel(64):
                    y[k * 64 - back + i] = k

    check(kernel, {"x": Array((4,), "int32", low=0, high=3), "y": Array((512,), "int32")})


def test_a_scan_of_several_vectors_a_thread_has_one_barrier():
    @T.prim_func
    def scan(x: T.Tensor((4096,), "float32")):
        with T.Kernel(1, threads=128):
            values = T.alloc_fragment((4096,), "float32")
            T.copy(x, values)
            T.cumsum(values)
            T.copy(values, x)

    assert source_of(scan, "sm_80").count("sync_block") == 1
