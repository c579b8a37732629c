"""Lower tile ops to what one thread does. Fragments become local arrays, and instructions calls into the headers."""

from __future__ import annotations

import itertools

from tilec.ir import THREAD, Alloc, Barrier, Block, Builder, For, Gemm, If, Kernel, Op, Parallel, find, ops_in
from tilec.ir.schedule import AwaitGemms, Open, PassTurn, Role, Signal, StagedStore, TakeTurn
from tilec.passes.lower import loops, pipelines, products
from tilec.passes.lower.context import Context
from tilec.passes.lower.elements import lower_elements, with_plain_division
from tilec.passes.lower.peepholes import polish
from tilec.passes.simplify import remove_dead_code
from tilec.passes.target import WARPGROUP, Target

TEAM_BARRIER = 1  # the hardware barrier of a role; 0 is the whole block's


def lower_to_threads(kernel: Kernel, target: Target) -> Kernel:
    context = Context(kernel)
    _team_body(context, kernel.body, team=0)
    body = remove_dead_code(lower_elements(context.build.finish(), context))
    return with_plain_division(kernel.with_body(polish(body)))


def _team_body(context: Context, block: Block, team: int) -> None:
    """A team's work, with what must come before and after it."""
    build, own = context.build, tuple(op for op in block if not isinstance(op, Role))
    if any(isinstance(op, Gemm | StagedStore) for op in ops_in(own)):
        context.learn_warp_index()
    if find(own, TakeTurn):
        with build.when(context.team - WARPGROUP <= THREAD):
            _op(context, PassTurn(), team)
    _block(context, block, team)
    build.location = None
    if find(own, TakeTurn):
        with build.when(THREAD < WARPGROUP):
            _op(context, TakeTurn(), team)
    if find(own, StagedStore):
        build.intrinsic("tc::finish_strips")


def _block(context: Context, block: Block, team: int) -> None:
    """`team` is the number of threads in this role, or 0 where all of the block's threads run."""
    for is_role, ops in itertools.groupby(block, lambda op: isinstance(op, Role)):
        if is_role:
            _roles(context, [op for op in ops if isinstance(op, Role)])
        else:
            for op in ops:
                context.build.location = op.location
                _op(context, op, team)


def _op(context: Context, op: Op, team: int) -> None:
    build = context.build

    def lowered(block: Block) -> list[Op]:
        with build.collect() as ops:
            _block(context, block, team)
        return ops

    match op:
        case Alloc():
            build.emit(op.replace(buffer=context.storage(op.buffer)))
        case Parallel() if op.annotations.get("partly_written"):
            build.intrinsic("tc::check::allow_unwritten", True)
            loops.lower_loop(context, op)
            build.intrinsic("tc::check::allow_unwritten", False)
        case Parallel():
            loops.lower_loop(context, op)
        case Gemm():
            products.lower_gemm(context, op)
        case AwaitGemms():
            products.await_gemms(context, op.pending, op.results)
        case Open() | Signal():
            pipelines.lower_pipeline_op(context, op)
        case StagedStore():
            pipelines.lower_staged_store(context, op)
        case TakeTurn():
            build.intrinsic("tc::take_turn")
        case PassTurn():
            build.intrinsic(f"tc::pass_turn<{context.team // WARPGROUP}>")
        case Barrier():
            _barrier(build, op, team)
        case For(body=body) if any(isinstance(inner, Signal) for inner in ops_in(body)):
            build.emit(op.map_blocks(lowered).replace(annotations={"unroll": False, **op.annotations}))
        case _:
            build.emit(op.map_blocks(lowered))


def _barrier(build: Builder, op: Barrier, team: int) -> None:
    if op.fence:
        build.intrinsic("tc::hw::fence_async_proxy")
    function, args = ("tc::hw::sync_named", (TEAM_BARRIER, team)) if team else ("tc::hw::sync_block", ())
    if op.vote is None:
        build.intrinsic(function, *args)
    else:
        build.intrinsic(f"{function}_or", *args, op.vote, result=op.any_voted)


def _roles(context: Context, roles: list[Role]) -> None:
    """One chain of if and else, which is the only form in which ptxas lets registers move."""
    build = context.build
    role, *lower = sorted(roles, key=lambda role: -role.first)
    fewest = min(other.registers for other in context.roles)
    build.location = None
    with build.collect() as body:
        if role.registers:
            change = "shrink" if role.registers == fewest else "grow"
            build.intrinsic(f"tc::hw::{change}_registers<{role.registers}>")
        _team_body(context, role.body, role.count)
    if not lower:
        build.emit(*body)
        return
    with build.collect() as others:
        _roles(context, lower)
    build.emit(If(role.first <= THREAD, tuple(body), tuple(others), annotations={"comment": f"The {role.name}."}))
