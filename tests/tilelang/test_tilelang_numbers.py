"""The types that literals take, integer powers, and the bits of NaN."""

import math
import re

import numpy as np
import pytest

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec import ir
from tilec.diagnostics import TilecError
from tilec.toolchain.nvrtc import compile_cuda


def table(forms, count, given, wanted):
    @T.prim_func
    def main(X: T.Tensor((count,), given), Y: T.Tensor((len(forms), count), wanted)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(count):
                for row, form in enumerate(forms):
                    named = form(X[i])
                    Y[row, i] = named

    return main


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32"])
def test_shifts_and_masks_by_a_python_int_keep_the_type(dtype, run, rng):
    info = np.iinfo(dtype)
    x, up = rng.integers(info.min, info.max, 64, dtype, endpoint=True), info.bits - 4
    forms = [lambda x: (x << up) >> up, lambda x: ~(x & 15), lambda x: (1 | x) << 3, lambda x: (x ^ info.max) << 1]
    extra = [lambda x: T.shift_right(T.shift_left(x, up), up), lambda x: x & ~0x40, lambda x: 1 << (x & 15)]
    expected = [*(form(x) for form in forms), forms[0](x), x & ~x.dtype.type(0x40), 1 << (x & 15).astype(int)]
    np.testing.assert_array_equal(run(table(forms + extra, 64, dtype, "int64"), x), expected)


def test_a_literal_that_a_type_cannot_hold_keeps_its_value(run):
    x = np.array([0, 7, 2**32 - 1], np.uint32)
    forms = [lambda x: x > -1, lambda x: T.max(x, -5), lambda x: x // -2, lambda x: T.int8(x) & 0xFF]
    expected = [[1, 1, 1], x, x.astype(int) // -2, x & 0xFF]
    np.testing.assert_array_equal(run(table(forms, 3, "uint32", "int64"), x), expected)
    assert run(table([lambda x: x / 100000], 1, "float16", "float32"), np.float16([50000])) == np.float32(0.49984)


def test_a_shift_that_would_lose_every_bit_widens(run):
    assert run(table([lambda x: x << 8], 1, "uint8", "int64"), np.uint8([255])) == 255 << 8


def test_a_literal_with_two_readings_is_refused():
    with pytest.raises(TilecError, match="out of range for uint64"):
        table([lambda x: x > -1], 1, "uint64", "int64")


def test_a_constant_saturates_as_a_run_time_value_does(run):
    tiny = T.float8_e4m3
    forms = [tiny, lambda x: tiny(1000.0), lambda x: tiny(400.0) + tiny(400.0)]
    assert run(table(forms, 1, "float32", "float32"), np.float32([1000])).tolist() == [[448]] * 3


def test_integer_powers_are_exact(run):
    x = np.array([0, 2, 17, 19], np.int32)
    forms = [lambda x: T.pow(3, x), lambda x: T.pow(T.int64(-9), x), lambda x: T.pow(T.int64(x), 13)]
    forms += [lambda x: T.pow(x % 4, x), lambda x: T.pow(1000, 5) + x]
    expected = [[3**k, (-9) ** k, k**13, (k % 4) ** k, 1000**5 + k] for k in x.tolist()]
    assert run(table(forms, 4, "int32", "int64"), x).T.tolist() == expected


def test_a_negative_power_is_a_fraction_where_it_meets_a_float(run):
    x = np.array([0, 1, 5], np.int32)
    forms = [
        lambda x: T.pow(2, -x),
        lambda x: T.pow(2, -x) * 3,
        lambda x: 1.5 * T.pow(2, -x),
        lambda x: T.pow(x + 1, -1),
    ]
    expected = [0.5**x, 0.5**x * 3, 0.5**x * 1.5, 1 / (x + 1)]
    np.testing.assert_allclose(run(table(forms, 3, "int32", "float32"), x), expected, rtol=1e-6)


def test_literals_keep_their_values_in_float64(run):
    @T.macro
    def tenth_of(k):
        tenth = k * 0.1
        return tenth

    @T.prim_func
    def main(X: T.Tensor((2,), "float64"), Y: T.Tensor((9, 2), "float64")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(2):
                scale, chosen = 1.0 / T.sqrt(i + 2), 0.1 if X[i] > 0 else 0.3
                Y[0, i] = X[i] * T.if_then_else(X[i] > 0, 0.1, 0.3) * T.sqrt(2.0)
                Y[1, i] = scale
                Y[2, i] = T.max(0.1, i * 0.7) - T.exp(-0.3) * T.log(10)
                Y[3, i] = T.cast(T.sigmoid(0.1) + T.pow(0.1, 3) + T.floor(16777217.5), "float64")
                Y[4, i] = tenth_of(i + 1) if X[i] > 0 else 0.7
                Y[5, i] = T.float32(0.1)
                X[i] = -X[i]
                Y[6, i] = chosen
                Y[7, i] = T.copysign(0.1, X[i])
                Y[8, i] = T.clamp(-scale, -0.6, 0.1).astype("float64")

    expected = [
        [0.1 * 2**0.5, -0.3 * 2**0.5],
        [2**-0.5, 3**-0.5],
        [value - math.exp(-0.3) * math.log(10) for value in (0.1, 0.7)],
        [1 / (1 + math.exp(-0.1)) + 0.001 + 16777217] * 2,
        [0.1, 0.7],
        [float(np.float32(0.1))] * 2,
        [0.1, 0.3],
        [-0.1, 0.1],
        [-0.6, -(3**-0.5)],
    ]
    np.testing.assert_allclose(run(main, np.array([1.0, -1.0])), expected, rtol=1e-14)


def test_a_product_of_sizes_stays_exact_in_a_name_that_varies():
    m, n = T.dynamic("m"), T.dynamic("n")

    @T.prim_func
    def main(Rows: T.Tensor(m, "int8"), Columns: T.Tensor(n, "int8"), Y: T.Tensor(2, "int64")):
        with T.Kernel(1, threads=1):
            chosen, total = n, 0
            if Rows[0] == 0:
                chosen = m * n
            for _ in range(3):
                total += m * n
            Y[:] = [chosen, total]

    side = np.zeros(70_000, np.int8)
    assert tilelang.compile(main, out_idx=2)(side, side).tolist() == [70_000**2, 3 * 70_000**2]


def test_literals_cost_a_float32_kernel_no_float64():
    forms = [lambda x: x * T.sqrt(2.0), lambda x: T.if_then_else(x > 0, 0.1, 0.3)]
    assert "double" not in tilelang.compile(table(forms, 4, "float32", "float32")).get_kernel_source()


SIGN_FORMS = [lambda x: -x, T.abs, lambda x: -T.abs(x), lambda x: T.copysign(x, -1.0), lambda x: T.copysign(x, -x)]


@pytest.mark.parametrize("name", ["float8_e5m2", "float16", "bfloat16", "float32", "float64"])
def test_sign_operations_change_no_other_bit_of_a_nan(name, run):
    dtype = ir.DTYPES[name]
    word = np.dtype(f"u{dtype.size}")
    sign, infinity = word.type(1 << 8 * dtype.size - 1), np.array(np.inf, dtype.numpy).view(word)
    bits = np.array([infinity + 1, infinity + 3, sign - 2, sign | infinity + 1], word)
    got = run(table(SIGN_FORMS, 4, name, name), bits.view(dtype.numpy)).view(word)
    np.testing.assert_array_equal(got, [bits ^ sign, bits & ~sign, bits | sign, bits | sign, bits ^ sign])


def test_only_a_sign_whose_bits_are_seen_is_changed_by_an_integer_instruction():
    def float_signs(forms):
        source = tilelang.compile(table(forms, 4, "float32", "float32")).get_kernel_source()
        return re.findall(r"(?:neg|abs)\.f32", compile_cuda(source, "main", "sm_90a").ptx)

    assert not float_signs(SIGN_FORMS) and float_signs([lambda x: T.abs(x) + 1.0])
