"""Which tiles carry values into, out of or round a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tilec import ir

FOLDS = ("add", "min", "max")


def accumulations(loop: ir.For) -> dict[ir.Buffer, str] | None:
    """The buffers from outside that the loop writes, each with its fold, if all are plain accumulations; else None.

    total[i] += x[k, i]        gemm a, b, total        top[i] = max(top[i], x[k, i])       are plain
    total[i] = total[i] * decay + x[k, i]              y[k] = total[0]                     are not
    """
    inner, folds = ir.defined_in((loop,)), dict[ir.Buffer, str]()
    left = Counter(access.buffer for access in loop.accesses())
    for op in ir.ops_in(loop.body):
        for buffer in {access.buffer for access in op.own_accesses() if access.writes} - inner:
            fold = fold_of(op)
            if fold is None or buffer.scope is ir.Scope.GLOBAL or folds.setdefault(buffer, fold) != fold:
                return None
            left[buffer] -= 1 if isinstance(op, ir.Gemm) else 2
    return None if any(left[buffer] for buffer in folds) else folds


def fold_of(op: ir.Op) -> str | None:
    """The primitive by which an op combines its target's old value with something new."""
    match op:
        case ir.Gemm() if op.accumulate == ir.TRUE:
            return "add"
        case ir.Store(target, ir.Call("sub", (ir.Load(source), _))) if source == target:
            return "add"
        case ir.Store(target, ir.Call(name) as value) if name in FOLDS and ir.Load(target) in _terms(value, name):
            return name
    return None


def _terms(value: ir.Expr, fold: str) -> Iterator[ir.Expr]:
    if isinstance(value, ir.Call) and value.name == fold:
        for arg in value.args:
            yield from _terms(arg, fold)
    else:
        yield value
