"""Settle which of a kernel's fences, commits and waits have any asynchronous work to cover."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError

FOR_FOREIGN_WORK = "for_foreign_work"  # on a call that is needed only if a foreign function uses TMA or wgmma


def without_idle_waits(body: ir.Block) -> ir.Block:
    calls = [call for call in ir.find(body, ir.Foreign) if call.effects.is_async]
    signalled = {access.buffer for call in calls for access in call.pointed_at}
    has_foreign_work = any(call.effects.async_proxy for call in calls)

    def kept(op: Any) -> Any:
        if isinstance(op, ir.ExpectBytes):
            return op if has_foreign_work or op.barrier.buffer in signalled else []
        return op if has_foreign_work or FOR_FOREIGN_WORK not in op.annotations else []

    return ir.rewrite_ops(body, kept)


def settle_copy_groups(body: ir.Block) -> ir.Block:
    """Each wait learns the tiles that may be in flight. With no such tiles the groups go; and with no wait, the copies
    are made at once.
    """
    ops = list(ir.ops_in(body))
    starters = [
        op for op in ops if isinstance(op, ir.AsyncCopy) or (isinstance(op, ir.Foreign) and op.effects.is_async)
    ]
    written = (access.buffer for op in starters for access in op.own_accesses() if access.writes)
    tiles = [buffer for buffer in dict.fromkeys(written) if buffer.scope is ir.Scope.SHARED]
    waits = [op for op in ops if isinstance(op, ir.AwaitCopies) or (isinstance(op, ir.Arrive) and op.after_copies)]
    if not waits and not any(isinstance(op, ir.AsyncCopy | ir.CommitCopies) for op in ops):
        return body

    def settled(op: Any) -> Any:
        if isinstance(op, ir.Parallel) and (strays := ir.find(op, ir.CommitCopies) + ir.find(op, ir.AwaitCopies)):
            raise CompileError("groups of copies can't be committed or awaited inside T.Parallel", strays[0].location)
        if isinstance(op, ir.AsyncCopy) and not waits:
            return at_once(op)
        if isinstance(op, ir.Arrive) and not starters:
            return op.replace(after_copies=False)
        if isinstance(op, ir.AwaitCopies | ir.CommitCopies) and not starters:
            return []
        return op.replace(tiles=tuple(tile.whole() for tile in tiles)) if isinstance(op, ir.AwaitCopies) else op

    return with_tiles_first(ir.rewrite_ops(body, settled), tiles if waits else [])


def with_tiles_first(body: ir.Block, tiles: list[ir.Buffer]) -> ir.Block:
    """Allocate these at the kernel's start, so that any op may name them."""
    moved = [op for op in ir.find(body, ir.Alloc) if op.buffer in tiles]
    return (*moved, *ir.rewrite_ops(body, lambda op: [] if op in moved else op))


def at_once(op: ir.AsyncCopy) -> list[ir.Op]:
    build = ir.Builder(op.location)
    with build.unrolled(op.src.size, "e") as lane:
        build.store(op.dst[lane], ir.select(op.wanted, op.src[lane].load(), ir.const(0, op.src.dtype)))
    return [inner.replace(annotations={**inner.annotations, **op.annotations}) for inner in build.finish()]
