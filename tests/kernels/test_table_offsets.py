"""GEMMs whose tiles start where a table says, as grouped experts' do."""

import numpy as np
import pytest
from running import poisoned, run, source_of, whole_numbers

import tilec.tilelang.language as T


def experts(bands, width):
    @T.prim_func
    def kernel(
        X: T.Tensor((200, 64), "float16"),
        W: T.Tensor((2, width, 64), "float16"),
        Bands: T.Tensor((bands, 3), "int32"),
        Y: T.Tensor((200, width), "float16"),
    ):
        with T.Kernel(bands, T.ceildiv(width, 64), threads=128) as (band, col):
            x, w = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            expert, first, end = Bands[band, 0], Bands[band, 1], Bands[band, 2]
            T.clear(acc)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(X[first, step * 32], x)
                T.copy(W[expert, col * 64, step * 32], w)
                T.gemm(x, w, acc, transpose_B=True)
            for i, j in T.Parallel(64, 64):
                if first + i < end:
                    Y[first + i, col * 64 + j] = acc[i, j]

    return kernel


@pytest.mark.parametrize("width", [72, 67])
def test_a_band_may_be_short_or_overhang_either_end(rng, monkeypatch, width):
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    bands = np.array([(0, -40, 24), (1, 30, 94), (0, 94, 101), (1, 150, 300), (0, 2**31 - 70, 2**31 - 1)], "int32")
    x, w = whole_numbers(rng, (200, 64), "float16"), whole_numbers(rng, (2, width, 64), "float16")
    y, want = poisoned((200, width), "float16"), poisoned((200, width), "float16")
    for expert, first, end in bands:
        want[max(first, 0) : end] = x[max(first, 0) : end] @ w[expert].T
    run(experts(len(bands), width), x, w, bands, y)
    np.testing.assert_array_equal(y, want)


def test_whole_bands_are_stored_by_tma():
    assert "tc::store_subtile" in source_of(experts(300, 4096), "sm_90a")
