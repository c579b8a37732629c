"""The sizes that a tiling is chosen for: a call's, in buckets, and those that a build supposes.

A bucket ends at a power of two or halfway to the next: ..., 65 to 96, 97 to 128, 129 to 192. It stands for its end, so
a tiling that fills one wave of blocks there does not start a second anywhere in it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilec import ir
from tilec.analysis.ranges import Facts, evaluate

Sizes = tuple[tuple[str, int], ...]  # as a `Request` has them
USUAL = 4096  # a loop's length, or an extent, of which nothing is known
LARGEST_SCALE = 1 << 28


def bucket_of(size: int) -> range:
    if size < 0:
        mirrored = bucket_of(-size)
        return range(-mirrored[-1], 1 - mirrored[0])
    if size <= 4:
        return range(size, size + 1)
    width = 1 << (size - 1).bit_length() - 2
    start = (size - 1) // width * width + 1
    return range(start, start + width)


def end_of(bucket: range) -> int:
    return max(bucket[0], bucket[-1], key=abs)


class SizeSymbols:
    """The symbols that a program's time depends on, by name. A seed or a step's number is not among them."""

    def __init__(self, program: ir.Program, canonical: Sequence[ir.Kernel]) -> None:
        given = {leaf.name for leaf in ir.launch_symbols(program) if isinstance(leaf, ir.Var) and leaf.dtype.is_integer}

        def names(tree: Any) -> list[str]:
            return sorted({var.name for var in ir.find(tree, ir.Var)} & given)

        self._kernels = {kernel: Facts(kernel) for kernel in canonical}
        ranges = tuple(
            facts.expand((loop.start, loop.stop, loop.step))
            for kernel, facts in self._kernels.items()
            for loop in ir.find(kernel.body, ir.For)
        )
        self.of_grid = names(tuple(kernel.grid for kernel in canonical))
        self.of_loops = [name for name in names(ranges) if name not in self.of_grid]
        self.varying = self.of_grid + self.of_loops
        self.all = names((ranges, *((k.grid, *((a.shape, a.strides) for a in _arrays(k))) for k in canonical)))
        arrays = {param.name: param for param in program.params if isinstance(param, ir.ArrayParam)}
        self._gradients = [  # each extent of one, with that of its array
            extents
            for array in arrays.values()
            if array.gradient_of in arrays
            for extents in zip(array.buffer.shape, arrays[array.gradient_of].buffer.shape, strict=False)
        ]
        self.grids = [kernel.grid for kernel in canonical if names(kernel.grid)]  # that depend on the call

    def scales(self) -> Iterator[tuple[int, int]]:
        """Each power of two as the value of the grid's symbols, with the blocks that it gives.

        A fixed grid has the symbols of its loops scaled in their place, and their value counts as its blocks do.
        """
        for scale in (1 << power for power in range(LARGEST_SCALE.bit_length())):
            known = dict.fromkeys(self.of_grid, scale)
            blocks = sum(math.prod(_value(extent, known) or 0 for extent in grid) for grid in self.grids)
            yield scale, blocks if self.grids else scale

    def supposed(self, scale: int, length: int = USUAL) -> Sizes:
        """A launch at that scale, with loops of that length, whose arrays are as large as it covers."""
        known = dict.fromkeys(self.of_loops, length if self.of_grid else scale) | dict.fromkeys(self.of_grid, scale)
        covered: dict[str, int] = {}
        for kernel, facts in self._kernels.items():
            for name, extent in _covered(kernel, facts, known):
                covered[name] = max(extent, covered.get(name, 1))
        known = covered | known
        for extent, primal in self._gradients:
            if isinstance(extent, ir.Var):
                known[extent.name] = _value(ir.as_expr(primal), known) or USUAL
        return tuple(sorted(known.items()))


def _arrays(kernel: ir.Kernel) -> Iterable[ir.Buffer]:
    return (buffer for buffer in ir.find(kernel.body, ir.Buffer) if buffer.scope is ir.Scope.GLOBAL)


def _covered(kernel: ir.Kernel, facts: Facts, known: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """How far the accesses reach along each axis whose extent is a symbol, when every counter is at its end."""
    last: dict[Any, int] = {**known, ir.THREAD: kernel.block_dim - 1}
    counters = list[tuple[ir.Var, Any]](zip(kernel.blocks, kernel.grid, strict=True))
    for op in ir.ops_in(kernel.body):
        counters += [(op.var, op.stop)] if isinstance(op, ir.For) else []
        counters += zip(op.axes, op.shape, strict=True) if isinstance(op, ir.Parallel) else []
    for counter, stop in counters:
        last[counter] = (_value(facts.expand(ir.as_expr(stop)), last) or 1) - 1
    for view in ir.find(kernel.body, ir.View):
        ends = last | {axis: extent - 1 for axis, extent in zip(ir.AXES, view.shape, strict=False)}
        for extent, index in zip(view.buffer.shape, view.indices, strict=False):
            if isinstance(extent, ir.Var):
                end = _value(facts.expand(index), ends)
                yield extent.name, USUAL if end is None else end + 1


def _value(expr: ir.Expr, known: Mapping[Any, int]) -> int | None:
    """`known` has variables, and the names of symbols."""
    values = {var: known.get(var, known.get(var.name)) for var in ir.find(expr, ir.Var)}
    is_plain = all(isinstance(node, ir.Var | ir.Const | ir.Call) for node in ir.find(expr, ir.Expr))
    if None in values.values() or not is_plain:
        return None
    return int(evaluate(expr, {var: np.int64(value or 0) for var, value in values.items()}))
