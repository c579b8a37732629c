"""The adjoint of a branch is a branch on the same condition."""

from __future__ import annotations

from collections.abc import Callable

from tilec import ir
from tilec.autodiff.effects import is_tile, read_by, written_by
from tilec.autodiff.sweep import Later, Step, Sweep


def branch(sweep: Sweep, op: ir.If, later: Later) -> Step:
    """Each side saves its values in cells that outlive it. Where threads take both, the second is undone first."""
    copies = {}
    if sweep.together and sweep.diverges(op):
        # No tile can be copied within, so the loops there get their copies now.
        inner_loops = tuple(inner for inner in ir.ops_in((op,)) if isinstance(inner, ir.For | ir.While))
        written = written_by((op,))
        steady = [buffer for buffer in read_by((op,)) if is_tile(buffer) and buffer not in written]
        copies = sweep.copy_changing([buffer for buffer in steady if buffer in read_by(inner_loops)], later)
        later = later.difference(copies)
    with sweep.within(op):
        then, then_back = _side(sweep, op.then, later.union(written_by(op.otherwise)))
        otherwise, otherwise_back = _side(sweep, op.otherwise, later)
    sweep.build.emit(op.replace(then=then, otherwise=otherwise))

    def back() -> None:
        with sweep.within(op):
            second, first = otherwise_back(), then_back()
        if op.otherwise:
            sweep.build.emit(ir.If(ir.call("not", op.condition), second, first))
        else:
            sweep.build.emit(ir.If(op.condition, first))

    return sweep.using(copies, back)


def _side(sweep: Sweep, block: ir.Block, later: Later) -> tuple[ir.Block, Callable[[], ir.Block]]:
    with sweep.build.collect() as ops:
        step = sweep.forward(block, later)
    replayed: list[ir.Op] = []
    reopening: list[ir.Op] = []
    for op in ops:
        if isinstance(op, ir.Alloc):
            sweep.build.emit(op)
            continue
        replayed.append(op)
        if isinstance(op, ir.Let) and _is_index_arithmetic(op):
            reopening.append(op)
        elif not op.blocks:
            for var in ir.find(tuple(op.defined), ir.Var):
                cell = sweep.build.alloc(var.name or "saved", var.dtype, (), ir.Scope.LOCAL)[()]
                replayed.append(ir.Store(cell, var, location=op.location))
                reopening.append(ir.Let(var, cell.load(), location=op.location))

    def back() -> ir.Block:
        with sweep.build.collect() as undoing:
            step()
        again = {leaf: leaf.replace() for op in reopening for leaf in op.defined}
        return ir.substitute((*reopening, *undoing), again)

    return tuple(replayed), back


def _is_index_arithmetic(op: ir.Let) -> bool:
    """Such a value is computed again rather than saved, so that later passes still see its range and alignment."""
    return not op.var.dtype.is_float and not ir.find(op.value, ir.Load)
