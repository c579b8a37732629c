"""Recognise a *fold*: a store that combines its element's old value with a term, as an atomic can."""

from __future__ import annotations

from itertools import takewhile

from tilec import ir
from tilec.analysis.ranges import LONGEST_EXPANSION

ATOMIC_OF = {
    "add": "add", "sub": "add", "max": "max", "min": "min", "bitand": "and", "bitor": "or", "bitxor": "xor",
}  # fmt: skip


def gather_folds(block: ir.Block) -> ir.Block:
    """Make one statement of a fold that is written in steps, if nothing else uses them.

    let old = total[i]
    let new = old + x[i, j]     =>      total[i] = total[i] + x[i, j]
    total[i] = new
    """
    ops: list[ir.Op] = []
    for position, op in enumerate(block):
        if isinstance(op, ir.Store) and op.target.buffer.scope is not ir.Scope.LOCAL:
            start = len(ops) - len(list(takewhile(lambda other: isinstance(other, ir.Let), reversed(ops))))
            steps: dict[ir.Var, ir.Expr] = {}
            others = []
            for let in ir.find(tuple(ops[start:]), ir.Let):
                value = ir.substitute(let.value, steps)
                if value.length < LONGEST_EXPANSION and op.target.buffer in ir.find(value, ir.Buffer):
                    steps[let.var] = value
                else:
                    others.append(let)
            is_fold = steps and as_atomic(whole := op.replace(value=ir.substitute(op.value, steps)))
            if is_fold and steps.keys().isdisjoint(ir.find((*others, whole, *block[position + 1 :]), ir.Var)):
                ops[start:], op = others, whole
        ops.append(op.map_blocks(gather_folds))
    return tuple(ops)


def as_atomic(store: ir.Op) -> ir.Atomic | None:
    """The atomic that does the same, if there is one."""
    if not isinstance(store, ir.Store) or (target := store.target).dtype is ir.boolean:
        return None
    for kind in dict.fromkeys(ATOMIC_OF.values()):
        if (term := folded_term(store.value, target.load(), kind)) is not None:
            is_exact = term.dtype is target.dtype or target.dtype.is_float or (kind == "add" and term.dtype.is_integer)
            if is_exact and target.buffer not in ir.find((term, target.indices), ir.Buffer):
                values = (ir.cast(term, target.dtype),)
                return ir.Atomic(kind, target, values, location=store.location, annotations=store.annotations)
    return None


def folded_term(value: ir.Expr, old: ir.Expr, kind: str) -> ir.Expr | None:
    """`x`, if `value` is `old` combined with `x` as the atomic `kind` does it."""
    value = _without_casts(value)
    if not isinstance(value, ir.Call) or ATOMIC_OF.get(value.name) != kind:
        return None
    left, right = value.args
    primitive, right = ("add", -right) if value.name == "sub" else (value.name, right)
    for own, other in ((left, right), (right, left)):
        if _without_casts(own) == old:
            return other
        if own.dtype is _without_casts(own).dtype and (inner := folded_term(own, old, kind)) is not None:
            return ir.call(primitive, inner, other)
    return None


def _without_casts(value: ir.Expr) -> ir.Expr:
    return _without_casts(value.args[0]) if isinstance(value, ir.Call) and value.name == "cast" else value
