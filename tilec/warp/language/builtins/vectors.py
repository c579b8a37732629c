"""The named element types, and functions of vectors and matrices. These also work on the host."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from tilec import ir
from tilec.warp.language.builtins.registry import BUILTINS, builtin
from tilec.warp.language.values.composites import (
    SUFFIXES,
    Composite,
    Matrix,
    Vector,
    composite_type,
    cross_product,
    dtype_of,
    flattened,
    inner_product,
    matrix_type,
    vector_type,
    widened,
)
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.elements import positions
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.rotations import Quaternion, Transform
from tilec.warp.language.values.scalars import (
    SCALAR_TYPES,
    apply,
    choose,
    common_dtype,
    describe,
    folded,
    known_integer,
    lifted,
    reusable,
    uint32,
)
from tilec.warp.language.values.trace import is_tracing
from tilec.warp.language.values.trace import trace as kernel

GROUP = "Vectors and matrices"
# A sum of products loses nothing between the first number and its reciprocal. The second scales a vector to suit.
SAFE_RANGES = {ir.f32: (2.0**112, 2.0**72), ir.f64: (2.0**960, 2.0**600)}
C = TypeVar("C", bound=Composite)


def _register_types() -> None:
    for scalar in SCALAR_TYPES.values():
        BUILTINS.add(scalar.__name__, scalar, "Types", "A scalar type. Calling it is a cast.")
    floats = (ir.f16, ir.f32, ir.f64)
    families: list[tuple[str, Any, tuple[int, ...], Sequence[ir.DType]]] = [
        *((f"vec{n}", Vector, (n,), list(SUFFIXES)) for n in (2, 3, 4)),
        *((f"mat{n}{n}", Matrix, (n, n), list(SUFFIXES)) for n in (2, 3, 4)),
        ("quat", Quaternion, (4,), floats),
        ("transform", Transform, (7,), floats),
        ("spatial_vector", Vector, (6,), floats),
        ("spatial_matrix", Matrix, (6, 6), floats),
    ]
    for name, family, shape, dtypes in families:
        doc = f"A {family.__name__.lower()} of float32. With a suffix, of: "
        doc += ", ".join(f"`{SUFFIXES[dtype]}` {dtype.name}" for dtype in dtypes) + "."
        BUILTINS.add(name, composite_type(family, shape, ir.f32), "Types", doc)
        SUFFIXED_TYPES.update({name + SUFFIXES[dtype]: composite_type(family, shape, dtype) for dtype in dtypes})


SUFFIXED_TYPES: dict[str, type[Composite]] = {}
_register_types()


def expect(value: Any, family: type[C], shape: tuple[int, ...] | None = None) -> C:
    if not isinstance(value, family) or shape not in (None, value._shape_):
        wanted = "vector or matrix" if family is Composite else family.__name__.lower()
        raise TypeError(f"expected a {wanted}{f' of shape {shape}' if shape else ''}, but got {describe(value)}")
    return value


def of_floats(value: Any) -> Composite:
    if not (composite := expect(value, Composite))._dtype_.is_float:
        raise TypeError(f"a {describe(value)} could not hold the result, so convert it to floats first")
    return composite


def epsilon(like: Composite) -> float:
    """The distance from 1 to the next float of the type that it is computed in."""
    return 2.0**-52 if like._dtype_ is ir.f64 else 2.0**-23


def _is_in_range(size: ir.Expr) -> ir.Expr:
    limit, _ = SAFE_RANGES[size.dtype]
    return ir.all_of([size > 1 / limit, size < limit])


def alike(a: Any, b: Any) -> tuple[Composite, Composite]:
    return expect(a, Composite), conform(b, type(a))


def _spells_type(arguments: Sequence[Any]) -> bool:
    """As `vector(3, float)` does, even in a kernel."""
    return len(arguments) == 2 and isinstance(arguments[1], type)


def _host_dtypes(values: Sequence[Any]) -> Iterator[ir.DType]:
    for value in values:
        yield from _host_dtypes(value) if isinstance(value, tuple | list) else filter(None, [dtype_of(value)])


def scalar_type_for(values: Sequence[Any], dtype: Any = None) -> Any:
    """That of a composite made from these values, unless `dtype` is given."""
    if dtype is not None:
        return dtype
    if not is_tracing() and (typed := next(_host_dtypes(values), None)):
        return SCALAR_TYPES[typed]
    return SCALAR_TYPES[common_dtype("a constructor", tuple(map(lifted, flattened(values))) or (0.0,))]


def _total(terms: Sequence[Any]) -> Any:
    return folded(functools.partial(apply, "add"), terms)


BUILTINS.add("vec", vector_type, "Types", "The type of a vector with this `length` and `dtype`.")
BUILTINS.add("mat", matrix_type, "Types", "The type of a matrix with this `shape` and `dtype`.")


@builtin(GROUP)
def vector(*values: Any, length: Any = None, dtype: Any = None) -> Any:
    """A vector of these components, or `length` copies of one."""
    if _spells_type(values):
        return vector_type(*values)
    count = len(list(flattened(values))) if length is None and values else length
    return vector_type(count, scalar_type_for(values, dtype))(*values)


@builtin(GROUP)
def matrix(*values: Any, shape: Any = None, dtype: Any = None) -> Any:
    """A matrix of these entries, row by row, or of copies of one."""
    if _spells_type(values):
        return matrix_type(*values)
    if shape is None and not (len(values) == 1 and isinstance(values[0], Matrix)):
        raise TypeError("matrix() needs a `shape`")
    return matrix_type(shape or values[0]._shape_, scalar_type_for(values, dtype))(*values)


@builtin(GROUP)
def matrix_from_rows(*rows: Any) -> Composite:
    """The matrix with these vectors as its rows."""
    shape = (len(rows), len(expect(rows[0], Vector)))
    return composite_type(Matrix, shape, rows[0]._dtype_)([conform(row, type(rows[0])) for row in rows])


@builtin(GROUP)
def matrix_from_cols(*columns: Any) -> Composite:
    """The matrix with these vectors as its columns."""
    return transpose(matrix_from_rows(*columns))


@builtin(GROUP, gradient=False)
def identity(n: Any, dtype: Any) -> Composite:
    """The identity matrix of size `n`."""
    size = known_integer(n, "the size of a matrix")
    return matrix_type((size, size), dtype)([int(row == column) for row, column in positions((size, size))])


@builtin(GROUP, "ddot")
def dot(a: Any, b: Any) -> Any:
    """The sum of the products of matching components."""
    return inner_product(*alike(a, b))


@builtin(GROUP)
def cross(a: Any, b: Any) -> Composite:
    """The cross product of two 3-vectors."""
    return cross_product(*alike(expect(a, Vector, (3,)), b))


@builtin(GROUP)
def outer(a: Any, b: Any) -> Composite:
    """The matrix of all products of a component of `a` and one of `b`."""
    return matrix_from_rows(*(expect(b, Vector) * component for component in expect(a, Vector).scalars()))


@builtin(GROUP)
def length_sq(a: Any) -> Any:
    """The square of the Euclidean length."""
    return dot(a, a)


@builtin(GROUP, "norm_l2")
@widened
def length(a: Any) -> Any:
    """The Euclidean length, even where its square is out of range. Its gradient at zero is zero."""
    if not is_tracing():
        return math.hypot(*expect(a, Composite).scalars())
    square = length_sq(a)
    # Only the rare vector whose square is out of range evaluates `rescued`. Scaling by a power of two is exact.
    _, factor = SAFE_RANGES[of_floats(a)._dtype_]
    scale = ir.select(square > 1, ir.const(1 / factor, a._dtype_), factor)
    scaled = _total([(component * scale) * (component * scale) for component in a.scalars()] or [square])
    rescued = choose(apply("eq", scaled, 0), 0, apply("sqrt", scaled) / scale)
    return reusable(choose(_is_in_range(square), apply("sqrt", square), rescued))


@builtin(GROUP)
@widened
def normalize(a: Any) -> Composite:
    """`a` over its length. A zero vector stays zero, and a zero quaternion becomes the identity."""
    size = length(of_floats(a))
    is_zero = apply("eq", size, 0)
    fallback = type(a)(w=1) if isinstance(a, Quaternion) else type(a)(0)
    result: Composite = fallback.map(functools.partial(choose, is_zero), a / choose(is_zero, 1, size))
    return result


@builtin(GROUP)
@widened
def norm_l1(v: Any) -> Any:
    """The sum of the magnitudes of the components."""
    return _total([apply("abs", component) for component in expect(v, Composite).scalars()])


@builtin(GROUP)
@widened
def norm_huber(v: Any, delta: Any = 1.0) -> Any:
    """Half the square of the length up to `delta`, and a straight line from there."""
    size = length(v)
    beyond = apply("mul", delta, apply("sub", size, apply("mul", delta, 0.5)))
    return choose(apply("le", size, delta), 0.5 * length_sq(v), beyond)


@builtin(GROUP)
@widened
def norm_pseudo_huber(v: Any, delta: Any = 1.0) -> Any:
    """`sqrt(delta ** 2 + length_sq(v))`."""
    return length(vector(v, delta, dtype=of_floats(v)._wp_scalar_type_))


@builtin(GROUP)
@widened
def smooth_normalize(v: Any, delta: Any = 1.0) -> Any:
    """`v` over its pseudo-Huber norm."""
    return v / norm_pseudo_huber(v, delta)


def _position_of(extreme: str, a: Any) -> Any:
    components = expect(a, Vector).scalars()
    best = reusable(folded(functools.partial(apply, extreme), components))

    def earlier(position: Any, index: int) -> Any:
        return choose(apply("eq", components[index], best), uint32(index), position)

    return reusable(uint32(folded(earlier, [0, *reversed(range(len(components)))])))


@builtin(GROUP, gradient=False)
def argmin(a: Any) -> Any:
    """The index of the first least component, as a uint32. NaN is ignored."""
    return _position_of("min", a)


@builtin(GROUP, gradient=False)
def argmax(a: Any) -> Any:
    """The index of the first greatest component, as a uint32. NaN is ignored."""
    return _position_of("max", a)


@builtin(GROUP)
def cw_mul(a: Any, b: Any) -> Composite:
    """Multiply component by component."""
    left, right = alike(a, b)
    return left.map(functools.partial(apply, "mul"), right)


@builtin(GROUP)
def cw_div(a: Any, b: Any) -> Composite:
    """Divide component by component."""
    left, right = alike(a, b)
    return left.map(functools.partial(apply, "div"), right)


@builtin(GROUP)
def transpose(a: Any) -> Composite:
    """The transpose of a matrix."""
    return expect(a, Matrix).transposed


@builtin(GROUP)
def diag(vec: Any) -> Composite:
    """The matrix with this diagonal."""
    shape = (len(expect(vec, Vector)),) * 2
    return type(vec).piece_type(shape)([vec[i] if i == j else 0 for i, j in positions(shape)])  # type: ignore[no-any-return]


@builtin(GROUP)
def get_diag(mat: Any) -> Composite:
    """The diagonal of a square matrix."""
    size = len(_square(mat))
    return composite_type(Vector, (size,), mat._dtype_)([mat[i, i] for i in range(size)])


@builtin(GROUP)
@widened
def trace(a: Any) -> Any:
    """The sum of the diagonal of a square matrix."""
    return _total(get_diag(a).scalars())


@builtin(GROUP)
def skew(vec: Any) -> Composite:
    """The matrix that takes the cross product with `vec`."""
    x, y, z = expect(vec, Vector, (3,)).scalars()
    return composite_type(Matrix, (3, 3), vec._dtype_)(0, -z, y, z, 0, -x, -y, x, 0)


def _square(value: Any) -> Matrix:
    return expect(value, Matrix, (len(expect(value, Matrix)),) * 2)


def _cofactor(a: Matrix, row: int, column: int) -> Any:
    size = len(a)
    kept = [a[i, j] for i, j in positions((size, size)) if i != row and j != column]
    minor = determinant(composite_type(Matrix, (size - 1,) * 2, a._dtype_)(kept)) if kept else 1
    return apply("neg", minor) if (row + column) % 2 else minor


@builtin(GROUP)
@widened
def determinant(a: Any) -> Any:
    """The determinant of a square matrix of up to four rows."""
    if len(_square(a)) > 4:
        raise TypeError(f"determinants and inverses are for matrices up to 4x4, not {describe(a)}")
    return _total([apply("mul", a[0, column], _cofactor(a, 0, column)) for column in range(len(a))])


def _adjugate_over(a: Composite, divisor: Any) -> Composite:
    is_singular = apply("eq", divisor, 0)
    adjugate = type(a)([_cofactor(_square(a), column, row) for row, column in positions(a._shape_)])
    result: Composite = adjugate * choose(is_singular, 0, apply("div", 1, choose(is_singular, 1, divisor)))
    return result


def balancing_factor(row: Composite) -> Any:
    """The power of two that brings the largest component near 1."""
    largest = functools.reduce(functools.partial(apply, "max"), map(functools.partial(apply, "abs"), row.scalars()))
    limit, _ = SAFE_RANGES[row._dtype_]
    return reusable(apply("exp2", -apply("floor", apply("log2", apply("max", largest, 1 / limit)))))


@builtin(GROUP, "inverse_approx")
@widened
def inverse(a: Any) -> Composite:
    """The inverse of a square matrix of up to four rows, or zero if it is singular."""
    divisor = reusable(determinant(of_floats(a)))
    if not is_tracing():
        return _adjugate_over(a, divisor)
    result = Place.local("inverse", type(a))
    result.write(_adjugate_over(a, divisor))
    with kernel().build.when(ir.call("not", _is_in_range(apply("abs", divisor)))):
        factors = vector(*map(balancing_factor, a))
        balanced = matrix_from_rows(*(row * factor for row, factor in zip(a, factors, strict=True)))
        rows = _adjugate_over(balanced, reusable(determinant(balanced)))
        result.write(matrix_from_rows(*(cw_mul(row, factors) for row in rows)))
    return expect(result.read(), Matrix)
