"""Which tiles carry values into, out of or round a loop."""

from __future__ import annotations

from collections import defaultdict

from tilec import ir

FOLDS = ("add", "min", "max")


def carried(loop: ir.For) -> dict[ir.Buffer, str | None]:
    """The buffers from outside that the loop writes, each with its fold if it is a plain accumulation.

    total[i] += x[k, i]        gemm a, b, total        top[i] = max(top[i], x[k, i])       are plain
    total[i] = total[i] * decay + x[k, i]              y[k] = total[0]                     are not
    """
    uses: dict[ir.Buffer, set[str | None]] = defaultdict(set)
    for op in ir.ops_in((loop,)):
        for access in op.own_accesses():
            uses[access.buffer].add(fold_of(op, access.buffer))
    inner = ir.defined_in((loop,))
    written = dict.fromkeys(access.buffer for access in loop.accesses() if access.writes)
    return {buffer: uses[buffer].pop() if len(uses[buffer]) == 1 else None for buffer in written if buffer not in inner}


def accumulations(loop: ir.For) -> dict[ir.Buffer, str] | None:
    """What it carries, if that is only plain accumulations on the chip."""
    found = carried(loop)
    plain = {buffer: fold for buffer, fold in found.items() if fold and buffer.scope is not ir.Scope.GLOBAL}
    return plain if plain == found else None


def fold_of(op: ir.Op, buffer: ir.Buffer) -> str | None:
    """The primitive by which an op combines elements of the buffer with something that does not depend on it."""

    def ignores(*trees: ir.Node | tuple[ir.Node, ...]) -> bool:
        return buffer not in ir.find(trees, ir.Buffer)

    def extends(value: ir.Expr, old: ir.View, fold: str) -> bool:
        match value:
            case ir.Call("wrap", (inner,)):
                return extends(inner, old, fold)
            case ir.Call("select", (test, *choices)):
                return ignores(test) and all(extends(choice, old, fold) for choice in choices)
            case ir.Call(name, (left, right)) if name == fold or (name, fold) == ("sub", "add"):
                first, second = (right, left) if name == fold and ignores(left) else (left, right)
                return ignores(second) and extends(first, old, fold)
        return value == ir.Load(old)

    match op:
        case ir.Gemm(a, b, c, accumulate) if c.buffer is buffer and ignores(a, b, c.indices):
            return "add" if accumulate == ir.TRUE else None
        case ir.Atomic(kind, target, values, None) if target.buffer is buffer and ignores(target.indices, values):
            return kind if kind in FOLDS else None
        case ir.Store(target, value) if target.buffer is buffer and ignores(target.indices):
            return next((fold for fold in FOLDS if extends(value, target, fold)), None)
    return None


def is_live(block: ir.Block, tile: ir.Buffer) -> bool:
    """Whether the block may read what the tile held before it. A write to part of the tile counts as a read."""
    for op in block:
        if any(access.buffer is tile for access in op.accesses()):
            if _overwrites(op, tile):
                return False
            is_own = isinstance(op, ir.Parallel) or any(access.buffer is tile for access in op.own_accesses())
            if is_own or any(is_live(inner, tile) for inner in op.blocks):
                return True
    return False


def _overwrites(op: ir.Op, tile: ir.Buffer) -> bool:
    """Whether a statement or a parallel loop sets every element before it reads any."""
    extents: dict[ir.Expr, int] = {}
    if isinstance(op, ir.Parallel):
        extents.update(zip(op.axes, op.shape, strict=True))
        op = next(inner for inner in op.body if any(access.buffer is tile for access in inner.accesses()))
    accesses = [access for access in op.accesses() if access.buffer is tile]
    if op.blocks or any(access.reads for access in accesses):
        return False
    return all(
        extents.pop(index, None) == size if size > 1 else index == ir.const(0)
        for index, size in zip(accesses[0].view.indices, tile.shape, strict=True)
    )
