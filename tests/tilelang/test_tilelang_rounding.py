"""Directed rounding, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import UnsupportedError
from tilec.toolchain.nvrtc import compile_cuda

COUNT = 32
MODES = ("rn", "rz", "ru", "rd")
OPERATIONS = [
    (lambda x, y, z, mode: T.ieee_add(x, y, mode), lambda x, y, z: x + y),
    (lambda x, y, z, mode: T.ieee_sub(x, y, mode), lambda x, y, z: x - y),
    (lambda x, y, z, mode: T.ieee_mul(x, y, mode), lambda x, y, z: x * y),
    (lambda x, y, z, mode: T.ieee_fdiv(x, y, mode), lambda x, y, z: x / y),
    (lambda x, y, z, mode: T.ieee_fmaf(x, y, z, mode), lambda x, y, z: x * y + z),
    (lambda x, y, z, mode: T.ieee_frcp(x, rounding_mode=mode), lambda x, y, z: 1 / x),
]


def table(dtype):
    @T.prim_func
    def main(X: T.Tensor((3, COUNT), dtype), Y: T.Tensor((len(OPERATIONS) + 1, len(MODES), COUNT), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(COUNT):
                for column, mode in enumerate(MODES):
                    for row, (operation, _) in enumerate(OPERATIONS):
                        Y[row, column, i] = operation(X[0, i], X[1, i], X[2, i], mode)
                    Y[-1, column, i] = T.ieee_fsqrt(T.abs(X[0, i]), mode)

    return main


def exact(value):
    return Fraction(float(value))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_direction_gives_its_neighbour_of_the_exact_result(dtype, run, rng):
    x = (rng.standard_normal((3, COUNT)) * 10.0 ** rng.integers(-3, 4, (3, COUNT))).astype(dtype)
    *rows, roots = run(table(dtype), x, pass_configs={"tl.enable_fast_math": True})
    for (_, reference), row in zip(OPERATIONS, rows, strict=True):
        for operands, (nearest, toward_zero, up, down) in zip(x.T, row.T, strict=True):
            wanted = reference(*map(exact, operands))
            assert exact(down) <= wanted <= exact(up)
            assert up == (down if exact(down) == wanted else np.nextafter(down, np.inf))
            assert toward_zero == min(up, down, key=abs)
            assert abs(exact(nearest) - wanted) == min(exact(up) - wanted, wanted - exact(down))
    for square, (nearest, toward_zero, up, down) in zip(np.abs(x[0]), roots.T, strict=True):
        assert exact(down) ** 2 <= exact(square) <= exact(up) ** 2 and up <= np.nextafter(down, np.inf)
        assert (nearest, toward_zero) == (np.sqrt(square), down)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gpu_gets_an_instruction_for_each_direction(dtype):
    source = tilelang.compile(table(dtype)).get_kernel_source()
    symbol = source.partition("__launch_bounds__")[2].partition(")")[2].partition("(")[0].strip()
    ptx = compile_cuda(source, symbol, "sm_90a").ptx
    for name in ("add", "mul", "div", "sqrt", "fma"):
        assert all(f"{name}.{mode}.f{dtype[-2:]}" in ptx for mode in ("rn", "rz", "rp", "rm"))


def test_a_narrow_float_is_rounded_only_to_the_nearest():
    with pytest.raises(UnsupportedError, match="needs float32 or float64, not float16"):
        table("float16")


def test_a_cast_may_round_to_tfloat32(run):
    @T.prim_func
    def main(X: T.Tensor(6), Y: T.Tensor(6)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(6):
                Y[i] = T.cast(X[i], T.tfloat32, round="rn")

    x = np.array([1 + 2**-11, 1 + 3 * 2**-11, -1 - 2**-11 - 2**-20, np.inf, np.nan, 0], np.float32)
    np.testing.assert_array_equal(run(main, x), [1, 1 + 2**-9, -1 - 2**-10, (2 - 2**-10) * 2.0**127, np.nan, 0])
