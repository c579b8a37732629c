"""A kernel that fits in shared memory on TileLang fits here: what that keeps in registers stays in them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import CompileError
from tilec.runtime import Array


def shared_tiles(program):
    lines = tilelang.compile(program).get_kernel_source().splitlines()
    return sorted({line.split('"')[1] for line in lines if "Tile<" in line and "smem::" in line})


def test_loops_over_parts_of_an_accumulator_run_where_those_are(run, whole, arch, monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "written")

    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), Y: T.Tensor((5, 64, 64)), total: T.Tensor((1,))):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            parts, whole_sum = T.alloc_fragment((128, 2), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(A, a)
            T.gemm(a, a, acc, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, 32):
                for k in T.vectorized(2):
                    Y[0, i, 2 * j + k] = acc[i, 2 * j + k]
            for i, j in T.Parallel(64, 32):
                acc[i, 2 * j] = acc[i, 2 * j] - acc[i, 2 * j + 1]
            for half in range(2):
                for i, j in T.Parallel(64, 64):
                    if i < 32:
                        Y[1 + half, i, j] = acc[i + 32 * half, j]
            T.copy(acc[16:48, :], Y[3, 0:32, :])
            T.copy(acc[:, 1::2], Y[4, :, 0:32])
            T.clear(parts)
            for i, j in T.Parallel(64, 64):
                parts[i // 16 * 32 + i % 8 * 4 + j % 8 // 2, j % 2] += acc[i, j]
            T.reduce_sum(T.reshape(parts, (256,)), whole_sum)
            T.copy(whole_sum, total)

    a, expected = whole(64, 64, dtype=np.float16), np.full((5, 64, 64), 99, np.float32)
    y, total = run(main, a, outputs=2)
    expected[0] = acc = a.astype(np.float32) @ a
    acc[:, ::2] -= acc[:, 1::2]
    expected[1:4, :32], expected[4, :, :32] = (acc[:32], acc[32:], acc[16:48]), acc[:, 1::2]
    assert_array_equal(y, expected)
    assert total[0] == acc.sum()
    assert not [name for name in shared_tiles(main) if name.startswith(("acc", "parts"))]


def test_a_short_loop_may_pick_the_parts_of_a_fragment(run, whole, arch, monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "written")

    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), X: T.Tensor((8, 128)), Y: T.Tensor((64, 64)), Z: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            rows, mixed = T.alloc_fragment((8, 128), "float32"), T.alloc_fragment((128,), "float32")
            staged = T.alloc_shared((64, 8), "float32")
            T.copy(A, a)
            T.gemm(a, a, acc, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for chunk in range(8):
                column = chunk * 8
                T.copy(acc[:, column : column + 8], staged)
                T.copy(staged, Y[0, column])
            T.copy(X, rows)
            T.clear(mixed)
            for row in range(8):
                weight = X[row, 0]
                for j in T.Parallel(128):
                    mixed[j] = mixed[j] * 2 + weight * rows[row, j]
            T.copy(mixed, Z)

    a, x = whole(64, 64, dtype=np.float16), whole(8, 128)
    y, z = run(main, a, x, outputs=2)
    assert_array_equal(y, a.astype(np.float32) @ a)
    assert_array_equal(z, (x[:, 0] * 2 ** np.arange(7, -1, -1)) @ x)
    assert shared_tiles(main) == ["a", "staged"]


def test_an_iteration_past_a_fragment_still_does_the_rest_of_its_work(run, whole):
    @T.prim_func
    def main(X: T.Tensor((16, 32)), n: T.int32, Y: T.Tensor((2, 16, 32))):
        with T.Kernel(1, threads=32):
            tile, sums = T.alloc_fragment((16, 32), "float32"), T.alloc_fragment((16, 2), "float32")
            T.copy(X, tile)
            T.clear(sums)
            for i, j in T.Parallel(16, 32):
                sums[i, j % 3 % 2] += X[i, j]
            T.copy(sums, Y[1, :, 0:2])
            for i, j in T.Parallel(16, 32):
                Y[0, i, j] = tile[i + n, j] if i + n < 16 else -1

    x = whole(16, 32)
    y = run(main, x, 5)
    assert_array_equal(y[0], np.pad(x[5:], ((0, 5), (0, 0)), constant_values=-1))
    assert_array_equal(y[1, :, :2].T, [x.sum(1) - x[:, 1::3].sum(1), x[:, 1::3].sum(1)])


def test_a_scale_is_stored_once_and_kept_by_all_who_share_its_row(run, whole, monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "written")

    @T.prim_func
    def main(X: T.Tensor((8, 128)), Y: T.Tensor((8, 128)), S: T.Tensor((8, 4))):
        with T.Kernel(1, threads=64):
            tile, peak = T.alloc_fragment((8, 128), "float32"), T.alloc_fragment((8, 4), "float32")
            T.copy(X, tile)
            T.reduce_absmax(T.reshape(tile, (8, 4, 32)), peak, dim=2)
            for i, j in T.Parallel(8, 4):
                S[i, j] = peak[i, j] + 1
                peak[i, j] = 2 * peak[i, j]
            for i, j in T.Parallel(8, 128):
                Y[i, j] = tile[i, j] * peak[i, j // 32]

    x = whole(8, 128) * np.arange(128, dtype=np.float32)
    y, s = run(main, x, outputs=2)
    peak = abs(x).reshape(8, 4, 32).max(2)
    assert_array_equal(s, peak + 1)
    assert_array_equal(y, x * 2 * peak.repeat(32, 1))
    assert shared_tiles(main) == []


def test_a_fold_along_an_outer_axis_keeps_that_axis_in_each_thread(run, whole, monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "written")

    @T.prim_func
    def main(X: T.Tensor((16, 4, 32)), Y: T.Tensor((16, 32))):
        with T.Kernel(1, threads=128):
            tile, total = T.alloc_fragment((16, 4, 32), "float32"), T.alloc_fragment((16, 32), "float32")
            T.copy(X, tile)
            T.clear(total)
            for i, j in T.Parallel(16, 32):
                for k in T.serial(4):
                    total[i, j] += tile[i, k, j]
            T.copy(total, Y)

    assert_array_equal(run(main, x := whole(16, 4, 32)), x.sum(1))
    assert shared_tiles(main) == []
    assert "tc::load<4>" in tilelang.compile(main).get_kernel_source()


def test_operands_are_copied_in_slices_where_whole_copies_would_not_fit(run, whole, arch, monkeypatch):
    """No instruction reads float32 from registers, or along N. The user's own tiles leave 8 KiB."""
    monkeypatch.setenv("TILEC_TILING", "written")
    rows = {"sm_90a": 227, "sm_80": 163}[arch] - 16 - 8

    @T.prim_func
    def main(A: T.Tensor((64, 64)), X: T.Tensor((rows, 256)), C: T.Tensor((64, 64)), Y: T.Tensor((256,))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_fragment((64, 64), "float32"), T.alloc_shared((64, 64), "float32")
            kept, c = T.alloc_shared((rows, 256), "float32"), T.alloc_fragment((64, 64), "float32")
            T.copy(X, kept)
            T.copy(A, b)
            for i, j in T.Parallel(64, 64):
                a[i, j] = A[i, j] + 1
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)
            T.copy(kept[T.cast(T.abs(b[0, 0]), "int32"), :], Y)

    a, x = whole(64, 64), whole(rows, 256)
    c, y = run(main, a, x, outputs=2)
    assert_array_equal(c, (a + 1) @ a)
    assert_array_equal(y, x[int(abs(a[0, 0]))])


def test_a_shared_tile_of_run_time_size_takes_about_what_each_call_needs(device, whole):
    m = T.dynamic("m")

    @T.prim_func
    def main(X: T.Tensor((m, 64)), n: T.int32, Y: T.Tensor((m, 64))):
        with T.Kernel(1, threads=64):
            last = n + 1
            tile, codes = T.alloc_shared((m, 64), "float32"), T.alloc_shared(last, T.int4)
            T.copy(X, tile)
            T.fill(codes, 3)
            for i, j in T.Parallel(m, 64):
                Y[i, j] = tile[m - 1 - i, j] + tile[0, 1] * codes[n]

    kernel = tilelang.compile(main, out_idx=[2])
    for rows, n in ((3, 4), (300, 5001), (4, 7)):
        x = whole(rows, 64)
        y = kernel(Array.from_numpy(device, x), n)
        assert_array_equal(y.cpu() if hasattr(y, "cpu") else y.numpy(), x[::-1] + 3 * x[0, 1])
    with pytest.raises(CompileError, match=r"needs 2,5\d\d,\d\d\d bytes of shared memory"):
        kernel(Array.from_numpy(device, whole(10_000, 64)), 1)
