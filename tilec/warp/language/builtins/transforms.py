"""Rigid transforms, their 4x4 matrices, and the spatial vectors that they move: an angular part, then a linear one."""

from __future__ import annotations

from typing import Any

from tilec.warp.language.builtins.definitions import store
from tilec.warp.language.builtins.operators import where
from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.builtins.rotations import (
    GROUP,
    float_type_for,
    quat_from_matrix,
    quat_inverse,
    quat_rotate,
    quat_to_matrix,
)
from tilec.warp.language.builtins.vectors import (
    alike,
    cross,
    determinant,
    diag,
    dot,
    expect,
    length,
    matrix,
    matrix_from_cols,
    normalize,
    vector,
)
from tilec.warp.language.values.composites import Composite, Matrix, Vector, widened
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.rotations import Transform, transform_type
from tilec.warp.language.values.scalars import apply, choose

SPATIAL = "Spatial vectors"


@builtin(GROUP)
def transformation(*values: Any, dtype: Any = None, **named: Any) -> Any:
    """A transform of a translation `p` and a rotation `q`, or of seven components."""
    if len(values) == 1 and isinstance(values[0], type):
        return transform_type(*values)
    return transform_type(float_type_for([*values, *named.values()], dtype))(*values, **named)


@builtin(GROUP, gradient=False)
def transform_expand(t: Any) -> Composite:
    """The transform of float32 with these seven components."""
    return transform_type(float)(*t)


@builtin(GROUP, gradient=False)
def transform_identity(dtype: Any = float) -> Composite:
    """The transform that does nothing."""
    return transform_type(dtype)(p=(0, 0, 0))


@builtin(GROUP)
def transform_get_translation(xform: Any) -> Any:
    """The translation of a transform."""
    return expect(xform, Transform).p


@builtin(GROUP)
def transform_get_rotation(xform: Any) -> Any:
    """The rotation of a transform."""
    return expect(xform, Transform).q


def _set_part(xform: Any, name: str, value: Any) -> None:
    if isinstance(xform, Place):
        return xform.attribute(name).write(value)
    parts = {"p": expect(xform, Transform).p, "q": xform.q}
    store([xform], [type(xform)(**parts | {name: conform(value, type(parts[name]))})])


@builtin(GROUP, changed=("xform",))
def transform_set_translation(xform: Any, p: Any) -> None:
    """`xform.p = p`."""
    _set_part(xform, "p", p)


@builtin(GROUP, changed=("xform",))
def transform_set_rotation(xform: Any, q: Any) -> None:
    """`xform.q = q`."""
    _set_part(xform, "q", q)


def _given(*spellings: Any) -> Any:
    """An argument that has one name for a transform, and another for a matrix."""
    return next((value for value in spellings if value is not None), None)


@builtin(GROUP)
def transform_vector(xform: Any = None, vec: Any = None, *, mat: Any = None) -> Any:
    """Rotate a direction by a transform, or multiply it by the upper left of a 4x4 matrix."""
    if isinstance(xform := _given(xform, mat), Matrix):
        return expect(xform, Matrix, (4, 4))[:3, :3] * expect(vec, Vector, (3,))
    return quat_rotate(transform_get_rotation(xform), vec)


@builtin(GROUP)
@widened
def transform_point(xform: Any = None, point: Any = None, *, mat: Any = None) -> Any:
    """Rotate and translate a point, by a transform or a 4x4 matrix."""
    xform = _given(xform, mat)
    return transform_vector(xform, point) + (xform[:3, 3] if isinstance(xform, Matrix) else xform.p)


@builtin(GROUP)
def transform_multiply(a: Any, b: Any) -> Any:
    """The transform that applies `b`, then `a`."""
    return expect(a, Transform).times(conform(b, type(a)))


@builtin(GROUP)
def transform_inverse(xform: Any) -> Composite:
    """The transform that undoes this one."""
    rotation = quat_inverse(transform_get_rotation(xform))
    return type(expect(xform, Transform))(-quat_rotate(rotation, xform.p), rotation)


def _homogeneous(linear: Any, position: Any) -> Any:
    rows = [(row, shift) for row, shift in zip(linear, conform(position, type(linear[0])), strict=True)]
    return matrix(rows, (0, 0, 0, 1), shape=(4, 4), dtype=linear._wp_scalar_type_)


@builtin(GROUP)
def transform_to_matrix(xform: Any) -> Any:
    """The 4x4 matrix of a transform."""
    return _homogeneous(quat_to_matrix(transform_get_rotation(xform)), xform.p)


@builtin(GROUP)
def transform_from_matrix(mat: Any) -> Any:
    """The transform of a rigid 4x4 matrix."""
    return transformation(expect(mat, Matrix, (4, 4))[:3, 3], quat_from_matrix(mat))


@builtin(GROUP)
@widened
def transform_compose(position: Any, rotation: Any, scale: Any) -> Any:
    """The 4x4 matrix that scales, then rotates, then translates."""
    return _homogeneous(quat_to_matrix(rotation) * diag(scale), position)


@builtin(GROUP)
@widened
def transform_decompose(m: Any) -> tuple[Any, Any, Any]:
    """The position, rotation and scale for `transform_compose`. A reflection has a negative first scale."""
    x, y, z = expect(m, Matrix, (4, 4))[:3, :3].transposed
    sign = choose(determinant(matrix_from_cols(*map(normalize, (x, y, z)))) < 0, -1, 1)
    scale = vector(apply("mul", length(x), sign), length(y), length(z), dtype=m._wp_scalar_type_)
    units = [normalize(x) * sign, normalize(y), normalize(z)]
    axes = [where(apply("eq", scale[n], 0), cross(units[n - 2], units[n - 1]), units[n]) for n in range(3)]
    return m[:3, 3], quat_from_matrix(matrix_from_cols(*axes)), scale


@builtin(SPATIAL)
def spatial_top(svec: Any) -> Any:
    """The angular part."""
    return expect(svec, Vector, (6,))[:3]


@builtin(SPATIAL)
def spatial_bottom(svec: Any) -> Any:
    """The linear part."""
    return expect(svec, Vector, (6,))[3:]


def _halves(svec: Any) -> tuple[Any, Any]:
    return spatial_top(svec), spatial_bottom(svec)


@builtin(SPATIAL)
def spatial_dot(a: Any, b: Any) -> Any:
    """The dot product: for a wrench and a twist, their power."""
    return dot(expect(a, Vector, (6,)), b)


@builtin(SPATIAL)
@widened
def spatial_cross(a: Any, b: Any) -> Any:
    """The cross product of two twists."""
    (w, v), (spin, velocity) = _halves(a), _halves(b)
    return type(a)(cross(w, spin), cross(v, spin) + cross(w, velocity))


@builtin(SPATIAL)
@widened
def spatial_cross_dual(a: Any, b: Any) -> Any:
    """The cross product of a twist and a wrench."""
    (w, v), (torque, force) = _halves(a), _halves(b)
    return type(a)(cross(w, torque) + cross(v, force), cross(w, force))


@builtin(SPATIAL)
def spatial_adjoint(r: Any, s: Any) -> Any:
    """The 6x6 matrix `[[r, 0], [s, r]]`, of 3x3 blocks."""
    alike(expect(r, Matrix, (3, 3)), s)
    rows = [*((row, (0, 0, 0)) for row in r), *zip(s, r, strict=True)]
    return matrix(rows, shape=(6, 6), dtype=r._wp_scalar_type_)


@builtin(SPATIAL)
@widened
def transform_twist(t: Any, x: Any) -> Any:
    """A twist, in the frame that `t` leads to."""
    w, v = (transform_vector(expect(t, Transform), half) for half in _halves(x))
    return type(x)(w, v + cross(t.p, w))


@builtin(SPATIAL)
@widened
def transform_wrench(t: Any, x: Any) -> Any:
    """A wrench, in the frame that `t` leads to."""
    torque, force = (transform_vector(expect(t, Transform), half) for half in _halves(x))
    return type(x)(torque + cross(t.p, force), force)


@builtin(SPATIAL)
@widened
def velocity_at_point(qd: Any, r: Any) -> Any:
    """The velocity of the point at `r` from the origin of the twist `qd`."""
    return spatial_bottom(qd) + cross(spatial_top(qd), r)
