"""Rows that are split over a cluster or streamed, and loops that are split over a cluster, under the sanitizer."""

from unittest import mock

import numpy as np
import pytest
from running import poisoned, program_of, run, whole_numbers

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec import pipeline
from tilec.build.compile import plan_variants
from tilec.build.jit import JitKernel
from tilec.runtime import get_device
from tilec.tiling.choose import Request
from tilec.tiling.nests import Unsuitable
from tilec.tiling.rewrites.clusters import SplitLoopInCluster, SplitRow
from tilec.tiling.rewrites.stream import StreamRow
from tilec.tiling.tilings import Tiling

SPLIT, STREAMED, BOTH = [SplitRow(0, 3)], [StreamRow(0, 4)], [SplitRow(0, 2), StreamRow(0, 4)]


@pytest.fixture
def tiled(monkeypatch):
    monkeypatch.setenv("TILEC_SANITIZE", "1")

    def launch(rewrites, kernel, *args, **options):
        if any(rewrite.needs_cluster and rewrite.factor > 1 for rewrite in rewrites) and get_device().arch != "sm_90a":
            pytest.skip("needs clusters")
        tiling, retile = Tiling(tuple(rewrites)), mock.patch.object(pipeline, "retile", side_effect=pipeline.retile)
        with mock.patch.object(JitKernel, "tilings", (tiling,)), retile as retiled:
            retiled.__name__ = "retile"
            run(kernel, *args, **options)
        assert {call.args[1] for call in retiled.call_args_list} == {tiling}  # it did not give way to another

    return launch


def softmax(rows, width):
    @T.prim_func
    def kernel(X: T.Tensor((rows, width), "float32"), Y: T.Tensor((rows, width), "float32")):
        with T.Kernel(rows, threads=64) as row:
            x = T.alloc_fragment((1, width), "float32")
            top, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[row, 0], x)
            T.reduce_max(x, top, dim=1)
            for i, j in T.Parallel(1, width):
                x[i, j] = T.exp(x[i, j] - top[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(1, width):
                Y[row, j] = x[i, j] / total[i]

    return kernel


@pytest.mark.parametrize(
    ("rewrites", "width"),
    [([SplitRow(0, 8)], 2048), ([SplitRow(0, 1)], 1025), (SPLIT, 1027), (STREAMED, 1029), (BOTH, 1031)],
)
def test_a_softmax_in_place(rewrites, width, tiled, rng):
    x = rng.normal(size=(4, width)).astype(np.float32) - 50  # so that a stray zero would win
    expected = np.exp(x - x.max(1, keepdims=True))
    tiled(rewrites, softmax(4, width), x, x)
    np.testing.assert_allclose(x, expected / expected.sum(1, keepdims=True), 1e-5)


@pytest.mark.parametrize("rewrites", [SPLIT, STREAMED])
def test_several_rows_and_sums_with_work_that_happens_once(rewrites, tiled, rng):
    """The tiles cover only part of the arrays' rows."""

    @T.prim_func
    def kernel(X: T.Tensor((6, 400), "float16"), Y: T.Tensor((6, 400), "float32"), S: T.Tensor((6, 2), "float32")):
        with T.Kernel(2, threads=64) as band:
            x, square = T.alloc_fragment((3, 333), "float16"), T.alloc_fragment((3, 333), "float32")
            low, total = T.alloc_fragment((3,), "float16"), T.alloc_fragment((3,), "float32")
            T.copy(X[band * 3, 0], x)
            for i, j in T.Parallel(3, 333):
                square[i, j] = x[i, j] * x[i, j] + 1
            T.reduce_min(x, low, dim=1)
            T.reduce_sum(square, total, dim=1)
            for i in T.Parallel(3):
                S[band * 3 + i, 0] += total[i]
                S[band * 3 + i, 1] += low[i]
            for i, j in T.Parallel(3, 333):
                Y[band * 3 + i, j] = X[band * 3 + i, j] * total[i] - low[i]

    x, y, sums = whole_numbers(rng, (6, 400), "float16") + 5, poisoned((6, 400)), np.ones((6, 2), np.float32)
    tiled(rewrites, kernel, x, y, sums)
    part = x[:, :333].astype(np.float32)
    total, low = (part * part + 1).sum(1, keepdims=True), part.min(1, keepdims=True)
    np.testing.assert_array_equal(sums, np.hstack([total, low]) + 1)
    np.testing.assert_array_equal(y, np.hstack([part * total - low, poisoned((6, 67))]))


@pytest.mark.parametrize("rewrites", [SPLIT, STREAMED])
def test_an_arg_max_and_a_combiner_with_no_identity(rewrites, tiled, rng):
    @wp.func
    def nearer_zero(a: float, b: float):
        return wp.where(wp.abs(a) < wp.abs(b), a, b)

    @wp.kernel
    def kernel(x: wp.array2d[float], where: wp.array[int], least: wp.array[float]):
        row = wp.tid()
        values = wp.tile_load(x[row], shape=700)
        wp.tile_store(where, wp.tile_argmax(values), offset=row)
        wp.tile_store(least, wp.tile_reduce(nearer_zero, values), offset=row)

    x, where, least = -abs(whole_numbers(rng, (3, 800), limit=300)) - 1, poisoned(3, "int32"), poisoned(3)
    tiled(rewrites, kernel, x, where, least, dim=(3,), block_dim=64)
    np.testing.assert_array_equal(where, x[:, :700].argmax(1))
    np.testing.assert_array_equal(least, x[:, :700].max(1))


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_a_reduction_in_a_loop(order, tiled, rng, monkeypatch):
    @T.prim_func
    def kernel(X: T.Tensor((5, 384), "int64"), Y: T.Tensor((384,), "int64")):
        with T.Kernel(1, threads=96):
            x, top = T.alloc_fragment((384,), "int64"), T.alloc_fragment((1,), "int64")
            T.clear(x)
            for step in T.serial(5):
                for j in T.Parallel(384):
                    x[j] += X[step, j]
                T.reduce_max(x, top, dim=0)
                for j in T.Parallel(384):
                    x[j] -= top[0]
            T.copy(x, Y)

    monkeypatch.setenv("TILEC_THREAD_ORDER", order)
    x, y, expected = whole_numbers(rng, (5, 384), "int64", 1 << 40), poisoned(384, "int64"), 0
    tiled(SPLIT, kernel, x, y)
    for row in x:
        expected = expected + row - (expected + row).max()
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("rewrites", [SPLIT, STREAMED])
def test_a_row_that_is_reversed_in_place_is_left_whole(rewrites, tiled):
    @T.prim_func
    def kernel(X: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64):
            x, top = T.alloc_fragment((256,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X, x)
            T.reduce_max(x, top, dim=0)
            for j in T.Parallel(256):
                X[255 - j] = x[j] - top[0]

    with pytest.raises(Unsuitable, match="might write what another"):
        tiled(rewrites, kernel, poisoned(256))


def test_a_peeled_row_moves_as_vectors_and_stops_at_the_end_of_a_shorter_array(tiled, rng):
    """Its arrays' rows end on a whole vector, but start anywhere."""
    rows = T.StridedTensor((5, 1032), (1037, 1), "float16")

    @T.prim_func
    def kernel(X: rows, Y: rows):
        with T.Kernel(5, threads=64) as row:
            x, top = T.alloc_fragment((1100,), "float32"), T.alloc_fragment((1,), "float32")
            for j in T.Parallel(1100):
                x[j] = X[row, j]
            T.reduce_sum(x, top, dim=0)
            for j in T.Parallel(1100):
                Y[row, j] = x[j] + top[0]

    x, y = whole_numbers(rng, (5, 1037), "float16"), poisoned((5, 1037), "float16")
    tiled([SplitRow(0, 1)], kernel, x[:, :1032], y[:, :1032])
    np.testing.assert_array_equal(y, np.hstack([x[:, :1032] + x[:, :1032].sum(1, keepdims=True), y[:, 1032:] * np.nan]))
    request = Request(tilings=(Tiling((SplitRow(0, 1),)),))
    source = next(plan_variants(program_of(kernel), "sm_80", request=request)).sources[0]
    assert "load_some<8>" in source and "store_some<8>" in source


def test_a_row_whose_source_is_overwritten_is_not_streamed(tiled):
    @T.prim_func
    def kernel(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64):
            x, top = T.alloc_fragment((256,), "float32"), T.alloc_fragment((1,), "float32")
            for j in T.Parallel(256):
                x[j] = X[j] + 1
            T.copy(x, X)
            T.reduce_max(x, top, dim=0)
            for j in T.Parallel(256):
                Y[j] = x[j] - top[0]

    with pytest.raises(Unsuitable, match="overwritten"):
        tiled(STREAMED, kernel, poisoned(256), poisoned(256))


def linear(m, n, k, rows, cols):
    @T.prim_func
    def kernel(X: T.Tensor((m, k), "float16"), W: T.Tensor((n, k), "float16"), Y: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(n, cols), T.ceildiv(m, rows), threads=128) as (col, row):
            x, w = T.alloc_shared((rows, 32), "float16"), T.alloc_shared((cols, 32), "float16")
            acc = T.alloc_fragment((rows, cols), "float32")
            T.copy(Y[row * rows, col * cols], acc)
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=3):
                T.copy(X[row * rows, step * 32], x)
                T.copy(W[col * cols, step * 32], w)
                T.gemm(x, w, acc, transpose_B=True)
            for i, j in T.Parallel(rows, cols):
                acc[i, j] = T.max(acc[i, j], 0)
            T.copy(acc, Y[row * rows, col * cols])

    return kernel


@pytest.mark.parametrize(("m", "k", "rows", "blocks"), [(70, 256, 64, 2), (13, 160, 16, 4), (16, 99, 16, 8)])
def test_a_gemm_adds_its_first_value_and_runs_its_epilogue_once(m, k, rows, blocks, tiled, rng):
    """Some blocks get no iterations. An odd depth has no producer warp."""
    x, w, y = whole_numbers(rng, (m, k), "float16"), whole_numbers(rng, (72, k), "float16"), whole_numbers(rng, (m, 72))
    expected = np.maximum(y + x.astype(np.float32) @ w.T, 0)
    tiled([SplitLoopInCluster(0, blocks)], linear(m, 72, k, rows, 64), x, w, y)
    np.testing.assert_array_equal(y, expected)


def test_a_loop_of_run_time_length_with_a_reduction_in_its_epilogue(tiled, rng):
    @wp.kernel
    def kernel(a: wp.array2d[float], b: wp.array2d[float], out: wp.array[float]):
        row = wp.tid()
        acc = wp.tile_zeros(shape=(8, 12), dtype=float)
        for step in range(a.shape[1] // 4):
            left = wp.tile_load(a, shape=(8, 4), offset=(row * 8, step * 4))
            wp.tile_matmul(left, wp.tile_load(b, shape=(4, 12), offset=(step * 4, 0)), acc)
        wp.tile_store(out, wp.tile_sum(acc * acc, axis=1), offset=row * 8)

    a, b, out = whole_numbers(rng, (24, 30)), whole_numbers(rng, (30, 12)), poisoned(24)
    tiled([SplitLoopInCluster(0, 4)], kernel, a, b, out, dim=(2,), block_dim=64)
    np.testing.assert_array_equal(out, [*((a[:16, :28] @ b[:28]) ** 2).sum(1), *poisoned(8)])


def test_a_row_that_is_walked_by_hand_is_checked_only_at_its_ends(tiled, rng):
    @T.prim_func
    def kernel(X: T.Tensor((3, 1203), "float16"), Y: T.Tensor((3, 1), "float32")):
        with T.Kernel(3, threads=32) as row:
            x, total = T.alloc_fragment((256,), "float32"), T.alloc_fragment((1,), "float32")
            T.clear(total)
            for step in T.serial(6):
                T.copy(X[row, step * 256 - 7], x)
                T.reduce_sum(x, total, dim=0, clear=False)
            T.copy(total, Y[row, :])

    x, y = whole_numbers(rng, (3, 1203), "float16"), poisoned((3, 1))
    tiled([], kernel, x, y)
    np.testing.assert_array_equal(y[:, 0], x.astype(np.float32).sum(1))
