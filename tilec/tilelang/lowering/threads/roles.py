"""Turn tests of the thread index into roles, where the threads that pass can work as a thread group.

    if thread < 128:                    role first=0, count=128
        T.copy(x, s)            =>        copy x -> s
    else:                               role first=128, count=128
        y[thread] = 1                     y[thread + 128] = 1

A thread group is a range of whole warps, or of lanes of one warp, since only those have a barrier.
`groups.py` takes the rest.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilec import ir
from tilec.analysis.ranges import evaluate
from tilec.analysis.thread_groups import ThreadGroup, group_of, is_explicit_sync
from tilec.analysis.uniformity import Uniformity
from tilec.targets.target import WARP
from tilec.tilelang.lowering.threads.agreement import with_agreements

OWN_GROUP = "team"  # asks that a branch be a role, even with no tile op in it. Recordings' digests hold this spelling.


@dataclass(frozen=True, eq=False)
class WantRegisters(ir.Op):
    """A hint, until it has become its role's `registers`."""

    count: int


def form_roles(body: ir.Block, threads: int, agreements: Mapping[ir.Var, int] | None = None) -> ir.Block:
    """Outermost first, since what is the same in all of a role's threads is known only once the role exists."""
    while (formed := with_agreements(_outermost(body, threads), threads, agreements or {})) is not body:
        body = formed
    starts = ir.find(body, ir.InitMbarriers)
    mbarriers = [start.barriers.buffer for start in starts]

    def tidy(op: Any) -> Any:
        if isinstance(op, WantRegisters | ir.InitMbarriers) or (isinstance(op, ir.Alloc) and op.buffer in mbarriers):
            return []
        if isinstance(op, ir.Role) and not op.registers:
            arms = [inner for inner in op.body if isinstance(inner, ir.Role)]
            if len(arms) == len(op.body):  # as after `elif`
                return [arm.replace(first=op.first + arm.first) for arm in arms]
        return op

    body = ir.rewrite(body, tidy)
    return (*map(ir.Alloc, mbarriers), *starts, ir.Barrier(), *body) if starts else body


def _outermost(body: ir.Block, threads: int) -> ir.Block:
    if not any(isinstance(op, ir.If) and _needs_group(op) for op in ir.ops_in(body)):
        return body
    former = _Former(body)
    formed = former.block(body, range(threads))
    return formed if former.has_changed else body


def as_role(name: str, threads: range, body: ir.Block, outer: dict[ir.Var, ir.Expr] | None = None) -> ir.Role:
    """Within a role THREAD counts from 0, so the bindings outside that depend on it are worked out afresh."""
    inner = ir.defined_in(body)
    body = ir.substitute(body, {var: value for var, value in (outer or {}).items() if var not in inner})
    body = ir.substitute(body, {ir.THREAD: ir.THREAD + threads.start})

    def own(node: Any) -> Any:
        if isinstance(node, ir.Call) and (values := in_each_thread(node, len(threads))) is not None:
            return ir.const(values[0].item(), node.dtype) if np.all(values == values[0]) else node
        return node.replace() if isinstance(node, ir.Op) else node  # no op may stand in two roles

    hints = [op for op in body if isinstance(op, WantRegisters)]
    return ir.Role(name, threads.start, len(threads), ir.rewrite(body, own), hints[0].count if len(hints) == 1 else 0)


def in_each_thread(expr: ir.Expr, threads: int) -> NDArray[Any] | None:
    """Its value in each thread, if it is index arithmetic on nothing but THREAD."""
    parts = ir.find(expr, ir.Expr)
    is_arithmetic = all(isinstance(part, ir.Call | ir.Const) or part is ir.THREAD for part in parts)
    if not is_arithmetic or any(part.dtype not in (ir.i32, ir.boolean) for part in parts):
        return None
    values = np.broadcast_to(evaluate(expr, {ir.THREAD: np.arange(threads)}), threads)
    return values if np.all(np.abs(values.astype(np.int64)) < 2**31) else None


def _needs_group(op: ir.Op) -> bool:
    return OWN_GROUP in op.annotations or has_tile_op(op) or any(map(is_explicit_sync, ir.ops_in((op,))))


def has_tile_op(*ops: ir.Op) -> bool:
    return any(op.collective and not isinstance(op, ir.Barrier) for op in ir.ops_in(ops))


def _conjuncts(condition: ir.Expr) -> list[ir.Expr]:
    if isinstance(condition, ir.Call) and condition.name == "and":
        return [part for arg in condition.args for part in _conjuncts(arg)]
    return [condition]


class _Former:
    def __init__(self, body: ir.Block) -> None:
        self.uniformity, self.has_changed = Uniformity(body), False
        self.has_explicit_sync = any(map(is_explicit_sync, ir.ops_in(body)))
        self.bindings: dict[ir.Var, ir.Expr] = {}  # those that depend on the thread, and read no memory
        for op in ir.ops_in(body):
            if isinstance(op, ir.Let) and not ir.find(op.value, ir.Load):
                value = ir.substitute(op.value, self.bindings)
                self.bindings |= {op.var: value} if ir.THREAD in ir.find(value, ir.Var) else {}

    def block(self, block: ir.Block, group: ThreadGroup) -> ir.Block:
        ops: list[ir.Op] = []
        for op in block:
            if isinstance(op, ir.If) and _needs_group(op) and (formed := self.branch(op, group)) is not None:
                ops += formed
                self.has_changed = True
            elif op.collective or self.uniformity.varies(op.operands):
                ops.append(op)
            else:
                own = group_of(op, group) if isinstance(op, ir.Role) else group
                ops.append(op.map_blocks(lambda inner, own=own: self.block(inner, own)))
        return tuple(ops)

    def branch(self, op: ir.If, group: ThreadGroup) -> ir.Block | None:
        parts = _conjuncts(ir.substitute(op.condition, self.bindings))
        common = [part for part in parts if not self.uniformity.varies(part)]
        test = ir.all_of(part for part in parts if self.uniformity.varies(part))
        taken = in_each_thread(test, len(group))
        if taken is None or (common and (op.otherwise or len(common) == len(parts))):
            return None
        then = self.arm(op, op.then, test, taken, group)
        otherwise = self.arm(op, op.otherwise, ir.call("not", test), ~taken, group)
        if then is None or otherwise is None:
            return None
        return (ir.If(ir.all_of(common), then, location=op.location),) if common else then + otherwise

    def arm(self, op: ir.If, body: ir.Block, test: ir.Expr, taken: NDArray[Any], group: ThreadGroup) -> ir.Block | None:
        members = np.flatnonzero(taken)
        if not body or len(members) in (0, len(group)):
            return body if len(members) else ()
        threads = range(members[0], members[-1] + 1)
        first, end = group.start + threads.start, group.start + threads.stop
        # A few lanes are slow at tile ops, so without explicit synchronisation the whole block does theirs.
        has_barrier = first % WARP == end % WARP == 0 or (self.has_explicit_sync and first // WARP == (end - 1) // WARP)
        if len(members) == len(threads) and has_barrier:
            return (as_role("", threads, body, self.bindings).replace(location=op.location),)
        alone = ir.If(test, body, location=op.location)
        return None if has_tile_op(*body) or not op.otherwise else (alone,)
