"""Vectors, matrices, quaternions and transforms as values, and the builtins that are more than a formula."""

import copy
import ctypes
import math
import pickle
from typing import Any

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import CompileError


def results(kernel, count, *inputs, dim=1, dtype=float):
    out = wp.zeros(count, dtype=dtype)
    wp.launch(kernel, dim=dim, inputs=[*inputs, out])
    return out.numpy()


def test_host_values_are_sequences_with_memory():
    m, t = wp.mat22(1, 2, 3, 4), wp.transform((1, 2, 3))
    m.set_col(0, m[1] + 1.0)
    t.q = wp.quat_identity() * 2.0
    np.asarray(t)[:2] = 7
    assert m == ((4, 2), (5, 4)) and str(m) == "[[4.0, 2.0],\n [5.0, 4.0]]" and m[5:] == wp.mat((0, 0), float)()
    assert (t.p, t.q) == ((7, 7, 3), (0, 0, 0, 2)) and type(t.q) is wp.quat and copy.deepcopy(t) == t
    assert wp.vec2.from_buffer_copy(b"".join([m]), 8) == m[1] and ctypes.sizeof(t) == 28
    assert np.array(wp.vec2h(0.1, 2)).tolist() == [np.float16(0.1), 2]
    assert pickle.loads(pickle.dumps([t, Wrench(1)])) == [t, [1] * 6]
    with pytest.raises(AttributeError):
        t.p.xy = 1
    with pytest.raises(IndexError):
        m[2]
    with pytest.raises(TypeError, match="`q` has 4 components"):
        wp.transform(t.p, 1.0)


def test_host_results_have_their_arguments_types():
    assert [type(wp.length(kind(1))) for kind in (wp.vec3h, wp.vec3, wp.vec3d)] == [wp.float16, float, wp.float64]
    assert wp.length(wp.vec2(1)) == np.float32(math.sqrt(2)) and wp.sqrt(2.0) == math.sqrt(2)
    assert wp.int8(100) + wp.int8(100) == wp.add(wp.int8(100), b=wp.int8(100)) == -56 and wp.int32(-7) / 2 == -3
    assert type(wp.quat_rpy(wp.float64(1), 0.0, 0.0)) is wp.quatd and type(wp.argmax(wp.vec2(0, 1))) is wp.uint32
    assert wp.bit_count(wp.int8(-1)) == 8 and wp.cast(2.0, wp.int32) == 0x40000000


def test_rotations_at_their_singular_points():
    x = wp.vec3(1, 2, 3)
    np.testing.assert_allclose(wp.quat_rotate(wp.quat_between_vectors(x, -x), x), -x, atol=1e-5)
    for pitch in (math.pi / 2, -math.pi / 2):
        q = wp.quat_rpy(0.3, pitch, 0.1)
        assert abs(wp.dot(wp.quat_rpy(*wp.quat_to_rpy(q)), q)) == pytest.approx(1)
    for axis in wp.identity(3, float):
        half_turn = wp.quat_from_axis_angle(axis, 3.0)
        np.testing.assert_allclose(wp.quat_from_matrix(wp.quat_to_matrix(half_turn)), half_turn, atol=1e-6)


class Wrench(wp.types.vector(6, float)):
    pass


@wp.struct
class Halves:
    low: wp.float16
    high: wp.int16


@wp.func
def last(v: wp.types.vector(Any, float)):
    return v[-1]


@wp.func
def last(m: wp.types.matrix((Any, Any), Any)):  # noqa: F811
    return m[-1, -1]


def plain_python():
    return float(np.sum(wp.vec2(3, 4)))


def test_forms_in_a_kernel():
    @wp.kernel
    def forms(x: wp.array[wp.transform], any_length: wp.types.vector(Any, float), w: Wrench, out: wp.array[float]):
        pose, axis, angle = wp.types.transformation(x[0]), wp.vec3(), 0.0
        wp.transform_set_translation(pose, wp.types.vector(1.0, 2.0, 3.0))
        x[0].q = wp.quat_from_axis_angle(pose.p / wp.length(pose.p), 0.5)
        wp.quat_to_axis_angle(x[0].q, axis, angle=angle)
        U, sigma, V = wp.mat22(), wp.types.vector(length=2, dtype=float), wp.mat22()
        wp.svd2(wp.mat22(0.0, 2.0, 5.0, 0.0), U, sigma, V)
        halves = wp.cast(0x10004000 + int(out[0]), Halves)
        both = wp.vector(
            float(wp.float64(angle)), axis.y / axis.x, sigma, last(any_length), last(U * wp.diag(sigma)),
            wp.length(wp.spatial_vector(1.0) + w), float(len(axis[3:])), float(halves.low), float(halves.high),
            float(wp.cast(halves, wp.int32) >> 28), float(wp.bit_count(wp.int8(halves.high) - wp.int8(1))),
            float(wp.argmin(wp.vec3(wp.nan, axis.y, axis.x))), float(wp.unot(x)), plain_python(),
        )  # fmt: skip
        for n in range(len(both)):
            out[n] = both[n]

    found = results(forms, 15, wp.zeros(1, dtype=wp.transform), wp.vec4(1, 2, 3, 4), Wrench(1, -1, -1, -1, -1, -1))
    np.testing.assert_allclose(found, [0.5, 2, 5, 2, 4, 0, 2, 0, 2, 4096, 1, 8, 2, 0, 7], atol=1e-6)


def test_an_output_argument_must_be_a_variable():
    @wp.kernel
    def discards(out: wp.array[float]):
        wp.transform_set_rotation(wp.transform(), wp.quat())

    with pytest.raises(CompileError, match="an output argument must be a variable"):
        results(discards, 1)


def test_decompositions_hold_at_any_rank_and_scale():
    @wp.kernel
    def residuals(matrices: wp.array[wp.mat33], scales: wp.array[float], out: wp.array2d[wp.mat33]):
        i = wp.tid()
        a, s, one = matrices[i], scales[i], wp.identity(3, float)
        U, sigma, V = wp.svd3(a * s)
        E, d = wp.eig3((a + wp.transpose(a)) * s)
        Q, R = wp.qr3(a * s)
        out[i, 0] = U * wp.diag(sigma / s) * wp.transpose(V) - a
        out[i, 1] = E * wp.diag(d / s) * wp.transpose(E) - a - wp.transpose(a)
        out[i, 2] = Q * (R / s) - a
        all_four = U * V * E * Q
        out[i, 3] = all_four * wp.transpose(all_four) * wp.determinant(all_four) - one

    rng = np.random.default_rng(0)
    spectra = rng.choice([0, 1e-6, 1e-3, 1, 1, -1], (300, 1, 3))
    left, right = np.linalg.qr(rng.normal(size=(2, 300, 3, 3))).Q
    matrices = np.concatenate([left * spectra @ right, left * spectra @ left.mT, rng.integers(-1, 2, (300, 3, 3))])
    scales = wp.array(rng.choice([1e-30, 1, 1e30], len(matrices)), dtype=float)
    found = results(residuals, (900, 4), wp.array(matrices, dtype=wp.mat33), scales, dim=900, dtype=wp.mat33)
    assert np.abs(found).max() < 1e-5


def test_searches_and_intersections():
    @wp.kernel
    def ask(edges: wp.array[float], shifts: wp.array[wp.vec3], out: wp.array2d[int]):
        i = wp.tid()
        s, x, y = shifts[i], wp.vec3(1.0, 0.0, 0.0), wp.vec3(0.0, 1.0, 0.0)
        out[i, 0] = wp.intersect_tri_tri(wp.vec3(), x, y, s, s + x, s + y)
        out[i, 1] = wp.intersect_tri_tri(wp.vec3(), x, y, s, s + x, s + wp.cross(x, y))
        out[i, 2] = wp.lower_bound(edges, s.x)
        out[i, 3] = wp.lower_bound(edges, 1, 3, s.x)

    shifts = wp.array([(0.2, 0.2, 0), (0.6, 0.6, 0), (1, 0, 0), (-0.1, 0.2, -0.5), (9, 0, 0)], dtype=wp.vec3)
    found = results(ask, (5, 4), wp.array([0, 0.6, 0.6, 2], dtype=float), shifts, dim=5, dtype=int)
    assert found.T.tolist() == [[1, 0, 1, 0, 0], [1, 0, 1, 1, 0], [1, 1, 3, 0, 3], [1, 1, 2, 1, 2]]
    o, x, y = wp.vec3(), wp.vec3(1, 0, 0), wp.vec3(0, 1, 0)
    without_area = [(o, o, o), (o, o, (x + y) * 0.25), (x * 0.5, y * 0.5, y * 0.5), (o, x + y, o)]
    assert [wp.intersect_tri_tri(x, y, y, *corners) for corners in without_area] == [0, 0, 0, 1]


def test_samples_follow_their_distributions():
    @wp.kernel
    def sample(cdf: wp.array[float], out: wp.array2d[float]):
        i = wp.tid()
        state = wp.rand_init(1, i)
        drawn = wp.vector(
            wp.sample_unit_hemisphere(state), wp.sample_unit_disk(state), wp.sample_triangle(state),
            float(wp.sample_cdf(state, cdf)), float(wp.poisson(state, 3.0)), float(wp.poisson(state, 40.0)),
        )  # fmt: skip
        for n in range(len(drawn)):
            out[i, n] = drawn[n]

    found = results(sample, (20000, 10), wp.array([0.25, 1], dtype=float), dim=20000)
    np.testing.assert_allclose(found.mean(0), [0, 0, 3 / 8, 0, 0, 1 / 3, 1 / 3, 0.75, 3, 40], atol=0.01, rtol=0.01)
    np.testing.assert_allclose(found.var(0), [0.2, 0.2, 19 / 320, 0.25, 0.25, 1 / 18, 1 / 18, 3 / 16, 3, 40], rtol=0.04)
    np.testing.assert_allclose(wp.sample_unit_hemisphere(wp.rand_init(1, 7)), found[7, :3], atol=1e-6)


def test_noise_is_smooth_and_repeats_and_its_curl_has_no_divergence():
    @wp.func
    def fields(p: wp.vec3):
        state = wp.rand_init(3)
        return wp.vector(wp.noise(state, p), wp.pnoise(state, p[:2], 2, 3), wp.curlnoise(state, p[:2], octaves=2))

    @wp.kernel
    def sample(points: wp.array[wp.vec3], out: wp.array[wp.vec4]):
        out[wp.tid()] = fields(points[wp.tid()])

    p, step = wp.vec3(0.3, -1.6, 2.2), 2e-3
    points, out = (wp.zeros(4, dtype=kind, requires_grad=True) for kind in (wp.vec3, wp.vec4))
    points.fill_(p)
    with wp.Tape() as tape:
        wp.launch(sample, dim=4, inputs=[points, out])
    np.testing.assert_allclose(out.numpy()[0], fields(p), atol=1e-6)
    tape.backward(grads={out: wp.array(np.eye(4), dtype=wp.vec4)})
    jacobian = points.grad.numpy()
    differences = [(fields(p + axis * step) - fields(p - axis * step)) / (2 * step) for axis in wp.identity(3, float)]
    np.testing.assert_allclose(jacobian.T, differences, atol=5e-3)
    assert jacobian[2, 0] == pytest.approx(-jacobian[3, 1], abs=1e-4)
    assert fields(p + wp.vec3(-4, 3, 0))[1] == pytest.approx(fields(p)[1], abs=1e-5)
