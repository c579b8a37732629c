"""Bring a parallel loop's accesses to the top of its body, each element's once, where they can join vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from typing import Any

from tilec import ir
from tilec.analysis.accesses import Pattern, outside
from tilec.analysis.boxes import in_bounds
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.canonicalize.conditions import known_in
from tilec.canonicalize.distribution import distributed, hoisted, inner_loops
from tilec.passes.layout.inference import keeps_order
from tilec.targets.target import Target

MOST_UNROLLED = 64  # accesses to arrays, of one iteration of a parallel loop
DIVISIONS = ("div", "rem", "floordiv", "floormod")


def expose_accesses(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Short loops are unrolled, loads leave the guards of an array's edge, and what is stored is not loaded again.

    parallel i, j in 32x128                     parallel i, j in 32x128
      y[i, j] = 0.0                               let y%0 = 0.0
      for k in range(2)                   =>      let y%1 = y%0 + x[i, j]
        y[i, j] = y[i, j] + x[i + k, j]           y[i, j] = y%1 + x[i + 1, j]

    A longer loop down the columns of an array goes outside. An iteration computes just what it did, in the same order.
    """
    facts = Facts(kernel)
    written = {access.buffer.memory for access in ir.accesses_in(kernel.body) if access.writes}

    def exposed(loop: Any) -> Any:
        if not isinstance(loop, ir.Parallel) or loop.layout is not None or not _is_plain(loop.body):
            return loop
        if len(loop.body) == 1 and not loop.body[0].blocks:
            return loop
        body = _unrolled(loop, facts)
        if body is loop.body and (serial := _down_columns(loop, kernel, facts)):
            facts.learn(pieces := tuple(distributed(loop, serial, hoisted)))
            return list(ir.rewrite_ops(pieces, exposed))
        body = ir.rewrite_ops(body, lambda op: _with_loads_ahead(op, loop, kernel, facts, written))
        facts.learn(body)
        body = _without_overwritten_stores(_with_stores_forwarded(body, facts), facts)
        return loop if body == loop.body else loop.replace(body=body)

    return kernel.with_body(ir.rewrite_ops(kernel.body, exposed))


def _is_plain(block: ir.Block) -> bool:
    """Nothing in it waits for other threads, or reaches memory unseen."""
    is_seen = not any(access.buffer.absolute for access in ir.accesses_in(block))
    return is_seen and all(isinstance(op, ir.Let | ir.Alloc | ir.Store | ir.If | ir.For) for op in ir.ops_in(block))


def _arrays(block: ir.Block) -> Iterator[ir.View]:
    return (access.view for access in ir.accesses_in(block) if access.buffer.scope is ir.Scope.GLOBAL)


def _unrolled(loop: ir.Parallel, facts: Facts) -> ir.Block:
    """All of its inner loops or none, since one that stays keeps the whole loop from vectors."""
    inner = ir.find(loop.body, ir.For)
    if not inner or not loop.axes or _unrolled_accesses(loop.body) > MOST_UNROLLED:
        return loop.body
    counters = {op.var for op in inner}
    places = facts.expand(tuple(view.indices for view in _arrays(tuple(inner))))
    guards = facts.expand(tuple(op.condition for op in ir.find(tuple(inner), ir.If)))
    tiles = facts.expand(tuple(a.view.indices for a in loop.accesses() if a.buffer.scope is ir.Scope.FRAGMENT))
    computed = ir.defined_in(loop.body) - counters
    follows_data = ir.find((places, guards), ir.Load) or computed.intersection(ir.find((places, guards), ir.Var))
    if follows_data or counters.intersection(ir.find(tiles, ir.Var)) or loop.axes[-1] not in ir.find(places, ir.Var):
        return loop.body

    def copies(op: Any) -> Any:
        if not isinstance(op, ir.For):
            return op
        values = (ir.const(value, op.var.dtype) for value in _values(op) or ())
        return [new for value in values for new in ir.clone(ir.substitute(op.body, {op.var: value}))]

    body = ir.rewrite_ops(loop.body, copies)
    facts.learn(body)
    return ir.rewrite(body, lambda node: facts.simplify_view(node) if isinstance(node, ir.View) else node)


def _down_columns(loop: ir.Parallel, kernel: ir.Kernel, facts: Facts) -> list[ir.For]:
    """The inner loops that had better go round it. A thread's iterations then run side by side, and can be vectors."""
    if not ir.find(loop, ir.For) or math.prod(loop.shape) < 2 * kernel.compute_threads or keeps_order(kernel):
        return []

    def suits(inner: ir.For) -> bool:
        arrays = [access for access in inner.accesses() if access.buffer.scope is ir.Scope.GLOBAL]
        steps = (Linear.of(facts.expand(a.view.indices[-1])).terms for a in arrays if a.view.indices)
        in_memory = [a for a in inner.accesses() if a.buffer.scope in (ir.Scope.GLOBAL, ir.Scope.SHARED)]
        is_in_place = {a.buffer.memory for a in in_memory if a.reads} & {a.buffer.memory for a in in_memory if a.writes}
        tiles = tuple(a.view.indices for a in inner.accesses() if a.buffer.scope is ir.Scope.FRAGMENT)
        stays_in_registers = inner.var not in ir.find(facts.expand(tiles), ir.Var)
        return any(step.get(loop.axes[-1]) == 1 for step in steps) and stays_in_registers and not is_in_place

    return [inner for inner in inner_loops(loop) if suits(inner)]


def _values(loop: ir.For) -> range | None:
    match loop:
        case ir.For(_, ir.Const(start), ir.Const(stop), ir.Const(step)) if step and loop.annotations.get("unroll", 1):
            return range(int(start), int(stop), int(step))
    return None


def _unrolled_accesses(block: ir.Block) -> int:
    """Each iteration of a loop counts as one at least, and a loop that can't be unrolled as too many."""
    count = 0
    for op in block:
        inside = sum(map(_unrolled_accesses, op.blocks))
        if isinstance(op, ir.For):
            inside = MOST_UNROLLED + 1 if (values := _values(op)) is None else len(values) * max(1, inside)
        count += inside + sum(access.buffer.scope is ir.Scope.GLOBAL for access in op.own_accesses())
    return count


def _with_loads_ahead(op: Any, loop: ir.Parallel, kernel: ir.Kernel, facts: Facts, written: Set[Any]) -> Any:
    """Loads that check their own bounds may be made anywhere. That wastes little if the guard only fails off an edge.

    if t >= 0                                   let x%0 = x[t, j]?;  let w%0 = w[j]?
      acc[j] = acc[j] + x[t, j]? * w[j]?  =>    if t >= 0: acc[j] = acc[j] + x%0 * w%0
    """
    if not isinstance(op, ir.If) or ir.find(op.then, ir.For):
        return op
    facts.learn(op.then)
    inner = ir.defined_in(op.then)

    def is_safe(view: ir.View) -> bool:
        is_known = not ir.find(view, ir.Load) and inner.isdisjoint(ir.find(view, ir.Leaf))
        is_constant = view.buffer.scope is ir.Scope.GLOBAL and view.buffer.memory not in written
        return view.padding is not None and is_constant and is_known and not _may_divide_by_zero(view)

    views = {load: load.source.replace(indices=facts.expand(load.source.indices)) for load in ir.find(op.then, ir.Load)}
    views = {load: view for load, view in views.items() if is_safe(view)}
    if not views or ir.find(test := facts.expand(op.condition), ir.Load):
        return op
    known = known_in(kernel)
    if not any(known.assuming(in_bounds(view, Facts())).holds(test) for view in views.values()):
        return op
    lets = {
        load: ir.Let(ir.Var(view.buffer.name.lower(), view.dtype), view.load(), location=op.location)
        for load, view in views.items()
    }
    then = ir.rewrite(op.then, lambda node: lets[node].var if isinstance(node, ir.Load) and node in lets else node)
    return [*lets.values(), *_without_branch(op.replace(then=then), loop)]


def _without_branch(guard: ir.If, loop: ir.Parallel) -> ir.Block:
    """Under a branch, iterations that share a load would each convert it again, and it would be made late.

    if c: acc = acc + x * w      =>      let updated = acc + x * w;  acc = select(c, updated, acc)
    """
    match guard:
        case ir.If(test, (*lets, ir.Store(target, value) as store), ()) if all(isinstance(op, ir.Let) for op in lets):
            is_update = set(ir.find(guard.then, ir.Load)) == {target.load()}
            if _is_own(target, loop) and is_update and not _may_divide_by_zero(guard.then):
                updated = ir.Let(ir.Var("updated", value.dtype), value, location=store.location)
                return (*lets, updated, store.replace(value=ir.select(test, updated.var, target.load())))
    return (guard,)


def _is_own(view: ir.View, loop: ir.Parallel) -> bool:
    """Whether it is a register that no other iteration accesses, whichever way the guards go."""
    if view.buffer.scope is ir.Scope.LOCAL:
        return view.buffer.size == 1 and not ir.find(view.indices, ir.Var)
    is_covered = view.buffer.scope is ir.Scope.FRAGMENT and view.buffer.shape == loop.shape
    return is_covered and all(a.view.indices == loop.axes for a in loop.accesses() if a.buffer is view.buffer)


def _may_divide_by_zero(tree: Any) -> bool:
    calls = (call for call in ir.find(tree, ir.Call) if call.name in DIVISIONS and call.dtype.is_integer)
    return not all(ir.constant_of(call.args[1]) for call in calls)


def _is_fixed(view: ir.View) -> bool:
    """Whether it is in an array, at indices that mean the same later in the iteration."""
    return view.buffer.scope is ir.Scope.GLOBAL and not ir.find(view, ir.Load)


def _meets(view: ir.View, accesses: Iterator[ir.Access], body: ir.Block, facts: Facts) -> bool:
    same = outside(body)
    return any(
        other.buffer is not view.buffer or Pattern.of(view, facts).may_meet(Pattern.of(other.view, facts), same)
        for other in accesses
        if other.buffer.memory == view.buffer.memory
    )


def _with_stores_forwarded(body: ir.Block, facts: Facts) -> ir.Block:
    """A load of what the iteration has stored takes that value; or, off the array's edge, its padding as before."""
    ops = list(body)
    for at in reversed(range(len(ops))):
        if not (isinstance(store := ops[at], ir.Store) and _is_fixed(store.target)):
            continue
        place, kept = store.target, ir.Var(f"new_{store.target.buffer.name}", store.target.dtype)

        def forwarded(node: Any, place: ir.View = place, kept: ir.Var = kept) -> Any:
            if not (isinstance(node, ir.Load) and _is_same(node.source, place, facts)):
                return node
            view = node.source
            return kept if view.padding is None else ir.select(in_bounds(view, facts), kept, view.padding)

        for later, op in enumerate(ops[at + 1 :], at + 1):
            overwrites = _meets(place, (access for access in op.accesses() if access.writes), body, facts)
            if not (overwrites and op.blocks):
                ops[later] = ir.rewrite(op, forwarded)
            if overwrites:
                break
        if kept in ir.find(tuple(ops[at + 1 :]), ir.Var):
            ops[at : at + 1] = ir.Let(kept, store.value, location=store.location), store.replace(value=kept)
    return tuple(ops)


def _without_overwritten_stores(body: ir.Block, facts: Facts) -> ir.Block:
    def is_overwritten(at: int, store: ir.Store) -> bool:
        for op in body[at + 1 :]:
            if _meets(store.target, (access for access in op.accesses() if access.reads), body, facts):
                return False
            if isinstance(op, ir.Store) and _is_same(op.target, store.target, facts):
                return True
        return False

    stores = ((at, op) for at, op in enumerate(body) if isinstance(op, ir.Store) and _is_fixed(op.target))
    dead = {at for at, store in stores if is_overwritten(at, store)}
    return tuple(op for at, op in enumerate(body) if at not in dead)


def _is_same(view: ir.View, other: ir.View, facts: Facts) -> bool:
    is_alike = view.buffer is other.buffer and (view.padding is None) == (other.padding is None)
    return is_alike and facts.expand(view.indices) == facts.expand(other.indices)
