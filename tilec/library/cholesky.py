"""The Cholesky factorisation A = L Lᵀ. For the upper form, pass transposed views."""

from __future__ import annotations

from tilec.ir import Builder, Scope, View, call, const, select
from tilec.ir.adjoint import AdjointOperands
from tilec.library.matrices import check_room, gemm, lower_part, matrix_of, with_adjoint
from tilec.library.triangular import substitute_backward


def cholesky(build: Builder, matrix: View, lower: View) -> None:
    """Factor the matrix whose lower triangle is given. The rest of `lower` becomes zero."""
    check_room(build, "Cholesky factorisation", matrix.size * matrix.dtype.size)
    with with_adjoint(build, (matrix,), (lower,), _adjoint):
        _factor(build, matrix, lower)


def _factor(build: Builder, matrix: View, lower: View) -> None:
    """Column k of L is that of A, less its products with the columns before, over the root of its first entry."""
    size = matrix.shape[0]
    # Threads work down a column, so columns are what lies contiguous. An odd stride spreads a row over the banks.
    work = build.alloc("factor", matrix.dtype, (size, size | 1), Scope.SHARED).window((0, 0), (size, size)).T
    column = build.alloc("column", matrix.dtype, (size,), Scope.SHARED).whole()
    build.copy(matrix, work)
    with build.loop(size, "k") as k:
        with build.parallel((size,)) as (i,), build.when(i >= k):
            remainder = build.variable("remainder", work[i, k].load())
            with build.loop(k, "j") as j:
                build.store(remainder, remainder.load() - work[i, j].load() * work[k, j].load())
            build.store(column[i], remainder.load())
        with build.parallel((size,)) as (i,):
            root = build.let(call("sqrt", column[k].load()), "root")
            build.store(work[i, k], select(i > k, column[i].load() / root, select(i < k, 0, root)))
    build.copy(work, lower)


def _adjoint(build: Builder, operands: AdjointOperands) -> None:
    """With X = L⁻¹ dL, which is lower, L⁻¹ dA L⁻ᵀ = X + Xᵀ. So X is its lower triangle with the diagonal halved."""
    (lower,), (lower_gradient,) = operands.outputs, operands.output_gradients
    (matrix_gradient,) = operands.input_gradients
    inner = gemm(build, "inner", lower.T, lower_part(build, lower_gradient))
    half = const(0.5, lower.dtype)
    halved = matrix_of(
        build, "halved", inner, lambda i, j: select(i < j, 0, inner[i, j].load() * select(i > j, 1, half))
    )
    pull_back_congruence(build, lower, halved, unit_diagonal=False)
    store_symmetric(build, matrix_gradient, halved)


def pull_back_congruence(build: Builder, lower: View, gradient: View, *, unit_diagonal: bool) -> None:
    """Turn the gradient of L⁻¹ A L⁻ᵀ into that of A, in place: G becomes L⁻ᵀ G L⁻¹."""
    substitute_backward(build, lower.T, gradient, unit_diagonal=unit_diagonal)
    substitute_backward(build, lower.T, gradient.T, unit_diagonal=unit_diagonal)


def store_symmetric(build: Builder, target: View, gradient: View) -> None:
    """An entry below the diagonal stands for its mirror image too, so it gets the gradient of both."""
    with build.parallel(target.shape) as (i, j), build.when(i >= j):
        build.store(target[i, j], gradient[i, j].load() + select(i > j, gradient[j, i].load(), 0))
