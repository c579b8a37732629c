"""The LU factorisation with partial pivoting, P A = L U."""

from __future__ import annotations

from tilec import ir
from tilec.library.extremes import find_extreme
from tilec.library.matrices import check_room, gemm, lower_part, matrix_of, swap, with_adjoint
from tilec.library.triangular import substitute_backward


def lu(build: ir.Builder, matrix: ir.View, packed: ir.View, pivots: ir.View, info: ir.View) -> None:
    """`packed` gets U, and below it L without its unit diagonal. Step k swaps rows k and `pivots[k]`.

    `info` is one element: the first step, counted from 1, whose pivot is zero, or else 0.
    """
    check_room(build, "LU factorisation", matrix.size * matrix.dtype.size)
    with with_adjoint(build, (matrix,), (packed, pivots, info), _adjoint):
        _factor(build, matrix, packed, pivots, info)


def _factor(build: ir.Builder, matrix: ir.View, packed: ir.View, pivots: ir.View, info: ir.View) -> None:
    size = matrix.shape[0]
    build.copy(matrix, packed)
    build.fill(info, 0)
    with build.loop(size, "k") as k:
        largest, row = largest_entry(build, packed.T[k], first=k)
        with build.parallel((size,), "j") as (j,):
            swap(build, packed[k, j], packed[row, j])
        with build.parallel(()):
            build.store(pivots[k], row)
            note_zero_pivot(build, info, k, ir.call("eq", largest, 0))
        with build.parallel((size,)) as (i,), build.when(ir.call("and", i > k, ir.call("ne", largest, 0))):
            build.store(packed[i, k], packed[i, k].load() / packed[k, k].load())
        with build.parallel((size, size)) as (i, j), build.when(ir.call("and", i > k, j > k)):
            build.store(packed[i, j], packed[i, j].load() - packed[i, k].load() * packed[k, j].load())


def _adjoint(build: ir.Builder, operands: ir.AdjointOperands) -> None:
    """L⁻¹ P dA U⁻¹ = L⁻¹ dL + dU U⁻¹, where the first term is strictly lower and the second upper."""
    (packed, pivots, _), (packed_gradient, _, _) = operands.outputs, operands.output_gradients
    (matrix_gradient,) = operands.input_gradients
    lower, upper = _unit_lower(build, packed), lower_part(build, packed.T).T
    below = gemm(build, "below", lower.T, lower_part(build, packed_gradient, strict=True))
    above = gemm(build, "above", lower_part(build, packed_gradient.T).T, upper.T)
    gradient = matrix_of(
        build, "gradient", packed, lambda i, j: ir.select(i > j, below[i, j].load(), above[i, j].load())
    )
    substitute_backward(build, lower.T, gradient, unit_diagonal=True)
    substitute_backward(build, upper, gradient.T)
    size = packed.shape[0]
    with build.parallel((size,), "j") as (j,), build.loop(-1, "k", start=size - 1, step=-1) as k:
        swap(build, gradient[k, j], gradient[pivots[k].load(), j])
    build.copy(gradient, matrix_gradient)


def largest_entry(
    build: ir.Builder, vector: ir.View, first: ir.Expr, skipped: ir.Expr | None = None
) -> tuple[ir.Expr, ir.Expr]:
    """The greatest magnitude from position `first` on, and where it first occurs. With no such entry it is zero."""
    (size,) = vector.shape
    magnitudes = build.alloc("magnitudes", vector.dtype, (size,), ir.Scope.FRAGMENT).whole()
    with build.parallel((size,)) as (i,):
        counts = i >= first if skipped is None else ir.call("and", i >= first, ir.call("ne", i, skipped))
        build.store(magnitudes[i], ir.select(counts, ir.call("abs", vector[i].load()), -1))
    largest, position = find_extreme(build, "max", magnitudes)
    position_in_range = ir.call("min", ir.call("max", position.load(), first), size - 1)
    return build.let(ir.call("max", largest.load(), 0), "largest"), build.let(position_in_range, "largest_at")


def note_zero_pivot(build: ir.Builder, info: ir.View, step: ir.Expr, is_zero: ir.Expr) -> None:
    with build.when(ir.call("and", is_zero, ir.call("eq", info.load(), 0))):
        build.store(info, step + 1)


def _unit_lower(build: ir.Builder, packed: ir.View) -> ir.View:
    def entry(i: ir.Expr, j: ir.Expr) -> ir.Expr:
        return ir.select(i > j, packed[i, j].load(), ir.cast(ir.call("eq", i, j), packed.dtype))

    return matrix_of(build, "lower", packed, entry)
