"""Whatever order the blocks are given, each tile of the grid is done once. Tiles add to zeros, so twice would show."""

import numpy as np
import pytest
from running import launch_of, poisoned, run, source_of, whole_numbers

import tilec.tilelang.language as T
from tilec.passes.grid import uneven_tiles
from tilec.tiling.choose import AS_WRITTEN

ANY_GRID = tuple(map(T.dynamic, ("samples", "heads", "columns")))


def triangle(samples, heads, columns, span=lambda x, columns: (0, x + 1), axis=0, threads=128):
    """Adds to each tile of C the products of a span of A's tiles with B. The columns are that axis of the grid."""
    rows, grid = threads // 2, [heads, samples]
    grid.insert(axis, columns)

    @T.prim_func
    def running_products(
        A: T.Tensor((samples, heads, columns, rows, 16), "float16"),
        B: T.Tensor((16, 16), "float16"),
        C: T.Tensor((samples, heads, columns, rows, 16), "float32"),
    ):
        with T.Kernel(*grid, threads=threads) as blocks:
            x, head, sample = blocks[axis], blocks[int(axis < 1)], blocks[1 + int(axis < 2)]
            a, b = T.alloc_shared((rows, 16), "float16"), T.alloc_shared((16, 16), "float16")
            c = T.alloc_fragment((rows, 16), "float32")
            T.copy(B, b)
            T.clear(c)
            for step in T.Pipelined(span(x, columns)[0], span(x, columns)[1], num_stages=2):
                T.copy(A[sample, head, step, 0, 0], a)
                T.gemm(a, b, c)
            T.atomic_add(C[sample, head, x, 0, 0], c)

    return running_products


def growing(x, columns):
    return 0, x + 1


def shrinking(x, columns):
    return x, columns


def check_triangle(kernel, grid, rng, span=growing, rows=64):
    a, b = whole_numbers(rng, (*grid, rows, 16), "float16"), whole_numbers(rng, (16, 16), "float16")
    run(kernel, a, b, c := np.zeros(a.shape, np.float32))
    for x in range(grid[2]):
        np.testing.assert_array_equal(c[:, :, x], (a[:, :, slice(*span(x, grid[2]))].astype(np.float32) @ b).sum(2))


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    monkeypatch.setenv("TILEC_ARCH", "sm_90a")


@pytest.fixture
def sanitized(monkeypatch):
    monkeypatch.setenv("TILEC_SANITIZE", "1")


@pytest.fixture
def short_tail(monkeypatch):
    monkeypatch.setattr(uneven_tiles, "tail_tiles", lambda kernel, target: 4)


def test_uneven_tiles_are_dealt_in_pairs(rng):
    kernel = triangle(3, 31, 7, threads=256)
    _, (_, pairs, _), tail = launch_of(kernel, "sm_90a")["grid"][0]
    assert (pairs, tail) == (27 * 7, 39 * 7)
    check_triangle(kernel, (3, 31, 7), rng, rows=128)


@pytest.mark.parametrize(("span", "axis"), [(growing, 0), (shrinking, 0), (growing, 1), (shrinking, 2)])
def test_pairs_cope_with_any_grid(span, axis, rng, sanitized, short_tail):
    kernel = triangle(*ANY_GRID, span, axis)
    assert "PairedScheduler" in source_of(kernel, "sm_90a", AS_WRITTEN)
    for grid in [(1, 1, 1), (1, 9, 1), (1, 2, 5), (1, 3, 4), (3, 3, 2), (2, 5, 3), (2, 0, 3), (2, 3, 0)]:
        check_triangle(kernel, grid, rng, span)


def test_a_loop_that_is_empty_in_the_first_column_still_makes_pairs():
    assert "PairedScheduler" in source_of(triangle(8, 32, 8, lambda x, columns: (0, x)), "sm_90a", AS_WRITTEN)


@pytest.mark.parametrize(
    ("span", "axis", "arch"), [(growing, 1, "sm_90a"), (shrinking, 2, "sm_90a"), (growing, 2, "sm_80")]
)
def test_a_few_uneven_tiles_are_left_to_the_hardware(span, axis, arch, rng, sanitized, monkeypatch):
    monkeypatch.setenv("TILEC_ARCH", arch)
    kernel = triangle(2, 3, 4, span, axis)
    source = source_of(kernel, arch)
    assert "scheduler.end()" not in source and ("LongestFirst" in source) == (span is growing)
    check_triangle(kernel, (2, 3, 4), rng, span)


def test_a_gemm_keeps_its_groups_beside_an_uneven_axis(rng, sanitized):
    @T.prim_func
    def prefixes(
        A: T.Tensor((192, 48), "float16"), B: T.Tensor((48, 128), "float16"), C: T.Tensor((3, 192, 128), "float32")
    ):
        with T.Kernel(3, 2, 3, threads=128) as (last, x, y):
            a, b = T.alloc_shared((64, 16), "float16"), T.alloc_shared((16, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(last + 1, num_stages=2):
                T.copy(A[y * 64, k * 16], a)
                T.copy(B[k * 16, x * 64], b)
                T.gemm(a, b, c)
            T.atomic_add(C[last, y * 64, x * 64], c)

    assert "LongestFirst</*GrowingAxis=*/2, tc::GroupedScheduler" in source_of(prefixes, "sm_90a")
    a, b = whole_numbers(rng, (192, 48), "float16"), whole_numbers(rng, (48, 128), "float16")
    run(prefixes, a, b, c := np.zeros((3, 192, 128), np.float32))
    np.testing.assert_array_equal(c, [a[:, :k].astype(np.float32) @ b[:k] for k in (16, 32, 48)])


def transpose(samples, rows, columns):
    """With a bias, a second output, and the samples between the two axes of the matrix."""
    Turned = T.Tensor((samples, columns, rows), "float32")

    @T.prim_func
    def turned(
        X: T.Tensor((samples, rows, columns), "float32"), Bias: T.Tensor((rows,), "float32"), Y: Turned, Z: Turned
    ):
        with T.Kernel(T.ceildiv(columns, 16), samples, T.ceildiv(rows, 16), threads=64) as (x, sample, y):
            tile = T.alloc_shared((16, 16), "float32")
            T.copy(X[sample, y * 16, x * 16], tile)
            for i, j in T.Parallel(16, 16):
                Y[sample, x * 16 + i, y * 16 + j] = tile[j, i] + Bias[y * 16 + j]
                Z[sample, x * 16 + i, y * 16 + j] += tile[j, i]

    return turned


@pytest.mark.parametrize(("shape", "is_dynamic"), [((2, 72, 64), False), ((2, 72, 64), True), ((3, 40, 100), True)])
def test_a_transpose_does_every_tile_in_either_order(shape, is_dynamic, rng, sanitized):
    kernel = transpose(*ANY_GRID if is_dynamic else shape)
    assert "ColumnFirstScheduler" in source_of(kernel, "sm_90a")
    x, bias = whole_numbers(rng, shape), whole_numbers(rng, shape[1])
    turned = x.swapaxes(1, 2)
    run(kernel, x, bias, y := poisoned(turned.shape), z := np.zeros(turned.shape, np.float32))
    np.testing.assert_array_equal([y, z], [turned + bias, turned])


@pytest.mark.parametrize("offset", [-(2**31), -70, 0, 45, 2**31 - 1])
def test_skipping_masks_changes_no_element(offset, rng, sanitized):
    @T.prim_func
    def banded(X: T.Tensor((128, 128), "float32"), Y: T.Tensor((128, 32), "float32"), offset: T.int32, rest: T.float32):
        with T.Kernel(4, threads=32) as row:
            total = T.alloc_fragment((32, 32), "float32")
            T.clear(total)
            for k in T.serial(4):
                for i, j in T.Parallel(32, 32):
                    total[i, j] += T.if_then_else(
                        k * 32 + j - row * 32 - i >= offset, X[row * 32 + i, k * 32 + j], rest
                    )
                for i, j in T.Parallel(32, 32):
                    if k * 32 + j != row * 32 + i:
                        total[i, j] += 100
            T.copy(total, Y[row * 32, 0])

    assert source_of(banded, "sm_90a").count("} else {") == 2
    x, (i, j) = whole_numbers(rng, (128, 128)), np.indices((128, 128))
    run(banded, x, y := poisoned((128, 32)), offset, 7.0)
    np.testing.assert_array_equal(y, (np.where(j - i >= offset, x, 7) + 100 * (i != j)).reshape(128, 4, 32).sum(1))
