"""Whatever order the blocks are given, each tile of the grid is done once."""

import re

import numpy as np
import pytest
from running import launch_of, poisoned, run, source_of, whole_numbers

import tilec.tilelang.language as T
from tilec.passes.grid import uneven_tiles


def triangle(samples, heads, columns, passes=lambda x, head: x + 1, threads=128):
    """Adds to each tile of C the products of the first few tiles of A with B."""
    rows = threads // 2

    @T.prim_func
    def running_products(
        A: T.Tensor((samples, heads, columns, rows, 16), "float16"),
        B: T.Tensor((16, 16), "float16"),
        C: T.Tensor((samples, heads, columns, rows, 16), "float32"),
    ):
        with T.Kernel(columns, heads, samples, threads=threads) as (x, head, sample):
            a, b = T.alloc_shared((rows, 16), "float16"), T.alloc_shared((16, 16), "float16")
            c = T.alloc_fragment((rows, 16), "float32")
            T.copy(B, b)
            T.clear(c)
            for step in T.Pipelined(passes(x, head), num_stages=2):
                T.copy(A[sample, head, step, 0, 0], a)
                T.gemm(a, b, c)
            T.atomic_add(C[sample, head, x, 0, 0], c)

    return running_products


def check_triangle(kernel, grid, rng, rows=64):
    a, b = whole_numbers(rng, (*grid, rows, 16), "float16"), whole_numbers(rng, (16, 16), "float16")
    run(kernel, a, b, c := np.zeros(a.shape, np.float32))
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b).cumsum(axis=2))


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    monkeypatch.setenv("TILEC_ARCH", "sm_90a")


def test_uneven_tiles_are_dealt_in_couples(rng):
    kernel = triangle(3, 31, 7, threads=256)
    _, (_, couples, _), singles = launch_of(kernel, "sm_90a")["grid"][0]
    assert (couples, singles) == (27 * 7, 39 * 7)
    check_triangle(kernel, (3, 31, 7), rng, rows=128)


@pytest.mark.parametrize(
    "grid", [(1, 1, 1), (1, 9, 1), (1, 2, 5), (1, 3, 4), (3, 3, 2), (2, 5, 3), (2, 0, 3), (2, 3, 0)]
)
def test_couples_cope_with_any_grid(grid, rng, monkeypatch):
    monkeypatch.setattr(uneven_tiles, "USUAL_WAVE", 1)
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    kernel = triangle(*map(T.dynamic, ("samples", "heads", "columns")))
    assert "is_single" in source_of(kernel, "sm_90a")
    check_triangle(kernel, grid, rng)


def test_a_loop_that_is_empty_in_the_first_column_still_makes_couples():
    assert "is_single" in source_of(triangle(8, 32, 8, lambda x, head: x), "sm_90a")


@pytest.mark.parametrize(
    "kernel",
    [
        triangle(1, 4, 8),
        triangle(8, 32, 8, lambda x, head: x * x // 8 + 1),
        triangle(8, 32, 8, lambda x, head: x + head % 2),
    ],
    ids=["few tiles", "growing ever faster", "growing with the row too"],
)
def test_tiles_that_make_no_even_couples_are_left_to_the_hardware(kernel):
    assert "sm_count" not in str(launch_of(kernel, "sm_90a")["grid"])


def transpose(samples, rows, columns):
    @T.prim_func
    def turned(X: T.Tensor((samples, rows, columns), "float32"), Y: T.Tensor((samples, columns, rows), "float32")):
        with T.Kernel(T.ceildiv(columns, 16), T.ceildiv(rows, 16), samples, threads=64) as (x, y, sample):
            tile = T.alloc_shared((16, 16), "float32")
            T.copy(X[sample, y * 16, x * 16], tile)
            for i, j in T.Parallel(16, 16):
                Y[sample, x * 16 + i, y * 16 + j] = tile[j, i]

    return turned


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("shape", [(2, 72, 64), (3, 40, 100), (1, 4, 32)])
def test_a_transpose_does_every_tile_in_either_order(shape, is_dynamic, rng):
    kernel = transpose(*map(T.dynamic, ("samples", "rows", "columns")) if is_dynamic else shape)
    x = rng.normal(size=shape).astype(np.float32)
    run(kernel, x, y := poisoned(x.swapaxes(1, 2).shape))
    np.testing.assert_array_equal(y, x.swapaxes(1, 2))


def test_a_transpose_runs_along_its_stores_only_if_its_loads_are_aligned():
    assert re.search(r"int y = int\(blockIdx.x\)[^;]* % 5;", source_of(transpose(1, 80, 64), "sm_90a"))
    assert "int y = int(blockIdx.y);" in source_of(transpose(1, 80, 100), "sm_90a")
    assert "runs_down" in source_of(transpose(1, 80, T.dynamic("columns")), "sm_90a")
