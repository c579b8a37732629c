"""Tidy the IR without changing what it does."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.canonicalize.assumptions import Assumptions
from tilec.canonicalize.bounds import with_remapped_rows_checked_once
from tilec.canonicalize.overflow import settle_overflow
from tilec.ir.node import each

LARGEST_FOLDED = 40  # nodes in an expression that is folded into its use


def simplify(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """Fold temporaries into their uses, settle what may overflow, simplify indices, and drop what has no effect.

    let %0 = x[(i * 4 + 0) // 4]
    alloc unused: fragment float32[64]      =>      y[i] = x[i] * 2.0
    y[i] = %0 * 2.0
    """
    return _simplified(kernel, assumptions.sizes_fit)


@functools.lru_cache(2)
def _simplified(kernel: ir.Kernel, sizes_fit: bool) -> ir.Kernel:
    """A kernel's variants all start here."""
    body = ir.rewrite_ops(kernel.body, lambda op: list(op.body) if isinstance(op, ir.WithAdjoint) else op)
    kernel = with_remapped_rows_checked_once(kernel.with_body(fold_temporaries(remove_dead_code(body))))
    kernel = settle_overflow(kernel, sizes_fit)
    facts = Facts(kernel)
    simpler_view = functools.cache(facts.simplify_view)
    fast_math = kernel.annotations.get("fast_math", False)

    def tidy(node: Any) -> Any:
        if isinstance(node, ir.View):
            return simpler_view(node)
        if isinstance(node, ir.Call) and fast_math and node.dtype is ir.f32 and f"fast_{node.name}" in ir.PRIMITIVES:
            return node.replace(name=f"fast_{node.name}")
        if isinstance(node, ir.Op) and node.collective and not node.blocks:
            return _read_operands_once(node)
        return node

    return kernel.with_body(remove_dead_code(ir.rewrite(kernel.body, tidy)))


def remove_dead_code(block: ir.Block) -> ir.Block:
    """Drop what no observable effect depends on. A variable that the user named stays, as they wrote it."""
    used, read = Counter[ir.Leaf](), Counter[ir.Leaf]()

    def count(ops: Iterable[ir.Op], change: int) -> None:
        for op in ops:
            for leaf in op.uses:
                used[leaf] += change
            for leaf in _read_by(op):
                read[leaf] += change

    def pruned(op: ir.Op) -> Any:
        """The last op goes first, so that a whole chain dies in one sweep."""
        op = op.map_blocks(sweep) if op.blocks else op
        if (left := _unless_dead(op, used, read)) is op:
            return op
        left = left if isinstance(left, list) else [left]
        count(ir.ops_in(tuple(left)), 1)
        count(ir.ops_in((op,)), -1)
        return left[::-1]

    def sweep(inner: ir.Block) -> ir.Block:
        return inner if (swept := each(backwards := inner[::-1], pruned)) is backwards else swept[::-1]

    count(ir.ops_in(block), 1)
    while (shorter := sweep(block)) is not block:
        block = shorter
    return block


def _read_by(op: ir.Op) -> list[ir.Leaf]:
    buffers: list[ir.Leaf] = [access.buffer for access in op.own_accesses() if access.reads]
    return buffers + op.uses if op.observable else buffers


def _unless_dead(op: Any, used: Counter[ir.Leaf], read: Counter[ir.Leaf]) -> Any:
    match op:
        case ir.If(ir.Const(taken)):
            return list(op.then if taken else op.otherwise)
        case ir.If(_, (), ()) | ir.For(body=()) | ir.Parallel(body=()) | ir.While(ir.Const(False)):
            return []
        case ir.For(_, ir.Const(start), ir.Const(stop), ir.Const(step)) if step and not range(start, stop, step):
            return []
        case ir.Let() | ir.Alloc():
            return op if used[op.defined[0]] else []
        case ir.Atomic(result=ir.Var() as result):
            return op if used[result] else op.replace(result=None)
        case ir.Foreign(result=result) if op.replay or (result is not None and not used[result]):
            return op.replace(result=result if result is not None and used[result] else None, replay=None)
        case ir.Op() if not (op.observable or op.blocks):
            written = [access.buffer for access in op.own_accesses() if access.writes]
            kept = (b.scope is ir.Scope.GLOBAL or read[b] or (b.scope is ir.Scope.LOCAL and b.name) for b in written)
            return op if any(kept) or any(used[leaf] for leaf in op.defined) else []
    return op


def fold_temporaries(body: ir.Block) -> ir.Block:
    """Move each nameless value to its only use, unless memory may change on the way or the use is in an inner block."""
    uses = Counter(leaf for op in ir.ops_in(body) for leaf in op.uses)

    def fold(block: ir.Block) -> ir.Block:
        result: list[ir.Op | None] = []
        waiting: dict[ir.Leaf, int] = {}  # where each candidate's definition stands
        loading: list[ir.Var] = []  # the candidates that read memory
        for original in block:
            op = original.map_blocks(fold) if original.blocks else original
            values = {}
            for var in () if isinstance(op, ir.While) else op.uses:
                definition = result[waiting[var]] if var in waiting else None
                if isinstance(definition, ir.Let) and not (op.collective and ir.find(definition.value, ir.Load)):
                    values[var], result[waiting[var]] = definition.value, None
            op = ir.substitute(op, values)
            if op.observable or any(access.writes for access in op.accesses()):
                while loading:
                    del waiting[loading.pop()]
            is_temporary = isinstance(op, ir.Let) and not op.var.name and len(list(ir.walk(op.value))) <= LARGEST_FOLDED
            if isinstance(op, ir.Let) and is_temporary and uses[op.var] == 1:
                waiting[op.var] = len(result)
                loading += [op.var] * bool(ir.find(op.value, ir.Load))
            result.append(op)
        return tuple(op for op in result if op is not None)

    return fold(body)


def _read_operands_once(op: ir.Op) -> ir.Op | list[ir.Op]:
    """Take loads out of a tile op's offsets and flags, so that they are read before it starts to write."""
    lets: list[ir.Op] = []

    def hoist(index: ir.Expr) -> ir.Expr:
        if not ir.find(index, ir.Load):
            return index
        if not any(var in ir.AXES for var in ir.find(index, ir.Var)):
            lets.append(ir.Let(offset := ir.Var("", index.dtype), index, location=op.location))
            return offset
        if isinstance(index, ir.Call) and index.name in ("add", "sub", "mul", "cast"):
            return index.rebuild({"args": tuple(map(hoist, index.args))})
        return index

    def hoist_offsets(node: Any) -> Any:
        is_tile = isinstance(node, ir.View) and node.shape
        return node.replace(indices=tuple(map(hoist, node.indices))) if is_tile else node

    hoisted = ir.rewrite(op, hoist_offsets)
    if isinstance(hoisted, ir.Gemm):
        hoisted = hoisted.replace(accumulate=hoist(hoisted.accumulate))
    return [*lets, hoisted] if lets else op
