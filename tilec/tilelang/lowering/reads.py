"""Give each load the value that it had when Python read it.

A load is an expression, and takes effect in the op that holds it. That is too late if Python kept it meanwhile, in a
list or in a plain helper's variable, and the memory was written. It is then bound where it was read:

    kept = A[0]                 let %0 = A[0]
    A[0] = A[1]         =>      A[0] = A[1]
    A[1] = kept                 A[1] = %0
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

from tilec import ir
from tilec.frontend import current


@dataclass
class _Read:
    load: ir.Load
    position: int  # how many ops of its block came before it
    is_conditional: bool = False  # it is part of an operand of `and`, `or` or a conditional, or of a loop's test
    binding: ir.Let | None = None


@dataclass
class _Open:
    ops: list[ir.Op]
    loops: int  # how many are open around it
    reads: dict[int, _Read] = field(default_factory=dict)  # by the identity of the load


class _Blocks(list[list[ir.Op]]):
    """The builder's open blocks, with what was read in each. Bindings go in when it closes, so no op moves sooner."""

    def __init__(self) -> None:
        super().__init__([[]])
        self.open: list[_Open] = []  # of all but the outermost

    def append(self, ops: list[ir.Op]) -> None:
        super().append(ops)
        resumed = next((block for block in self.open if block.ops is ops), None)
        self.open.append(resumed or _Open(ops, sum(len(frame.loops) for frame in current().frames)))

    def pop(self, index: SupportsIndex = -1) -> list[ir.Op]:
        ops, block = super().pop(), self.open.pop()
        if any(other is block for other in self.open):
            return ops
        for read in reversed(block.reads.values()):
            if read.binding:
                ops.insert(read.position, read.binding.replace(annotations=_common_annotations(ops, read.position)))
        if not ops and self.open:
            outer = self.open[-1]
            outer.reads |= {key: _Read(read.load, len(outer.ops), True) for key, read in block.reads.items()}
        return ops


class ReadKeeper(ir.Builder):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = blocks = _Blocks()
        self._open = blocks.open

    def read(self, value: ir.Expr, indices: Sequence[ir.Expr]) -> ir.Expr:
        """Note that the loads in `value` happen now, but for those in its indices, which came earlier."""
        if block := self._innermost():
            earlier = {id(load) for load in ir.find(tuple(indices), ir.Load)}
            fresh = (load for load in ir.find(value, ir.Load) if id(load) not in earlier)
            block.reads |= {id(load): _Read(load, len(block.ops)) for load in fresh}
        return value

    def _innermost(self) -> _Open | None:
        return self._open[-1] if self._open else None

    def emit(self, *ops: ir.Op) -> None:
        block = self._innermost()
        for op in ops:
            super().emit(self._as_read(op, block) if block and block.reads else op)

    def _as_read(self, op: ir.Op, block: _Open) -> ir.Op:
        repeated = {id(load) for load in ir.find(tuple(op.blocks), ir.Load)}
        tested = {id(load) for load in ir.find(op.operands, ir.Load)} if isinstance(op, ir.While) else ()
        stale = {}
        for load in ir.find(op, ir.Load):
            if read := block.reads.get(id(load)):
                is_inside = id(load) in repeated or (id(load) in tested and not read.is_conditional)
                if _may_change(load, [*block.ops[read.position :], *[op] * is_inside]):
                    stale[id(load)] = self._bind(read, block)
        return _swap(op, stale) if stale else op

    def _bind(self, read: _Read, block: _Open) -> ir.Var:
        if read.binding is None:
            inner = (block.reads.get(id(load)) for load in ir.find(read.load.source, ir.Load))
            older = [other for other in inner if other and other.position < read.position]
            value = _swap(read.load, {id(other.load): self._bind(other, block) for other in older})
            if read.is_conditional and value.source.padding is None:
                pairs = zip(value.source.indices, value.source.buffer.shape, strict=True)
                inside = ir.all_of(test for index, size in pairs for test in (index >= 0, index < size))
                value = ir.select(inside, value, ir.cast(0, value.dtype))
            read.binding = ir.Let(ir.Var("", value.dtype), value, location=self.location)
        return read.binding.var

    def spelt_out(self, expr: ir.Expr) -> ir.Expr:
        """With the definition in place of each binding that reads memory, where that would still give its value."""
        wanted = set(ir.find(expr, ir.Var))
        later: list[ir.Op] = []
        for block in reversed(self._open):
            for op in reversed(block.ops):
                if isinstance(op, ir.Let) and op.var in wanted and op.var.dtype.is_integer:
                    loads = ir.find(op.value, ir.Load)
                    in_same_loop = block.loops == self._open[-1].loops
                    is_steady = in_same_loop or all(load.source.buffer.scope is ir.Scope.GLOBAL for load in loads)
                    if is_steady and not _is_written(loads, later) and expr.length * op.value.length < 10_000:
                        expr = ir.substitute(expr, {op.var: op.value})
                        wanted.update(ir.find(op.value, ir.Var))
                later.append(op)
        return expr


def _common_annotations(ops: list[ir.Op], position: int) -> dict[str, Any]:
    """Those of the ops on both sides, so that a binding does not cut a named statement in two."""
    before, after = (ops[at].annotations if 0 <= at < len(ops) else {} for at in (position - 1, position))
    return {key: value for key, value in after.items() if before.get(key) is value}


def _is_written(loads: Sequence[ir.Load], ops: Iterable[ir.Op]) -> bool:
    buffers = {load.source.buffer for load in loads}
    return bool(buffers) and any(access.writes and access.buffer in buffers for op in ops for access in op.accesses())


def _may_change(load: ir.Load, ops: list[ir.Op]) -> bool:
    """Arguments may overlap, and beyond a barrier other threads may have written."""
    if not ops:
        return False
    loads = ir.find(load, ir.Load)
    scopes = {inner.source.buffer.scope for inner in loads}
    written = (access.buffer.scope for op in ops for access in op.accesses() if access.writes)
    if _is_written(loads, ops) or (ir.Scope.GLOBAL in scopes and ir.Scope.GLOBAL in written):
        return True
    return ir.Scope.SHARED in scopes and any(op.observable for op in ir.ops_in(tuple(ops)))


def _swap(tree: Any, values: dict[int, ir.Var]) -> Any:
    """Replace loads by their identity, outermost first: an equal load that was read at another time stays."""
    if id(tree) in values:
        return values[id(tree)]
    if not isinstance(tree, tuple | ir.Node) or not any(id(load) in values for load in ir.find(tree, ir.Load)):
        return tree
    if isinstance(tree, tuple):
        return tuple(_swap(item, values) for item in tree)
    return tree.rebuild({name: _swap(part, values) for name, part in tree.parts().items()})


def keeper() -> ReadKeeper:
    build = current().build
    assert isinstance(build, ReadKeeper)
    return build
