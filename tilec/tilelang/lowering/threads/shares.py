"""Refuse a thread's share of a parallel loop's work, where it is taken for the whole.

    for i in T.Parallel(n):
        total += A[i]           each thread sums the iterations that it happens to run
    B[0] = total                refused

A share may be combined across threads: by a shuffle, a vote or an atomic, or through a tile with a place for each
thread. One that is not a sum may also be tested, as with a flag that makes its own thread redo some work.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from tilec import ir
from tilec.analysis.uniformity import Uniformity
from tilec.diagnostics import CompileError


@dataclass(frozen=True)
class _Share:
    store: ir.Store  # that made it
    is_fold: bool  # several iterations have a part in it; otherwise it is what the last one left
    is_sum: bool


@dataclass
class _Tracker:
    uniformity: Uniformity
    exempt: Collection[ir.Buffer]
    shares: dict[ir.Leaf, _Share] = field(default_factory=dict)

    def share_in(self, tree: Any) -> _Share | None:
        found = [self.shares[leaf] for leaf in ir.find(tree, ir.Leaf) if leaf in self.shares]
        return max(found, key=lambda share: (share.is_sum, share.is_fold), default=None)

    def block(self, block: ir.Block, loop: ir.Parallel | None = None, guards: tuple[ir.Expr, ...] = ()) -> None:
        for op in block:
            if isinstance(op, ir.Parallel) and op.layout is not None:
                continue  # its author has said what each thread's share is
            if isinstance(op, ir.Parallel) and op.axes:
                made = {buffer: share for buffer, share in _shares_made_by(op) if buffer not in self.exempt}
                self.shares |= {buffer: share for buffer, share in made.items() if share.is_fold}
                self.block(op.body, op, guards)
                self.shares |= made
            elif op.blocks:
                tests = (op.condition,) if isinstance(op, ir.If) else ()
                if (share := self.share_in(op.operands)) and (share.is_sum or _picks_a_thread((*guards, *tests))):
                    self.refuse(share, op)
                before = dict(self.shares)
                after: dict[ir.Leaf, _Share] = {}
                for inner, conditions in zip(op.blocks, (tests, ()), strict=False):
                    self.shares = dict(before)
                    self.block(inner, loop, guards + conditions)
                    if not tests and self.shares.keys() - before.keys():  # for the next iteration to find
                        self.block(inner, loop, guards)
                    after |= self.shares
                self.shares = after
            else:
                self.statement(op, loop, guards)

    def statement(self, op: ir.Op, loop: ir.Parallel | None, guards: tuple[ir.Expr, ...]) -> None:
        share = self.share_in(op.operands)
        if isinstance(op, ir.Store) and op.target.buffer.scope is ir.Scope.LOCAL:
            if share := self.share_in(op.value):
                self.shares[op.target.buffer] = share
            elif (held := self.shares.get(op.target.buffer)) and not _are_apart(held.store.target, op.target):
                del self.shares[op.target.buffer]
        elif share and isinstance(op, ir.Let):
            self.shares[op.var] = share
        elif share and isinstance(op, ir.Intrinsic):
            self.shares = {leaf: other for leaf, other in self.shares.items() if other.store is not share.store}
        elif share and isinstance(op, ir.Store | ir.Atomic) and not self.is_gathered(op, share, loop, guards):
            self.refuse(share, op)

    def is_gathered(
        self, op: ir.Store | ir.Atomic, share: _Share, loop: ir.Parallel | None, guards: tuple[ir.Expr, ...]
    ) -> bool:
        if not share.is_fold and loop:
            return True
        if _picks_a_thread(guards) or loop:
            return False
        has_own_place = self.uniformity.varies(op.target.indices)
        is_final = share.is_fold and op.target.buffer.scope is ir.Scope.GLOBAL
        return isinstance(op, ir.Atomic) or (has_own_place and not is_final)

    def refuse(self, share: _Share, use: ir.Op) -> None:
        line = f", but line {use.location.line} takes it for the whole loop's" if use.location else ""
        message = f"each thread's `{share.store.target.buffer.name}` sees only its own iterations of T.Parallel{line}"
        hint = "fold into an element of a fragment, as in `total[0] += x`, or use a serial loop"
        raise CompileError(message, share.store.location, hint=hint)


def refuse_shares(body: ir.Block, exempt: Collection[ir.Buffer] = ()) -> None:
    """What is `exempt` is meant to pass from one of a thread's iterations to the next, as a random generator is."""
    loops = ir.find(body, ir.Parallel)
    if any(access.writes and access.buffer.scope is ir.Scope.LOCAL for loop in loops for access in loop.accesses()):
        _Tracker(Uniformity(body), exempt).block(body)


def _are_apart(first: ir.View, second: ir.View) -> bool:
    pairs = zip(map(ir.constant_of, first.indices), map(ir.constant_of, second.indices), strict=False)
    return any(a != b and None not in (a, b) for a, b in pairs)


def _picks_a_thread(guards: Iterable[ir.Expr]) -> bool:
    equations = (call for call in ir.find(tuple(guards), ir.Call) if call.name == "eq")
    return any(ir.THREAD in call.args and not ir.find(call, ir.Load) for call in equations)


def _shares_made_by(loop: ir.Parallel) -> Iterable[tuple[ir.Leaf, _Share]]:
    """The variables from outside the loop in which its iterations leave values that depend on who ran which."""
    own = ir.defined_in(loop.body)
    moving = {axis for axis, extent in zip(loop.axes, loop.shape, strict=True) if extent > 1}
    sources: dict[ir.Leaf, set[ir.Leaf]] = {}  # of each value: the axes, and the variables as the iteration found them
    made: dict[ir.Leaf, _Share] = {}
    values: dict[ir.Expr, ir.Expr] = {let.var: let.value for let in ir.find(loop.body, ir.Let)}

    def sources_of(tree: Any) -> set[ir.Leaf]:
        return {source for leaf in ir.find(tree, ir.Leaf) for source in sources.get(leaf, {leaf})}

    def visit(block: ir.Block, control: set[ir.Leaf]) -> None:
        for op in block:
            if isinstance(op, ir.Store) and (buffer := op.target.buffer).scope is ir.Scope.LOCAL:
                value = sources_of(op.value)
                is_fold = buffer in value | control or bool(sources_of(op.target.indices) & moving)
                last = values.get(op.value, op.value)
                is_sum = buffer in value and isinstance(last, ir.Call) and last.name in ("add", "sub", "mul", "cast")
                if buffer not in own and moving and (is_fold or (value | control) & moving):
                    made[buffer] = made[buffer] if buffer in made and not is_fold else _Share(op, is_fold, is_sum)
                sources[buffer] = value | control | sources.get(buffer, set())
            else:
                sources.update(dict.fromkeys(op.defined, sources_of(op.operands)))
                for inner in op.blocks:
                    visit(inner, control | sources_of(op.operands))

    visit(loop.body, set())
    return made.items()
