"""Take out of a loop of GEMMs what only its first iteration does."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.canonicalize.conditions import known_in


def hoist_first_fills(kernel: ir.Kernel) -> ir.Kernel:
    """A sum that its loop's first iteration starts becomes a fill and a plain accumulation, which can be split.

    for k in range(n)                               parallel i, j: c[i, j] = 0.0
      gemm a, b, c, accumulate=k > 0        =>      for k in range(n): gemm a, b, c
    """

    def hoist(loop: Any) -> list[ir.Op]:
        for at, op in enumerate(loop.body if isinstance(loop, ir.For) and ir.find(loop, ir.Gemm) else ()):
            fill, left = _first_fill(op, loop, kernel)
            if fill and _may_leave(fill, loop, at):
                runs = loop.start < known_in(kernel).inlined(loop.stop)
                is_harmless = known_in(kernel).holds(runs) or _finds_them_unset(fill, loop, kernel)
                rest = hoist(loop.replace(body=(*loop.body[:at], *left, *loop.body[at + 1 :])))
                return [*(fill if is_harmless else [ir.If(runs, fill, location=op.location)]), *rest]
        return [loop]

    def visit(op: ir.Op) -> Any:
        return op if (ops := hoist(op)) == [op] else ops

    return kernel.with_body(ir.rewrite_ops(kernel.body, visit))


def _first_fill(op: ir.Op, loop: ir.For, kernel: ir.Kernel) -> tuple[ir.Block, ir.Block]:
    """What the op does only in the first iteration, and what is left of it."""
    match op:
        case ir.Gemm() if _is_first(ir.call("not", op.accumulate), loop, kernel):
            build = ir.Builder(op.location)
            build.fill(op.c, 0)
            return build.finish(), (op.replace(accumulate=ir.TRUE),)
        case ir.If(test, (ir.Parallel(body=(ir.Store(_, ir.Const()),)),) as fill, ()) if _is_first(test, loop, kernel):
            return fill, ()
    return (), ()


def _is_first(test: ir.Expr, loop: ir.For, kernel: ir.Kernel) -> bool:
    start = ir.constant_of(loop.start)
    if isinstance(test, ir.Const) or start is None or (ir.constant_of(loop.step) or 0) <= 0:
        return False
    facts, outcomes = Facts(kernel), []
    for values in ((start, start), (start + 1, loop.var.dtype.limits[1])):
        facts.ranges[loop.var] = values
        outcomes.append(facts.simplify(known_in(kernel).inlined(test)))
    return outcomes == [ir.TRUE, ir.FALSE]


def _may_leave(fill: ir.Block, loop: ir.For, position: int) -> bool:
    tiles = {access.buffer for access in ir.accesses_in(fill)}
    is_fixed = (ir.defined_in((loop,)) - ir.defined_in(fill)).isdisjoint(ir.find(fill, ir.Leaf))
    is_first = tiles.isdisjoint(access.buffer for access in ir.accesses_in(loop.body[:position]))
    on_chip = all(tile.scope in (ir.Scope.FRAGMENT, ir.Scope.SHARED) for tile in tiles)
    return is_fixed and is_first and on_chip and not ir.find((fill, loop.operands), ir.Load)


def _finds_them_unset(fill: ir.Block, loop: ir.For, kernel: ir.Kernel) -> bool:
    """Then a loop of no iterations would leave nothing in its tiles that the fill could spoil."""
    if loop not in kernel.body:
        return False
    earlier = ir.accesses_in(kernel.body[: kernel.body.index(loop)])
    return {access.buffer for access in ir.accesses_in(fill)}.isdisjoint(access.buffer for access in earlier)
