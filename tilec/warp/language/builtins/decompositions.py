"""Decompositions of small matrices, all by rotations of pairs of columns.

Jacobi's method turns the columns of V, and with them those of B = A V, until a matrix of dot products is diagonal:

    eig3    V'B, whose diagonal is then the eigenvalues
    svd     B'B, so that B has orthogonal columns. A QR decomposition of it then gives U and the singular values.

Each turn is by the approximate angle of McAdams and others (2011), which needs no root. The iteration is not
differentiated: the gradients follow from the factors.
"""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any

from tilec.warp.language.builtins.definitions import delivered, in_dialect, with_gradient
from tilec.warp.language.builtins.operators import where
from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.builtins.vectors import (
    GROUP,
    balancing_factor,
    cw_mul,
    dot,
    epsilon,
    expect,
    get_diag,
    identity,
    inverse,
    length,
    length_sq,
    matrix_from_rows,
    norm_l1,
    of_floats,
    vector,
)
from tilec.warp.language.values.composites import Matrix, widened
from tilec.warp.language.values.elements import positions
from tilec.warp.language.values.scalars import apply, choose, reusable

MAX_SWEEPS = 16  # four or five are usual
PIVOTS = {2: [(0, 1)], 3: [(0, 1), (1, 2), (2, 0)]}

# Rows are easier to reach than columns, so `b`, `v` and `u` below are transposes.


def _turned(m: Any, p: int, q: int, cosine: Any, sine: Any) -> Any:
    rows = list(m)
    rows[p], rows[q] = rows[p] * cosine + rows[q] * sine, rows[q] * cosine - rows[p] * sine
    return matrix_from_rows(*rows)


def _sweep(b: Any, v: Any, is_svd: bool) -> tuple[Any, Any, Any]:
    """Turn each pair once, and say whether any needed it."""
    moved: Any = False
    for p, q in PIVOTS[len(b)]:
        left = b if is_svd else v
        off = reusable(dot(b[p], b[q]) if is_svd else (dot(v[p], b[q]) + dot(v[q], b[p])) * 0.5)
        gap = reusable(2 * (dot(left[p], b[p]) - dot(left[q], b[q])))
        size = length_sq(b[p]) * length_sq(b[q]) if is_svd else length_sq(b[p]) + length_sq(b[q])
        is_needed = reusable(off * off > epsilon(b) ** 2 * size)
        is_small = apply("abs", off) * (1 + math.sqrt(2)) < apply("abs", gap)
        tangent = reusable(choose(is_needed, choose(is_small, apply("div", off, gap), math.sqrt(2) - 1), 0))  # of half
        scale = reusable(1 / (1 + tangent * tangent))
        cosine, sine = reusable((1 - tangent * tangent) * scale), reusable(2 * tangent * scale)
        b, v, moved = _turned(b, p, q, cosine, sine), _turned(v, p, q, cosine, sine), apply("or", moved, is_needed)
    return b, v, moved


@in_dialect
def _jacobi(a: Any, is_svd: bool) -> tuple[Any, Any]:
    b, v = a.transposed, identity(len(a), a._wp_scalar_type_)
    for _ in range(MAX_SWEEPS):
        b, v, moved = _sweep(b, v, is_svd)
        if not moved:
            break
    return b, v


def _givens(a: Any) -> tuple[Any, Any]:
    """The transposed rotation and the triangle of a QR decomposition."""
    u, r = identity(len(a), a._wp_scalar_type_), a
    for p, q in combinations(range(len(a)), 2):
        pair = vector(r[p, p], r[q, p])
        pair = pair * balancing_factor(pair)
        size = length(pair)
        cosine, sine = where(apply("eq", size, 0), type(pair)(1, 0), pair / size)
        u, r = _turned(u, p, q, cosine, sine), _turned(r, p, q, cosine, sine)
    return u, _upper(r)


def _upper(m: Any) -> Any:
    return type(m)([m[i, j] if i <= j else 0 for i, j in positions(m._shape_)])


def _rate(turn: Any, turn_size: Any, gap: Any, gap_size: Any, rounding: float) -> Any:
    """`turn / gap`, or zero where either is only the rounding of terms of that size.

    Vectors whose values coincide are not unique, so a loss that has a gradient there does not depend on how they turn.
    """
    turn, gap = reusable(turn), reusable(gap)
    is_noise = (apply("abs", turn) <= rounding * turn_size) | (apply("abs", gap) <= rounding * gap_size)
    return choose(is_noise, 0, turn / gap)


def _eig_gradient(q: Any, d: Any, dq: Any, dd: Any) -> Any:
    turns, sizes = q.transposed * dq, [norm_l1(column * 0.25) for column in dq.transposed]

    def entry(i: int, j: int) -> Any:
        size = apply("abs", d[i]) + apply("abs", d[j])
        return _rate(0.5 * (turns[i, j] - turns[j, i]), sizes[i] + sizes[j], d[j] - d[i], size, 4 * epsilon(q))

    return q * type(q)([dd[i] if i == j else entry(i, j) for i, j in positions(q._shape_)]) * q.transposed


@widened
@with_gradient(_eig_gradient)
def _eig(a: Any) -> tuple[Any, Any]:
    scale = balancing_factor(a)
    scaled = a * scale
    b, v = _jacobi((scaled + scaled.transposed) * 0.5, False)
    return v.transposed, vector(*map(dot, v, b), dtype=a._wp_scalar_type_) / scale


def _svd_gradient(u: Any, sigma: Any, v: Any, du: Any, dsigma: Any, dv: Any) -> Any:
    du, dv, half = du * 0.25, dv * 0.25, sigma * 0.5  # so that no sum overflows
    left, right = u.transposed * du, v.transposed * dv
    sizes = [norm_l1(one) + norm_l1(other) for one, other in zip(du.transposed, dv.transposed, strict=True)]

    def entry(i: int, j: int) -> Any:
        """U and V may turn together, or against each other."""
        a, b = left[i, j] - left[j, i], right[i, j] - right[j, i]
        turn_size, size = reusable(sizes[i] + sizes[j]), reusable(apply("abs", half[i]) + apply("abs", half[j]))
        together = _rate(a + b, turn_size, half[j] - half[i], size, 4 * epsilon(u))
        return together + _rate(a - b, turn_size, half[j] + half[i], size, 4 * epsilon(u))

    return u * type(u)([dsigma[i] if i == j else entry(i, j) for i, j in positions(u._shape_)]) * v.transposed


@widened
@with_gradient(_svd_gradient)
def _svd(a: Any) -> tuple[Any, Any, Any]:
    scale = balancing_factor(a)
    b, v = _jacobi(a * scale, True)
    for p, q in combinations(range(len(a)), 2):  # a sort by quarter turns, so that V stays a rotation
        is_swapped = length_sq(b[p]) < length_sq(b[q])
        b, v = (where(is_swapped, _turned(m, p, q, 0, 1), m) for m in (b, v))
    u, r = _givens(b.transposed)
    u, sigma = u.transposed, get_diag(r) / scale
    if len(a) == 2:  # here it is U that holds a reflection
        signs = type(sigma)(1, choose(sigma[1] < 0, -1, 1))
        u, sigma = matrix_from_rows(*(cw_mul(row, signs) for row in u)), cw_mul(sigma, signs)
    return u, sigma, v.transposed


def _qr_gradient(q: Any, r: Any, dq: Any, dr: Any) -> Any:
    m = r * _upper(dr).transposed - dq.transposed * q
    mirrored = type(m)([m[max(i, j), min(i, j)] for i, j in positions(m._shape_)])
    return (dq + q * mirrored) * inverse(r).transposed


@widened
@with_gradient(_qr_gradient)
def _qr(a: Any) -> tuple[Any, Any]:
    u, r = _givens(a)
    return u.transposed, r


def _of_size(size: int, a: Any) -> Any:
    return of_floats(expect(a, Matrix, (size, size)))


@builtin(GROUP, changed=("Q", "d"))
def eig3(A: Any, Q: Any = None, d: Any = None) -> Any:
    """For a symmetric matrix, a rotation `Q` whose columns are eigenvectors, and their eigenvalues `d`, in no order."""
    return delivered(_eig(_of_size(3, A)), Q, d)


@builtin(GROUP, changed=("U", "sigma", "V"))
def svd3(A: Any, U: Any = None, sigma: Any = None, V: Any = None) -> Any:
    """`A = U * diag(sigma) * transpose(V)`, for rotations. `sigma` falls in magnitude, and its last has the sign."""
    return delivered(_svd(_of_size(3, A)), U, sigma, V)


@builtin(GROUP, changed=("U", "sigma", "V"))
def svd2(A: Any, U: Any = None, sigma: Any = None, V: Any = None) -> Any:
    """`A = U * diag(sigma) * transpose(V)`, for orthogonal matrices. `sigma` falls, and is not negative."""
    return delivered(_svd(_of_size(2, A)), U, sigma, V)


@builtin(GROUP, changed=("Q", "R"))
def qr3(A: Any, Q: Any = None, R: Any = None) -> Any:
    """`A = Q * R`, for a rotation and an upper triangle. Only a matrix of full rank has a gradient."""
    return delivered(_qr(_of_size(3, A)), Q, R)
