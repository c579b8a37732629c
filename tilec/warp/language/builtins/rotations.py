"""Functions of quaternions, which hold (x, y, z, w)."""

from __future__ import annotations

import math
from typing import Any

from tilec.warp.language.builtins.definitions import delivered, in_dialect
from tilec.warp.language.builtins.operators import where
from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.builtins.vectors import (
    alike,
    argmax,
    cross,
    dot,
    epsilon,
    expect,
    identity,
    length,
    length_sq,
    matrix_from_cols,
    normalize,
    scalar_type_for,
    vector,
)
from tilec.warp.language.values.composites import Composite, Matrix, Vector, widened
from tilec.warp.language.values.rotations import Quaternion, quaternion_type
from tilec.warp.language.values.scalars import apply, choose, reusable

GROUP = "Quaternions and transforms"


def float_type_for(values: Any, dtype: Any = None) -> Any:
    """Whole literals alone make a rotation of float32."""
    kind = scalar_type_for(values, dtype)
    return kind if dtype is not None or kind._dtype_.is_float else float


@builtin(GROUP)
def quaternion(*values: Any, dtype: Any = None, **named: Any) -> Any:
    """A quaternion of four components, of a vector `ijk` and a `real` part, or of another's components."""
    if len(values) == 1 and isinstance(values[0], type):
        return quaternion_type(*values)
    values += tuple(named.pop(name) for name in ("quat", "ijk", "real") if name in named)
    return quaternion_type(float_type_for([*values, *named.values()], dtype))(*values, **named)


@builtin(GROUP, gradient=False)
def quat_identity(dtype: Any = float) -> Composite:
    """The rotation that does nothing."""
    return quaternion_type(dtype)(0, 0, 0, 1)


@builtin(GROUP)
@widened
def quat_from_axis_angle(axis: Any, angle: Any) -> Composite:
    """The rotation by `angle` about a unit axis."""
    half = apply("mul", angle, 0.5)
    kind = quaternion_type(expect(axis, Vector, (3,))._wp_scalar_type_)
    return kind(axis * apply("sin", half), apply("cos", half))


def _shorter(quat: Any) -> Any:
    """Of the two quaternions for a rotation, the one that turns by at most pi."""
    return expect(quat, Quaternion) * choose(quat.w < 0, -1, 1)


@widened
def _axis_and_angle(quat: Any) -> tuple[Any, Any]:
    quat = _shorter(quat)
    return normalize(quat[:3]), reusable(2 * apply("atan2", length(quat[:3]), apply("abs", quat.w)))


@builtin(GROUP, changed=("axis", "angle"))
def quat_to_axis_angle(quat: Any, axis: Any = None, angle: Any = None) -> Any:
    """A rotation's unit axis, and its angle in [0, pi]. The axis of no rotation is zero."""
    return delivered(_axis_and_angle(quat), axis, angle)


@builtin(GROUP)
def quat_inverse(quat: Any) -> Composite:
    """The conjugate, which undoes a unit quaternion."""
    return type(expect(quat, Quaternion))(-quat[:3], quat.w)


@builtin(GROUP)
def quat_rotate(quat: Any, vec: Any) -> Any:
    """Rotate a vector."""
    return expect(quat, Quaternion).rotate(expect(vec, Vector, (3,)))


@builtin(GROUP)
def quat_rotate_inv(quat: Any, vec: Any) -> Any:
    """Rotate a vector the other way."""
    return quat_rotate(quat_inverse(quat), vec)


@builtin(GROUP)
def quat_to_matrix(quat: Any) -> Composite:
    """The 3x3 matrix of a rotation."""
    axes = identity(3, expect(quat, Quaternion)._wp_scalar_type_)
    return matrix_from_cols(*(quat_rotate(quat, axis) for axis in axes))


@builtin(GROUP)
@widened
def quat_from_matrix(mat: Any) -> Any:
    """The rotation of an orthonormal 3x3 matrix, or of the upper left of a 4x4."""
    block = mat[:3, :3] if expect(mat, Matrix)._shape_ == (4, 4) else expect(mat, Matrix, (3, 3))
    xx, xy, xz, yx, yy, yz, zx, zy, zz = block.scalars()
    # Each is the quaternion times one of its components. Shepperd's method takes one whose factor is large.
    kind = quaternion_type(mat._wp_scalar_type_)
    by_x = kind(1 + xx - yy - zz, xy + yx, xz + zx, zy - yz)
    by_y = kind(xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx)
    by_z = kind(xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy)
    by_w = kind(zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz)
    by_axis = where(zz > apply("max", xx, yy), by_z, where(yy > xx, by_y, by_x))
    return normalize(where(xx + yy + zz >= 0, by_w, by_axis))


@builtin(GROUP)
@widened
@in_dialect
def quat_slerp(a: Any, b: Any, t: Any) -> Any:
    """The rotation a fraction `t` of the shorter way from `a` to `b`."""
    turn = normalize(_shorter(quat_inverse(a) * expect(b, Quaternion)))
    sine = length(turn[:3])
    angle = t * apply("atan2", sine, turn.w)
    axis = turn[:3] * t  # the limit where `a` meets `b`, which has the right slope there
    if sine > epsilon(a):
        axis = turn[:3] * (apply("sin", angle) / sine)
    return a * quaternion(axis, apply("cos", angle))


@builtin(GROUP)
@widened
@in_dialect
def quat_between_vectors(a: Any, b: Any) -> Any:
    """The least rotation that turns the direction of `a` into that of `b`."""
    start = normalize(expect(a, Vector, (3,)))
    halfway = start + normalize(alike(a, b)[1])  # its products keep their digits as the two become opposite
    turn = quaternion(cross(start, halfway), 0.5 * length_sq(halfway))
    if length(halfway) < 8 * epsilon(a) and dot(a, b) < 0:
        least = identity(3, a._wp_scalar_type_)[argmax(-start.map(_magnitude))]
        turn = type(turn)(cross(start, least), 0)
    return normalize(turn)


def _magnitude(x: Any) -> Any:
    return apply("abs", x)


@builtin(GROUP)
@widened
def quat_from_euler(e: Any, i: Any, j: Any, k: Any) -> Any:
    """The rotations about the fixed axes `i`, `j` and then `k`, where `e[n]` is the angle about axis `n`."""
    axes = identity(3, expect(e, Vector, (3,))._wp_scalar_type_)
    first, second, third = (quat_from_axis_angle(axes[n], e[n]) for n in (i, j, k))
    return third * second * first


@builtin(GROUP)
@widened
def quat_rpy(roll: Any, pitch: Any, yaw: Any) -> Any:
    """The rotations about the fixed axes x, y and then z."""
    kind = float_type_for((roll, pitch, yaw))
    halves = vector(roll, pitch, yaw, dtype=kind) * 0.5
    (sr, sp, sy), (cr, cp, cy) = ([reusable(apply(name, half)) for half in halves.scalars()] for name in ("sin", "cos"))
    x, y = cy * sr * cp - sy * cr * sp, cy * cr * sp + sy * sr * cp
    return quaternion_type(kind)(x, y, sy * cr * cp - cy * sr * sp, cy * cr * cp + sy * sr * sp)


@builtin(GROUP)
@widened
@in_dialect
def quat_to_euler(q: Any, i: Any, j: Any, k: Any) -> Any:
    """The angles for `quat_from_euler`. If `k` is `i`, the third is in the place of the axis that is left out."""
    # Bernardes and Viollet (2022): two pairs of components point along the half sum and half difference of the angles.
    last = 3 - i - j
    parity = expect(q, Quaternion)._wp_scalar_type_((i - j) * (j - last) * (last - i) // 2)
    w, x, y, z = q.w, q[i], q[j], q[last] * parity
    total = where(i == k, vector(w, x), vector(w - y, x + z))
    difference = where(i == k, vector(y, z), vector(y + w, z - x))
    near, far = length(total), length(difference)

    plus, minus = apply("atan2", total[1], total[0]), apply("atan2", difference[1], difference[0])
    if far <= 8 * epsilon(q) * near:  # gimbal lock: all of the turn goes to the third angle
        minus = plus
    elif near <= 8 * epsilon(q) * far:
        plus = minus
    angles = vector(length=3, dtype=q._wp_scalar_type_)
    angles[i] = plus - minus
    angles[j] = 2 * apply("atan2", far, near) if i == k else apply("atan2", 2 * (w * y - x * z), near * far)
    angles[last] = plus + minus if i == k else (plus + minus) * parity
    return angles


@builtin(GROUP)
@widened
def quat_to_rpy(q: Any) -> Any:
    """The roll, pitch and yaw for `quat_rpy`, each within pi of zero."""
    angles = quat_to_euler(q, 0, 1, 2)
    return angles - angles.map(lambda angle: math.tau * apply("rint", angle / math.tau))


@builtin(GROUP)
@widened
def quat_twist(axis: Any, q: Any) -> Any:
    """The part of a rotation that is about a unit axis."""
    return normalize(type(expect(q, Quaternion))(axis * dot(axis, q[:3]), q.w))


@builtin(GROUP)
@widened
def quat_twist_angle_signed(axis: Any, q: Any) -> Any:
    """The angle of `quat_twist`, by the right-hand rule."""
    return 2 * apply("atan2", dot(axis, expect(q, Quaternion)[:3]), q.w)


@builtin(GROUP)
def quat_twist_angle(axis: Any, q: Any) -> Any:
    """The magnitude of the angle of `quat_twist`."""
    return apply("abs", quat_twist_angle_signed(axis, q))
