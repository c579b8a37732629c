"""Every differentiable builtin, in float64: its value against NumPy, and its gradient against finite differences.

A case is a function of two 4x4 inputs. The cases of a group share a kernel, and each perturbed input is a block of it.
"""

import functools
import math

import numpy as np
import pytest

import tilec.warp as wp
from tilec.warp.language.builtins import BUILTINS, DIFFERENTIABLE

N, THREADS, STEP = 4, 4, 1e-6
f64 = wp.float64
Array = wp.array2d[f64]


@wp.func
def order():
    return wp.tile_map(wp.mod, wp.tile_arange(N, dtype=int) * 2, 3)


ORDER = [0, 2, 1, 0]


def after(change):
    """The case that gives `a` once `change` has worked on it."""

    def case(a, b):
        change(a, b)
        return a

    change = wp.func(change)
    return case


def solved_in_place(solve):
    return after(lambda a, b: solve(dominant(b), a))


@wp.func
def dominant(t):
    return wp.tile_diag_add(t, wp.tile_full(N, f64(4.0)))


def dominant_reference(matrix):
    return matrix + 4 * np.eye(N)


def cholesky_in_place(a, b):
    matrix = dominant(a)
    wp.tile_cholesky_inplace(matrix, fill_mode="upper")
    return matrix


def transformed(transform):
    def case(a, b):
        signal = wp.tile_map(wp.vec2d, a, b)
        transform(signal)
        return wp.tile_map(wp.dot, signal, wp.vec2d(1.0, 2.0))

    return case


def spectrum_reference(transform):
    return lambda a, b: (transform(a + 1j * b) * (1 - 2j)).real


def sort_by_second(a, b):
    wp.tile_sort(b, a)
    return a * b


def scatter(update):
    def case(a, b):
        _, _, lane = wp.tid()
        update(a, lane, 1, b[lane, 2], lane != 2)
        return a

    return case


def scattered_reference(keep):
    def reference(a, b):
        a[[0, 1, 3], 1] = keep * a[[0, 1, 3], 1] + b[[0, 1, 3], 2]
        return a

    return reference


def per_lane(a, b):
    _, _, lane = wp.tid()
    return wp.tile(wp.vec2d(a[lane, 0], b[1, lane]))


def packed_lu(a, b):
    rows = a.copy()
    for k in range(N):
        pivot = k + np.abs(rows[k:, k]).argmax()
        rows[[k, pivot]] = rows[[pivot, k]]
        rows[k + 1 :, k] /= rows[k, k]
        rows[k + 1 :, k + 1 :] -= np.outer(rows[k + 1 :, k], rows[k, k + 1 :])
    return rows


def packed_ldlt(a, b):
    factor = np.linalg.cholesky(dominant_reference(a))
    return np.tril(factor / np.diag(factor), -1) + np.diag(np.diag(factor) ** 2)


def assigned_reference(a, b):
    a[1:3, 2:] = b[:2, :2]
    return a


def triangular(part):
    return lambda a, b: np.linalg.solve(part(dominant_reference(b)), a)


def first_row_solved(a, b):
    return triangular(np.triu)(a[0], b)


def cholesky_solve_reference(a, b):
    lower = np.tril(dominant_reference(b))
    return np.linalg.solve(lower @ lower.T, a)


# fmt: off
TILE_CASES = {
    "tile": (per_lane, lambda a, b: [a[:, 0], b[1]]),
    "untile": (lambda a, b: wp.tile(wp.untile(a)[1]), lambda a, b: a[1]),
    "tile_full": (lambda a, b: wp.tile_full(3, a[1, 2]), lambda a, b: [a[1, 2]] * 3),
    "tile_from_thread": (lambda a, b: wp.tile_from_thread(2, wp.untile(a[1]), 2), lambda a, b: [a[1, 2]] * 2),
    "tile_view": (lambda a, b: wp.tile_view(a, (1, 2), (3, 2)), lambda a, b: a[1:, 2:]),
    "tile_assign": (after(lambda a, b: wp.tile_assign(a, b[:2, :2], (1, 2))), assigned_reference),
    "tile_transpose": (lambda a, b: wp.tile_transpose(a[::-1, 1::2]), lambda a, b: a[::-1, 1::2].T),
    "tile_broadcast": (lambda a, b: wp.tile_broadcast(a[-1], (N, N)) * b, lambda a, b: a[-1] * b),
    "tile_reshape": (lambda a, b: wp.tile_reshape(a, (2, -1))[1], lambda a, b: a.reshape(2, -1)[1]),
    "tile_squeeze": (lambda a, b: wp.tile_squeeze(a[:, 1:2]), lambda a, b: a[:, 1]),
    "tile_slice_indexed": (lambda a, b: a[:, order()], lambda a, b: a[:, ORDER]),
    "tile_extract": (lambda a, b: b * wp.tile_extract(a, 3, 1), lambda a, b: b * a[3, 1]),
    "tile_scatter_add": (scatter(wp.tile_scatter_add), scattered_reference(keep=1)),
    "tile_scatter_masked": (scatter(wp.tile_scatter_masked), scattered_reference(keep=0)),
    "tile_map": (lambda a, b: wp.tile_map(wp.lerp, a, -b, a[0, 0]), lambda a, b: a * (1 - a[0, 0]) - b * a[0, 0]),
    "tile_astype": (lambda a, b: wp.tile_astype(a / b, f64), lambda a, b: a / b),
    "tile_axpy": (after(lambda a, b: wp.tile_axpy(b[0, 0], a * b, a)), lambda a, b: a + b[0, 0] * a * b),
    "tile_sum": (lambda a, b: wp.tile_sum(a, axis=0) * wp.tile_sum(b)[0], lambda a, b: a.sum(0) * b.sum()),
    "tile_min": (lambda a, b: wp.tile_min(a), lambda a, b: a.min()),
    "tile_max": (lambda a, b: wp.tile_max(a, axis=-1), lambda a, b: a.max(-1)),
    "tile_reduce": (lambda a, b: wp.tile_reduce(lambda x, y: x + y + x * y, a, 1), lambda a, b: (a + 1).prod(1) - 1),
    "tile_dot": (lambda a, b: wp.tile_dot(a, b), lambda a, b: (a * b).sum()),
    "tile_scan_inclusive": (lambda a, b: wp.tile_scan_inclusive(a), lambda a, b: a.cumsum()),
    "tile_scan_exclusive": (lambda a, b: wp.tile_scan_exclusive(a), lambda a, b: a.cumsum() - a.ravel()),
    "tile_scan_min_inclusive": (lambda a, b: wp.tile_scan_min_inclusive(a), lambda a, b: np.fmin.accumulate(a.flat)),
    "tile_scan_max_inclusive": (lambda a, b: wp.tile_scan_max_inclusive(a), lambda a, b: np.fmax.accumulate(a.flat)),
    "tile_sort": (sort_by_second, lambda a, b: (a * b).ravel()[b.argsort(None)]),
    "tile_matmul": (after(lambda a, b: wp.tile_matmul(a, b, a, alpha=2.0, beta=-0.5)), lambda a, b: 2 * a @ b - a / 2),
    "tile_diag_add": (lambda a, b: wp.tile_diag_add(a, b[2]), lambda a, b: a + np.diag(b[2])),
    "tile_cholesky": (lambda a, b: wp.tile_cholesky(dominant(a)), lambda a, b: np.linalg.cholesky(a + 4 * np.eye(N))),
    "tile_cholesky_inplace": (cholesky_in_place, lambda a, b: np.linalg.cholesky(dominant_reference(a).T).T),
    "tile_cholesky_solve": (lambda a, b: wp.tile_cholesky_solve(dominant(b), a), cholesky_solve_reference),
    "tile_cholesky_solve_inplace": (solved_in_place(wp.tile_cholesky_solve_inplace), cholesky_solve_reference),
    "tile_lower_solve": (lambda a, b: wp.tile_lower_solve(dominant(b), a), triangular(np.tril)),
    "tile_lower_solve_inplace": (solved_in_place(wp.tile_lower_solve_inplace), triangular(np.tril)),
    "tile_upper_solve": (lambda a, b: wp.tile_upper_solve(dominant(b), a[0]), first_row_solved),
    "tile_upper_solve_inplace": (solved_in_place(wp.tile_upper_solve_inplace), triangular(np.triu)),
    "tile_lu": (lambda a, b: wp.tile_lu(a)[0], packed_lu),
    "tile_ldlt": (lambda a, b: wp.tile_ldlt(dominant(a))[0], packed_ldlt),
    "tile_fft": (transformed(wp.tile_fft), spectrum_reference(np.fft.fft)),
    "tile_ifft": (transformed(wp.tile_ifft), spectrum_reference(lambda signal: N * np.fft.ifft(signal))),
}

# These take the arrays themselves, and fill `out`.
ARRAY_CASES = {
    "tile_load": (
        lambda a, b, out: wp.tile_store(out, wp.tile_load(a, (N, N), (1, -1))),
        lambda a, b: np.pad(a[1:, :3], ((0, 1), (1, 0))),
    ),
    "tile_store": (
        lambda a, b, out: wp.tile_store(out, wp.tile_load(a, (N, N)), (-1, 1)),
        lambda a, b: np.pad(a[1:, :3], ((0, 1), (1, 0))),
    ),
    "tile_atomic_add": (lambda a, b, out: wp.tile_atomic_add(out, wp.tile_load(a, (N, N))), lambda a, b: a),
    "tile_load_indexed": (
        lambda a, b, out: wp.tile_store(out, wp.tile_load_indexed(a, order(), (N, N), axis=1)),
        lambda a, b: a[:, ORDER],
    ),
    "tile_store_indexed": (
        lambda a, b, out: wp.tile_store_indexed(out, order()[:3], wp.tile_load(a, (3, N))),
        lambda a, b: a[[0, 2, 1]],
    ),
    "tile_atomic_add_indexed": (
        lambda a, b, out: wp.tile_atomic_add_indexed(out, order(), wp.tile_load(a, (N, N))),
        lambda a, b: [a[0] + a[3], a[2], a[1]],
    ),
    "atomic_add": (lambda a, b, out: wp.atomic_add(out, 0, 0, a[1, 1]), lambda a, b: THREADS * a[1, 1]),
    "atomic_sub": (lambda a, b, out: wp.atomic_sub(out, 0, 0, a[1, 1]), lambda a, b: -THREADS * a[1, 1]),
}
# fmt: on


def rotation(q):
    """The matrix of q v q*, for a unit quaternion."""
    (x, y, z), w = q[:3], q[3]
    return (
        (2 * w * w - 1) * np.eye(3)
        + 2 * np.outer(q[:3], q[:3])
        + 2 * w * np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    )


def hamilton(p, q):
    return np.append(p[3] * q[:3] + q[3] * p[:3] + np.cross(p[:3], q[:3]), p[3] * q[3] - p[:3] @ q[:3])


def conjugate(q):
    return q * [-1, -1, -1, 1]


@wp.func
def pose(m):
    return wp.transformd(m[0, :3], wp.quatd(m[1]))


def on_entries(name, reference, arity=1):
    function = getattr(wp, name)
    return lambda a, b: function(*(a[0, 0], b[0, 0])[:arity]), lambda a, b: reference(*(a[0, 0], b[0, 0])[:arity])


def on_rows(name, reference, arity=1):
    function = getattr(wp, name)
    return lambda a, b: function(*(a[0, :3], b[0, :3])[:arity]), lambda a, b: reference(*(a[0, :3], b[0, :3])[:arity])


def on_matrix(name, reference):
    function = getattr(wp, name)
    return lambda a, b: function(a), lambda a, b: reference(a)


def about(axis, angle):
    return np.array([*np.eye(3)[axis] * np.sin(angle / 2), np.cos(angle / 2)])


def euler(angles, order=(0, 1, 2)):
    return functools.reduce(hamilton, [about(axis, angles[axis]) for axis in order[::-1]])


def unit(v):
    return v / np.linalg.norm(v)


def homogeneous(linear, position):
    return np.block([[linear, position[:, None]], [np.eye(4)[3:]]])


def slerp(a, b, t):
    angle = np.arccos(a @ b)
    return (a * np.sin((1 - t) * angle) + b * np.sin(t * angle)) / np.sin(angle)


def polar(m):
    u, sigma, vt = np.linalg.svd(m)
    u[:, -1] *= (sign := np.sign(np.linalg.det(m)) if len(m) == 3 else 1)
    return [*(u @ vt).ravel(), *sigma[:-1], sigma[-1] * sign, u[0, 0] * vt[0, 1]]


def qr(m):
    q, r = np.linalg.qr(m)
    signs = np.sign([r[0, 0], r[1, 1], r[0, 0] * r[1, 1] * np.linalg.det(q)])
    return [*(q * signs).ravel(), *(r * signs[:, None])[:2].ravel(), r[2, 2] * signs[2]]


def exponential(m):
    values, vectors = np.linalg.eigh(m + m.T)
    return vectors * np.exp(values) @ vectors.T


def closest(a, b):
    s, t = np.linalg.lstsq(np.stack([a[0, :3] + [9, 0, 0], -b[0, :3] - [0, 9, 0]], 1), [4, -4, 0] + a[1, :3])[0]
    return s, t, np.linalg.norm((a[0, :3] + [9, 0, 0]) * s - (b[0, :3] + [0, 9, 0]) * t - [4, -4, 0] - a[1, :3])


@wp.func
def closest_case(a, b):
    start, x, y = wp.vec3d(4, -4, 0) + a[1, :3], wp.vec3d(9, 0, 0), wp.vec3d(0, 9, 0)
    return wp.closest_point_edge_edge(wp.vec3d(), a[0, :3] + x, start, start + b[0, :3] + y, 1e-6)


@wp.func
def polar_of(factors):
    u, sigma, v = factors
    return wp.vector(u * wp.transpose(v), sigma, u[0, 0] * v[1, 0])


@wp.func
def qr_case(a, b):
    q, r = wp.qr3(a[:3, :3])
    return wp.vector(q, r[:2], r[2, 2])


@wp.func
def eig_case(a, b):
    q, d = wp.eig3(a[:3, :3] + wp.transpose(a[:3, :3]))
    return q * wp.diag(wp.vec3d(wp.exp(d[0]), wp.exp(d[1]), wp.exp(d[2]))) * wp.transpose(q)


@wp.func
def turn(m):
    return wp.normalize(wp.quatd(m[1]))


@wp.func
def spatial(m):
    return wp.spatial_vectord(m[2, :3], m[3, :3])


# These take two mat44d.
# fmt: off
UNARY = "sin cos tan asin acos atan sinh cosh tanh exp log log2 log10 sqrt cbrt erf erfc degrees radians"
MATRIX_CASES = {
    **{name: on_entries(name, getattr(math, name)) for name in UNARY.split()},
    **{name: on_entries(name, getattr(math, name), 2) for name in ("atan2", "pow", "copysign")},
    "add": (lambda a, b: a + b, np.add),
    "sub": (lambda a, b: a - b, np.subtract),
    "mul": (lambda a, b: wp.mul(a, b), np.matmul),
    "div": (lambda a, b: wp.div(a, b[0, 0]), lambda a, b: a / b[0, 0]),
    "neg": on_matrix("neg", np.negative),
    "mod": (lambda a, b: wp.mod(a[0, 0] * -9.0, b[0, 0]), lambda a, b: np.fmod(a[0, 0] * -9, b[0, 0])),
    "abs": (lambda a, b: wp.abs(a - b), lambda a, b: abs(a - b)),
    "min": on_rows("min", np.minimum, 2),
    "max": on_rows("max", np.max),
    "where": (lambda a, b: wp.where(a[0, 0] < b[0, 0], a, b), lambda a, b: a if a[0, 0] < b[0, 0] else b),
    "select": (lambda a, b: wp.select(a[0, 0] < b[0, 0], a, b), lambda a, b: b if a[0, 0] < b[0, 0] else a),
    "clamp": (lambda a, b: wp.clamp(a, 0.3, 0.7), lambda a, b: a.clip(0.3, 0.7)),
    "frac": (lambda a, b: wp.frac(a[0, 0] * -7.0), lambda a, b: math.modf(a[0, 0] * -7)[0]),
    "lerp": (lambda a, b: wp.lerp(a[0], a[1], b[0, 0]), lambda a, b: a[0] + (a[1] - a[0]) * b[0, 0]),
    "smoothstep": (lambda a, b: wp.smoothstep(0.0, 1.0, a[0, 0]), lambda a, b: 3 * a[0, 0] ** 2 - 2 * a[0, 0] ** 3),
    "vector": (lambda a, b: wp.vector(a[0, 1], b[2, 3]), lambda a, b: [a[0, 1], b[2, 3]]),
    "matrix": (lambda a, b: wp.matrix(a[1], shape=(2, 2)), lambda a, b: a[1]),
    "matrix_from_rows": on_rows("matrix_from_rows", lambda u, v: [u, v], 2),
    "matrix_from_cols": on_rows("matrix_from_cols", lambda u, v: np.transpose([u, v]), 2),
    "dot": on_rows("dot", np.dot, 2),
    "cross": on_rows("cross", np.cross, 2),
    "outer": on_rows("outer", np.outer, 2),
    "cw_mul": on_rows("cw_mul", np.multiply, 2),
    "cw_div": on_rows("cw_div", np.divide, 2),
    "length": on_rows("length", np.linalg.norm),
    "length_sq": on_rows("length_sq", lambda u: u @ u),
    "normalize": on_rows("normalize", lambda u: u / np.linalg.norm(u)),
    "diag": on_rows("diag", np.diag),
    "skew": on_rows("skew", lambda u: np.cross(np.eye(3), u)),
    "transpose": on_matrix("transpose", np.transpose),
    "get_diag": on_matrix("get_diag", np.diag),
    "trace": on_matrix("trace", np.trace),
    "determinant": on_matrix("determinant", np.linalg.det),
    "inverse": (lambda a, b: wp.inverse(a[:3, :3]), lambda a, b: np.linalg.inv(a[:3, :3])),
    "quat_from_axis_angle": (
        lambda a, b: wp.quat_from_axis_angle(a[0, :3], b[0, 0]),
        lambda a, b: [*a[0, :3] * np.sin(b[0, 0] / 2), np.cos(b[0, 0] / 2)],
    ),
    "quat_inverse": (lambda a, b: wp.quat_inverse(wp.quatd(a[0])), lambda a, b: conjugate(a[0])),
    "quat_rotate": (lambda a, b: wp.quat_rotate(wp.quatd(a[0]), b[0, :3]), lambda a, b: rotation(a[0]) @ b[0, :3]),
    "quat_rotate_inv": (
        lambda a, b: wp.quat_rotate_inv(wp.quatd(a[0]), b[0, :3]),
        lambda a, b: b[0, :3] @ rotation(a[0]),
    ),
    "quat_to_matrix": (lambda a, b: wp.quat_to_matrix(wp.quatd(a[0])), lambda a, b: rotation(a[0])),
    "transform_get_translation": (lambda a, b: wp.transform_get_translation(pose(a)), lambda a, b: a[0, :3]),
    "transform_get_rotation": (lambda a, b: wp.transform_get_rotation(pose(a)), lambda a, b: a[1]),
    "transform_vector": (lambda a, b: wp.transform_vector(pose(a), b[0, :3]), lambda a, b: rotation(a[1]) @ b[0, :3]),
    "transform_point": (
        lambda a, b: wp.transform_point(pose(a), b[0, :3]),
        lambda a, b: rotation(a[1]) @ b[0, :3] + a[0, :3],
    ),
    "transform_multiply": (
        lambda a, b: wp.transform_multiply(pose(a), pose(b)),
        lambda a, b: [*rotation(a[1]) @ b[0, :3] + a[0, :3], *hamilton(a[1], b[1])],
    ),
    "transform_inverse": (
        lambda a, b: wp.transform_inverse(pose(a)),
        lambda a, b: [*-a[0, :3] @ rotation(a[1]), *conjugate(a[1])],
    ),
    "erfinv": (lambda a, b: wp.erfinv(wp.erf(a[0, 0] * -3.0)), lambda a, b: a[0, 0] * -3),
    "erfcinv": (lambda a, b: wp.erfcinv(wp.erfc(a[0, 0] * 20.0)), lambda a, b: a[0, 0] * 20),
    "pos": on_matrix("pos", np.positive),
    "div_approx": (lambda a, b: wp.div_approx(a, b[0, 0]), lambda a, b: a / b[0, 0]),
    "cast": (lambda a, b: wp.cast(a[1], wp.quatd), lambda a, b: a[1]),
    "norm_l1": (lambda a, b: wp.norm_l1(a[0] - b[0]), lambda a, b: abs(a[0] - b[0]).sum()),
    "norm_huber": (
        lambda a, b: wp.vec2d(wp.norm_huber(a[0], 9.0), wp.norm_huber(b[0], 0.1)),
        lambda a, b: [a[0] @ a[0] / 2, 0.1 * np.linalg.norm(b[0]) - 0.005],
    ),
    "norm_pseudo_huber": on_rows("norm_pseudo_huber", lambda u: np.sqrt(1 + u @ u)),
    "smooth_normalize": on_rows("smooth_normalize", lambda u: u / np.sqrt(1 + u @ u)),
    "svd2": (lambda a, b: polar_of(wp.svd2(a[:2, :2] - b[:2, :2])), lambda a, b: polar((a - b)[:2, :2])),
    "svd3": (lambda a, b: polar_of(wp.svd3(a[:3, :3] - b[:3, :3])), lambda a, b: polar((a - b)[:3, :3])),
    "qr3": (lambda a, b: qr_case(a, b), lambda a, b: qr(a[:3, :3])),
    "eig3": (lambda a, b: eig_case(a, b), lambda a, b: exponential(a[:3, :3])),
    "closest_point_edge_edge": (lambda a, b: closest_case(a, b), closest),
    "quaternion": (lambda a, b: wp.quaternion(ijk=a[0, :3], real=b[0, 0]), lambda a, b: [*a[0, :3], b[0, 0]]),
    "quat_rpy": (lambda a, b: wp.quat_rpy(a[0, 0], a[0, 1], a[0, 2]), lambda a, b: euler(a[0])),
    "quat_to_rpy": (lambda a, b: wp.quat_to_rpy(-wp.quat_from_euler(a[0, :3], 0, 1, 2)), lambda a, b: a[0, :3]),
    "quat_from_euler": (lambda a, b: wp.quat_from_euler(a[0, :3], 1, 0, 2), lambda a, b: euler(a[0], (1, 0, 2))),
    "quat_to_euler": (
        lambda a, b: wp.quat_to_euler(wp.quat_from_euler(a[0, :3], 2, 1, 0), 2, 1, 0),
        lambda a, b: a[0, :3],
    ),
    "quat_from_matrix": (lambda a, b: wp.quat_from_matrix(wp.quat_to_matrix(turn(a))), lambda a, b: unit(a[1])),
    "quat_to_axis_angle": (
        lambda a, b: wp.vector(wp.quat_to_axis_angle(-turn(a))),
        lambda a, b: [*unit(a[1, :3]), 2 * np.arccos(unit(a[1])[3])],
    ),
    "quat_slerp": (
        lambda a, b: wp.vector(wp.quat_slerp(turn(a), -turn(b), a[0, 0]), wp.quat_slerp(turn(a), turn(a), 0.3)),
        lambda a, b: [*slerp(unit(a[1]), unit(b[1]), a[0, 0]), *unit(a[1])],
    ),
    "quat_between_vectors": on_rows(
        "quat_between_vectors", lambda u, v: unit(np.r_[np.cross(unit(u), unit(v)), 1 + unit(u) @ unit(v)]), 2
    ),
    "quat_twist": (lambda a, b: wp.quat_twist(wp.vec3d(0, 1, 0), turn(a)), lambda a, b: unit(a[1] * [0, 1, 0, 1])),
    "quat_twist_angle_signed": (
        lambda a, b: wp.quat_twist_angle_signed(wp.vec3d(0, -1, 0), turn(a)),
        lambda a, b: -2 * np.arctan2(a[1, 1], a[1, 3]),
    ),
    "quat_twist_angle": (
        lambda a, b: wp.quat_twist_angle(wp.vec3d(0, -1, 0), turn(a)),
        lambda a, b: 2 * np.arctan2(a[1, 1], a[1, 3]),
    ),
    "transformation": (lambda a, b: wp.transformation(a[0, :3], q=turn(b)), lambda a, b: [*a[0, :3], *unit(b[1])]),
    "transform_to_matrix": (
        lambda a, b: wp.transform_to_matrix(pose(a)),
        lambda a, b: homogeneous(rotation(a[1]), a[0, :3]),
    ),
    "transform_from_matrix": (
        lambda a, b: wp.transform_from_matrix(wp.transform_compose(a[0, :3], turn(a), wp.vec3d(1))),
        lambda a, b: [*a[0, :3], *unit(a[1])],
    ),
    "transform_compose": (
        lambda a, b: wp.transform_compose(a[0, :3], wp.quatd(a[1]), b[0, :3]),
        lambda a, b: homogeneous(rotation(a[1]) * b[0, :3], a[0, :3]),
    ),
    "transform_decompose": (
        lambda a, b: wp.vector(
            wp.transform_decompose(wp.transform_compose(a[0, :3], turn(a), wp.vec3d(-b[0, 0], b[0, 1], b[0, 2])))
        ),
        lambda a, b: [*a[0, :3], *unit(a[1]), *b[0, :3] * [-1, 1, 1]],
    ),
    "spatial_top": (lambda a, b: wp.spatial_top(spatial(a)), lambda a, b: a[2, :3]),
    "spatial_bottom": (lambda a, b: wp.spatial_bottom(spatial(a)), lambda a, b: a[3, :3]),
    "spatial_dot": (lambda a, b: wp.spatial_dot(spatial(a), spatial(b)), lambda a, b: (a * b)[2:, :3].sum()),
    "spatial_cross": (
        lambda a, b: wp.spatial_cross(spatial(a), spatial(b)),
        lambda a, b: [np.cross(a[2, :3], b[2, :3]), np.cross(a[2:, :3], b[:1:-1, :3]).sum(0)],
    ),
    "spatial_cross_dual": (
        lambda a, b: wp.spatial_cross_dual(spatial(a), spatial(b)),
        lambda a, b: [np.cross(a[2:, :3], b[2:, :3]).sum(0), np.cross(a[2, :3], b[3, :3])],
    ),
    "spatial_adjoint": (
        lambda a, b: wp.spatial_adjoint(a[:3, :3], b[:3, :3])[2:4],
        lambda a, b: [*a[2, :3], 0, 0, 0, *b[0, :3], *a[0, :3]],
    ),
    "transform_twist": (
        lambda a, b: wp.transform_twist(pose(a), spatial(b)),
        lambda a, b: [w := rotation(a[1]) @ b[2, :3], rotation(a[1]) @ b[3, :3] + np.cross(a[0, :3], w)],
    ),
    "transform_wrench": (
        lambda a, b: wp.transform_wrench(pose(a), spatial(b)),
        lambda a, b: [rotation(a[1]) @ b[2, :3] + np.cross(a[0, :3], f := rotation(a[1]) @ b[3, :3]), f],
    ),
    "velocity_at_point": (
        lambda a, b: wp.velocity_at_point(spatial(a), b[0, :3]),
        lambda a, b: a[3, :3] + np.cross(a[2, :3], b[0, :3]),
    ),
}
# fmt: on


def tile_case(case):
    def run(a: Array, b: Array, out: Array):
        result = function(wp.tile_load(a, (N, N)), wp.tile_load(b, (N, N)))
        dense = wp.tile_reshape(wp.tile_map(f64, result), -1)
        for row in range(N):
            if wp.static(row * N < len(dense)):
                wp.tile_store(out[row], dense[wp.static(row * N) : wp.static(row * N + N)])

    function = wp.func(case)
    return run


def matrix_case(case):
    def run(a: Array, b: Array, out: Array):
        _, _, lane = wp.tid()
        if lane == 0:
            components = wp.vector(function(as_matrix(a), as_matrix(b)))
            for n in range(len(components)):
                out[n // N, n % N] = components[n]

    function = wp.func(case)
    return run


@wp.func
def as_matrix(source: Array):
    return wp.mat44d([source[row, column] for row in range(N) for column in range(N)])


CASES = {
    **{name: (tile_case(case), reference) for name, (case, reference) in TILE_CASES.items()},
    **{name: (matrix_case(case), reference) for name, (case, reference) in MATRIX_CASES.items()},
    **ARRAY_CASES,
}


@functools.cache
def measure(group):
    """For each case of a group: its inputs, its value, its gradient, and that gradient by central differences."""
    names = [name for name in CASES if BUILTINS.entries[name].group == group]
    functions = [wp.func(CASES[name][0]) for name in names]
    count = len(names)

    @wp.kernel
    def run_cases(a: wp.array4d[f64], b: wp.array4d[f64], out: wp.array4d[f64]):
        sample, _ = wp.tid()
        for k in range(count):
            wp.static(functions[k])(a[sample, k], b[sample, k], out[sample, k])

    def launch(inputs, requires_grad=False):
        arrays = [wp.array(part, requires_grad=requires_grad) for part in (*inputs, np.zeros_like(inputs[0]))]
        wp.launch_tiled(run_cases, dim=(inputs.shape[1], 1), inputs=arrays, block_dim=THREADS)
        return arrays

    rng = np.random.default_rng(0)
    inputs, seeds = rng.uniform(0.1, 0.9, (2, 1, count, N, N)), rng.normal(size=(1, count, N, N))
    with wp.Tape() as tape:
        a, b, out = launch(inputs, requires_grad=True)
    tape.backward(grads={out: wp.array(seeds)})
    gradients = np.stack([a.grad.numpy()[0], b.grad.numpy()[0]], axis=1)

    nudges = STEP * np.eye(2 * N * N).reshape(-1, 2, 1, N, N).swapaxes(0, 1)
    rises = launch(inputs + nudges)[2].numpy() - launch(inputs - nudges)[2].numpy()
    differences = (rises * seeds).sum(axis=(2, 3)).T.reshape(gradients.shape) / (2 * STEP)
    return dict(
        zip(names, zip(inputs[:, 0].swapaxes(0, 1), out.numpy()[0], gradients, differences, strict=True), strict=True)
    )


def test_every_differentiable_builtin_has_a_case():
    elsewhere = {"noise", "pnoise", "curlnoise", "transform_set_translation", "transform_set_rotation"}
    assert set(CASES) == DIFFERENTIABLE - elsewhere


def test_every_builtin_is_documented():
    assert [name for name, entry in BUILTINS.entries.items() if not entry.doc] == []


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name):
    inputs, value, gradient, differences = measure(BUILTINS.entries[name].group)[name]
    expected = np.ravel(CASES[name][1](*inputs.copy()))
    np.testing.assert_allclose(value.ravel(), np.pad(expected, (0, N * N - expected.size)), rtol=1e-10, atol=1e-12)
    assert np.abs(differences).max() > 1e-3
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-7)


def test_the_host_gives_the_same_values_in_their_own_type():
    inputs = np.random.default_rng(0).uniform(0.1, 0.9, (2, N, N))
    for name, (case, reference) in MATRIX_CASES.items():
        value = case(*map(wp.mat44d, inputs))
        assert getattr(value, "_wp_scalar_type_", type(value)) is f64, name
        np.testing.assert_allclose(np.ravel(value), np.ravel(reference(*inputs)), rtol=1e-9, atol=1e-12, err_msg=name)
