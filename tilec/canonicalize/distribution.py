"""Loop distribution: cut a parallel loop's body into pieces, each a parallel loop of its own.

That is always legal, as the iterations are independent. What an iteration keeps for a later piece becomes a fragment:

    parallel i in 64                        parallel i in 64:  let v = x[i];  kept[i] = v
      let v = x[i]                  =>      parallel i in 64:  for k in range(8): y[i, k] = kept[i]
      for k in range(8): y[i, k] = v
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from tilec import ir
from tilec.canonicalize.conditions import negated

Loop = TypeVar("Loop", bound=ir.Parallel)
MOST_KEPT = 32  # elements of a local array that may become a fragment


def counts_up(loop: ir.For) -> bool:
    start, step = ir.constant_of(loop.start), ir.constant_of(loop.step)
    return loop.var.dtype is ir.i32 and start is not None and step is not None and start >= 0 and step > 0


def inner_loops(loop: ir.Parallel) -> list[ir.For]:
    """The serial loops that can be cut out: they count alike in every iteration, and stand under plain guards."""
    own = ir.defined_in((loop,))
    if not ir.find(loop, ir.For) or not _may_be_cut(loop):
        return []

    def found(block: ir.Block) -> Iterator[ir.For]:
        for op in block:
            if ir.find(op.operands, ir.Load):
                continue
            if isinstance(op, ir.If):
                yield from found(op.then + op.otherwise)
            elif isinstance(op, ir.For) and own.isdisjoint(ir.find(op.operands, ir.Leaf)):
                yield from [op] * counts_up(op)

    return list(found(loop.body))


def _may_be_cut(loop: ir.Parallel) -> bool:
    """Each iteration's own values must be able to become fragments, which stay in registers."""
    own, counted = (
        ir.defined_in(loop.body),
        {op.var for op in ir.find(loop, ir.For) if not ir.find(op.operands, ir.Leaf)},
    )
    for access in loop.accesses():
        if access.buffer.scope is ir.Scope.LOCAL and access.buffer in own:
            if access.buffer.size > MOST_KEPT or not counted.issuperset(ir.find(access.view.indices, ir.Leaf)):
                return False
        elif access.buffer.scope is ir.Scope.LOCAL and access.writes:
            return False
    return not any(
        op.observable or (isinstance(op, ir.Atomic) and op.result is not None) for op in ir.ops_in(loop.body)
    )


def distributed(loop: Loop, cuts: Collection[ir.For], change: Callable[[Loop, ir.For], Sequence[ir.Op]]) -> list[ir.Op]:
    """Each of the `cuts` becomes a piece, with the guards inside its serial loop, and `change` replaces that."""
    pieces: list[Loop] = []
    serial: set[Loop] = set()

    def under(guard: ir.Expr, body: Sequence[ir.Op]) -> ir.Block:
        return tuple(body) if guard == ir.TRUE else (ir.If(guard, tuple(body), location=loop.location),)

    def cut(block: ir.Block, guard: ir.Expr) -> None:
        plain: list[ir.Op] = []
        for op in (*block, None):
            if op is not None and all(inner not in cuts for inner in ir.find(op, ir.For)):
                plain.append(op)
                continue
            pieces.extend([loop.replace(body=under(guard, plain))] * bool(plain))
            plain = []
            if isinstance(op, ir.For):
                pieces.append(loop.replace(body=(op.replace(body=under(guard, op.body)),)))
                serial.add(pieces[-1])
            elif isinstance(op, ir.If):
                cut(op.then, ir.call("and", guard, op.condition))
                cut(op.otherwise, ir.call("and", guard, negated(op.condition)))

    cut(loop.body, ir.TRUE)
    ops: list[ir.Op] = []
    for piece, new in with_fragments(pieces).items():
        last: Any = new[-1] if piece in serial else None
        ops += [*new[:-1], *change(last, last.body[0])] if last else new
    return ops


def hoisted(loop: ir.Parallel, inner: ir.For) -> list[ir.Op]:
    """The two loops change places."""
    return [inner.replace(body=(loop.replace(body=inner.body),))]


def carried(loops: Sequence[ir.Parallel]) -> list[Any]:
    """The variables and local buffers that one of the loops defines, and another uses."""
    users = Counter(leaf for loop in loops for leaf in set(ir.find(loop, ir.Leaf)))
    return [leaf for loop in loops for op in ir.ops_in(loop.body) for leaf in op.defined if users[leaf] > 1]


def with_fragments(loops: Sequence[Loop]) -> dict[Loop, list[ir.Op]]:
    """What replaces each of some loops that have the same axes, and pass values on as if they were one."""
    kept = {
        leaf: ir.Buffer(leaf.name, leaf.dtype, (*loops[0].shape, *getattr(leaf, "shape", ())), ir.Scope.FRAGMENT)
        for leaf in carried(loops)
    }

    def replacement(loop: Loop) -> list[ir.Op]:
        own, axes = ir.defined_in(loop.body), loop.axes

        def keep(node: Any) -> Any:
            match node:
                case ir.Var() if node in kept and node not in own:
                    return kept[node][axes].load()
                case ir.View(buffer, _, indices) if buffer in kept:
                    return kept[buffer][(*axes, *indices)]
                case ir.Let(var) if var in kept:
                    return [node, ir.Store(kept[var][axes], var, location=node.location)]
                case ir.Alloc(buffer) if buffer in kept:
                    return []
            return [] if isinstance(node, ir.If) and not any(node.blocks) else node

        allocs = [ir.Alloc(fragment, location=loop.location) for leaf, fragment in kept.items() if leaf in own]
        fresh = {axis: ir.Var("t" if axis is ir.THREAD else axis.name) for axis in axes}
        body = ir.rewrite(loop.body, keep)
        return [*allocs, *[ir.substitute(loop.replace(body=body), fresh)] * bool(body)]

    return {loop: replacement(loop) for loop in loops}
