"""Give each tile of a gradient one block, which sums it in registers, where the adjoint would add to it from many.

The adjoint of a loop of GEMMs adds to both operands' gradients at every step. Each addition becomes a kernel, whose
grid is the counters that the gradient follows, and whose loops are those that it ignores:

    block i, j                                      block i, k:  d_a[i, k] += sum over j of d_c[i, j] @ b[k, j].T
      for k                                 =>      block k, j:  d_b[k, j] += sum over i of a[i, k].T @ d_c[i, j]
        d_a[i, k] += d_c[i, j] @ b[k, j].T          block i, j:  d_c[i, j] = 0
        d_b[k, j] += a[i, k].T @ d_c[i, j]
      d_c[i, j] = 0

The forward kernel's tiles were shaped for another GEMM, so an axis that a counter merely extends is cut afresh.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from tilec import ir
from tilec.analysis.accesses import Axis, Index, is_made_of
from tilec.analysis.linear import Linear
from tilec.autodiff.effects import is_global, is_tile

ROW, COLUMN, DEPTH = ir.Var("row"), ir.Var("column"), ir.Var("depth")
TILE, THREADS = {ROW: 128, COLUMN: 256, DEPTH: 64}, 256
# Fewer blocks than this, each summing more than that, leave a GPU so idle that atomic additions are quicker.
FEW_BLOCKS, LONG_SUM = 32, 2048


class _Unsuitable(Exception):
    """The kernel does more than add up GEMMs of what it loads."""


@dataclass(frozen=True)
class _Sum:
    """`target += left * right` at each point of `extents`, for each value of the counters."""

    left: ir.View
    right: ir.View
    target: ir.View
    extents: dict[ir.Var, int]
    counters: dict[ir.Var, ir.Expr]
    gemm: ir.Gemm

    @property
    def indices(self) -> list[ir.Expr]:
        return [index for view in (self.left, self.right, self.target) for index in view.indices]

    def with_values(self, values: dict[ir.Var, ir.Expr]) -> _Sum:
        left, right, target = ir.substitute((self.left, self.right, self.target), values)
        return replace(self, left=left, right=right, target=target)


Holds = dict[ir.Buffer, ir.View | _Sum | None]  # what each tile is known to hold; None stands for zeros


def interchanged(kernel: ir.Kernel, symbols: Collection[ir.Leaf]) -> tuple[list[ir.Kernel], ir.Expr] | None:
    """The kernels that can stand for this one, and the condition on the launch under which they should."""
    reader = _Reader(kernel.blocks, symbols)
    try:
        reader.read(kernel.body, dict(zip(kernel.blocks, kernel.grid, strict=True)), {})
        made = [_kernel_for(_counting_up(total), kernel) for total in reader.sums]
    except _Unsuitable:
        return None
    targets = dict.fromkeys(total.target.buffer for total in reader.sums)
    cleared = dict.fromkeys(store.target.buffer for store in ir.find(tuple(reader.clears), ir.Store))
    if not made or not reader.loaded.union(cleared).isdisjoint(targets):
        return None
    apart = [ir.Query("disjoint", (target, other), ir.boolean) for target in targets for other in cleared]
    last = [kernel.replace(body=tuple(reader.clears), declared_bytes=0)] if cleared else []
    return [*(new for new, _ in made), *last], ir.all_of([*apart, *(condition for _, condition in made)])


def not_interchanged(kernel: ir.Kernel) -> ir.Kernel:
    """For an adjoint that is left to sum 16-bit gradients in a workspace."""
    reason = "16-bit gradients take a float32 workspace, because this can't be recast as one GEMM for each of them"
    gemms = ir.find(kernel.body, ir.Gemm)
    return kernel.declined(reason, gemms[0].location) if gemms else kernel


class _Reader:
    """Follows each tile back to the array that it was loaded from, or to the GEMM that made it."""

    def __init__(self, blocks: Sequence[ir.Var], symbols: Collection[ir.Leaf]) -> None:
        self.blocks, self.symbols = blocks, symbols
        self.values: dict[ir.Var, ir.Expr] = {}
        self.loaded: set[ir.Buffer] = set()
        self.sums: list[_Sum] = []
        self.clears: list[ir.Op] = []  # which can wait until every sum is done

    def read(self, block: ir.Block, counters: dict[ir.Var, ir.Expr], holds: Holds) -> None:
        for op in block:
            match op := ir.substitute(op, self.values):
                case ir.Alloc():
                    pass
                case ir.Let(var, value) if is_made_of(value, {*self.symbols, *counters}.__contains__):
                    self.values[var] = value
                case ir.For(var, ir.Const(0), stop, ir.Const(1), body) if is_made_of(stop, self.symbols.__contains__):
                    self.read(body, {**counters, var: stop}, after := dict(holds))
                    _require(all(after[tile] is held for tile, held in holds.items()))  # the loop carries nothing
                case ir.Copy(src, dst) if _is_whole_tile(dst):
                    origin = holds[dst.buffer] = self._origin(src, holds)
                    _require(dst.dtype in (origin.dtype, ir.f32) and dst.dtype.size >= origin.dtype.size)
                case ir.Gemm(a, b, c, ir.Const(adds)) if _is_whole_tile(c) and c.dtype is ir.f32:
                    _require(not adds or (c.buffer in holds and holds[c.buffer] is None))
                    left, right = self._origin(a, holds), self._origin(b, holds)
                    _require((left.dtype, right.dtype) == (a.dtype, b.dtype))
                    extents = {ROW: a.shape[0], COLUMN: b.shape[1], DEPTH: a.shape[1]}
                    holds[c.buffer] = _Sum(left[ROW, DEPTH], right[DEPTH, COLUMN], c[ROW, COLUMN], extents, {}, op)
                case ir.Parallel(axes, shape, (ir.Atomic("add", target, (value,), None),)) if is_global(target.buffer):
                    tile = value.args[0] if isinstance(value, ir.Call) and value.name == "cast" else value
                    _require(isinstance(tile, ir.Load) and tile.source.indices == axes)
                    held = holds.get(ir.find(tile, ir.Buffer)[0])
                    if not isinstance(held, _Sum) or held.gemm.c.shape != shape:
                        raise _Unsuitable
                    target = ir.substitute(target, dict(zip(axes, (ROW, COLUMN), strict=True)))
                    self.sums.append(replace(held, target=target, counters=counters))
                case ir.Parallel(_, _, (ir.Store(target, ir.Const()),)) if is_global(target.buffer):
                    _require(not ir.find(target, ir.Load) and counters.keys() == set(self.blocks))
                    self.clears.append(op)
                case ir.Parallel(axes, shape, (ir.Store(target, ir.Const(0)),)) if is_tile(target.buffer):
                    _require(target.indices == axes and target.buffer.shape == shape)
                    holds[target.buffer] = None
                case _:
                    raise _Unsuitable

    def _origin(self, view: ir.View, holds: Holds) -> ir.View:
        if is_global(view.buffer):
            _require(view.buffer not in ir.find(tuple(self.clears), ir.Buffer))
            self.loaded.add(view.buffer)
            return view
        if not isinstance(origin := holds.get(view.buffer), ir.View) or view.padding is not None:
            raise _Unsuitable
        return origin.remap(view.shape, lambda *_: view.indices)


def _require(condition: bool) -> None:
    if not condition:
        raise _Unsuitable


def _is_whole_tile(view: ir.View) -> bool:
    return is_tile(view.buffer) and view == view.buffer.whole()


def _counting_up(total: _Sum) -> _Sum:
    """An adjoint's loops run backward, which a sum need not."""
    terms = [Linear.of(index).terms for index in total.indices]
    falling = {var: count for var, count in total.counters.items() if any(found.get(var, 0) < 0 for found in terms)}
    return total.with_values({var: count - 1 - var for var, count in falling.items()})


def _extends(counter: ir.Var, axis: ir.Var, total: _Sum) -> bool:
    """Whether the two appear only as `counter * extent + axis`."""
    for index in map(Index.of, total.indices):
        step = index.coefficient(Axis.of(axis))
        if step is None or index.coefficient(Axis.of(counter)) != step * total.extents[axis]:
            return False
    return True


def _recut(total: _Sum) -> tuple[_Sum, ir.Expr]:
    """Tiles of the best shape, and the condition that they reach no element of the target that the old ones did not."""
    conditions = []
    for axis, size in TILE.items():
        counter = next((var for var in total.counters if _extends(var, axis, total)), None)
        if counter is None or (axis is DEPTH and total.extents[axis] % size):
            continue
        length = ir.cast(total.counters[counter], ir.i64) * total.extents[axis]
        total = total.with_values({counter: ir.const(0, counter.dtype)})
        if total.extents[axis] % size:
            ends = zip(map(Linear.of, total.target.indices), total.target.buffer.shape, strict=True)
            clipped = (length >= end for index, end in ends if (index.terms, index.offset) == ({axis: 1}, 0))
            conditions.append(ir.call("or", ir.call("eq", length % size, 0), next(clipped, ir.FALSE)))
        tile, others = ir.Var(axis.name), {var: count for var, count in total.counters.items() if var is not counter}
        total = replace(
            total.with_values({axis: tile * size + axis}),
            extents={**total.extents, axis: size},
            counters={**others, tile: ir.cast(ir.ceil_div(length, size), ir.i32)},
        )
    return total, ir.all_of(conditions)


def _kernel_for(total: _Sum, adjoint: ir.Kernel) -> tuple[ir.Kernel, ir.Expr]:
    fresh = {var: ir.Var(var.name, var.dtype) for var in total.counters}
    total = replace(total.with_values(dict(fresh)), counters={fresh[var]: n for var, n in total.counters.items()})
    total, fits = _recut(total)
    _require(total.extents[ROW] * total.extents[COLUMN] <= TILE[ROW] * TILE[COLUMN])
    left, right, target = (
        _tile(view, axes, total.extents)
        for view, axes in ((total.left, (ROW, DEPTH)), (total.right, (DEPTH, COLUMN)), (total.target, (ROW, COLUMN)))
    )
    followed = ir.find(target.indices[::-1], ir.Var)
    grid = {var: ir.call("max", total.counters[var], 0) for var in followed if var in total.counters}
    loops = {var: count for var, count in total.counters.items() if var not in grid}

    build = ir.Builder(total.gemm.location)
    accumulator = build.alloc("sums", ir.f32, target.shape, ir.Scope.FRAGMENT).whole()
    build.fill(accumulator, 0)
    with ExitStack() as nest:
        steps = {var: nest.enter_context(build.loop(count, var.name)) for var, count in loops.items()}
        a, b = (_loaded(build, view) for view in ir.substitute((left, right), steps))
        build.emit(ir.Gemm(a, b, accumulator, ir.TRUE, total.gemm.precision))
    with build.parallel(target.shape) as at:
        build.emit(ir.Atomic("add", target[at], (ir.cast(accumulator[at].load(), target.dtype),)))

    one: ir.Expr = ir.const(1, ir.i64)
    blocks, depth = (math.prod((ir.cast(n, ir.i64) for n in part.values()), start=one) for part in (grid, loops))
    is_busy = ir.call("or", blocks >= FEW_BLOCKS, depth * total.extents[DEPTH] <= LONG_SUM)
    grid = grid or {ir.Var("block"): ir.const(1)}
    name = f"{adjoint.name}_{target.buffer.name}"
    kernel = ir.Kernel(name, tuple(grid.values()), tuple(grid), THREADS, build.finish(), location=adjoint.location)
    return kernel.replace(annotations=adjoint.annotations), ir.all_of([fits, is_busy])


def _tile(element: ir.View, axes: Sequence[ir.Var], extents: dict[ir.Var, int]) -> ir.View:
    _require(isinstance(element.padding, ir.Const) and not ir.find(element, ir.Load))
    _require(ir.THREAD not in ir.find(element, ir.Var))
    indices = ir.substitute(tuple(Linear.of(i).expr() for i in element.indices), dict(zip(axes, ir.AXES, strict=False)))
    return element.replace(shape=tuple(extents[axis] for axis in axes), indices=indices)


def _loaded(build: ir.Builder, view: ir.View) -> ir.View:
    """A tile that lies as its array does, so that a transposed operand is copied as quickly as any."""
    if ir.AXES[0] in ir.find(view.indices[-1], ir.Var) and ir.AXES[1] not in ir.find(view.indices[-1], ir.Var):
        return _loaded(build, view.T).T
    tile = build.alloc(view.buffer.name, view.dtype, view.shape, ir.Scope.FRAGMENT).whole()
    build.copy(view, tile)
    return tile
