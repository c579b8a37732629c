"""Random numbers, and stochastic rounding."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import CompileError

# What cuRAND's own header gives for the calls below: three words, seven floats, and the first word of sequence 2.
CURAND = {
    "curandStatePhilox4_32_10_t": (
        [167822202, 3285919195, 2657644119],
        [
            0.340140522,
            0.47723697149194777,
            -0.114074081,
            -0.0332298577,
            1.01665783,
            -0.065331516736866949,
            -2.5554064780519137,
        ],
        107075191,
    ),
    "curandStateXORWOW_t": (
        [3888293810, 2294862581, 4159045457],
        [
            0.462081522,
            0.69364076413096165,
            -0.837659538,
            -0.505194366,
            -0.0755110756,
            1.0760440715044512,
            1.2265782155129354,
        ],
        167591721,
    ),
    "curandStateMRG32k3a_t": (
        [1886084598, 168665258, 3155042899],
        [
            0.17135635,
            0.46493959430893311,
            -0.734232187,
            1.4160161,
            0.747553408,
            1.3778081275161633,
            -0.41651046898550592,
        ],
        1125210161,
    ),
}


@pytest.mark.parametrize("generator", CURAND)
def test_the_streams_are_those_of_curand(run, generator):
    @T.prim_func
    def main(seed: T.int64, Words: T.Tensor((4, 3), "uint32"), Floats: T.Tensor((6,), "float64")):
        with T.Kernel(1, 3, threads=1) as (_, block):
            if block == 2:
                T.rng_init(seed, 0x100000005 + block, 0x400000006, generator)
                for i in range(3):
                    Words[i, 0] = T.rng_rand()
                for i, (bits, dist) in enumerate([(32, "uniform"), (64, "uniform")] + [(32, "normal")] * 3):
                    Floats[i] = T.rng_rand_float(bits, dist)
                Floats[5] = T.rng_rand_float(64, "normal") + 2 * T.rng_rand_float(64, "normal")
            T.rng_init(0, generator=generator)
            Words[3, block] = T.rng_rand()

    words, floats = run(main, 0x123456789ABC, outputs=2)
    known, (*others, sine, cosine), first = CURAND[generator]
    assert words[:3, 0].tolist() == known and words[3, 2] == first
    assert_allclose(floats, [*others, sine + 2 * cosine], rtol=1e-5)


def test_a_parallel_loop_draws_the_same_numbers_for_any_alignment():
    @T.prim_func
    def main(Y: T.Tensor((2, 1000))):
        with T.Kernel(2, threads=64) as block:
            T.rng_init(7)
            for i in T.Parallel(1000):
                Y[block, i] = T.rng_rand_float(dist="normal")

    aligned, shifted = np.zeros((2, 1000), np.float32), np.zeros((2, 2001), np.float32)[:, 1::2]
    for out in (aligned, shifted):
        tilelang.compile(main)(out)
    assert_array_equal(aligned, shifted)
    assert len(np.unique(aligned)) > 1995 and abs(aligned.mean()) < 0.1 and abs(aligned.std() - 1) < 0.1


def test_a_draw_needs_a_generator():
    with pytest.raises(CompileError, match="no generator yet"):

        @T.prim_func
        def main(Y: T.Tensor((1,))):
            with T.Kernel(1):
                Y[0] = T.rng_rand_float()


def test_stochastic_rounding_is_to_a_neighbour_and_without_bias(run, rng):
    names, count = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"], 256
    x = np.float32([1.3, -2.71, 0.3, -3e-3, 5e-7, 1.5, 0, 1e38, -np.inf, 2e-39, 5.2, -0.9])

    @T.prim_func
    def main(X: T.Tensor((12,)), Noise: T.Tensor((count,), "uint32"), Y: T.Tensor((len(names), count, 12))):
        with T.Kernel(1, threads=count):
            me = T.get_thread_binding()
            for row, name in enumerate(names):
                for group in range(3):
                    for e in T.vectorized(4):
                        Y[row, me, group * 4 + e] = T.cast(X[group * 4 + e], name, round="rs", rbits=Noise[me])

    def evenly():  # both of its bytes take every value
        return rng.permutation(count) << 8 | rng.permutation(count)

    results = run(main, x, (evenly() << 16 | evenly()).astype(np.uint32))
    for name, result in zip(names, results.astype(np.float64), strict=True):
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)
        with np.errstate(invalid="ignore"):
            values = np.unique(codes[np.isfinite(codes)].astype(np.float64))
        exact = np.clip(x.astype(np.float64), values[0], values[-1])
        low, high = values[np.searchsorted(values, exact, "right") - 1], values[np.searchsorted(values, exact)]
        assert ((result == low) | (result == high)).all(), name
        assert (abs(result.mean(0) - exact) <= (high - low) * (0.08 if name == "float16" else 0.005)).all(), name


def test_only_the_chosen_side_draws(run):
    @T.prim_func
    def main(Y: T.Tensor((2, 3, 32))):
        with T.Kernel(1, threads=32):
            me = T.get_thread_binding()
            T.rng_init(7)
            Y[0, 0, me] = T.if_then_else(me % 2 == 0, T.rng_rand_float(), -1.0)
            Y[0, 1, me] = T.if_then_else(me % 3 == 0, T.rng_rand_float(dist="normal"), T.rng_rand() % 8)
            Y[0, 2, me] = T.rng_rand_float(dist="normal")
            T.rng_init(7)
            Y[1, 0, me] = T.rng_rand_float() if me % 2 == 0 else -1.0
            Y[1, 1, me] = T.rng_rand_float(dist="normal") if me % 3 == 0 else T.rng_rand() % 8
            Y[1, 2, me] = T.rng_rand_float(dist="normal")

    assert_array_equal(*run(main))


def test_a_fill_draws_for_each_element(run):
    @T.prim_func
    def main(Y: T.Tensor((2, 256))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment(256, "float32")
            T.rng_init(1)
            T.fill(tile, T.rng_rand_float() * 2)
            T.copy(tile, Y[0, :])
            T.rng_init(1)
            for i in T.Parallel(256):
                Y[1, i] = T.rng_rand_float() * 2

    assert_array_equal(*run(main))
