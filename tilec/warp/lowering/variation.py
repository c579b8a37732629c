"""Which values may differ between the threads that are at a point of a flat launch.

This knows two things that `ir.uniformity` does not. Only the threads that are there count, so a variable that is local
to a branch does not vary for being set in it. And a block starts at a multiple of its size, so with 64 threads
`i // 128` and `i - i % 64` are the same in all of them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from tilec import ir
from tilec.warp.language.values.gaps import Routine


@dataclass(frozen=True, eq=False)
class RoutineCall(ir.Op):
    """The ops of a routine, gathered for as long as they must be seen as one."""

    body: ir.ops.Body
    routine: Routine = field(kw_only=True)

    collective = True


def needs_block(op: ir.Op) -> bool:
    """Whether all threads must come to this op. A hand-written gradient is given copies of its tiles."""
    return any(
        inner.collective
        or (isinstance(inner, ir.WithAdjoint) and any(map(is_tile, ir.find(inner.operands, ir.Buffer))))
        for inner in ir.ops_in((op,))
    )


def is_tile(buffer: ir.Buffer) -> bool:
    return buffer.scope in (ir.Scope.FRAGMENT, ir.Scope.SHARED)


def is_untile(op: ir.Op) -> bool:
    """Whether it only gives each thread its own element, which is the same whoever else is there."""
    if not isinstance(op, ir.Parallel):
        return False
    written = {access.buffer for access in op.accesses() if access.writes} - ir.defined_in(op.body)
    return any(buffer.scope is ir.Scope.LOCAL for buffer in written)


def is_guard(op: ir.Op, is_last: bool) -> bool:
    """Whether the threads that skip this op are done, as they are after `if i >= n: return`."""
    return is_last and isinstance(op, ir.If) and not op.otherwise


class Variation:
    def __init__(self, body: ir.Block, threads: int, positions: Iterable[ir.Expr], varying: Iterable[ir.Leaf]) -> None:
        self.threads, self._given = threads, (body, threads, positions := tuple(positions), varying := tuple(varying))
        self.positions = {ir.THREAD, *positions}  # each is the thread's index plus a multiple of the block's size
        self.varying: set[ir.Leaf] = {*ir.find(tuple(self.positions), ir.Var), *varying}
        self.unsettled: set[ir.Buffer] = set()  # arrays that threads write by themselves, with no barrier after
        known = -1
        while len(self.varying) + len(self.unsettled) > known:
            known = len(self.varying) + len(self.unsettled)
            self._spread(body, None, is_last=True)

    def shared_if(self, var: ir.Var) -> list[ir.Expr] | None:
        """The quotients such as `i // n` through which alone it varies, unless threads change what others load."""
        own = ir.defined_in(self._given[0])
        quotients = {
            call: None
            for call in ir.find(self._given[0], ir.Call)
            if call.name in ("floordiv", "div") and self.is_position(call.args[0]) and self.varies(call)
            if own.isdisjoint(ir.find(call.args[1], ir.Leaf))
        }.keys()
        if _Supposing(quotients, *self._given).varies(var):
            return None
        return [call for call in quotients if _Supposing(quotients - {call}, *self._given).varies(var)]

    def varies(self, tree: Any) -> bool:
        match tree:
            case ir.Leaf():
                return tree in self.varying
            case ir.Call("floordiv" | "div", (value, ir.Const(size))) if self.is_position(value, size):
                return False
            case ir.Call("shr", (value, ir.Const(bits))) if 0 <= bits < 64 and self.is_position(value, 1 << bits):
                return False
            case ir.Call("sub", (left, right)) if self.is_position(left) and self.is_position(right):
                return False
            case ir.Load(source) if source.buffer in self.unsettled:
                return True
            case ir.Node():
                return any(map(self.varies, tree.parts().values()))
        return isinstance(tree, tuple) and any(map(self.varies, tree))

    def is_per_thread(self, op: ir.Op) -> bool:
        """Whether each iteration of a parallel loop is the work of one thread, with values that only it has."""
        return isinstance(op, ir.Parallel) and (op.layout is not None or meets_lanes(op, self.varying))

    def is_position(self, value: ir.Expr, blocks: int = 0) -> bool:
        """`blocks` must be a multiple of the block's size too."""
        if blocks < 0 or blocks % self.threads:
            return False
        match value:
            case ir.Call("cast", (inner,)) if value.dtype in (ir.i32, ir.i64):
                return self.is_position(inner)
            case ir.Call("floormod" | "rem", (inner, ir.Const(size))) if size:
                return self.is_position(inner, size)
            case ir.Call("bitand", (inner, ir.Const(bits))) if bits > 0 and not bits & (bits + 1):
                return self.is_position(inner, bits + 1)
        return value in self.positions

    def _spread(self, block: ir.Block, private: set[ir.Buffer] | None, is_last: bool) -> None:
        """Under a condition that varies, `private` has the variables that were made under it."""
        for op in block:
            if isinstance(op, ir.Alloc) and private is not None:
                private.add(op.buffer)
            varies = not isinstance(op, ir.WithAdjoint) and self.varies(op.operands)
            if isinstance(op, ir.Let) and self.is_position(op.value):
                self.positions.add(op.var)
            if isinstance(op, ir.Atomic | ir.Intrinsic) or (isinstance(op, ir.Let) and varies):
                self.varying.update(op.defined)
            if isinstance(op, ir.For) and self.varies((op.start, op.step)):
                self.varying.add(op.var)
            if op.collective:
                written = {access.buffer for access in op.accesses() if access.writes} - ir.defined_in((op,))
                self.varying.update(buffer for buffer in written if buffer.scope is ir.Scope.LOCAL)
                continue
            is_own = varies or isinstance(op, ir.Foreign)
            for buffer in (access.buffer for access in op.own_accesses() if access.writes):
                if buffer.scope is ir.Scope.GLOBAL:
                    self.unsettled.add(buffer)
                elif buffer.scope is ir.Scope.LOCAL and (is_own or (private is not None and buffer not in private)):
                    self.varying.add(buffer)
            is_final = is_last and op is block[-1]
            splits = varies and not (is_guard(op, is_final) and needs_block(op))
            for inner in op.blocks:
                self._spread(inner, set() if splits else private, is_final and isinstance(op, ir.If))


class _Supposing(Variation):
    """As if these values did not vary, and each element of an array held still."""

    def __init__(self, shared: Container[ir.Expr], *given: Any) -> None:
        self.shared = shared
        super().__init__(*given)

    def varies(self, tree: Any) -> bool:
        if isinstance(tree, ir.Call) and tree in self.shared:
            return False
        return super().varies(tree.source if isinstance(tree, ir.Load) else tree)


def meets_lanes(loop: ir.Parallel, varying: set[ir.Leaf]) -> bool:
    """Whether it computes with a thread's own value. One that is only an offset must be the same in all threads."""
    own = ir.defined_in((loop,))
    values = ir.rewrite(loop.body, lambda node: node.replace(indices=()) if isinstance(node, ir.View) else node)
    return any(leaf in varying and leaf not in own for leaf in ir.find(values, ir.Leaf))
