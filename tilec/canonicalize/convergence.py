"""Refuse tile ops that the threads of a block would not run together."""

from __future__ import annotations

from collections.abc import Iterator

from tilec import ir
from tilec.analysis.uniformity import Uniformity
from tilec.canonicalize.assumptions import Assumptions


def check_convergence(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """A tile op under `if thread < 5` is an error, and so is a tile whose offset depends on the thread."""
    for vote in ir.find(tuple(ir.find(kernel.body, ir.Role)), ir.Intrinsic):
        if vote.effects.convergence is ir.Convergence.BLOCK or vote.effects.awaits_grid:
            what = "barrier" if vote.effects.awaits_grid else "vote"
            message = f"the whole block must reach this {what}, but only one thread group does"
            raise ir.DivergenceError(message, vote.location, hint="move it out of that group's branch")
    if not kernel.convergent and any(op.collective or isinstance(op, ir.Role) for op in ir.ops_in(kernel.body)):
        for error in divergences(kernel.body):
            raise error
    return kernel


def divergences(body: ir.Block) -> Iterator[ir.DivergenceError]:
    return _check(body, Uniformity(body), None)


def _check(block: ir.Block, uniformity: Uniformity, divergent: ir.Op | None) -> Iterator[ir.DivergenceError]:
    for op in block:
        if isinstance(op, ir.Barrier):
            continue
        if not op.collective and not (divergent and isinstance(op, ir.Role)):
            for inner in op.blocks:
                yield from _check(inner, uniformity, divergent or (op if uniformity.varies(op.operands) else None))
        elif divergent:
            place = f" at line {divergent.location.line}" if divergent.location else ""
            yield ir.DivergenceError(
                f"only some threads of the block reach this tile operation, because of the test{place}",
                op.location,
                hint="all threads must reach it: move it out of the branch or loop, or test a value that they share",
            )
        elif names := [leaf.name for leaf in _varying_operands(op, uniformity)]:  # type: ignore[attr-defined]
            subject = f"`{names[0]}`" if names[0] else "a value"
            yield ir.DivergenceError(
                f"this tile operation depends on {subject}, which differs between the threads of a block",
                op.location,
                hint="the offsets of a tile must be the same in every thread",
            )


def _varying_operands(op: ir.Op, uniformity: Uniformity) -> list[ir.Leaf]:
    if not isinstance(op, ir.Parallel):
        own = [leaf for inner in ir.find(op.operands, ir.Op) for leaf in inner.defined]
        return [leaf for leaf in ir.find(op.operands, ir.Leaf) if leaf in uniformity.varying and leaf not in own]
    if op.layout is not None:
        return []
    own = [leaf for inner in ir.ops_in((op,)) for leaf in inner.defined]
    own += [access.buffer for access in op.accesses() if access.writes]
    indices = tuple(access.view.indices for access in op.accesses() if access.buffer.scope is not ir.Scope.LOCAL)
    return [leaf for leaf in ir.find(indices, ir.Leaf) if leaf in uniformity.varying and leaf not in own]
