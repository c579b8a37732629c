"""Products, reductions, reducers and scans."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec.tilelang.language as T


def matmul(m, n, k, dtype, total, transpose_a, transpose_b):
    def ordered(rows, columns, transposed):
        return (columns, rows) if transposed else (rows, columns)

    @T.prim_func
    def main(
        A: T.Tensor(ordered(m, k, transpose_a), dtype),
        B: T.Tensor(ordered(k, n, transpose_b), dtype),
        C: T.Tensor((m, n), total),
    ):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=128) as (bx, by):
            a = T.alloc_shared(ordered(64, 32, transpose_a), dtype)
            b = T.alloc_shared(ordered(32, 64, transpose_b), dtype)
            c = T.alloc_fragment((64, 64), total)
            T.use_swizzle(2)
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=3):
                T.copy(A[ordered(by * 64, step * 32, transpose_a)], a)
                T.copy(B[ordered(step * 32, bx * 64, transpose_b)], b)
                T.gemm(a, b, c, transpose_a, transpose_b, clear_accum=step == 0)
            T.copy(c, C[by * 64, bx * 64])

    return main


@pytest.mark.parametrize(
    ("dtype", "total", "transpose_a", "transpose_b"),
    [("float16", "float32", False, False), ("float32", "float32", True, False), ("int8", "int32", False, True)],
)
def test_ragged_product(run, whole, arch, dtype, total, transpose_a, transpose_b):
    a, b = whole(200, 328, dtype=dtype), whole(328, 264, dtype=dtype)
    program = matmul(200, 264, 328, dtype, total, transpose_a, transpose_b)
    c = run(program, a.T.copy() if transpose_a else a, b.T.copy() if transpose_b else b)
    assert_array_equal(c, a.astype(total) @ b.astype(total))


def test_attention(run, rng, arch):
    @T.prim_func
    def main(Q: T.Tensor((64, 64), "half"), K: T.Tensor((100, 64), "half"), O: T.Tensor((64, 64))):  # noqa: E741
        with T.Kernel(1):
            q, k = (T.alloc_shared((64, 64), "float16") for _ in range(2))
            scores, out = (T.alloc_fragment((64, 64), "float32") for _ in range(2))
            weights = T.alloc_fragment((64, 64), "float16")
            peak, last_peak, total = (T.alloc_fragment(64, "float32") for _ in range(3))
            T.copy(Q, q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(2, num_stages=2):
                T.copy(K[step * 64, 0], k)
                for i, j in T.Parallel(64, 64):
                    scores[i, j] = 0 if step * 64 + j < 100 else -T.infinity("float32")
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(peak, last_peak)
                T.reduce_max(scores, peak, clear=False)
                for i in T.Parallel(64):
                    total[i] *= T.exp(last_peak[i] - peak[i])
                for i, j in T.Parallel(64, 64):
                    scores[i, j] = T.exp(scores[i, j] - peak[i])
                    out[i, j] *= T.exp(last_peak[i] - peak[i])
                T.reduce_sum(scores, total, clear=False)
                T.copy(scores, weights)
                T.gemm(weights, k, out, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, 64):
                O[i, j] = out[i, j] / total[i]

    q, k = (rng.uniform(-1, 1, (rows, 64)).astype(np.float16) for rows in (64, 100))
    weights = np.exp(q.astype(float) @ k.T)
    assert_allclose(run(main, q, k), weights @ k / weights.sum(1, keepdims=True), atol=2e-3)


REDUCTIONS = {
    "sum": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "abssum": np.add,
    "absmax": np.maximum,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}


@pytest.mark.parametrize(("alloc", "dim", "clear"), [(T.alloc_fragment, -1, True), (T.alloc_shared, 0, False)])
def test_every_reduction(run, whole, alloc, dim, clear):
    x = whole(6, 50, dtype=np.int32)
    kept = x.sum(dim, keepdims=True).shape

    @T.prim_func
    def main(X: T.Tensor(x.shape, "int32"), Y: T.Tensor((len(REDUCTIONS), *kept), "int32")):
        with T.Kernel(1, threads=96):
            tile, result = alloc(x.shape, "int32"), alloc(kept, "int32")
            T.copy(X, tile)
            for row, kind in enumerate(REDUCTIONS):
                T.fill(result, 3)
                getattr(T, f"reduce_{kind}")(tile, result, dim=dim, clear=clear)
                T.copy(result, Y[row, :, :])

    start = {} if clear else {"initial": 3}
    expected = [f.reduce(abs(x) if "abs" in kind else x, dim, keepdims=True, **start) for kind, f in REDUCTIONS.items()]
    assert_array_equal(run(main, x), expected)


def test_maximum_skips_or_propagates_nan(run, whole):
    @T.prim_func
    def main(X: T.Tensor((4, 40), "float16"), Y: T.Tensor((2, 4), "float16")):
        with T.Kernel(1, threads=64):
            tile, result = T.alloc_fragment((4, 40), "float16"), T.alloc_fragment(4, "float16")
            T.copy(X, tile)
            for row, propagate in enumerate([False, True]):
                T.reduce_max(tile, result, nan_propagate=propagate)
                T.copy(result, Y[row, :])

    x = whole(4, 40, dtype=np.float16) - np.float16(9)
    x[2, 17] = np.nan
    assert_array_equal(run(main, x), [np.nanmax(x, 1), x.max(1)])


def test_reducers(run, whole):
    @T.prim_func
    def main(
        X: T.Tensor((6, 50), "int32"),
        Rows: T.Tensor(6, "int32"),
        Counts: T.Tensor(9, "int32"),
        Y: T.Tensor(50, "int32"),
    ):
        with T.Kernel(1, threads=64):
            rows, counts = T.alloc_reducer(6, "int32"), T.alloc_reducer(9, "int32")
            columns = T.alloc_reducer(50, "int32", op="max", replication="all")
            T.reducer_init(rows, 100)
            T.reducer_init(counts)
            T.fill(columns, -2)
            for i, j in T.Parallel(6, 50):
                for k in T.serial(3):
                    if X[i, j] > 0:
                        T.reducer_update(rows[i], X[i, j] * k)
                T.reducer_update(counts[X[i, j] + 4], 1)
                columns[j] = T.max(X[i, j], columns[j])
            for reducer, out in [(rows, Rows), (counts, Counts)]:
                result = T.alloc_fragment(out.shape, "int32")
                T.finalize_reducer(reducer, result)
                T.copy(result, out)
            T.finalize_reducer(columns)
            T.copy(columns, Y)

    x = whole(6, 50, dtype=np.int32)
    rows, counts, columns = run(main, x, outputs=3)
    assert_array_equal(rows, 100 + 3 * x.clip(0).sum(1))
    assert_array_equal(counts, np.bincount(x.ravel() + 4))
    assert_array_equal(columns, x.max(0, initial=-2))


@pytest.mark.parametrize(("scan", "reference"), [(T.cumsum, np.add), (T.cummax, np.maximum)])
@pytest.mark.parametrize(("dim", "reverse"), [(0, False), (-1, True)])
def test_scans_of_fragments_and_slices(run, whole, scan, reference, dim, reverse):
    @T.prim_func
    def main(X: T.Tensor((9, 70)), Y: T.Tensor((9, 70)), Z: T.Tensor((12, 80))):
        with T.Kernel(1, threads=64):
            fragment = T.alloc_fragment((9, 70), "float32")
            narrow, wide = T.alloc_shared((9, 70), "float32"), T.alloc_shared((12, 80), "float32")
            T.copy(X, fragment)
            scan(fragment, dim=dim, reverse=reverse)
            T.copy(fragment, Y)
            T.copy(X, narrow)
            T.clear(wide)
            scan(narrow[2:, 5:45], wide[1:8, 30:70], dim=dim, reverse=reverse)
            T.copy(wide, Z)

    def scanned(x):
        return np.flip(reference.accumulate(np.flip(x, dim), dim), dim) if reverse else reference.accumulate(x, dim)

    x = whole(9, 70) - 5
    y, z = run(main, x, outputs=2)
    assert_array_equal(y, scanned(x))
    assert_array_equal(z, np.pad(scanned(x[2:, 5:45]), ((1, 4), (30, 10))))


def test_script_shows_annotations():
    @T.prim_func
    def main(X: T.Tensor(32)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment(32, "float32")
            T.copy(X, tile, annotations={"name": 1})
            for _ in T.serial(2, annotations={"start": "x"}):
                T.cumsum(tile, annotations={"my.key": "value"})

    lines = [line.strip() for line in main.script().splitlines()]
    assert lines[-3:] == [
        "T.copy(X?, tile, name=1)",
        'for _ in T.serial(0, 2, 1, start="x"):',
        'T.cumsum(tile, tile, dim=0, reverse=False, my.key="value")',
    ]


def test_annotations_that_spell_the_compilers_own_are_only_shown(run):
    notes = {"nested_parallel": True, "unroll": "all", "num_stages": "two", "no_gradient": True, "comment": "\n}"}

    @T.prim_func
    def main(Y: T.Tensor((4, 8), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4, annotations=notes):
                for j in T.serial(8, annotations=notes):
                    Y[i, j] = T.if_then_else(j > 0, Y[i, j - 1], 0) + i

    assert 'unroll="all"' in main.script()
    assert_array_equal(run(main), np.outer(range(4), range(1, 9)))
