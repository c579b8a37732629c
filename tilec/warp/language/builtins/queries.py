"""Questions about segments, triangles and sorted arrays."""

from __future__ import annotations

from typing import Any

from tilec.warp.language.builtins.definitions import in_dialect
from tilec.warp.language.builtins.maths import clamp, maximum, minimum
from tilec.warp.language.builtins.operators import where
from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.builtins.vectors import cross, dot, expect, identity, length, length_sq, matrix_from_rows
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.composites import Vector
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.scalars import describe, int32

GROUP = "Queries"


@builtin(GROUP)
@in_dialect
def closest_point_edge_edge(p1: Any, q1: Any, p2: Any, q2: Any, epsilon: Any) -> Any:
    """How far along each segment they come closest, and their distance. One of square length `epsilon` is a point."""
    first, second, apart = expect(q1, Vector, (3,)) - p1, q2 - p2, p1 - p2
    a, b, c = length_sq(first), dot(first, second), length_sq(second)
    along_first, along_second = dot(first, apart), dot(second, apart)
    s = t = p1._wp_scalar_type_(0)
    has_first, has_second = a > max(epsilon, 0.0), c > max(epsilon, 0.0)
    normal = cross(first, second)
    if has_first and has_second and length_sq(normal) > 0:  # where their lines come closest
        s = clamp(dot(cross(second, apart), normal) / length_sq(normal), 0.0, 1.0)
    if has_second:
        t = clamp((b * s + along_second) / c, 0.0, 1.0)
    if has_first:  # this changes `s` only if `t` was clamped
        s = clamp((b * t - along_first) / a, 0.0, 1.0)
    return type(p1)(s, t, length(apart + first * s - second * t))


def _edges_and_normal(corners: Any) -> Any:
    a, b, c = corners
    return matrix_from_rows(b - a, c - b, a - c, cross(b - a, c - a))


def _longest(a: Any, b: Any) -> Any:
    return where(length_sq(a) > length_sq(b), a, b)


def _separates(axis: Any, first: Any, second: Any) -> Any:
    one, other = first * axis, second * axis
    return (maximum(one) < minimum(other)) | (maximum(other) < minimum(one))


@builtin(GROUP, gradient=False)
@in_dialect
def intersect_tri_tri(v0: Any, v1: Any, v2: Any, u0: Any, u1: Any, u2: Any) -> Any:
    """1 if two triangles touch or overlap, even in one plane, and otherwise 0."""
    # They are apart if their shadows on some axis are: a normal, or the cross product of an edge or normal of each.
    first = matrix_from_rows(expect(v0, Vector, (3,)) - v0, v1 - v0, v2 - v0)
    second = matrix_from_rows(u0 - v0, u1 - v0, u2 - v0)
    own, other = _edges_and_normal(first), _edges_and_normal(second)
    if _separates(own[3], first, second) or _separates(other[3], first, second):
        return 0
    for axis in identity(3, v0._wp_scalar_type_):
        if _separates(axis, first, second):
            return 0
    normal = _longest(own[3], other[3])  # either triangle may have no area
    if length_sq(normal) == 0:  # both are segments or points, so take a plane that holds them
        one, two = _longest(own[0], own[1]), _longest(other[0], other[1])
        normal = _longest(cross(one, two), _longest(cross(one, second[0]), cross(two, second[0])))
    for n in range(len(own) * len(other)):
        i, j = n // 4, n % 4
        if _separates(cross(where(i == 3, normal, own[i]), where(j == 3, normal, other[j])), first, second):
            return 0
    return 1


@in_dialect
def _bisect(arr: Any, begin: Any, end: Any, value: Any) -> Any:
    low, high = begin, end - 1
    while low < high:
        middle = low + (high - low) // 2
        if arr[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@builtin(GROUP, gradient=False)
def lower_bound(arr: Any, arr_begin: Any = None, arr_end: Any = None, value: Any = None) -> Any:
    """In a sorted array, or a range of one, the index of the first element not below a value, or else of the last."""
    if not isinstance(arr, Array) or arr.ndim != 1:
        raise TypeError(f"lower_bound() searches an array of one dimension, in a kernel, and not {describe(arr)}")
    if arr_end is None:
        arr_begin, arr_end, value = 0, arr.shape[0], arr_begin if value is None else value
    return _bisect(arr, conform(arr_begin, int32), conform(arr_end, int32), conform(value, arr.dtype))
