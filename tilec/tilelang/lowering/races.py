"""Give a parallel loop whose iterations meet the one meaning that needs no order among them, or refuse it.

| The iterations                 | As in                       | What is done                           |
|--------------------------------|-----------------------------|----------------------------------------|
| fold values into one element   | `total[i] += x[i, j]`       | A reduction                            |
| read what another then writes  | `x[i] = x[i] - x[0]`        | Every iteration reads before any store |
| meet in any other way          | `y[i] = y[i] * 2 + x[i, j]` | Refused                                |
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.analysis.visits import Context, Visit, Walk
from tilec.diagnostics import CompileError
from tilec.tilelang.language.values.trace import builder, trace
from tilec.tilelang.lowering.collisions import SOME_ITERATIONS, Collision, Loop
from tilec.tilelang.lowering.folds import as_atomic

LARGEST_STAGED = 1 << 15  # iterations, each of which keeps a value in registers
REDUCE = "keep to `+=`, T.max or T.min and read the result after the loop, or use a serial loop for that axis"
SEPARATE = "for the old values, read from a copy; for the new ones, use two loops or a serial loop"


def settle_races(loop: ir.Parallel) -> tuple[list[ir.Block], set[ir.Buffer]]:
    """The bodies of the loops to run in turn in this one's place, and the buffers whose folds are now atomics.

    Its extents may still be run-time values.
    """
    stored = dict.fromkeys(op.target.buffer for op in ir.ops_in(loop.body) if isinstance(op, ir.Store))
    read = {access.buffer for access in loop.accesses() if access.reads}
    suspects = [buffer for buffer in stored if buffer in read and buffer.scope is not ir.Scope.LOCAL]
    if not suspects:
        return [loop.body], set()
    walk = Walk(trace().algebra.facts, trace().algebra.values)
    visits = list(walk.visits(loop.body, _context(loop, walk)))
    inner = {*ir.defined_in((loop,)), *(buffer for buffer in stored if buffer.scope is ir.Scope.LOCAL)}
    iterations = Loop(loop.axes, inner.union(*(visit.context.counters for visit in visits)), walk.facts)
    is_small = all(isinstance(extent, int) for extent in loop.shape) and math.prod(loop.shape) <= LARGEST_STAGED

    changes: dict[ir.Op, Any] = {}
    folded, late, copied = set(), [], []
    for buffer in suspects:
        mine = [visit for visit in visits if visit.view.buffer is buffer]
        writes = [visit for visit in mine if isinstance(visit.op, ir.Store) and visit.mode is ir.Mode.WRITE]
        reads = [visit for visit in mine if visit.mode is ir.Mode.READ]
        if (folds := _as_atomics(writes, reads)) and replace(iterations, trusts_data=False).collision(writes, writes):
            changes |= folds
            folded.add(buffer)
            continue
        collision = None if folds else iterations.collision(writes, reads)
        is_permuted = _is_indirect(reads, iterations) != _is_indirect(writes, iterations)
        if not collision and not is_permuted:
            continue
        if collision and (rivals := iterations.collision(writes, writes)) and rivals.is_general:
            if not (all(_follows_own_write(read, mine) for read in reads) and _are_alike(writes, iterations, walk)):
                raise _refusal(rivals, "update the same element of", REDUCE)
        elif _reads_come_first(mine, writes) and is_small:
            late += [visit.op for visit in writes]
        elif _reads_come_first(mine, writes) and buffer.scope is not ir.Scope.GLOBAL:
            copied.append(buffer)
        elif collision and collision.is_certain:
            raise _refusal(collision, "read and write the same element of", SEPARATE)
    start, finish = _postpone(late, loop, changes)
    body = ir.rewrite(loop.body, lambda node: changes.get(node, node) if isinstance(node, ir.Op) else node)
    return [(*start, *body), finish] if late else [_reading_copies(body, copied)], folded


def _context(loop: ir.Parallel, walk: Walk) -> Context:
    context = Context({})
    for axis, extent in zip(loop.axes, map(ir.as_expr, loop.shape), strict=True):
        if (count := ir.constant_of(extent)) is not None:
            context = context.counting({axis: count})
        else:
            count = max(1, min(SOME_ITERATIONS, walk.facts.bounds(extent)[1]))
            context = context.counting({axis: count}).under(axis < walk.expand(extent))
    return context


def _refusal(collision: Collision, action: str, hint: str) -> CompileError:
    message = f"iterations that differ in `{collision.axis.name}` {action} `{collision.write.view.buffer.name}`"
    return CompileError(message, collision.write.op.location, hint=hint)


def _is_indirect(visits: list[Visit], iterations: Loop) -> bool:
    """As in `x[order[i]]`, which may be any other iteration's `x[i]`."""
    return any(iterations.varies(load) for visit in visits for load in ir.find(visit.indices, ir.Load))


def _follows_own_write(read: Visit, visits: list[Visit]) -> bool:
    earlier = (visit for visit in visits[: visits.index(read)] if visit.mode is ir.Mode.WRITE)
    return any(at.indices == read.indices and set(at.context.guards) <= set(read.context.guards) for at in earlier)


def _are_alike(writes: list[Visit], iterations: Loop, walk: Walk) -> bool:
    """As with `scale[i] = s[i]` in a loop over `i` and `j`: the element alone decides what is stored in it."""

    def is_decided(tree: Any, indices: tuple[ir.Expr, ...]) -> bool:
        if tree in indices or isinstance(tree, ir.Leaf):
            return tree in indices or tree not in iterations.inner
        parts = tree if isinstance(tree, tuple) else tree.parts().values() if isinstance(tree, ir.Node) else ()
        return all(is_decided(part, indices) for part in parts)

    uses = (walk.expand((visit.op.operands, visit.context.guards if len(writes) > 1 else ())) for visit in writes)
    return all(is_decided(used, visit.indices) for used, visit in zip(uses, writes, strict=True))


def _reads_come_first(visits: list[Visit], writes: list[Visit]) -> bool:
    """Whether each iteration has read all that it reads, by the time of each store."""
    after = visits[visits.index(writes[0]) :]
    return all(visit in writes for visit in after) and not any(visit.context.loops for visit in writes)


def _reading_copies(body: ir.Block, tiles: list[ir.Buffer]) -> ir.Block:
    build = builder()
    copies = {tile: build.alloc(f"old_{tile.name}", tile.dtype, tile.shape, ir.Scope.SHARED) for tile in tiles}
    for tile, copy in copies.items():
        build.copy(tile.whole(), copy.whole(), partly_written=True)
    return ir.rewrite(body, lambda node: ir.substitute(node, copies) if isinstance(node, ir.Load) else node)


def _postpone(stores: list[Any], loop: ir.Parallel, changes: dict[ir.Op, Any]) -> tuple[ir.Block, ir.Block]:
    """Have each store only note its operands. Returns what starts the loop, and the body of the one that stores."""
    build, start, finish = builder(), ir.Builder(), ir.Builder()
    for store in stores:
        note, start.location, finish.location = ir.Builder(store.location), store.location, store.location

        def noted(value: ir.Expr, name: str, note: ir.Builder = note) -> ir.Expr:
            element = build.alloc(name, value.dtype, loop.shape, ir.Scope.FRAGMENT)[loop.axes]
            note.store(element, value)
            return element.load()

        is_due = noted(ir.TRUE, "is_due")
        start.store(is_due.source, False)  # type: ignore[attr-defined]
        is_plain = [set(ir.find(index, ir.Leaf)) <= set(loop.axes) for index in store.target.indices]
        indices = [
            at if plain else noted(at, "index") for at, plain in zip(store.target.indices, is_plain, strict=True)
        ]
        with finish.when(is_due):
            finish.store(store.target.replace(indices=tuple(indices)), noted(store.value, "staged"))
        changes[store] = list(note.finish())
    return start.finish(), finish.finish()


def _as_atomics(writes: list[Visit], reads: list[Visit]) -> dict[ir.Op, ir.Atomic]:
    """If every store folds a term into its element in the same way, and nothing else reads the buffer."""
    atomics = {visit.op: atomic for visit in writes if (atomic := as_atomic(visit.op))}
    is_one_kind = len({atomic.kind for atomic in atomics.values()}) == 1
    return atomics if is_one_kind and all(visit.op in atomics for visit in (*writes, *reads)) else {}
