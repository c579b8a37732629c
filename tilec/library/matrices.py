"""Small steps that the routines share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilec import ir
from tilec.diagnostics import CompileError

BEYOND_ANY_BLOCK = 256 << 10  # bytes: more than any GPU's shared memory, or a lone thread's own arrays


def check_room(build: ir.Builder, routine: str, least_bytes: int) -> None:
    """Refuse at once what no tiling could fit. The passes would take seconds to find the same."""
    if least_bytes > BEYOND_ANY_BLOCK:
        message = f"this {routine} needs at least {least_bytes:,} bytes of shared memory, more than any GPU has"
        raise CompileError(message, build.location, hint="one block does all of it, so split it into smaller ones")


@contextmanager
def with_adjoint(
    build: ir.Builder,
    inputs: tuple[ir.View, ...],
    outputs: tuple[ir.View, ...],
    adjoint: Callable[[ir.Builder, ir.AdjointOperands], None],
) -> Iterator[None]:
    """Give what the context emits a closed-form gradient, which needs no record of its steps."""
    with build.collect() as body:
        yield
    build.emit(ir.WithAdjoint(inputs, outputs, tuple(body), adjoint=adjoint))


def matrix_of(build: ir.Builder, name: str, like: ir.View, entry: Callable[[ir.Expr, ir.Expr], ir.Expr]) -> ir.View:
    """A new matrix with the type and shape of `like`."""
    matrix = build.alloc(name, like.dtype, like.shape, ir.Scope.SHARED).whole()
    with build.parallel(like.shape) as (i, j):
        build.store(matrix[i, j], entry(i, j))
    return matrix


def lower_part(build: ir.Builder, matrix: ir.View, *, strict: bool = False) -> ir.View:
    return matrix_of(
        build, "triangle", matrix, lambda i, j: ir.select(i > j if strict else i >= j, matrix[i, j].load(), 0)
    )


def gemm(build: ir.Builder, name: str, left: ir.View, right: ir.View) -> ir.View:
    result = build.alloc(name, left.dtype, (left.shape[0], right.shape[1]), ir.Scope.FRAGMENT).whole()
    build.emit(ir.Gemm(left, right, result, ir.FALSE))
    return result


def swap(build: ir.Builder, first: ir.View, second: ir.View) -> None:
    kept = build.let(first.load(), "kept")
    build.store(first, second.load())
    build.store(second, kept)
