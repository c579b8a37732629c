"""Where the least or greatest element is."""

from __future__ import annotations

from typing import Literal

from tilec import ir


def is_nan(value: ir.Expr) -> ir.Expr:
    return ir.call("isnan", value) if value.dtype.is_float else ir.FALSE


def extreme_with_index(which: Literal["min", "max"], dtype: ir.DType) -> ir.Combiner:
    """Combine (value, index) pairs. Any number beats NaN, and the lower index wins a tie."""
    left, right = ir.Var("left", dtype), ir.Var("right", dtype)
    left_index, right_index = ir.Var("left_index"), ir.Var("right_index")

    def beats(one: ir.Expr, other: ir.Expr) -> ir.Expr:
        better = one < other if which == "min" else one > other
        return ir.call("or", better, ir.call("and", is_nan(other), ir.call("not", is_nan(one))))

    by_index = ir.call("and", ir.call("not", beats(left, right)), right_index < left_index)
    right_wins = ir.call("or", beats(right, left), by_index)
    results = (ir.select(right_wins, right, left), ir.select(right_wins, right_index, left_index))
    return ir.Combiner((left, left_index), (right, right_index), (), results)


def find_extreme(build: ir.Builder, which: Literal["min", "max"], values: ir.View) -> tuple[ir.View, ir.View]:
    """The extreme of `values` and its row-major position, each as a view of one element."""
    positions = build.alloc("positions", ir.i32, values.shape, ir.Scope.FRAGMENT).whole()
    with build.parallel(values.shape) as at:
        build.store(positions[at], ir.flatten(at, values.shape))
    extreme = build.alloc(which, values.dtype, (), ir.Scope.FRAGMENT).whole()
    position = build.alloc(f"arg{which}", ir.i32, (), ir.Scope.FRAGMENT).whole()
    axes, combiner = tuple(range(len(values.shape))), extreme_with_index(which, values.dtype)
    build.emit(ir.Reduce((values, positions), (extreme, position), axes, combiner, no_gradient=True))
    return extreme, position
