"""Turn tile ops into nests, and put the loops round them in one form, so that each rewrite has one case to handle.

    alloc a, total, new                             alloc total
    for k in range(8, n, 4)                         for k in range(ceil_div(n - 8, 4))
      copy x[k + _0]:4 -> a                   =>      alloc a
      parallel i: new[i] = total[i] + a[i]            nest i: a[i] = x[8 + k * 4 + i]
      copy new -> total                               nest i: total[i] = total[i] + a[i]

Indices are expanded, loops count from 0 by 1, and sums are updates in place. A loop or a branch allocates each tile
that carries nothing into it, out of it or between its iterations.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from tilec import ir
from tilec.analysis.liveness import is_live
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import Nest, Unsuitable, fill, fits, holds_nests, is_counted


def as_nests(kernel: ir.Kernel) -> ir.Kernel:
    """For a kernel that does not observe its threads. Its barriers then order nothing that program order does not."""
    facts, uses = Facts(kernel), _uses(kernel.body)

    def expand(node: Any) -> Any:
        return node.replace(indices=facts.expand(node.indices)) if isinstance(node, ir.View) else node

    def visit(block: ir.Block) -> list[ir.Op]:
        ops: list[ir.Op] = []
        for op in block:
            if op.collective:
                ops += [] if isinstance(op, ir.Barrier) and op.vote is None else [_nest(op)]
            elif holds_nests(op := op.map_blocks(visit)) and isinstance(op, ir.For):
                *bounds, loop = _counted(op, facts)
                ops += [*bounds, *_cleared_ahead(_updating_in_place(loop, uses), facts)]
            else:
                ops.append(op)
        return ops

    return kernel.with_body(_with_private_tiles(tuple(visit(ir.rewrite(kernel.body, expand)))))


def _nest(op: ir.Op) -> Nest:
    def points(shape: Sequence[int], names: str = ir.AXIS_NAMES) -> tuple[ir.Var, ...]:
        return tuple(ir.Var(name) for name in names[: len(shape)])

    folded: Sequence[int] = ()
    match op:
        case ir.Parallel(axes, shape, body):
            pass
        case ir.Copy(src, dst):
            axes, shape = points(src.shape), src.shape
            body = (ir.Store(dst[axes], ir.cast(src[axes].load(), dst.dtype), location=op.location),)
        case ir.Gemm(a, b, c):
            shape, folded = (*c.shape, a.shape[1]), (2,)
            axes = m, n, k = points(shape, "mnk")
            body = (op.replace(a=a[m, k], b=b[k, n], c=c[m, n]),)
        case ir.Reduce(srcs, dsts) | ir.Scan(srcs, dsts):
            axes, shape = points(srcs[0].shape), srcs[0].shape
            folded = op.axes if isinstance(op, ir.Reduce) else (op.axis,)
            kept = tuple(axis for at, axis in enumerate(axes) if at not in folded or isinstance(op, ir.Scan))
            body = (op.replace(srcs=tuple(src[axes] for src in srcs), dsts=tuple(dst[kept] for dst in dsts)),)
        case _:
            raise Unsuitable("it is scheduled by hand")
    units = {
        axis for at, axis in enumerate(axes) if shape[at] == 1 and at not in folded and not isinstance(op, ir.Gemm)
    }
    return Nest(
        tuple(axis for axis in axes if axis not in units),
        tuple(extent for axis, extent in zip(axes, shape, strict=True) if axis not in units),
        ir.substitute(body, dict.fromkeys(units, ir.const(0))),
        folded=tuple(axes[at] for at in folded),
        location=op.location,
        annotations=op.annotations,
        partly_written=getattr(op, "partly_written", False),
    )


def _counted(loop: ir.For, facts: Facts) -> tuple[*tuple[ir.Op, ...], ir.For]:
    """The loop from 0 by 1, after whatever reads its bounds."""
    if is_counted(loop) or (step := ir.constant_of(loop.step) or 0) <= 0:
        return (loop,)
    build = ir.Builder(loop.location)
    start, stop = (build.let(end) if ir.find(end, ir.Load) else end for end in (loop.start, loop.stop))
    if ir.constant_of(start) == 0 or fits(stop - start + step, facts):
        count = ir.ceil_div(stop - start, step)
    else:
        count = ir.call("max", ir.ceil_div(ir.cast(stop, ir.i64) - ir.cast(start, ir.i64), step), 0)
        count = ir.cast(count, ir.i32) if facts.bounds(count)[1] <= ir.i32.limits[1] else count
    counter = ir.Var(loop.var.name, count.dtype)
    body = ir.substitute(loop.body, {loop.var: start + ir.cast(counter, start.dtype) * step})
    zero, one = ir.const(0, count.dtype), ir.const(1, count.dtype)
    return *build.finish(), loop.replace(var=counter, start=zero, stop=count, step=one, body=body)


def _updating_in_place(loop: ir.For, uses: Counter[ir.Buffer]) -> ir.For:
    """`total = total + x` makes a new tile and copies it over the old one. It may as well write the old one."""
    body: list[ir.Op] = []
    for op in loop.body:
        match body[-1:], op:
            case [Nest(body=(ir.Store(new, value),)) as first], Nest(body=(ir.Store(old, ir.Load(copied)),)):
                copied, old = ir.substitute((copied, old), dict(zip(op.axes, first.axes, strict=False)))
                is_temporary = new.buffer.scope is ir.Scope.FRAGMENT and uses[new.buffer] == 2
                is_copy = first.shape == op.shape and copied == new and new.indices == old.indices
                read = {access.view for access in first.accesses() if access.buffer.memory == old.buffer.memory}
                if is_temporary and is_copy and read == {old} and set(first.axes) <= set(old.indices):
                    op = body.pop().replace(body=(ir.Store(old, value, location=first.location),))
        body.append(op)
    return loop.replace(body=tuple(body))


def _cleared_ahead(loop: ir.For, facts: Facts) -> list[ir.Op]:
    """A GEMM that overwrites its result in just the first iteration becomes a plain accumulation."""
    later, ahead = ir.Var("", loop.var.dtype), list[ir.Op]()

    def plain(op: ir.Op) -> ir.Op:
        if not (isinstance(op, Nest) and isinstance(gemm := op.fold, ir.Gemm) and is_counted(loop)):
            return op
        first, rest = (
            facts.within([later], [ir.i32.limits[1]]).simplify(ir.substitute(gemm.accumulate, {loop.var: value}))
            for value in (ir.const(0, later.dtype), later + 1)
        )
        tile = gemm.c.buffer
        is_alone = sum(access.buffer is tile for access in loop.accesses()) == 1 and tile not in ir.defined_in((loop,))
        is_whole = (gemm.c.indices, tile.shape) == (op.axes[:2], op.shape[:2])
        if (first, rest) != (ir.FALSE, ir.TRUE) or not (is_alone and is_whole):
            return op
        clear = fill(tile, 0, op.location)
        ahead.append(clear if facts.bounds(loop.stop)[0] > 0 else ir.If(loop.stop > 0, (clear,)))
        return op.replace(body=(gemm.replace(accumulate=ir.TRUE),))

    loop = loop.map_blocks(lambda body: map(plain, body))
    return [*ahead, loop]


def _with_private_tiles(block: ir.Block) -> ir.Block:
    """A tile that one inner block uses moves there. One that several reuse, unless for a GEMM's result, is copied."""
    allocs = {op.buffer: op for op in block if isinstance(op, ir.Alloc)}
    counts, results = _uses(block), {gemm.c.buffer for gemm in ir.find(block, ir.Gemm)}

    def take_in(inner: ir.Block, at: int) -> ir.Block:
        private = {}
        for tile, count in _uses(inner).items():
            if tile in allocs and count == counts[tile] and (isinstance(block[at], ir.If) or not is_live(inner, tile)):
                private[tile] = tile
            elif tile in allocs and tile not in results and tile not in ir.find(block[at].operands, ir.Buffer):
                private |= {} if is_live(inner, tile) or is_live(block[at + 1 :], tile) else {tile: tile.replace()}
        moved.update({tile: _uses(inner)[tile] for tile in private})
        return _with_private_tiles(ir.substitute((*map(allocs.__getitem__, private), *inner), private))

    moved = Counter[ir.Buffer]()
    ops = [op.map_blocks(partial(take_in, at=at)) if holds_nests(op) else op for at, op in enumerate(block)]
    return tuple(op for op in ops if not (isinstance(op, ir.Alloc) and moved[op.buffer] == counts[op.buffer]))


def _uses(block: ir.Block) -> Counter[ir.Buffer]:
    return Counter(access.buffer for access in ir.accesses_in(block))
