"""Tile ops under a test of the thread index, where the threads that pass can't be a role (`roles.py`).

In TileLang the threads that pass the test share the work among themselves. Which threads do it can't be seen in the
result, so here the whole block does:

    if thread >= 50:                    if thread >= 50: s[thread] = 1
        s[thread] = 1           =>      T.copy(s, y)
        T.copy(s, y)
"""

from __future__ import annotations

from collections.abc import Sequence

from tilec import ir
from tilec.analysis.thread_groups import is_explicit_sync
from tilec.analysis.uniformity import Uniformity
from tilec.tilelang.lowering.threads.roles import has_tile_op


def share_with_the_block(body: ir.Block, threads: int) -> ir.Block:
    if not any(isinstance(op, ir.If) and has_tile_op(op) for op in ir.ops_in(body)):
        return body
    return _Sharer(body).block(body, range(threads))


class _Sharer:
    def __init__(self, body: ir.Block) -> None:
        self.uniformity = Uniformity(body)
        self.of_thread: dict[ir.Var, ir.Expr] = {}  # the bindings that depend on nothing but the thread
        for op in ir.ops_in(body):
            if isinstance(op, ir.Let) and (value := self._by_thread(op.value)) is not None:
                self.of_thread[op.var] = value

    def _by_thread(self, expr: ir.Expr) -> ir.Expr | None:
        expr = ir.substitute(expr, self.of_thread)
        return expr if set(ir.find(expr, ir.Leaf)) == {ir.THREAD} else None

    def block(self, body: ir.Block, group: Sequence[int], member: ir.Expr = ir.TRUE) -> ir.Block:
        """The ops that the threads of `group`, for which `member` holds, run; rewritten for all threads to run."""
        ops: list[ir.Op] = []
        for op in body:
            if isinstance(op, ir.Let) and self.uniformity.varies(op.value):
                ops.append(op.replace(value=ir.select(member, op.value, ir.cast(0, op.var.dtype))))
            elif isinstance(op, ir.Let | ir.Alloc):
                ops.append(op)
            elif not has_tile_op(op):
                ops.append(op if member == ir.TRUE else ir.If(member, (op,), location=op.location))
            elif isinstance(op, ir.Role):
                ops.append(op.replace(body=self.block(op.body, range(op.count))))
            elif isinstance(op, ir.If) and (test := self._by_thread(op.condition)) is not None:
                ops += self._branch(op, test, group, member)
            else:
                ops.append(op if op.collective else op.map_blocks(lambda inner: self.block(inner, group, member)))
        return tuple(ops)

    def _branch(self, op: ir.If, test: ir.Expr, group: Sequence[int], member: ir.Expr) -> ir.Block:
        outcomes = {thread: ir.constant_of(ir.substitute(test, {ir.THREAD: ir.const(thread)})) for thread in group}
        if len(set(outcomes.values())) == 1 and None not in outcomes.values():
            return self.block(op.then if all(outcomes.values()) else op.otherwise, group, member)
        if None in outcomes.values() or not all(map(self._is_movable, ir.ops_in(op.then + op.otherwise))):
            return (op,)  # for the back end to explain
        passing, failing = ([thread for thread in group if outcomes[thread] == wanted] for wanted in (True, False))
        then = self.block(op.then, passing, ir.call("and", member, op.condition))
        return then + self.block(op.otherwise, failing, ir.call("and", member, ir.call("not", op.condition)))

    def _is_movable(self, op: ir.Op) -> bool:
        """Not if the threads synchronise explicitly, or a tile op uses what only the group's threads have."""
        if isinstance(op, ir.While) or (isinstance(op, ir.Intrinsic) and not op.effects.ends_kernel):
            return False
        if is_explicit_sync(op):
            return False
        if isinstance(op, ir.Atomic):
            return op.result is None
        own = ir.defined_in((op,))
        return not op.collective or self.uniformity.varying.isdisjoint(set(ir.find(op, ir.Leaf)) - own)
