"""Refuse tile ops that the threads of a block would not run together."""

from __future__ import annotations

from tilec.ir import Barrier, Block, DivergenceError, Intrinsic, Kernel, Leaf, Op, Parallel, Scope, find, ops_in
from tilec.ir.schedule import Role
from tilec.ir.uniformity import Uniformity
from tilec.passes.target import Target


def check_convergence(kernel: Kernel, target: Target) -> Kernel:
    for vote in find(tuple(find(kernel.body, Role)), Intrinsic):
        if "sync_block" in vote.function:
            message = "the whole block must reach this vote, but only one team does"
            raise DivergenceError(message, vote.location, hint="move it out of the team's branch")
    if not kernel.convergent:
        _check(kernel.body, Uniformity(kernel.body), None)
    return kernel


def _check(block: Block, uniformity: Uniformity, divergent: Op | None) -> None:
    for op in block:
        if isinstance(op, Barrier):
            continue
        if not op.collective and not (divergent and isinstance(op, Role)):
            for inner in op.blocks:
                _check(inner, uniformity, divergent or (op if uniformity.varies(op.operands) else None))
        elif divergent:
            place = f" at line {divergent.location.line}" if divergent.location else ""
            raise DivergenceError(
                f"only some threads of the block reach this tile operation, because of the test{place}",
                op.location,
                hint="all threads must reach it: move it out of the branch or loop, or test a value that they share",
            )
        elif names := [leaf.name for leaf in _varying_operands(op, uniformity)]:  # type: ignore[attr-defined]
            subject = f"`{names[0]}`" if names[0] else "a value"
            raise DivergenceError(
                f"this tile operation depends on {subject}, which differs between the threads of a block",
                op.location,
                hint="the offsets of a tile must be the same in every thread",
            )


def _varying_operands(op: Op, uniformity: Uniformity) -> list[Leaf]:
    if not isinstance(op, Parallel):
        own = [leaf for inner in find(op.operands, Op) for leaf in inner.defined]
        return [leaf for leaf in find(op.operands, Leaf) if leaf in uniformity.varying and leaf not in own]
    if op.layout is not None:
        return []
    own = [leaf for inner in ops_in((op,)) for leaf in inner.defined]
    own += [access.buffer for access in op.accesses() if access.writes]
    indices = tuple(access.view.indices for access in op.accesses() if access.buffer.scope is not Scope.LOCAL)
    return [leaf for leaf in find(indices, Leaf) if leaf in uniformity.varying and leaf not in own]
