"""Number a flat launch's threads in 32 bits, where it was written for any number of them."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts

LOWEST, HIGHEST = ir.i32.limits


def narrow_positions(kernel: ir.Kernel) -> ir.Kernel:
    """The launcher checks that they fit. The indices are then sums of the block's and the thread's.

    grid [(int64(m) * int64(n) + 255) // 256]                   grid [(m * n + 255) // 256], requires m * n < 2**31
      x[int32((int64(block) * 256 + int64(t)) % int64(n))]  =>    x[(block * 256 + t) % n]
    """
    tiling = ir.as_ceil_div(kernel.grid[0]) if len(kernel.grid) == 1 else None
    if not tiling or tiling[0].dtype is not ir.i64 or not (sizes := _sizes_in(tiling[0])):
        return kernel
    (total, unit), facts, products = tiling, Facts(kernel), dict[ir.Var, ir.Expr]()
    if any(facts.bounds(size)[0] < 0 for size in sizes):
        return kernel
    facts.ranges[kernel.blocks[0]] = (0, (HIGHEST - 1) // unit)

    def fitting(node: Any) -> Any:
        """Any part of the product fits, in a launch that has a block."""
        if isinstance(node, ir.Call) and (own := _sizes_in(node)) and Counter(own) <= Counter(sizes):
            products[product := ir.Var()] = math.prod(own[1:], start=own[0])
            facts.ranges[product] = (0, HIGHEST)
            return product
        return None

    def narrowed(expr: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
        """As an int32; and as an int64 whose bounds are known."""
        match expr:
            case _ if (product := fitting(expr)) is not None:
                return products[product], ir.cast(product, ir.i64)
            case ir.Call("wrap", (inner,)):
                return narrowed(inner)
            case ir.Const(value) if LOWEST <= value <= HIGHEST:
                return ir.cast(expr, ir.i32), expr
            case ir.Call("cast", (ir.Expr(dtype=ir.i32) as word,)):
                return word, expr
            case ir.Call("add" | "sub" | "mul" | "min" | "max" | "floordiv" | "floormod" as name, (left, right)):
                if (first := narrowed(left)) and (second := narrowed(right)):
                    low, high = facts.bounds(wide := ir.call(name, first[1], second[1]))
                    return (ir.call(name, first[0], second[0]), wide) if low >= LOWEST and high <= HIGHEST else None
        return None

    def narrow(node: Any) -> Any:
        match node:
            case ir.Call("cast", (ir.Expr(dtype=ir.i64) as wide,), ir.i32) if found := narrowed(wide):
                return found[0]
        return node

    return kernel.replace(
        grid=(ir.ceil_div(math.prod(sizes[1:], start=sizes[0]), unit),),
        body=ir.rewrite(kernel.body, narrow),
        requires=(*kernel.requires, *[total <= HIGHEST] * (len(sizes) > 1)),
    )


def _sizes_in(product: ir.Expr) -> list[ir.Expr]:
    """The int32 symbols that it is the int64 product of. None, if it is anything else."""
    match product:
        case ir.Call("cast", (ir.Var(dtype=ir.i32) as size,), ir.i64):
            return [size]
        case ir.Call("wrap", (inner,)):
            return _sizes_in(inner)
        case ir.Call("mul", (left, right)) if _sizes_in(left) and _sizes_in(right):
            return _sizes_in(left) + _sizes_in(right)
    return []
