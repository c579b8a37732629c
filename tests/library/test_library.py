"""The block algorithms, driven through the IR with no dialect."""

import numpy as np
import pytest

from tilec import ir, library
from tilec.build.jit import JitKernel
from tilec.runtime import Array, get_device


def run(routine, *batches, threads):
    """Give each block one item of each batch as a tile, apply the routine, and return all the tiles."""
    build, block = ir.Builder(), ir.Var("block")
    buffers = [ir.workspace(f"array{n}", ir.DTYPES[batch.dtype.name], batch.shape) for n, batch in enumerate(batches)]
    tiles = [build.alloc("tile", buffer.dtype, buffer.shape[1:], ir.Scope.FRAGMENT).whole() for buffer in buffers]
    for buffer, tile in zip(buffers, tiles, strict=True):
        build.copy(buffer.whole()[block], tile)
    routine(build, *tiles)
    for buffer, tile in zip(buffers, tiles, strict=True):
        build.copy(tile, buffer.whole()[block])
    kernel = ir.Kernel("routine", (ir.const(len(batches[0])),), (block,), threads, build.finish())
    arrays = [Array.from_numpy(get_device(), batch) for batch in batches]
    JitKernel(ir.Program("routine", "warp", tuple(map(ir.ArrayParam, buffers)), (kernel,)))(*arrays)
    return [array.numpy() for array in arrays]


@pytest.mark.parametrize(
    ("length", "threads"),
    [(1, 32), (75, 7), (1025, 128), (33, 256), (1000, 96), (1024, 32), (1024, 256), (2048, 64), (8192, 1024)],
)
def test_sort_puts_nan_last_and_keeps_payloads_with_their_keys(length, threads, rng):
    keys = rng.choice([np.nan, np.inf, -np.inf, *range(-20, 20)], (2, length)).astype(np.float32)
    positions = np.tile(np.arange(length, dtype=np.int32), (2, 1))
    ordered, moved = run(lambda build, k, p: library.sort(build, k, [p], threads), keys, positions, threads=threads)
    np.testing.assert_array_equal(ordered, np.sort(keys))
    np.testing.assert_array_equal(np.take_along_axis(keys, moved, axis=1), ordered)
    np.testing.assert_array_equal(np.sort(moved), positions)


@pytest.mark.parametrize("dtype", [np.uint32, np.int64, np.uint8])
def test_sort_keeps_keys_that_tie_with_its_padding(dtype, rng):
    limits = np.iinfo(dtype)
    keys = rng.choice(np.array([limits.min, limits.max, limits.max // 2 + 1, 7], dtype), (2, 100))
    (ordered,) = run(lambda build, k: library.sort(build, k, [], 32), keys, threads=32)
    np.testing.assert_array_equal(ordered, np.sort(keys))


@pytest.mark.parametrize("length", [1, 210, 286, 1024])
def test_the_fourier_transform_takes_any_length(length, rng):
    signals = rng.normal(size=(1, 2, length, 2))
    (spectra,) = run(library.fourier_transform, signals, threads=48)
    np.testing.assert_allclose(spectra @ [1, 1j], np.fft.fft(signals @ [1, 1j]), atol=1e-11)


@pytest.mark.parametrize(("rows", "length", "threads"), [(1, 1024, 64), (2, 256, 32), (3, 1536, 32), (8, 64, 32)])
def test_a_transform_whose_threads_hold_whole_butterflies(rows, length, threads, rng):
    signals = rng.normal(size=(2, rows, length, 2))
    (spectra,) = run(lambda build, tile: library.fourier_transform(build, tile, threads), signals, threads=threads)
    np.testing.assert_allclose(spectra @ [1, 1j], np.fft.fft(signals @ [1, 1j]), atol=1e-11)


def test_cholesky_and_two_solves_ignore_the_other_triangle(rng):
    def solve(build, matrix, factor, rows):
        library.cholesky(build, matrix, factor)
        library.solve_triangular(build, factor, rows, upper=False)
        library.solve_triangular(build, factor.T, rows, upper=True)

    root, rows = rng.normal(size=(2, 37, 37)), rng.normal(size=(2, 37, 3))
    matrix = root @ root.swapaxes(1, 2) + np.eye(37)
    _, factor, solution = run(solve, np.where(np.tri(37), matrix, np.nan), root, rows, threads=20)
    np.testing.assert_allclose(factor, np.linalg.cholesky(matrix), atol=1e-11)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, rows), atol=1e-11)


def factorised(routine, matrices):
    count, size, _ = matrices.shape
    outputs = np.zeros_like(matrices), np.zeros((count, size), np.int32), np.zeros(count, np.int32)
    return run(routine, matrices, *outputs, threads=12)[1:]


def test_lu_pivots_and_reports_the_first_zero_pivot(rng):
    matrices = rng.normal(size=(2, 17, 17))
    matrices[1, :, 5] = 0
    packed, pivots, info = factorised(library.lu, matrices)
    assert info.tolist() == [0, 6] and np.abs(np.tril(packed, -1)).max() <= 1
    for matrix, factors, swaps in zip(matrices, packed, pivots, strict=True):
        for k, row in enumerate(swaps):
            matrix[[k, row]] = matrix[[row, k]]
        np.testing.assert_allclose((np.tril(factors, -1) + np.eye(17)) @ np.triu(factors), matrix, atol=1e-12)


def test_ldlt_takes_two_by_two_pivots_where_the_diagonal_is_small(rng):
    halves = np.tril(rng.normal(size=(3, 9, 9)), -1)
    packed, pivots, info = factorised(library.ldlt, halves)
    assert info.tolist() == [0] * 3 and (pivots[:, 0] < 0).all() and (pivots >= 0).any()
    for half, factors, swaps in zip(halves, packed, pivots, strict=True):
        lower, blocks, order, k = np.tril(factors, -1) + np.eye(9), np.diag(np.diag(factors)), np.arange(9), 0
        while k < 9:
            if (row := swaps[k]) < 0:
                k, row = k + 1, -row - 1
                blocks[k, k - 1] = blocks[k - 1, k] = factors[k, k - 1]
                lower[k, k - 1] = 0
            order[[k, row]] = order[[row, k]]
            k += 1
        np.testing.assert_allclose(lower @ blocks @ lower.T, (half + half.T)[order][:, order], atol=1e-12)
