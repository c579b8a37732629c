"""A value is active if it depends on an array that has a gradient, and such an array depends on it.

In `y[i] = x[i] * sin(t)` with gradients for `x` and `y`, the product is active and the sine is not, so it needs no
cosine. The analysis ignores order: a buffer that is active anywhere is active throughout.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tilec import ir
from tilec.autodiff.effects import free_leaves, is_global


def active_leaves(block: ir.Block, ends: Iterable[ir.Buffer], scratch: Iterable[ir.Buffer] = ()) -> set[ir.Leaf]:
    """What lies on a path between `ends`, in a normalised block. No path crosses another global, unless `scratch`."""
    ends = set(ends)
    passable = ends | set(scratch)

    def carries(leaf: Any) -> bool:
        blocked = isinstance(leaf, ir.Buffer) and is_global(leaf) and leaf not in passable
        return isinstance(leaf, ir.Var | ir.Buffer) and leaf.dtype.is_float and not blocked

    forward: dict[ir.Leaf, set[ir.Leaf]] = defaultdict(set)
    backward: dict[ir.Leaf, set[ir.Leaf]] = defaultdict(set)
    for sources, targets in _flows(block):
        for source in filter(carries, sources):
            for target in filter(carries, targets):
                forward[source].add(target)
                backward[target].add(source)
    return _reachable(ends, forward) & _reachable(ends, backward)


def _flows(block: ir.Block) -> Iterator[tuple[list[Any], list[Any]]]:
    """For each op, what a gradient may pass to, and from."""
    for op in block:
        match op:
            case ir.Op(no_gradient=True):
                pass
            case ir.Let(var, ir.Load(source)):
                yield _contents(source), [var]
            case ir.Let(var, ir.Call(name, args)):
                yield [] if name == "bitcast" else list(args), [var]
            case ir.Let(var, value):
                yield [value], [var]
            case ir.Store(target, value):
                yield [value], [target.buffer]
            case ir.Atomic(kind, target, values, result):
                yield list(values), [target.buffer]
                yield [] if kind == "add" else [target.buffer], [result]
            case ir.Foreign(_, args, result):
                written = [access.buffer for access in op.pointed_at if access.writes]
                yield [*args, *(access.buffer for access in op.pointed_at)], [result, *written]
            case ir.Intrinsic(_, args, result):
                yield list(args), [result]
            case ir.Copy(src, dst):
                yield _contents(src), [dst.buffer]
            case ir.Gemm(a, b, c):
                yield _contents(a, b), [c.buffer]
            case ir.Reduce() | ir.Scan():
                yield [*_contents(*op.srcs), *free_leaves((op.combiner,))], [dst.buffer for dst in op.dsts]
            case ir.WithAdjoint(inputs, outputs, _, arrays):
                written = [access.buffer for access in op.accesses() if access.writes and access.buffer in arrays]
                yield [*_contents(*inputs), *arrays], [*(view.buffer for view in outputs), *written]
            case _:
                for inner in op.blocks:
                    yield from _flows(inner)


def _contents(*views: ir.View) -> list[ir.Leaf]:
    return ir.find(tuple((view.buffer, view.padding) for view in views), ir.Leaf)


def _reachable(starts: Iterable[ir.Leaf], edges: Mapping[ir.Leaf, set[ir.Leaf]]) -> set[ir.Leaf]:
    reached = set(starts)
    pending = list(reached)
    while pending:
        new = edges.get(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return reached
