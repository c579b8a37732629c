"""Turn `T.thread_return` into structured control flow, since the IR has no jumps.

    if row >= n:                    if not row >= n:
        exit                =>          y[row] = x[row]
    y[row] = x[row]

Where the test alone does not tell who goes on, as after a loop, a flag does. So a thread that has returned still
does its share of later tile ops. Where there are none, and lanes work together, it really ends as well: a shuffle waits
for every lane that has not, and such a lane might be waiting at a barrier beyond it.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec import ir
from tilec.analysis.thread_groups import is_explicit_sync
from tilec.tilelang.lowering.threads.roles import OWN_GROUP


@dataclass(frozen=True, eq=False)
class Exit(ir.Op):
    observable = True


def without_exits(body: ir.Block) -> ir.Block:
    if not ir.find(body, Exit):
        return body
    if any(map(_meets_lanes, ir.ops_in(body))) and not any(map(_counts_on_everyone, ir.ops_in(body))):
        body = ir.rewrite_ops(body, _ending)
    flag = ir.Buffer("returned", ir.boolean, (), ir.Scope.LOCAL)[()]
    body = _structured(body, flag, is_last=True)
    is_flagged = flag.buffer in ir.find(body, ir.Buffer)
    return (ir.Alloc(flag.buffer), ir.Store(flag, ir.FALSE), *body) if is_flagged else body


def _ending(op: ir.Op) -> list[ir.Op]:
    return [ir.Intrinsic("tc::hw::exit_thread", location=op.location), op] if isinstance(op, Exit) else [op]


def _meets_lanes(op: ir.Op) -> bool:
    return isinstance(op, ir.Intrinsic | ir.Foreign) and op.effects.convergence is ir.Convergence.WARP


def _counts_on_everyone(op: ir.Op) -> bool:
    if isinstance(op, ir.Intrinsic):
        return op.effects.awaits_grid or op.effects.convergence > ir.Convergence.WARP
    return (op.collective and not isinstance(op, ir.Barrier)) or is_explicit_sync(op) or OWN_GROUP in op.annotations


def _always_exits(block: ir.Block) -> bool:
    return any(isinstance(op, Exit) or (isinstance(op, ir.If) and all(map(_always_exits, op.blocks))) for op in block)


def _structured(block: ir.Block, flag: ir.View, is_last: bool) -> ir.Block:
    """`is_last` if the kernel does nothing after this block."""
    position = next((position for position, op in enumerate(block) if ir.find(op, Exit)), None)
    if position is None:
        return block
    before, op, rest = block[:position], block[position], block[position + 1 :]
    running = ir.call("not", flag.load())
    if isinstance(op, Exit):
        return before if is_last else (*before, ir.Store(flag, ir.TRUE, location=op.location))
    if isinstance(op, ir.If) and any(map(_always_exits, op.blocks)):
        then, otherwise = (_structured(arm + rest * (not _always_exits(arm)), flag, is_last) for arm in op.blocks)
        if then or OWN_GROUP in op.annotations:
            return (*before, op.replace(then=then, otherwise=otherwise))
        return (*before, op.replace(condition=_negated(op.condition), then=otherwise, otherwise=()))
    op = op.map_blocks(lambda inner: _structured(inner, flag, is_last and not rest and isinstance(op, ir.If)))
    if isinstance(op, ir.For):
        op = op.replace(body=(ir.If(running, op.body, location=op.location),))
    elif isinstance(op, ir.While):
        op = op.replace(condition=ir.call("and", running, op.condition))
    return (*before, op, *[ir.If(running, _structured(rest, flag, is_last), location=op.location)] * bool(rest))


def _negated(test: ir.Expr) -> ir.Expr:
    """A comparison of integers stays one, so that the passes know it for a guard."""
    opposites = {"lt": "ge", "ge": "lt", "le": "gt", "gt": "le", "eq": "ne", "ne": "eq"}
    if isinstance(test, ir.Call) and test.name in opposites and test.args[0].dtype.is_integer:
        return ir.call(opposites[test.name], *test.args)
    return ir.call("not", test)
