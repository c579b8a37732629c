"""Functions of quaternions and rigid transforms. These also work on the host."""

from __future__ import annotations

from typing import Any

from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.builtins.vectors import expect, identity, matrix_from_cols
from tilec.warp.language.values.composites import Composite, Vector, composite_type, widened
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.rotations import Quaternion, Transform
from tilec.warp.language.values.scalars import SCALAR_TYPES, apply, scalar_dtype

GROUP = "Quaternions and transforms"


@builtin(GROUP, gradient=False)
def quat_identity(dtype: Any = float) -> Composite:
    """The rotation that does nothing."""
    return composite_type(Quaternion, (4,), scalar_dtype(dtype))(0, 0, 0, 1)


@builtin(GROUP)
@widened
def quat_from_axis_angle(axis: Any, angle: Any) -> Composite:
    """The rotation by `angle` about a unit axis."""
    half = apply("mul", angle, 0.5)
    kind = composite_type(Quaternion, (4,), expect(axis, Vector, (3,))._dtype_)
    return kind(axis * apply("sin", half), apply("cos", half))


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
    return matrix_from_cols(*(quat_rotate(quat, axis) for axis in identity(3, SCALAR_TYPES[quat._dtype_])))


@builtin(GROUP, gradient=False)
def transform_identity(dtype: Any = float) -> Composite:
    """The transform that does nothing."""
    return composite_type(Transform, (7,), scalar_dtype(dtype))(p=(0, 0, 0))


@builtin(GROUP)
def transform_get_translation(xform: Any) -> Any:
    """The translation of a transform."""
    return expect(xform, Transform).p


@builtin(GROUP)
def transform_get_rotation(xform: Any) -> Any:
    """The rotation of a transform."""
    return expect(xform, Transform).q


@builtin(GROUP)
def transform_vector(xform: Any, vec: Any) -> Any:
    """Rotate a direction by a transform."""
    return quat_rotate(transform_get_rotation(xform), vec)


@builtin(GROUP)
@widened
def transform_point(xform: Any, point: Any) -> Any:
    """Rotate and translate a point."""
    return transform_vector(xform, point) + xform.p


@builtin(GROUP)
def transform_multiply(a: Any, b: Any) -> Any:
    """The transform that applies `b`, then `a`."""
    return expect(a, Transform).times(conform(b, type(a)))


@builtin(GROUP)
def transform_inverse(xform: Any) -> Composite:
    """The transform that undoes this one."""
    rotation = quat_inverse(transform_get_rotation(xform))
    return type(expect(xform, Transform))(-quat_rotate(rotation, xform.p), rotation)
