"""Kernels that the compiler once got wrong. `check` compares one with its NumPy meaning, under the sanitizer."""

import numpy as np
import programs
import pytest
from checking import Array, check
from running import poisoned, run

import tilec.tilelang.language as T
import tilec.warp as wp


def test_a_tile_is_not_overwritten_while_the_last_product_still_reads_it():
    def kernel(x: T.Tensor((256, 64), "float16"), y: T.Tensor((128, 64), "float32"), z: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            first, second = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment((128, 64), "float32")
            seen, columns = T.alloc_shared((128, 64), "float32"), T.alloc_fragment((64, 128), "float32")
            T.fill(b, 1)
            T.clear(second)
            T.clear(columns)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(x[k * 128, 0], a)
                for i, j in T.Parallel(128, 64):
                    seen[i, j] = k
                T.gemm(a, b, first, clear_accum=True)
                for i, j in T.Parallel(64, 128):
                    columns[i, j] += seen[j, i]
                T.gemm(a, b, second)
            T.fill(b, 2)
            T.copy(b, z)
            for i, j in T.Parallel(128, 64):
                y[i, j] = first[i, j] + second[i, j] + columns[j, i]

    check(kernel, {"x": Array((256, 64), "float16"), "y": Array((128, 64)), "z": Array((64, 64), "float16")})


@pytest.mark.parametrize("stages", [1, 2])
def test_a_warpgroup_does_not_hold_its_turn_while_it_waits_for_the_only_stage(stages):
    def kernel(x: T.Tensor((512, 64), "float16"), y: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=256):
            queries, keys = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            scores, result = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment((128, 64), "float32")
            weights = T.alloc_fragment((128, 64), "float16")
            T.copy(x[0, 0], queries)
            T.clear(result)
            for k in T.Pipelined(4, num_stages=stages):
                T.copy(x[k * 64, 0], keys)
                T.gemm(queries, keys, scores, transpose_B=True, clear_accum=True)
                T.copy(scores, weights)
                T.gemm(weights, keys, result)
            T.copy(result, y)

    check(kernel, {"x": Array((512, 64), "float16"), "y": Array((128, 64))})


def test_only_division_by_a_positive_number_is_written_as_ceil_div():
    def kernel(x: T.Tensor((64,), "int32"), y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                y[i] = (x[i] + -5) // -4

    check(kernel, {"x": Array((64,), "int32", low=-20, high=20), "y": Array((64,), "int32")})


def test_a_warpgroup_does_not_hold_its_turn_through_an_inner_pipeline():
    def kernel(x: T.Tensor((512, 64), "float16"), y: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            bias = T.alloc_shared((128, 64), "float16")
            first, second = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment((128, 64), "float32")
            T.clear(first)
            T.clear(second)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(x[k * 128, 0], a)
                T.copy(x[k * 64, 0], b)
                for step in T.Pipelined(4, num_stages=2):
                    T.copy(x[step * 128, 0], bias)
                    for i, j in T.Parallel(128, 64):
                        first[i, j] += bias[i, j]
                T.gemm(a, b, first)
                for i, j in T.Parallel(128, 64):
                    second[i, j] += first[i, j]
                T.gemm(a, b, second)
            T.copy(second, y)

    check(kernel, {"x": Array((512, 64), "float16"), "y": Array((128, 64))})


def test_a_kernel_may_take_many_arrays():
    names = [f"y{number}" for number in range(24)]
    kernel = [f"def kernel({', '.join(f'{name}: wp.array(dtype=float)' for name in names)}):"]
    kernel += [f"    wp.tile_store({name}, wp.tile_ones(shape=(4,), dtype=wp.float32), offset=(0,))" for name in names]
    call = f"compared = check(kernel, dict.fromkeys({names}, Array((4,))), dim=(1,), threads=32)"
    assert programs.run(programs.IMPORTS + "\n".join([*kernel, call])) == "values"


def test_threads_with_fewer_passes_undo_them_in_step_with_the_others():
    def kernel(x: wp.array(dtype=float), y: wp.array(dtype=float)):
        _, thread = wp.tid()
        tile = wp.tile_load(x, shape=(5,), offset=(0,))
        for i in range(thread, 5, 4):
            tile[i] = tile[i] + tile[(i + 2) % 5]
        wp.tile_store(y, tile, offset=(0,))

    compared = check(kernel, {"x": Array((5,)), "y": Array((5,))}, dim=(1,), threads=4, gradients=["x"])
    assert compared == "values and gradients"


@pytest.mark.parametrize("size", [12, 64])
def test_whether_to_clear_an_accumulator_may_depend_on_what_it_holds(size):
    def kernel(x: T.Tensor((size, size), "float16"), y: T.Tensor((size, size), "float32")):
        with T.Kernel(1, threads=128):
            a, total = T.alloc_shared((size, size), "float16"), T.alloc_fragment((size, size), "float32")
            T.copy(x, a)
            T.copy(x, total)
            T.gemm(a, a, total, clear_accum=total[1, 5] >= 0)
            T.copy(total, y)

    check(kernel, {"x": Array((size, size), "float16"), "y": Array((size, size))})


def test_an_index_may_come_from_a_hash_that_overflows():
    @T.prim_func
    def lookup(table: T.Tensor((13,), "int32"), y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                y[i] = table[(i * 1103515245 + 12345) % 13]

    y = poisoned(64, "int32")
    run(lookup, np.arange(13, dtype=np.int32), y)
    np.testing.assert_array_equal(y, (np.arange(64, dtype=np.int32) * 1103515245 + 12345) % 13)


def test_the_last_of_two_stores_to_an_element_takes_its_gradient():
    def kernel(x: wp.array(dtype=float), y: wp.array(dtype=float)):
        _, thread = wp.tid()
        tile = wp.tile_zeros(shape=(8,), dtype=wp.float32)
        tile[thread] = x[thread]
        tile[7 - thread] = x[thread + 8]
        wp.tile_store(y, tile, offset=(0,))

    compared = check(kernel, {"x": Array((16,)), "y": Array((8,))}, dim=(1,), threads=8, gradients=["x"])
    assert compared == "values and gradients"
