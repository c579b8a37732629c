"""The Bunch-Kaufman factorisation of a symmetric matrix, P A Pᵀ = L D Lᵀ, where D has blocks of 1x1 and 2x2.

The result is packed into a lower triangle. Here the second and third columns form a 2x2 block, for which row 2 was
swapped with row p:

    D00                      pivots[0] = the row swapped with row 0
    L10  D11                 pivots[1] = -(p + 1)
    L20  D21  D22            pivots[2] = -(p + 1)
    L30  L31  L32  D33       pivots[3] = 3
"""

from __future__ import annotations

import math

from tilec import ir
from tilec.library.cholesky import pull_back_congruence, store_symmetric
from tilec.library.lu import largest_entry, note_zero_pivot
from tilec.library.matrices import check_room, gemm, matrix_of, swap, with_adjoint

ALPHA = (1 + math.sqrt(17)) / 8  # the threshold that best bounds the growth of the entries


def ldlt(build: ir.Builder, matrix: ir.View, packed: ir.View, pivots: ir.View, info: ir.View) -> None:
    """Factor the matrix whose lower triangle is given. `info` is as for `lu`."""
    check_room(build, "LDLT factorisation", matrix.size * matrix.dtype.size)
    with with_adjoint(build, (matrix,), (packed, pivots, info), _adjoint):
        _factor(build, matrix, packed, pivots, info)


def _factor(build: ir.Builder, matrix: ir.View, packed: ir.View, pivots: ir.View, info: ir.View) -> None:
    size = matrix.shape[0]
    work = matrix_of(build, "work", matrix, lambda i, j: matrix[ir.call("max", i, j), ir.call("min", i, j)].load())
    build.fill(pivots, 0)
    build.fill(info, 0)
    with build.loop(size, "k") as k, build.when(build.let(pivots[k].load() >= 0, "starts_block")):
        row, is_pair, is_zero = _choose_pivot(build, work, k)
        last = build.let(k + ir.cast(is_pair, ir.i32), "last")
        _swap_symmetrically(build, work, last, row)
        with build.parallel(()):
            for column in (k, last):
                build.store(pivots[column], ir.select(is_pair, -(row + 1), row))
            note_zero_pivot(build, info, k, is_zero)
        with build.parallel((size,)) as (i,), build.when(ir.all_of([i > last, ir.call("not", is_zero)])):
            _divide_by_block(build, work, work[i], k, last)
        # The pivot's columns now hold L, while its rows still hold what they did: L D.
        with build.parallel((size, size)) as (i, j), build.when(ir.all_of([i > last, j > last])):
            below, above = ir.call("max", i, j), ir.call("min", i, j)
            first, second = (work[below, column].load() * work[column, above].load() for column in (k, last))
            build.store(work[i, j], work[i, j].load() - (first + ir.select(is_pair, second, 0)))
    with build.parallel((size, size)) as (i, j):
        build.store(packed[i, j], ir.select(i >= j, work[i, j].load(), 0))


def _adjoint(build: ir.Builder, operands: ir.AdjointOperands) -> None:
    """With X = L⁻¹ dL, L⁻¹ P dA Pᵀ L⁻ᵀ = X D + dD + D Xᵀ, whose terms lie below, on and above the blocks of D."""
    (packed, pivots, _), (packed_gradient, _, _) = operands.outputs, operands.output_gradients
    (matrix_gradient,) = operands.input_gradients
    size = packed.shape[0]
    block_end = _block_ends(build, pivots)

    def in_lower(i: ir.Expr, j: ir.Expr, of: ir.View, otherwise: ir.Operand) -> ir.Expr:
        return ir.select(i > block_end[j].load(), of[i, j].load(), otherwise)

    lower = matrix_of(
        build, "lower", packed, lambda i, j: in_lower(i, j, packed, ir.cast(ir.call("eq", i, j), packed.dtype))
    )
    seed = matrix_of(build, "seed", packed, lambda i, j: in_lower(i, j, packed_gradient, 0))
    inner = gemm(build, "inner", lower.T, seed)
    gradient = matrix_of(
        build,
        "gradient",
        packed,
        lambda i, j: in_lower(i, j, inner, ir.select(i >= j, packed_gradient[i, j].load(), 0)),
    )
    with build.parallel((size,)) as (i,), build.loop(size, "k") as k:
        last = build.let(block_end[k].load(), "last")
        starts_block = ir.call("or", pivots[k].load() >= 0, last > k)
        with build.when(ir.call("and", starts_block, i > last)):
            _divide_by_block(build, packed, gradient[i], k, last)
    pull_back_congruence(build, lower, gradient, unit_diagonal=True)
    with build.loop(-1, "k", start=size - 1, step=-1) as k:
        pivot = build.let(pivots[k].load(), "pivot")
        row = build.let(ir.select(pivot >= 0, pivot, ir.select(block_end[k].load() > k, k, -pivot - 1)), "row")
        _swap_symmetrically(build, gradient, k, row)
    store_symmetric(build, matrix_gradient, gradient)


def _choose_pivot(build: ir.Builder, work: ir.View, k: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """The row to bring up, whether it joins row k in a 2x2 block, and whether the whole column is zero."""
    in_column, row = largest_entry(build, work[k], first=k + 1)
    in_row, _ = largest_entry(build, work[row], first=k, skipped=row)
    diagonal = build.let(ir.call("abs", work[k, k].load()), "diagonal")
    bound = ALPHA * in_column * (in_column / in_row)  # which may underflow to zero
    too_small = ir.call("or", diagonal < bound, ir.call("eq", diagonal, 0))
    swaps = build.let(ir.call("and", diagonal < ALPHA * in_column, too_small), "swaps")
    is_pair = build.let(ir.call("and", swaps, ir.call("abs", work[row, row].load()) < ALPHA * in_row), "is_pair")
    is_zero = build.let(ir.call("eq", ir.call("max", diagonal, in_column), 0), "is_zero")
    return build.let(ir.select(swaps, row, k), "row"), is_pair, is_zero


def _swap_symmetrically(build: ir.Builder, matrix: ir.View, first: ir.Expr, second: ir.Expr) -> None:
    for side in (matrix, matrix.T):
        with build.parallel(matrix.shape[:1], "j") as (j,):
            swap(build, side[first, j], side[second, j])


def _divide_by_block(build: ir.Builder, blocks: ir.View, row: ir.View, first: ir.Expr, last: ir.Expr) -> None:
    """Multiply `row[first..last]` by the inverse of that block of D."""
    with build.when(ir.call("eq", first, last)):
        build.store(row[first], row[first].load() / blocks[first, first].load())
    with build.when(first < last):
        # Solve [[a, b], [b, c]] x = (e, f) with b, the safe entry, as the pivot. A determinant could overflow.
        a, b, c = (build.let(blocks[at].load()) for at in ((first, first), (last, first), (last, last)))
        e, f = build.let(row[first].load()), build.let(row[last].load())
        ratio = build.let(a / b, "ratio")
        second = build.let((e / b - ratio * f / b) / (1 - ratio * c / b), "second")
        build.store(row[first], (f - c * second) / b)
        build.store(row[last], second)


def _block_ends(build: ir.Builder, pivots: ir.View) -> ir.View:
    """For each column, the last column of its block."""
    ends = build.alloc("block_end", ir.i32, pivots.shape, ir.Scope.SHARED).whole()
    with build.parallel(()):
        in_pair = build.variable("in_pair", ir.FALSE)
        with build.loop(pivots.shape[0], "k") as k:
            build.store(in_pair, ir.call("and", pivots[k].load() < 0, ir.call("not", in_pair.load())))
            build.store(ends[k], k + ir.cast(in_pair.load(), ir.i32))
    return ends
