"""Give parallel loops and grids the axes that their indices speak of."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.canonicalize.conditions import Known, known_in
from tilec.canonicalize.simplify import remove_dead_code

QUOTIENTS, REMAINDERS = ("floordiv", "div"), ("floormod", "rem")
LOWEST, HIGHEST = ir.i32.limits
MOST_CHANGES = 6  # to one loop
SHORTEST_ROW = 8  # that is split off an axis which also runs along an array by itself


def straighten_axes(kernel: ir.Kernel) -> ir.Kernel:
    """Axes that only count together are fused, one that is divided is split, and they follow the order of memory.

    parallel t, k in 128x32                                 parallel e, e%1 in 64x64
      let e = k * 128 + t                           =>        s[e, e%1] = x[row + e, e%1]
      s[e // 64, e % 64] = x[row + e // 64, e % 64]
    """
    known = known_in(kernel)

    def straighten(op: Any) -> Any:
        if not isinstance(op, ir.Parallel) or op.layout is not None:
            return op
        loop = plain = known.inlined(op)
        for _ in range(MOST_CHANGES):
            if (new := _fused(loop) or _split(loop)) is None:
                break
            known.facts.learn((new,))
            loop = new.replace(body=ir.rewrite(new.body, lambda node: _simpler(node, known)))
        loop = _in_memory_order(loop)
        return op if loop is plain else loop

    return kernel.with_body(ir.rewrite_ops(kernel.body, straighten))


def _simpler(node: Any, known: Known) -> Any:
    is_division = isinstance(node, ir.Call) and node.name in QUOTIENTS + REMAINDERS and node.dtype is ir.i32
    return known.facts.simplify(node) if is_division and not ir.find(node, ir.Load) else node


def _with_axes(loop: ir.Parallel, extents: dict[ir.Var, int], body: ir.Block) -> ir.Parallel:
    return loop.replace(axes=tuple(extents), shape=tuple(extents.values()), body=body)


def _extents(loop: ir.Parallel) -> dict[ir.Var, int]:
    return dict(zip(loop.axes, loop.shape, strict=True))


def _fused(loop: ir.Parallel) -> ir.Parallel | None:
    extents = _extents(loop)
    for high, low in itertools.permutations(loop.axes, 2):
        both = ir.Var(low.name)

        def fuse(node: Any, high: ir.Var = high, low: ir.Var = low, both: ir.Var = both) -> Any:
            if isinstance(node, ir.Call) and node.name in ("add", "sub") and node.dtype is ir.i32:
                line = Linear.of(node)
                if (step := line.terms.get(low)) and line.terms.get(high) == step * extents[low]:
                    return (line.without([high, low]) + Linear.of(both) * step).expr()
            return node

        if {high, low}.isdisjoint(used := ir.find(body := ir.rewrite(loop.body, fuse), ir.Var)) and both in used:
            others = {axis: extent for axis, extent in extents.items() if axis not in (high, low)}
            return _with_axes(loop, others | {both: extents[high] * extents[low]}, body)
    return None


def _split(loop: ir.Parallel) -> ir.Parallel | None:
    """Only where a remainder picks an element. `x[i, j // 2] >> j % 2 * 4` unpacks, and is left alone."""
    indices = tuple(index for access in loop.accesses() for index in access.view.indices)
    whole = {term for index in indices for term in Linear.of(index).terms}
    for call, (axis, extent) in itertools.product(ir.find(indices, ir.Call), _extents(loop).items()):
        if call.name in REMAINDERS and 1 < (width := ir.constant_of(call.args[1]) or 0) < extent and not extent % width:
            is_aligned = Linear.of(call.args[0]).split(width)[1] == Linear.of(axis)
            in_registers = any(
                access.buffer.scope is ir.Scope.FRAGMENT and axis in access.view.indices for access in loop.accesses()
            )
            if is_aligned and not in_registers and (width >= SHORTEST_ROW or axis not in whole):
                high, low = ir.Var(axis.name), ir.Var(axis.name)
                others = {other: size for other, size in _extents(loop).items() if other is not axis}
                body = ir.substitute(loop.body, {axis: high * width + low})
                return _with_axes(loop, others | {high: extent // width, low: width}, body)
    return None


def _in_memory_order(loop: ir.Parallel) -> ir.Parallel:
    """Where several axes move along an array's rows, the one with the smallest step comes last."""
    for access in loop.accesses():
        if access.buffer.scope is ir.Scope.GLOBAL and access.view.indices:
            steps = Linear.of(access.view.indices[-1]).terms
            along = [axis for axis in loop.axes if axis in steps]
            if len(along) > 1 and steps[along[-1]] != 1 and 1 in map(steps.get, along):
                order = sorted(loop.axes, key=lambda axis: steps.get(axis) == 1)
                return _with_axes(loop, {axis: _extents(loop)[axis] for axis in order}, loop.body)
            if along:
                break
    return loop


def split_grid(kernel: ir.Kernel) -> ir.Kernel:
    """A block's index that is only ever divided, by a factor of its extent, is two.

    grid [m * n] as [b]                                         grid [n, m] as [b_x, b_y]
      copy c -> y[b // n * 64 + _0, b % n * 64 + _1]    =>        copy c -> y[b_y * 64 + _0, b_x * 64 + _1]
    """
    if ir.find(kernel.body, ir.While) or any(op.result is not None for op in ir.find(kernel.body, ir.Atomic)):
        return kernel  # its blocks may count on the order in which they start
    known = known_in(kernel)
    for at, (block, extent) in enumerate(zip(kernel.blocks, kernel.grid, strict=True)):
        divisions = {
            call: known.inlined(call.args[1])
            for call in ir.find(kernel.body, ir.Call)
            if call.name in QUOTIENTS + REMAINDERS and known.inlined(call.args[0]) is block
        }
        for width in dict.fromkeys(divisions[call] for call in divisions if call.name in REMAINDERS):
            if (count := quotient(extent, width)) is None or min(map(known.facts.bounds, (width, count)))[0] < 0:
                continue
            column, row = ir.Var(f"{block.name}_x"), ir.Var(f"{block.name}_y")
            parts: dict[Any, ir.Expr] = {}
            for call, divisor in divisions.items():
                if call.name in REMAINDERS and divisor == width:
                    parts[call] = column
                elif call.name in QUOTIENTS and (rest := quotient(divisor, width)) is not None:
                    parts[call] = row // rest
            body = ir.rewrite(kernel.body, lambda n, parts=parts: parts.get(n, n) if isinstance(n, ir.Call) else n)  # type: ignore[misc]
            body = remove_dead_code(body)
            if block not in ir.find(body, ir.Var):
                blocks, grid = list(kernel.blocks), list(kernel.grid)
                blocks[at : at + 1], grid[at : at + 1] = (column, row), (width, count)
                return split_grid(kernel.replace(blocks=tuple(blocks), grid=tuple(grid), body=body))
    return kernel


def quotient(whole: ir.Expr, factor: ir.Expr) -> ir.Expr | None:
    """The other factors of a product."""
    match whole, factor:
        case _ if whole == factor or factor == ir.const(1, whole.dtype):
            return ir.const(1, whole.dtype) if whole == factor else whole
        case ir.Const(total), ir.Const(part):
            return ir.const(total // part, whole.dtype) if part > 0 and total % part == 0 else None
        case ir.Call("mul", (left, right)), _:
            for first, other in ((left, right), (right, left)):
                if (rest := quotient(first, factor)) is not None:
                    return rest * other
    return None


def narrow_positions(kernel: ir.Kernel) -> ir.Kernel:
    """Number a flat launch's threads in 32 bits, so that indices are plain sums. The launcher checks that they fit.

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

    def fitting(node: ir.Expr) -> ir.Var | None:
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
    """The int32 symbols that it is the int64 product of. Empty, if it is anything else."""
    match product:
        case ir.Call("cast", (ir.Var(dtype=ir.i32) as size,), ir.i64):
            return [size]
        case ir.Call("wrap", (inner,)):
            return _sizes_in(inner)
        case ir.Call("mul", (left, right)) if _sizes_in(left) and _sizes_in(right):
            return _sizes_in(left) + _sizes_in(right)
    return []
