"""Where the least or greatest element is."""

from __future__ import annotations

from typing import Literal

from tilec import ir
from tilec.ir import Builder, Expr, Scope, Var, View, call, select


def is_nan(value: Expr) -> Expr:
    return call("isnan", value) if value.dtype.is_float else ir.FALSE


def extreme_with_index(which: Literal["min", "max"], dtype: ir.DType) -> ir.Combiner:
    """Combine (value, index) pairs. Any number beats NaN, and the lower index wins a tie."""
    left, right = Var("left", dtype), Var("right", dtype)
    left_index, right_index = Var("left_index"), Var("right_index")

    def beats(one: Expr, other: Expr) -> Expr:
        better = one < other if which == "min" else one > other
        return call("or", better, call("and", is_nan(other), call("not", is_nan(one))))

    by_index = call("and", call("not", beats(left, right)), right_index < left_index)
    right_wins = call("or", beats(right, left), by_index)
    results = (select(right_wins, right, left), select(right_wins, right_index, left_index))
    return ir.Combiner((left, left_index), (right, right_index), (), results)


def find_extreme(build: Builder, which: Literal["min", "max"], values: View) -> tuple[View, View]:
    """The extreme of `values` and its row-major position, each as a view of one element."""
    positions = build.alloc("positions", ir.i32, values.shape, Scope.FRAGMENT).whole()
    with build.parallel(values.shape) as at:
        build.store(positions[at], ir.flatten(at, values.shape))
    extreme = build.alloc(which, values.dtype, (), Scope.FRAGMENT).whole()
    position = build.alloc(f"arg{which}", ir.i32, (), Scope.FRAGMENT).whole()
    axes, combiner = tuple(range(len(values.shape))), extreme_with_index(which, values.dtype)
    build.emit(ir.Reduce((values, positions), (extreme, position), axes, combiner, annotations={"no_gradient": True}))
    return extreme, position
