"""Turn `T.thread_return` into structured control flow, since the IR has no jumps.

    if row >= n:                    if not row >= n:
        exit                =>          y[row] = x[row]
    y[row] = x[row]

Where the test alone does not tell who goes on, as after a loop, a flag does. So a thread that has returned still
does its share of later tile ops. But a shuffle waits for every lane of its mask that has not ended, and such a lane
might be waiting at a barrier beyond it. So the lane really ends if no op needs it, and otherwise it leaves the masks:

    if x[thread] < 0:               running = ballot(not x[thread] < 0, running)
        exit                =>      if not x[thread] < 0:
    shuffle(v, 1, mask)                 shuffle(v, 1, mask & running)
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.analysis.thread_groups import is_explicit_sync
from tilec.analysis.uniformity import Uniformity, WarpUniformity
from tilec.diagnostics import CompileError, UnsupportedError
from tilec.targets.target import WARP
from tilec.tilelang.lowering.threads.roles import OWN_GROUP


@dataclass(frozen=True, eq=False)
class Exit(ir.Op):
    observable = True


@dataclass(frozen=True, eq=False)
class AllPresent(ir.Op):
    """What follows takes a value from each thread in a run of this many, so they must not have parted."""

    width: int


def without_exits(body: ir.Block, threads: int, agreements: Mapping[ir.Var, int]) -> ir.Block:
    """`agreements` says how many neighbouring threads share the result of each vote or all-reduce."""

    def within(width: int) -> Uniformity:
        common = {var for var, span in agreements.items() if span % width == 0 or span >= threads}
        others = ir.rewrite_ops(body, lambda op: op if common.isdisjoint(op.defined) else [])
        return WarpUniformity(others, threads, width)

    if ir.find(body, AllPresent):
        _check_presence(body, within)
        body = ir.rewrite_ops(body, lambda op: [] if isinstance(op, AllPresent) else op)
    if not ir.find(body, Exit):
        return body
    if any(map(_meets_lanes, ir.ops_in(body))):
        is_needed = any(map(_counts_on_everyone, ir.ops_in(body)))
        body = _Masker(within(WARP)).masked(body) if is_needed else ir.rewrite_ops(body, _ending)
    flag = ir.Buffer("returned", ir.boolean, (), ir.Scope.LOCAL)[()]
    body = _structured(body, flag, is_last=True)
    is_flagged = flag.buffer in ir.find(body, ir.Buffer)
    return (ir.Alloc(flag.buffer), ir.Store(flag, ir.FALSE), *body) if is_flagged else body


def _check_presence(body: ir.Block, within: Callable[[int], Uniformity]) -> None:
    ops = list(ir.ops_in(body))
    for need in ir.find(body, AllPresent):
        rounds = (
            loop.body for loop in ops if isinstance(loop, ir.For | ir.While) and need in ir.find(loop, AllPresent)
        )
        earlier = {*ops[: ops.index(need)], *ir.ops_in(next(rounds, ()))}
        guards = tuple(op.operands for op in ops if op.blocks and not earlier.isdisjoint(ir.find(op, Exit)))
        if guards and within(need.width).varies(guards):
            hint = "keep every thread until then, and give the all-reduce a predicate"
            raise CompileError(
                "some of this all-reduce's threads may have left by T.thread_return", need.location, hint=hint
            )


def _ending(op: ir.Op) -> list[ir.Op]:
    return [ir.Intrinsic("tc::hw::exit_thread", location=op.location), op] if isinstance(op, Exit) else [op]


def _meets_lanes(op: ir.Op) -> bool:
    is_warp_wide = isinstance(op, ir.Intrinsic) and op.effects.convergence is ir.Convergence.WARP
    return is_warp_wide or isinstance(op, ir.NamedBarrier)


def _counts_on_everyone(op: ir.Op) -> bool:
    if isinstance(op, ir.Intrinsic):
        return op.effects.awaits_grid or op.effects.convergence > ir.Convergence.WARP
    return (op.collective and not isinstance(op, ir.Barrier)) or is_explicit_sync(op) or OWN_GROUP in op.annotations


class _Masker:
    """Keeps a mask of the lanes that are still running, from the first exit that may split a warp."""

    def __init__(self, uniformity: Uniformity) -> None:
        self.uniformity = uniformity
        self.running = ir.Buffer("running", ir.u32, (), ir.Scope.LOCAL)[()]

    def masked(self, body: ir.Block) -> ir.Block:
        first = next((position for position, op in enumerate(body) if self._splits(op)), len(body))
        if not any(map(_meets_lanes, ir.ops_in(later := body[first:]))):
            return body
        start = ir.Alloc(self.running.buffer), ir.Store(self.running, ir.const(ir.u32.limits[1], ir.u32))
        return (*body[:first], *start, *self._counted(ir.rewrite_ops(later, self._among_running)))

    def _splits(self, outer: ir.Op) -> bool:
        return any(ir.find(op, Exit) and self.uniformity.varies(op.operands) for op in ir.ops_in((outer,)))

    def _among_running(self, op: Any) -> Any:
        if isinstance(op, ir.Foreign | ir.NamedBarrier) and _meets_lanes(op):
            raise _may_hang(op)
        return op.replace(args=(*op.args[:-1], op.args[-1] & self.running.load())) if _meets_lanes(op) else op

    def _counted(self, block: ir.Block) -> ir.Block:
        """All of a warp's running lanes enter the block, or none do."""
        return tuple(new for op in block for new in self._with_count(op))

    def _with_count(self, op: ir.Op) -> ir.Block:
        if not self._splits(op):
            return (op,)
        if not self.uniformity.varies(op.operands):
            return (op.map_blocks(self._counted),)
        if isinstance(op, ir.If) and _always_exits(op.otherwise):
            op = op.replace(condition=_negated(op.condition), then=op.otherwise, otherwise=op.then)
        is_plain = isinstance(op, ir.If) and _always_exits(op.then)
        if stray := next(filter(_meets_lanes, ir.ops_in(op.blocks[0] if is_plain else (op,))), None):
            raise _may_hang(stray)
        if isinstance(op, ir.If) and is_plain:
            return self._leaving(op)
        flag = ir.Buffer("leaving", ir.boolean, (), ir.Scope.LOCAL)[()]
        flagged = ir.Alloc(flag.buffer), ir.Store(flag, ir.FALSE), *_structured((op,), flag, is_last=False)
        return (*flagged, *self._leaving(ir.If(flag.load(), (Exit(),), location=op.location)))

    def _leaving(self, branch: ir.If) -> ir.Block:
        build = ir.Builder(branch.location)
        staying = build.evaluate("tc::hw::ballot", ir.u32, _negated(branch.condition), self.running.load())
        build.store(self.running, staying)
        return (*build.finish(), branch.replace(otherwise=self._counted(branch.otherwise)))


def _may_hang(op: ir.Op) -> UnsupportedError:
    message = "this would wait for lanes that have left by T.thread_return, and that the block's other work keeps alive"
    return UnsupportedError(message, op.location, hint="let whole warps return together, or guard the stores instead")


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
