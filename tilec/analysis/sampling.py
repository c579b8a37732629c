"""What an expression's values are likely to be, over a kernel's blocks and loops. It only ever guides a cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilec import ir
from tilec.analysis.ranges import Facts, evaluate

LARGE = 1 << 20  # stands for a size that is known only at run time
LEADING = 128  # the values that are tried of a range that ends there
POINTS = 256


def estimate(expr: ir.Expr, values: Mapping[ir.Var, Any], facts: Facts) -> np.ndarray:
    """Its value for arrays of values of some variables, in a large problem."""
    expr = facts.expand(expr)
    known = defaultdict(lambda: np.int64(LARGE), values)
    return np.asarray(LARGE if ir.find(expr, ir.Load) else evaluate(expr, known), np.int64)


def share(test: ir.Expr, kernel: ir.Kernel, loops: Sequence[ir.For], facts: Facts) -> float:
    """In what share of these nested loops' iterations it passes. A half, if their ranges can't tell."""

    def variables(tree: Any) -> set[ir.Var]:
        return set(ir.find(facts.expand(tree), ir.Var))

    zero, one = ir.as_expr(0), ir.as_expr(1)
    ranges = [(block, zero, extent, one) for block, extent in zip(kernel.blocks, kernel.grid, strict=True)]
    ranges += [(loop.var, loop.start, loop.stop, loop.step) for loop in loops]
    if ir.find(test, ir.Load) or not variables(test) <= variables(tuple(ranges)):
        return 0.5
    values: dict[ir.Var, np.ndarray] = {}
    weights = np.ones(POINTS)
    for level, (var, *bounds) in enumerate(ranges):
        start, stop, step = (estimate(bound, values, facts) for bound in bounds)
        count = np.ceil((stop - start) / np.where(step, step, 1)).clip(min=0)
        if ir.find(tuple(bounds), ir.Load) or not variables(tuple(bounds)) <= values.keys():
            count = count.clip(max=LEADING)
        spread = np.arange(POINTS) * 2 ** (1 / (level + 2)) % 1  # irrational steps, so that no two levels keep time
        values[var] = start + (spread * count).astype(np.int64) * step
        weights = weights * count
    return float((weights * estimate(test, values, facts)).sum() / max(1, weights.sum()))
