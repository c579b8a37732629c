"""Small steps that the routines share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilec import ir
from tilec.ir import Builder, Expr, Scope, View, select
from tilec.ir.adjoint import AdjointOperands, WithAdjoint


@contextmanager
def with_adjoint(
    build: Builder,
    inputs: tuple[View, ...],
    outputs: tuple[View, ...],
    adjoint: Callable[[Builder, AdjointOperands], None],
) -> Iterator[None]:
    """Give what the context emits a closed-form gradient, which needs no record of its steps."""
    with build.collect() as body:
        yield
    build.emit(WithAdjoint(inputs, outputs, tuple(body), adjoint=adjoint))


def matrix_of(build: Builder, name: str, like: View, entry: Callable[[Expr, Expr], Expr]) -> View:
    """A new matrix with the type and shape of `like`."""
    matrix = build.alloc(name, like.dtype, like.shape, Scope.SHARED).whole()
    with build.parallel(like.shape) as (i, j):
        build.store(matrix[i, j], entry(i, j))
    return matrix


def lower_part(build: Builder, matrix: View, *, strict: bool = False) -> View:
    return matrix_of(
        build, "triangle", matrix, lambda i, j: select(i > j if strict else i >= j, matrix[i, j].load(), 0)
    )


def product(build: Builder, name: str, left: View, right: View) -> View:
    result = build.alloc(name, left.dtype, (left.shape[0], right.shape[1]), Scope.FRAGMENT).whole()
    build.emit(ir.Gemm(left, right, result, ir.FALSE))
    return result


def swap(build: Builder, first: View, second: View) -> None:
    kept = build.let(first.load(), "kept")
    build.store(first, second.load())
    build.store(second, kept)
