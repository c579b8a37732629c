"""Merged blocks and iterations do what the written ones did, and nothing for those that nobody asked for."""

import ctypes

import numpy as np
import pytest
from forcing import draft_of, forced, tiler_of
from running import poisoned, whole_numbers

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.tiling.nests import Unsuitable
from tilec.tiling.rewrites.coarsen import CoarsenGrid, CoarsenLoop, VectoriseLoop
from tilec.tiling.tilings import Tiling

equal = np.testing.assert_array_equal
M, N, K, L = map(T.dynamic, "mnkl")
TILED = {"rank": 2, "launch": "tiled", "block_dim": 128}


@wp.kernel(enable_backward=False)
def product(a: wp.array2d(dtype=wp.float16), b: wp.array2d(dtype=wp.float16), c: wp.array2d(dtype=float), steps: int):
    row, col = wp.tid()
    acc = wp.tile_zeros(shape=(32, 16), dtype=float)
    for step in range(steps):
        left = wp.tile_load(a, shape=(32, 16), offset=(row * 32, step * 16))
        wp.tile_matmul(left, wp.tile_load(b, shape=(16, 16), offset=(step * 16, col * 16)), acc)
    wp.tile_store(c, acc, offset=(row * 32, col * 16))


def test_a_grid_and_a_loop_may_cover_part_of_their_arrays(rng, arch):
    launch = forced(product, CoarsenGrid(0, 2), CoarsenGrid(1, 2), CoarsenLoop(0, 2), **TILED)
    for rows, cols, steps in [(3, 1, 3), (1, 3, 1), (5, 4, 7), (1, 1, 0), (1, 1, -5), (1, 1, -(2**31)), (0, 2, 1)]:
        a, b = whole_numbers(rng, (140, 104), "float16"), whole_numbers(rng, (104, 56), "float16")
        m, n, k = 32 * rows, 16 * cols, 16 * max(0, steps)
        a[:, k:], b[k:], c = np.inf, np.nan, poisoned((140, 56))
        want = c.copy()
        want[:m, :n] = a[:m, :k].astype("float32") @ b[:k, :n]
        launch(a, b, c, steps, dim=(rows, cols), may_give_way=not m * k)  # no tensor map is empty
        equal(c, want)


def test_both_operands_are_zero_beyond_the_loop_whatever_fills_them(rng):
    """One is padded with ones and also read after the loop. The other is computed, and would be infinite."""

    @T.prim_func
    def kernel(A: T.Tensor((16, K), "float16"), B: T.Tensor((L, 16), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=32):
            T.annotate_safe_value({A: 1})
            a, b = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 16), "float16")
            acc = T.alloc_fragment((16, 16), "float32")
            for step in T.Pipelined(B.shape[0] // 16, num_stages=2):
                T.copy(A[0, step * 16], a)
                for i, j in T.Parallel(16, 16):
                    b[i, j] = 2 / B[step * 16 + i, j]
                T.gemm(a, b, acc, clear_accum=step == 0)
            for i, j in T.Parallel(16, 16):
                C[i, j] = acc[i, j] + A[i, 48 + j]

    launch = forced(kernel, CoarsenLoop(0, 4))
    for depth in (40, 64):
        a, b, c = whole_numbers(rng, (16, depth), "float16"), rng.choice([-2, 1, 2], (56, 16)), poisoned((16, 16))
        launch(a, b.astype("float16"), c)
        padded = np.pad(a, ((0, 0), (0, 64 - depth)), constant_values=1)
        equal(c, padded[:, :48] @ (2 / b[:48]) + padded[:, 48:])


def test_each_written_block_does_its_scalar_work_once():
    @T.prim_func
    def kernel(X: T.Tensor((M, 8), "int32"), Y: T.Tensor((N,), "int32"), calls: T.Tensor((2,), "int32"), n: T.int32):
        with T.Kernel(n, threads=32) as row:
            bits = T.alloc_var("int32", init=X[row, 0])
            count = T.alloc_var("int32")
            while bits > 0:
                bits, count = bits // 2, count + 1
            Y[row] = count
            for i in T.Parallel(2):
                T.atomic_add(calls[i], 1)

    x, y, calls = np.arange(64, dtype="int32").reshape(8, 8), poisoned(8, "int32"), np.zeros(2, "int32")
    forced(kernel, CoarsenGrid(0, 4))(x, y, calls, 5)
    equal(y, [0, 4, 5, 5, 6, 99, 99, 99])
    equal(calls, [5, 5])


@wp.func
def announced(value: int):
    wp.printf("saw %d\n", value)
    return value


def test_each_written_block_prints_once(capfd):
    @wp.kernel(enable_backward=False)
    def kernel(x: wp.array(dtype=int)):
        row = wp.tid()
        wp.tile_store(x, wp.tile_map(announced, wp.tile_load(x, shape=2, offset=row * 2)), offset=row * 2)

    forced(kernel, CoarsenGrid(0, 4), rank=1, launch="tiled", block_dim=32)(np.arange(8, dtype="int32"), dim=(3,))
    ctypes.CDLL(None).fflush(None)
    assert sorted(capfd.readouterr().out.splitlines()) == [f"saw {value}" for value in range(6)]


@pytest.mark.parametrize("factor", [2, 8])
def test_tables_guards_and_loops_of_their_own(rng, factor):
    """Beyond the grid, the tables end, or would lead far out of range."""

    @wp.kernel(enable_backward=False)
    def kernel(
        x: wp.array2d(dtype=float), ends: wp.array(dtype=int), to: wp.array(dtype=int), y: wp.array2d(dtype=float)
    ):
        segment = wp.tid()
        if to[segment] >= 0:
            total = wp.tile_zeros(shape=8, dtype=float)
            for row in range(ends[segment], ends[segment + 1]):
                total += wp.tile_load(x[row], shape=8)
            wp.tile_store(y[to[segment]], total)

    launch = forced(kernel, CoarsenGrid(0, factor), rank=1, launch="tiled", block_dim=32)
    x, ends, to = whole_numbers(rng, (9, 8)), [0, 3, 3, 2**31 - 1, 4, 9, 2**31 - 1], [4, 0, -1, 1, 2, 1 << 30]
    y, want = poisoned((6, 8)), poisoned((6, 8))
    want[[4, 0, 1, 2]] = x[:3].sum(0), np.zeros(8), np.zeros(8), x[4:].sum(0)
    launch(x, np.array(ends, "int32"), np.array(to, "int32"), y, dim=(5,))
    equal(y, want)


def test_a_tile_that_one_guard_fills_for_another(rng):
    @T.prim_func
    def kernel(X: T.Tensor((4, 8), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(4, threads=32) as row:
            x, total = T.alloc_fragment((8,), "float32"), T.alloc_fragment((1,), "float32")
            if row > 0:
                T.copy(X[row, 0], x)
            if row > 1:
                T.reduce_sum(x, total, dim=0)
                Y[row] = total[0]

    x, y = whole_numbers(rng, (4, 8)), poisoned(4)
    forced(kernel, CoarsenGrid(0, 4))(x, y)
    equal(y, [np.nan, np.nan, *x[2:].sum(1)])


def test_a_bin_chosen_by_the_data_is_not_chosen_in_the_tail(rng):
    @T.prim_func
    def kernel(X: T.Tensor((M, 16), "int32"), Y: T.Tensor((N, 4), "int32"), n: T.int32):
        with T.Kernel(n, threads=32) as row:
            bins = T.alloc_shared((4,), "int32")
            T.clear(bins)
            for j in T.Parallel(16):
                T.atomic_add(bins[X[row, j]], 1)
            T.copy(bins, Y[row, 0])

    x, y = rng.integers(0, 4, (4, 16), "int32"), poisoned((4, 4), "int32")
    x[3] = 1 << 20
    forced(kernel, CoarsenGrid(0, 2))(x, y, 3)
    equal(y, [*(np.bincount(row, minlength=4) for row in x[:3]), [99] * 4])


def test_offsets_beyond_the_grid_do_not_wrap_round_into_the_array():
    @T.prim_func
    def kernel(Y: T.Tensor((16,), "float32")):
        with T.Kernel(2, threads=32) as part:
            for j in T.Parallel(8):
                Y[part * (1 << 30) + j] += 1

    y = np.zeros(16, "float32")
    forced(kernel, CoarsenGrid(0, 8))(y)
    equal(y, [1] * 8 + [0] * 8)


def test_two_passes_over_a_row_that_share_a_tile_and_work_in_place(rng):
    @T.prim_func
    def kernel(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32"), rows: T.int32):
        with T.Kernel(rows, threads=32) as row:
            x, top = T.alloc_fragment((8,), "float32"), T.alloc_fragment((1,), "float32")
            count = T.alloc_var("int32")
            T.fill(top, -100)
            for step in T.serial(N // 8):
                T.copy(X[row, step * 8], x)
                T.reduce_max(x, top, dim=0, clear=False)
                count += 1
            for step in T.serial(N // 8):
                T.copy(X[row, step * 8], x)
                for j in T.Parallel(8):
                    Y[row, step * 8 + j] = x[j] - top[0] + count

    x = whole_numbers(rng, (4, 44), limit=50) - 50
    x[:, 40:], want = 1000, x.copy()
    want[:3, :40], want[:, 40:] = x[:3, :40] - x[:3, :40].max(1, keepdims=True) + 5, 1000
    forced(kernel, CoarsenGrid(0, 2), VectoriseLoop(0, 4), VectoriseLoop(1, 2))(x, x, 3)
    equal(x, want)


def test_a_batch_of_gemms_with_no_operand_in_common(rng):
    @T.prim_func
    def kernel(A: T.Tensor((4, 16, 16), "float16"), C: T.Tensor((4, 16, 16), "float32")):
        with T.Kernel(3, threads=32) as item:
            a, acc = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.copy(A[item, 0, 0], a)
            T.gemm(a, a, acc, clear_accum=True)
            T.copy(acc, C[item, 0, 0])

    a, c = whole_numbers(rng, (4, 16, 16), "float16"), poisoned((4, 16, 16))
    forced(kernel, CoarsenGrid(0, 2))(a, c)
    equal(c, [*(a @ a)[:3], poisoned((16, 16))])


def gemms(count=1, accumulator="float32", is_causal=False):
    @T.prim_func
    def kernel(A: T.Tensor((256, 256), "float16"), C: T.Tensor((256, 64), accumulator)):
        with T.Kernel(4, threads=128) as row:
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            acc = T.alloc_fragment((64, 64), accumulator)
            T.clear(acc)
            for step in T.Pipelined(row + 1 if is_causal else 8, num_stages=2):
                T.copy(A[row * 64, step * 32], a)
                T.copy(A[step * 32, 0], b)
                T.gemm(a, b, acc)
                if count > 1:
                    T.gemm(a, b, acc)
            T.copy(acc, C[row * 64, 0])

    return kernel


def test_only_a_lone_wide_accumulator_keeps_its_bits_with_a_longer_k():
    kernels, tiling = (gemms(), gemms(count=2), gemms(accumulator="float16")), Tiling((CoarsenLoop(0, 2),))
    assert [tiler_of(kernel).keeps_bits(tiling) for kernel in kernels] == [True, False, False]


def test_a_gemm_is_not_masked_for_a_block_whose_loop_has_ended():
    with pytest.raises(Unsuitable, match=r"GEMM.* under a test"):
        draft_of(gemms(is_causal=True), CoarsenGrid(0, 2))
