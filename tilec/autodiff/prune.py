"""Drop the ops whose results nothing needs. This is what leaves a GEMM's backward pass with no forward GEMM.

A leaf is live where its value may yet be read by an op that stays. The analysis runs backward, and a loop is gone over
until its live set stops growing, so a variable that only feeds itself is dead.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tilec import ir
from tilec.autodiff.effects import is_local, is_tile

Live = frozenset[ir.Leaf]


def prune(block: ir.Block, wanted: Iterable[ir.Leaf]) -> tuple[ir.Block, Live]:
    """What must run for `wanted` to end with the right values, and the leaves whose values that starts from."""
    return _Pruner().block(block, frozenset(wanted))


def raise_refusals(block: ir.Block) -> None:
    for op in ir.ops_in(block):
        if op.refusal is not None:
            raise op.refusal


def is_whole(view: ir.View) -> bool:
    """Whether the view is plainly its buffer, in order."""
    return view.size == view.buffer.size and view.indices == view.buffer.whole().reshape(view.shape).indices


class _Pruner:
    def __init__(self) -> None:
        self.uses: dict[ir.Op, Live] = {}
        self.accessed: set[ir.Buffer] = set()  # by the ops that stay

    def block(self, block: ir.Block, live: Live) -> tuple[ir.Block, Live]:
        kept: list[ir.Op] = []
        for op in reversed(block):
            ops, live = self.op(op, live)
            kept += reversed(ops)
        return tuple(reversed(kept)), live

    def op(self, op: ir.Op, live: Live) -> tuple[ir.Block, Live]:
        match op:
            case ir.Alloc(buffer):
                return (op,) if buffer in self.accessed else (), live - {buffer}
            case ir.WithAdjoint():
                return self.block(op.body, live)
            case ir.If():
                (then, if_true), (otherwise, if_false) = (self.block(branch, live) for branch in op.blocks)
                if not _does_work(then + otherwise):
                    return (then + otherwise)[:1], live
                return (op.replace(then=then, otherwise=otherwise),), if_true | if_false | self.keep(op)
            case ir.For() | ir.While() | ir.Parallel():
                return self.loop(op, live)
        written = [access.buffer for access in op.own_accesses() if access.writes]
        if live.isdisjoint([*written, *op.defined]) and (not op.observable or op.defined):
            return (), live
        return (op,), live.difference(op.defined, overwritten(op)) | self.keep(op)

    def loop(self, op: ir.For | ir.While | ir.Parallel, live: Live) -> tuple[ir.Block, Live]:
        body, entering = self.block(op.body, live)
        if not _does_work(body):
            return body[:1], live
        entering |= self.keep(op)
        while not entering <= live:
            live |= entering
            body, entering = self.block(op.body, live)
        pruned = op.replace(body=body)
        read = {access.buffer for access in pruned.accesses() if access.reads}
        return (pruned,), live.difference(op.defined, set(overwritten(pruned)) - read)

    def keep(self, op: ir.Op) -> Live:
        """Note that an op stays, and return what it reads, apart from its blocks."""
        if op not in self.uses:
            accesses = op.own_accesses()
            self.accessed.update(access.buffer for access in accesses)
            self.uses[op] = frozenset([*ir.find(op.operands, ir.Var), *(a.buffer for a in accesses if a.reads)])
        return self.uses[op]


def _does_work(block: ir.Block) -> bool:
    return not all(isinstance(op, ir.Barrier) for op in block)


def overwritten(op: ir.Op) -> Iterator[ir.Buffer]:
    """The buffers of whose earlier contents nothing is left."""
    if isinstance(op, ir.Parallel):
        corners: dict[ir.Buffer, set[tuple[ir.Expr, ...]]] = defaultdict(set)  # the components of a vector, say
        rank = len(op.axes)
        for target in (inner.target for inner in op.body if isinstance(inner, ir.Store)):
            rest = target.indices[rank:]
            follows_axes = target.indices[:rank] == op.axes and target.buffer.shape[:rank] == op.shape
            if follows_axes and target.padding is None and all(isinstance(index, ir.Const) for index in rest):
                corners[target.buffer].add(rest)
        for buffer, found in corners.items():
            if is_tile(buffer) and len(found) == math.prod(buffer.shape[rank:]):
                yield buffer
        return
    for access in op.own_accesses():
        is_certain = is_local(access.buffer) or (op.collective and is_tile(access.buffer))
        if access.mode is ir.Mode.WRITE and is_certain and is_whole(access.view):
            yield access.buffer
