"""Solve triangular systems by substitution."""

from __future__ import annotations

from tilec.ir import Builder, View
from tilec.ir.adjoint import AdjointOperands
from tilec.library.matrices import gemm, with_adjoint


def solve_triangular(build: Builder, matrix: View, rows: View, *, upper: bool) -> None:
    """Overwrite `rows` with the x of `matrix @ x = rows`. One triangle is read. A zero pivot gives inf or NaN."""

    def adjoint(build: Builder, operands: AdjointOperands) -> None:
        (matrix, _), (solution,), (seed,) = operands.inputs, operands.outputs, operands.output_gradients
        matrix_gradient, rows_gradient = operands.input_gradients
        (substitute_forward if upper else substitute_backward)(build, matrix.T, seed)
        build.copy(seed, rows_gradient)
        outer = gemm(build, "outer", seed, solution.T)
        with build.parallel(matrix.shape) as (i, j), build.when(i <= j if upper else i >= j):
            build.store(matrix_gradient[i, j], -outer[i, j].load())

    with with_adjoint(build, (matrix, rows), (rows,), adjoint):
        (substitute_backward if upper else substitute_forward)(build, matrix, rows)


def substitute_forward(build: Builder, lower: View, rows: View, *, unit_diagonal: bool = False) -> None:
    """Overwrite `rows` with the x of `lower @ x = rows`. Nothing above the diagonal is read."""
    size, columns = rows.shape
    with build.loop(size, "k") as k:
        if not unit_diagonal:
            with build.parallel((columns,), "j") as (j,):
                build.store(rows[k, j], rows[k, j].load() / lower[k, k].load())
        with build.parallel((size, columns)) as (i, j), build.when(i > k):
            build.store(rows[i, j], rows[i, j].load() - lower[i, k].load() * rows[k, j].load())


def substitute_backward(build: Builder, upper: View, rows: View, *, unit_diagonal: bool = False) -> None:
    """The same for an upper triangle, which is a lower one with its rows and columns taken in reverse."""
    last = upper.shape[0] - 1
    lower = upper.remap(upper.shape, lambda i, j: (last - i, last - j))
    substitute_forward(build, lower, rows.remap(rows.shape, lambda i, j: (last - i, j)), unit_diagonal=unit_diagonal)
