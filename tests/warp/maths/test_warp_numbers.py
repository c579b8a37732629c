"""Literals keep their value or are refused, and no builtin loses a result that its type could hold."""

import math

import ml_dtypes
import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import TilecError

SEVEN, TENTH, WEIGHTS = 7, wp.constant(0.1), (0.1, 0.2, 0.3, 0.7)


@wp.struct
class Numbers:
    x: float
    d: wp.float64
    h: wp.float16
    i: int
    big: wp.int64
    u: wp.uint8
    b: wp.int8
    w: wp.uint32


@wp.struct
class Body:
    pose: wp.transform


def evaluate(cases, dtype=wp.float64):
    """Each case's result. They share a kernel."""
    functions, count = [wp.func(case) for case in cases], len(cases)

    @wp.kernel
    def run(n: Numbers, out: wp.array[dtype]):
        for k in range(count):
            out[k] = dtype(wp.static(functions[k])(n))

    out = wp.full(count, 77, dtype=dtype)
    wp.launch(run, dim=1, inputs=[Numbers(16.0, 1.0, 500.0, 3, 3, 200, -100, 4_000_000_000), out])
    return out.numpy().tolist()


def slopes(cases, points):
    """The value and the derivative of each case at its point."""
    functions, count = [wp.func(case) for case in cases], len(cases)

    @wp.kernel
    def run(x: wp.array[float], y: wp.array[float]):
        for k in range(count):
            y[k] = wp.static(functions[k])(x[k])

    x, y = wp.array(points, dtype=float, requires_grad=True), wp.zeros(count, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(run, dim=1, inputs=[x, y])
    tape.backward(grads={y: wp.ones(count)})
    return y.numpy(), x.grad.numpy()


def named_fraction(n):
    third = 1 / 3
    return n.x * third


@pytest.mark.parametrize(
    "case",
    [
        lambda n: n.x * (1 / 2),
        lambda n: n.x ** (1 / 2),
        lambda n: n.d + (1 - 2 * -(1 / 4)),
        lambda n: n.x < SEVEN / 2,
        lambda n: 4 / 3 * wp.pi,
        lambda n: float(1 / 2),
        lambda n: wp.sqrt(1 / 4),
        lambda n: math.sqrt(1 / 4),
        lambda n: int(16 ** (1 / 2)),
        lambda n: n.i ** (1 / 2),
        lambda n: int(wp.ceil(SEVEN / 2)),
        lambda n: math.ceil(SEVEN / 2),
        lambda n: wp.vec3(1 / 3)[0],
        lambda n: wp.where(n.i > 0, 1 / 2, 1) * n.x,
        lambda n: wp.lerp(n.x, 1.0, 1 / 2),
        lambda n: wp.tile_full(4, 1 / 2, dtype=float)[0],
        named_fraction,
    ],
)
def test_a_truncated_quotient_is_refused_as_a_float(case):
    with pytest.raises(TilecError, match=r"in Warp, but .* in Python") as refusal:
        evaluate([case])
    assert refusal.value.location.file == __file__


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda n: n.h * 1e6, "out of range for float16"),
        (lambda n: n.h / 70000, "out of range for float16"),
        (lambda n: wp.max(n.h, 1e-9), "out of range for float16"),
        (lambda n: n.x * 1e-50, "out of range for float32"),
        (lambda n: n.u * 256, "out of range for uint8"),
        (lambda n: n.u | 0x100, "out of range for uint8"),
        (lambda n: n.b & 0xFF, "out of range for int8"),
        (lambda n: n.i & 0xFFFFFFFF, "out of range for int32"),
        (lambda n: n.w * -1, "out of range for uint32"),
        (lambda n: wp.inverse(wp.mat22i(n.i, 0, 0, 2))[0, 0], "convert it to floats"),
        (lambda n: n.i * 10**10, "out of range for int32"),
        (lambda n: n.big + 2**64, "out of range for int64"),
        (lambda n: n.u + wp.where(n.i > 0, 300, 1), "out of range for uint8"),
        (lambda n: wp.vec2ub(1, 256)[1], "out of range for uint8"),
        (lambda n: wp.vec2i(0.5)[1], "out of range for int32"),
        (lambda n: n.u << 8, "leaves no bit"),
        (lambda n: n.i**-1, "not an integer"),
        (lambda n: n.d * float(wp.where(n.i > 0, 0.1, 0.2)), "cannot be applied"),
    ],
)
def test_a_literal_that_would_be_lost_is_refused(case, message):
    with pytest.raises(TilecError, match=message):
        evaluate([case])


def test_integers_are_exact():
    cases = [
        (lambda n: int(SEVEN / 2) + n.i * (SEVEN / 2), 12),
        (lambda n: n.x * (SEVEN // 2) + n.x * (8 / 2) + float(SEVEN / 2 % 2), 113),
        (lambda n: (1 << 70) >> 68, 4),
        (lambda n: 10**30 // 10**12 + 1, 10**18 + 1),
        (lambda n: n.u >> 4, 12),
        (lambda n: n.u & ~15, 192),
        (lambda n: n.u & 0xFFF, 200),
        (lambda n: (n.b << 4) >> 4, -4),
        (lambda n: n.b & 15, 12),
        (lambda n: n.w >> 28, 14),
        (lambda n: n.w + -1, 3_999_999_999),
        (lambda n: n.i * 2654435761, 3 * 2654435761 - 2**33),
        (lambda n: n.i**19, 3**19),
        (lambda n: n.big**39, 3**39),
        (lambda n: (-n.i) ** n.i + 2**n.i + wp.pow(n.i, 0), -18),
        (lambda n: (n.b / 20) ** 3, -125),
        (lambda n: pow(n.big + 4, n.big * 7), 7**21),
        (lambda n: 3**39, 3**39),
        (lambda n: n.big * wp.where(n.i < 0, 1, 2**40), 3 * 2**40),
    ]
    assert evaluate([case for case, _ in cases], wp.int64) == [expected for _, expected in cases]


@wp.func
def tenth():
    return 0.1


@wp.func
def as_float32(x: float):
    return wp.float64(x)


def test_float_literals_reach_float64_exactly():
    cases = [
        lambda n: n.d * TENTH,
        lambda n: n.d * tenth(),
        lambda n: n.d * (1.0 / 10),
        lambda n: wp.vec3d(0.1)[2],
        lambda n: wp.where(n.i > 0, 0.1, n.d),
        lambda n: wp.where(n.i > 0, 0.1, 0.2),
        lambda n: WEIGHTS[n.i - 3],
        lambda n: n.d * WEIGHTS[n.i - 3],
        lambda n: n.d * wp.where(n.i < 0, wp.nan, 0.1),
        lambda n: n.d * (0.3 if n.i > 5 else 0.1 if n.i > 1 else 0),
        lambda n: wp.vec2d(0.1 if n.i > 0 else 0.2, n.d)[0],
    ]
    assert evaluate(cases) == [0.1] * len(cases)
    rounded = [lambda n: as_float32(wp.where(n.i > 0, 0.1, 0.2)), lambda n: float(wp.where(n.i > 0, 0.1, 0.2))]
    assert evaluate(rounded) == [float(np.float32(0.1))] * 2


def test_intermediates_do_not_overflow_float16():
    cases = [
        (lambda n: wp.length(wp.vec2h(n.h, 1200.0)), 1300),
        (lambda n: wp.length(wp.vec2h(3e-4, 4e-4) * (n.h / n.h)), 5e-4),
        (lambda n: wp.normalize(wp.vec3h(n.h, 0.0, 1200.0))[2], 12 / 13),
        (lambda n: wp.normalize(wp.quath(n.h)).w, 0.5),
        (lambda n: wp.normalize(wp.vec4h(n.h * 120)).w, 0.5),
        (lambda n: wp.dot(wp.vec2h(n.h), wp.vec2h(500.0, -499.0)), 500),
        (lambda n: wp.cross(wp.vec3h(n.h), wp.vec3h(0.0, 499.0, 500.0))[0], 500),
        (lambda n: (wp.mat22h(n.h) * wp.vec2h(500.0, -499.0))[0], 500),
        (lambda n: wp.determinant(wp.mat22h(n.h, n.h, 499.0, n.h)), 500),
        (lambda n: wp.inverse(wp.diag(wp.vec3h(n.h)))[1, 1], 1 / 500),
        (lambda n: wp.quat_rotate(wp.quath(0.0, 0.0, 1.0, 0.0), wp.vec3h(n.h * 100))[2], 50000),
        (lambda n: wp.smoothstep(-n.h * 100, n.h * 100, 0.0), 0.5),
        (lambda n: wp.lerp(n.h * 100, n.h * 100, 2.0), 50000),
    ]
    np.testing.assert_allclose(evaluate([case for case, _ in cases]), [expected for _, expected in cases], rtol=2e-3)


@pytest.mark.parametrize("dtype", [wp.bfloat16, wp.float32, wp.float64])
def test_length_holds_over_the_whole_range(dtype):
    vector, limits = wp.types.vector(2, dtype), ml_dtypes.finfo(wp.dtype_to_numpy(dtype))

    @wp.kernel
    def polar(arrows: wp.array[vector], sizes: wp.array[dtype], cosines: wp.array[dtype]):
        i = wp.tid()
        sizes[i], cosines[i] = wp.length(arrows[i]), wp.normalize(arrows[i])[0]

    scales = np.ldexp(1.0, np.linspace(limits.minexp + 2, limits.maxexp - 4, 41).astype(int))
    arrows = wp.array(np.outer([0, *scales], [3, 4]), dtype=vector, requires_grad=True)
    sizes, cosines = wp.zeros(42, dtype=dtype, requires_grad=True), wp.zeros(42, dtype=dtype)
    with wp.Tape() as tape:
        wp.launch(polar, dim=42, inputs=[arrows, sizes, cosines])
    tape.backward(grads={sizes: wp.ones_like(sizes)})
    tolerance = 4 * float(limits.eps)
    np.testing.assert_allclose(sizes.numpy().astype(float), [0, *5 * scales], rtol=tolerance)
    np.testing.assert_allclose(cosines.numpy().astype(float), [0] + [0.6] * 41, rtol=tolerance)
    np.testing.assert_allclose(arrows.grad.numpy().astype(float), [[0, 0]] + [[0.6, 0.8]] * 41, rtol=tolerance)


def test_an_inverse_holds_where_the_determinant_is_out_of_range():
    @wp.kernel
    def invert(matrices: wp.array[wp.mat33], inverses: wp.array[wp.mat33]):
        i = wp.tid()
        inverses[i] = wp.inverse(matrices[i])

    plain, scales = np.array([[2, 1, 0], [1, 3, 1], [0, -1, 4]]), np.array([1e-16, 1e-13, 1, 1e13, 1e16])[:, None, None]
    matrices = wp.array(plain * scales, dtype=wp.mat33, requires_grad=True)
    inverses = wp.zeros_like(matrices)
    with wp.Tape() as tape:
        wp.launch(invert, dim=5, inputs=[matrices, inverses])
    tape.backward(grads={inverses: wp.array(np.ones((3, 3)) * scales, dtype=wp.mat33)})
    exact = np.linalg.inv(plain)
    np.testing.assert_allclose(inverses.numpy() * scales, [exact] * 5, rtol=1e-5)
    np.testing.assert_allclose(matrices.grad.numpy() * scales, [-exact.T @ np.ones((3, 3)) @ exact.T] * 5, rtol=1e-4)


def test_what_a_constructor_is_not_given():
    zeros = [
        lambda n: wp.transform()[6],
        lambda n: wp.transformd()[6],
        lambda n: wp.quat().w,
        lambda n: Body().pose[6],
        lambda n: wp.vec3(z=n.x).x,
        lambda n: wp.quat(w=1.0).y,
    ]
    ones = [lambda n: wp.transform_identity()[6], lambda n: wp.transform(wp.vec3(n.x))[6], lambda n: wp.quat(w=1.0).w]
    assert evaluate(zeros + ones) == [0] * len(zeros) + [1] * len(ones)
    assert (list(wp.transform()), list(Body().pose)) == ([0, 0, 0, 0, 0, 0, 1], [0] * 7)


def test_a_clamped_function_is_level_where_it_is_clamped():
    cases = [
        (lambda x: wp.acos(x), 1.0, 0),
        (lambda x: wp.acos(x), -1.5, np.pi),
        (lambda x: wp.asin(x), -1.0, -np.pi / 2),
        (lambda x: wp.asin(x), 1.0000001, np.pi / 2),
        (lambda x: wp.acos(wp.clamp(x, -1.0, 1.0)), 2.0, 0),
        (lambda x: wp.sqrt(wp.max(x, 0.0)), -1.0, 0),
        (lambda x: wp.sqrt(wp.max(x, 0.0)), 0.0, 0),
        (lambda x: wp.clamp(x, 0.0, 1.0) ** 0.5, -1.0, 0),
        (lambda x: wp.atan2(x, x), 0.0, 0),
        (lambda x: wp.smoothstep(0.0, 1.0, x), 2.0, 1),
        (lambda x: wp.where(x > 0.0, wp.sqrt(x), 0.0), -1.0, 0),
        (lambda x: wp.normalize(wp.vec2(x))[0], 0.0, 0),
        (lambda x: wp.inverse(wp.mat22(x))[0, 0], 1.0, 0),
    ]
    functions, points, expected = zip(*cases, strict=True)
    values, gradients = slopes(functions, points)
    np.testing.assert_allclose(values, expected, rtol=1e-6)
    np.testing.assert_array_equal(gradients, 0)


def test_literals_that_branches_choose_keep_their_precision():
    @wp.func
    def rate(k: int):
        if k == 0:
            return 0.1
        return 0.3

    @wp.kernel
    def choose(out: wp.array2d[wp.float64], passes: int):
        k, step, grown = wp.tid(), 0.1, 0.1
        if k == 1:
            step = grown = 0.3
        for n in range(passes):
            out[3, k] = wp.float64(grown)
            grown = float(n + 5)
        out[0, k], out[1, k], out[2, k] = wp.float64(step), wp.float64(1.0) * step, rate(k)

    wp.launch(choose, dim=2, inputs=[out := wp.zeros((4, 2), dtype=wp.float64), 2])
    assert out.numpy().tolist() == [[0.1, 0.3]] * 3 + [[5, 5]]
