"""Atomic sums into rows, such as vectors and matrices. Only on a GPU do the lanes of a warp share them out."""

import numpy as np
import pytest
from running import run, source_of, whole_numbers

import tilec.tilelang.language as T
import tilec.warp as wp

FLAT = {"launch": "flat", "rank": 1}


@pytest.fixture(autouse=True)
def sanitized(monkeypatch):
    monkeypatch.setenv("TILEC_SANITIZE", "1")


@pytest.mark.parametrize(
    ("kind", "shape", "dtype"),
    [
        (wp.vec3, (3,), "float32"),
        (wp.vec2d, (2,), "float64"),
        (wp.vec4i, (4,), "int32"),
        (wp.mat33, (3, 3), "float32"),
    ],
)
def test_whole_and_divergent_warps_scatter_composites(kind, shape, dtype, rng):
    @wp.kernel(module="unique")
    def scatter(terms: wp.array[kind], at: wp.array[int], times: wp.array[int], sums: wp.array[kind]):
        i = wp.tid()
        for _ in range(times[i]):
            wp.atomic_add(sums, at[i], terms[i])

    terms, sums = whole_numbers(rng, (301, *shape), dtype), whole_numbers(rng, (41, *shape), dtype)
    at, times = rng.integers(-41, 41, 301, "int32"), np.arange(301, dtype="int32") // 75
    want = sums.copy()
    np.add.at(want, at.repeat(times), terms.repeat(times, 0))
    run(scatter, terms, at, times, sums, dim=(301,), launch="flat")
    np.testing.assert_array_equal(sums, want)
    assert f"tc::add_row<{np.prod(shape)}>" in source_of(scatter, "sm_80", **FLAT)


def test_a_row_may_cross_either_end_of_its_array(rng):
    @T.prim_func
    def scatter(X: T.Tensor((64, 3), "float32"), At: T.Tensor((64,), "int32"), Y: T.Tensor((19,), "float32")):
        with T.Kernel(1, threads=64):
            i = T.get_thread_binding()
            row = At[i] % 8
            T.atomic_add(Y[row * 3 + 1], X[i, 2])
            T.atomic_add(Y[row * 3 - 1], X[i, 0])
            if X[i, 1] > 0:
                T.atomic_add(Y[row * 3], X[i, 1])

    x, at, y = whole_numbers(rng, (64, 3)), np.arange(64, dtype="int32"), np.zeros(19, "float32")
    want = np.zeros((8, 3), "float32")
    np.add.at(want, at % 8, np.maximum(x, [-9, 0, -9]))
    run(scatter, x, at, y)
    np.testing.assert_array_equal(y, want.ravel()[1:20])
    assert "tc::add_row<3>" in source_of(scatter, "sm_80")


def test_a_thread_sees_its_own_sums_and_the_sign_of_zero():
    @wp.kernel(module="unique")
    def twice(a: wp.array2d[float], v: wp.array[wp.vec2]):
        i = wp.tid()
        wp.atomic_add(a, i, 0, 1.0)
        wp.atomic_add(a, i, 1, a[i, 0])
        wp.atomic_add(v, i, wp.vec2(0.0, a[i, 1]))
        a[i, 0] = v[i][1]

    a, v = np.ones((64, 2), "float32"), np.full((64, 2), -0.0, "float32")
    run(twice, a, v, dim=(64,), launch="flat")
    assert (a == 3).all() and (v == [0, 3]).all() and not np.signbit(v).any()


def test_a_stencil_keeps_its_atomics():
    @wp.kernel(module="unique")
    def spread(x: wp.array[float], y: wp.array[float]):
        i = wp.tid()
        wp.atomic_add(y, i, x[i])
        wp.atomic_add(y, i + 1, x[i])

    assert "add_row" not in source_of(spread, "sm_80", **FLAT)


@pytest.mark.parametrize("inner", [1, 3])
def test_lanes_that_add_to_one_element_and_divisions_that_a_loop_repeats(inner, rng):
    @wp.kernel(module="unique")
    def crowd(terms: wp.array3d[float], times: int, sums: wp.array2d[float]):
        i, j, k = wp.tid()
        for _ in range(times):
            if terms[i, j, k] != 0.0:
                wp.atomic_add(sums, i // times, k, terms[i, j, k])

    terms, sums = whole_numbers(rng, (6, 101, inner)), np.zeros((3, inner), "float32")
    run(crowd, terms, 2, sums, dim=terms.shape, launch="flat")
    np.testing.assert_array_equal(sums, 2 * terms.reshape(3, -1, inner).sum(1))
    loop = source_of(crowd, "sm_80", launch="flat", rank=3).rpartition("for (")[2]
    assert "tc::add_row<1>" in loop and "div(" not in loop
