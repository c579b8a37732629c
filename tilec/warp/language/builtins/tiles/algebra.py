"""GEMMs, factorisations, solves and Fourier transforms. The algorithms are in `tilec.library`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilec import ir, library
from tilec.frontend import fault
from tilec.library.fft import fourier_threads
from tilec.warp.language.builtins.registry import tile_builtin
from tilec.warp.language.values.composites import Vector
from tilec.warp.language.values.gaps import Gaps
from tilec.warp.language.values.scalars import describe, int32, is_scalar, lifted, truth
from tilec.warp.language.values.tiles import Tile, as_tile
from tilec.warp.language.values.trace import settled, trace

GROUP = "Linear algebra"


@tile_builtin(GROUP)
def tile_matmul(
    a: Any, b: Any, out: Any = None, alpha: Any = 1.0, beta: Any = None, precision: str = "default"
) -> Tile | None:
    """`out = alpha * a @ b + beta * out`, summed in at least the precision of `out`. Without `out`, a new product.

    The tiles may differ in type. With `precision="tf32"`, float32 operands are rounded for the tensor cores.
    """
    if is_scalar(out):
        out, alpha = None, out
    left, right = _factor(a), _factor(b)
    if left.shape[1] != right.shape[0]:
        raise _mismatch(left.shape, right.shape)
    shape = (left.shape[0], right.shape[1])
    if out is None:
        if beta is not None:
            raise TypeError("tile_matmul() takes `beta` only together with `out`")
        result = Tile.new(left.dtype, shape, promoted=True)
        _multiply(left, right, result, alpha, 0.0, precision)
        return result
    if (result := _factor(out)).shape != shape:
        raise ValueError(f"the product has the shape {shape}, but `out` has {result.shape}")
    left, right = left.apart_from(result), right.apart_from(result)
    _multiply(left, right, result, alpha, 1.0 if beta is None else beta, precision)
    return None


def _factor(value: Any) -> Tile:
    tile = as_tile(value, "tile_matmul").promote()
    if not tile.has_scalars or not tile.scalar_dtype.is_float:
        raise TypeError(f"tile_matmul() needs floats, not {tile.dtype.__name__}; it does not support complex tiles")
    if len(tile.shape) != 2:
        raise ValueError(f"tile_matmul() needs 2-D tiles, not one of shape {tile.shape}")
    return tile


def _mismatch(left: tuple[int, ...], right: tuple[int, ...]) -> Exception:
    hint = ""
    if left[0] == right[0] or left[1] == right[1]:
        sides, operand = ("row", "first") if left[0] == right[0] else ("column", "second")
        hint = f"their {sides} counts match; if you meant the {operand} transposed, pass it through wp.tile_transpose"
    return fault(ValueError, f"cannot multiply a {left[0]}x{left[1]} tile by a {right[0]}x{right[1]} tile", hint=hint)


def _multiply(a: Tile, b: Tile, out: Tile, alpha: Any, beta: Any, precision: Any) -> None:
    (left,), (right,), (target,), build = a.views, b.views, out.views, trace().build
    if target.dtype is ir.bf16:
        raise fault(TypeError, "tile_matmul() does not support a bfloat16 'out' tile", hint="accumulate in float32")
    if not isinstance(precision, str) or precision not in ("default", "tf32"):
        raise ValueError(f"precision must be the string literal 'default' or 'tf32', not {precision!r}")
    if precision == "tf32" and {left.dtype, right.dtype, target.dtype} != {ir.f32}:
        raise TypeError("precision='tf32' requires float32 tiles")
    if 0 in out.strides:
        raise ValueError("tile_matmul() cannot write to a broadcast view")
    gemm = ir.Gemm(left, right, target, precision="tf32" if precision == "tf32" else "exact")
    wide = target.dtype if target.dtype.size >= 4 else ir.f32  # a product may be in range only once it is scaled
    alpha, beta = _coefficient(alpha, wide), _coefficient(beta, wide)
    if ir.constant_of(alpha) == 1 and ir.constant_of(beta) in (0, 1):
        return build.emit(gemm.replace(accumulate=ir.call("ne", beta, 0)))
    product = build.alloc("product", wide, target.shape, ir.Scope.FRAGMENT).whole()
    build.emit(gemm.replace(c=product, accumulate=ir.FALSE))
    with build.parallel(target.shape) as at:
        # As in BLAS, a zero beta leaves `out` unread, so that it may hold NaN or nothing yet.
        kept = ir.select(ir.call("eq", beta, 0), 0, beta * ir.cast(target[at].load(), wide))
        build.store(target[at], alpha * product[at].load() + kept)


def _coefficient(value: Any, dtype: ir.DType) -> ir.Expr:
    if not is_scalar(value):
        raise TypeError(f"alpha and beta must be scalars, not {describe(value)}")
    return settled(ir.cast(lifted(value), dtype))


@tile_builtin(GROUP)
def tile_diag_add(a: Any, d: Any) -> Tile:
    """A square tile with the vector `d` added to its diagonal."""
    matrix, vector = as_tile(a, "tile_diag_add").promote(), as_tile(d, "tile_diag_add").promote()
    if matrix.shape != vector.shape * 2 or len(vector.shape) != 1 or matrix.dtype is not vector.dtype:
        raise ValueError(f"tile_diag_add() cannot add {describe(d)} to the diagonal of {describe(a)}")
    entries, diagonal = matrix.scalars("tile_diag_add"), vector.views[0]

    def entry(i: ir.Expr, j: ir.Expr) -> ir.Expr:
        return entries[i, j].load() + ir.select(ir.call("eq", i, j), diagonal[i].load(), 0)

    return Tile.computed(matrix.shape, entry).promote()


def _square(value: Any, user: str) -> Tile:
    tile = as_tile(value, user).promote()
    if tile.scalars(user).dtype not in (ir.f32, ir.f64):
        raise TypeError(f"{user}() needs a tile of float32 or float64, not of {tile.dtype.__name__}")
    if len(tile.shape) != 2 or tile.shape[0] != tile.shape[1]:
        raise ValueError(f"{user}() needs a square 2-D tile, not one of shape {tile.shape}")
    return tile


def _as_lower(tile: Tile, fill_mode: Any) -> ir.View:
    """The view in which the triangle that `fill_mode` names is the lower one."""
    if not isinstance(fill_mode, str) or fill_mode not in ("lower", "upper"):
        raise ValueError(f'fill_mode must be "lower" or "upper", not {fill_mode!r}')
    return tile.views[0] if fill_mode == "lower" else tile.views[0].T


@contextmanager
def _using_matrix(matrix: ir.View, result: ir.View, *, solves: bool = False) -> Iterator[None]:
    """A routine that factors `matrix` or solves with it. Where it has gaps the identity stands in, to no effect."""

    def around_gaps(gaps: Gaps, ops: ir.Block) -> None:
        build, exists = gaps.build, gaps.exists(matrix)
        has_column = gaps.any_along(result, [0]) if solves else exists
        if gaps.mask(matrix):
            with build.parallel(matrix.shape[:1]) as (i,):
                build.store(matrix[i, i], ir.select(exists(i, i), matrix[i, i].load(), 1))
        build.emit(*ops)
        gaps.keep(matrix, exists)
        gaps.keep(result, (lambda i, j: ir.call("and", exists(i, i), has_column(j))) if solves else exists)

    with trace().routine(around_gaps) as results:
        results.append(result)
        yield


@tile_builtin(GROUP)
def tile_cholesky(A: Any, fill_mode: str = "lower") -> Tile:
    """The L of A = L Lᵀ, or with "upper" the U of A = Uᵀ U. One triangle is read, and the other becomes zero."""
    matrix = _square(A, "tile_cholesky")
    factor = Tile.new(matrix.dtype, matrix.shape, promoted=True)
    with _using_matrix(matrix.views[0], factor.views[0]):
        library.cholesky(trace().build, _as_lower(matrix, fill_mode), _as_lower(factor, fill_mode))
    return factor


@tile_builtin(GROUP)
def tile_cholesky_inplace(A: Any, fill_mode: str = "lower", zero_opposite: bool = True) -> None:
    """Overwrite A with its Cholesky factor. Without `zero_opposite` the other triangle is left alone."""
    lower, build = _as_lower(_square(A, "tile_cholesky_inplace"), fill_mode), trace().build
    factor = build.alloc("factor", lower.dtype, lower.shape, ir.Scope.FRAGMENT).whole()
    with _using_matrix(lower, lower):
        library.cholesky(build, lower, factor)
        with build.parallel(lower.shape) as (i, j), build.when(ir.call("or", i >= j, truth(zero_opposite))):
            build.store(lower[i, j], factor[i, j].load())


def _right_side(matrix: Tile, value: Any, user: str) -> Tile:
    tile = as_tile(value, user).promote()
    if tile.dtype is not matrix.dtype:
        raise TypeError(f"{user}() needs tiles of one type, not {describe(matrix)} and {describe(tile)}")
    if len(tile.shape) > 2 or len(tile) != len(matrix):
        raise ValueError(f"{user}() needs a vector or matrix of {len(matrix)} rows, not the shape {tile.shape}")
    return tile


def _solve(user: str, matrix: Any, given: Any, sweeps: tuple[bool, ...], fill_mode: Any = "lower") -> Tile:
    """Substitute once for each of `sweeps`: forward for False, and backward for True. A second uses the transpose."""
    factor = _square(matrix, user)
    target = _right_side(factor, given, user)
    if not user.endswith("_inplace"):
        target = target.copy(counted=False).promote()
    triangle = _as_lower(factor.apart_from(target), fill_mode)
    rows = target.views[0].reshape((len(target), target.size // len(target)))
    with _using_matrix(triangle, rows, solves=True):
        for step, upper in enumerate(sweeps):
            library.solve_triangular(trace().build, triangle.T if step else triangle, rows, upper=upper)
    return target


@tile_builtin(GROUP)
def tile_cholesky_solve(L: Any, y: Any = None, fill_mode: str = "lower", *, x: Any = None) -> Tile:
    """Solve A x = y for a vector or matrix y, given the Cholesky factor of A."""
    return _solve("tile_cholesky_solve", L, x if y is None else y, (False, True), fill_mode)


@tile_builtin(GROUP)
def tile_cholesky_solve_inplace(L: Any, y: Any, fill_mode: str = "lower") -> None:
    """As `tile_cholesky_solve`, overwriting y."""
    _solve("tile_cholesky_solve_inplace", L, y, (False, True), fill_mode)


@tile_builtin(GROUP)
def tile_lower_solve(L: Any, y: Any) -> Tile:
    """Solve L z = y for a lower triangle L. A zero pivot gives inf or NaN."""
    return _solve("tile_lower_solve", L, y, (False,))


@tile_builtin(GROUP)
def tile_lower_solve_inplace(L: Any, y: Any) -> None:
    """As `tile_lower_solve`, overwriting y."""
    _solve("tile_lower_solve_inplace", L, y, (False,))


@tile_builtin(GROUP)
def tile_upper_solve(U: Any, z: Any) -> Tile:
    """Solve U x = z for an upper triangle U. A zero pivot gives inf or NaN."""
    return _solve("tile_upper_solve", U, z, (True,))


@tile_builtin(GROUP)
def tile_upper_solve_inplace(U: Any, z: Any) -> None:
    """As `tile_upper_solve`, overwriting z."""
    _solve("tile_upper_solve_inplace", U, z, (True,))


def _pivoted(
    factorise: Callable[[ir.Builder, ir.View, ir.View, ir.View, ir.View], None], matrix: Tile, fill_mode: Any
) -> tuple[Tile, Tile, Tile]:
    packed = Tile.new(matrix.dtype, matrix.shape, promoted=True)
    pivots, info = Tile.new(int32, (len(matrix),), promoted=True), Tile.new(int32, (1,), promoted=True)
    source, target = _as_lower(matrix, fill_mode), _as_lower(packed, fill_mode)
    with _using_matrix(source, target):
        factorise(trace().build, source, target, pivots.views[0], info.views[0][0])
    return packed, pivots, info


@tile_builtin(GROUP)
def tile_lu(A: Any) -> tuple[Tile, Tile, Tile]:
    """`(lu, pivots, info)`: unit L and U in one tile, the row swapped at each step, and the first zero pivot from 1."""
    return _pivoted(library.lu, _square(A, "tile_lu"), "lower")


@tile_builtin(GROUP)
def tile_ldlt(A: Any, fill_mode: str = "lower") -> tuple[Tile, Tile, Tile]:
    """`(ld, pivots, info)` by Bunch-Kaufman. A 2x2 block at k has -(p + 1) in both pivots, and swaps k + 1 with p."""
    return _pivoted(library.ldlt, _square(A, "tile_ldlt"), fill_mode)


def _transform(value: Any, user: str, *, inverse: bool) -> None:
    tile = as_tile(value, user)
    is_complex = issubclass(tile.dtype, Vector) and tile.dtype._shape_ == (2,)
    if not is_complex or tile.scalar_dtype not in (ir.f32, ir.f64):
        raise TypeError(f"{user}() needs a tile of vec2f or vec2d, not of {tile.dtype.__name__}")
    (signals,), time = tile.views, len(tile.shape) - 1

    def around_gaps(gaps: Gaps, ops: ir.Block) -> None:
        """A gap in a signal counts as zero."""
        has_signal = gaps.any_along(signals, [time, time + 1])
        gaps.build.emit(*ops)
        gaps.keep(signals, lambda *at: has_signal(*at[:time]))

    launch = trace()
    with launch.build.collect() as ops, launch.routine(around_gaps):
        library.fourier_transform(launch.build, signals, launch.threads, inverse=inverse)
    launch.build.emit(*ops)
    launch.best_threads.append((fourier_threads(signals.shape, launch.threads), tuple(ops)))


@tile_builtin(GROUP)
def tile_fft(inout: Any) -> None:
    """The Fourier transform along the last axis, of any length, in place. 2-vectors are complex numbers."""
    _transform(inout, "tile_fft", inverse=False)


@tile_builtin(GROUP)
def tile_ifft(inout: Any) -> None:
    """The inverse Fourier transform along the last axis, in place. It does not divide by the length."""
    _transform(inout, "tile_ifft", inverse=True)
