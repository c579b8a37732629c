"""Lower roles to branches on the thread index, and barriers to the instruction that covers just their thread group."""

from __future__ import annotations

import itertools
from typing import Any

from tilec import ir
from tilec.analysis.thread_groups import overlap
from tilec.diagnostics import CompileError
from tilec.passes.lower.context import Context
from tilec.targets.target import WARP, launch_registers

HARDWARE_BARRIERS = 16  # 0 is the whole block's
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def lower_barrier(context: Context, op: ir.Barrier) -> None:
    build, group = context.build, context.threads
    if op.fence:
        build.intrinsic("tc::hw::fence_async_proxy")
    if len(group) <= WARP:
        lanes = ir.Named((1 << len(group)) - 1 << group.start % WARP, ir.u32, "group_lanes")
        build.intrinsic("tc::hw::sync_warp", lanes)
        if op.vote is not None and op.any_voted is not None:
            build.emit(ir.Let(op.any_voted, ir.call("ne", build.evaluate("tc::hw::ballot", ir.u32, op.vote, lanes), 0)))
        return
    function, args = "tc::hw::sync_block", list[ir.Expr]()
    if group != context.block:
        span = f"threads {group.start} to {group.stop - 1}"
        number = ir.Named(_barrier_number(context, group, op), ir.i32, "group_barrier", f"of {span}")
        function, args = "tc::hw::sync_named", [number, ir.Named(len(group), ir.i32, "group_threads")]
    if op.vote is None:
        build.intrinsic(function, *args)
    else:
        build.intrinsic(f"{function}_or", *args, op.vote, result=op.any_voted)


def lower_named_barrier(context: Context, op: ir.NamedBarrier) -> None:
    """The user's barrier 0 gets another number, since the block's barriers, which the compiler adds, have that one."""
    number = ir.const(_barrier_number(context, 0, op)) if op.number == ir.const(0) else op.number
    if context.needs_proxy_fence:
        context.build.intrinsic("tc::hw::fence_async_proxy")
    context.build.intrinsic("tc::hw::arrive_named" if op.only_arrives else "tc::hw::sync_named", number, op.threads)


def _barrier_number(context: Context, owner: range | int, op: ir.Op) -> int:
    numbers = context.barrier_numbers
    if owner not in numbers:
        spans = context.named_barriers
        free = [n for n in range(1, HARDWARE_BARRIERS) if not any(low <= n <= high for low, high in spans)]
        if len(numbers) >= len(free):
            raise CompileError(
                f"this thread group needs a barrier of its own, but all {HARDWARE_BARRIERS} of the block's are taken",
                op.location,
                hint="use fewer thread groups, or fewer numbers in named barriers",
            )
        numbers[owner] = free[len(numbers)]
    return numbers[owner]


def branch_by_role(block: ir.Block, threads: int, kernel: ir.Kernel) -> ir.Block:
    """Neighbouring roles make one chain of if and else, which is the only form in which ptxas lets registers move.

    role 0..128: x[thread] = 0                if thread >= 128
    role 128..256: y[thread] = 1        =>      let rank = thread - 128;  y[rank] = 1
                                              else: x[thread] = 0
    """
    ops: list[ir.Op] = []
    for is_role, neighbours in itertools.groupby(block, lambda op: isinstance(op, ir.Role)):
        if not is_role:
            ops += [
                op.map_blocks(lambda b: branch_by_role(b, threads, kernel)) if ir.find(op, ir.Role) else op
                for op in neighbours
            ]
            continue
        chains: list[list[ir.Role]] = [[]]
        for role in neighbours:
            assert isinstance(role, ir.Role)
            if any(overlap(_span(role), _span(other)) for other in chains[-1]):
                chains.append([])
            chains[-1].append(role)
        for chain in chains:
            ops += _chain(sorted(chain, key=lambda role: -role.first), threads, kernel)
    return tuple(ops)


def _span(role: ir.Role) -> range:
    return range(role.first, role.first + role.count)


def _chain(roles: list[ir.Role], below: int, kernel: ir.Kernel) -> ir.Block:
    """The roles come from the highest down, and only the threads `below` get here."""
    if not roles:
        return ()
    role, end, build = roles[0], _span(roles[0]).stop, ir.Builder()

    def named(what: str, value: int) -> ir.Const:
        return ir.Named(value, ir.i32, f"{role.name}_{what}") if role.name else ir.const(value)

    if role.registers:
        shrinks = role.registers < launch_registers(kernel.threads, kernel.schedule.blocks_per_sm)
        function = "tc::hw::shrink_registers" if shrinks else "tc::hw::grow_registers"
        build.intrinsic(function, template=(named("registers", role.registers),))
    build.emit(*_counting_from(named("start", role.first), branch_by_role(role.body, role.count, kernel), role.count))
    tests = [ir.call("ge", ir.THREAD, named("start", role.first))] if role.first else []
    tests += [ir.call("lt", ir.THREAD, named("end", end))] if end < below else []
    if not tests:
        return build.finish()
    others = _chain(roles[1:], role.first if end == below else below, kernel)
    titles = [member.name and f"The {member.name}." for member in roles[: 1 if _is_branch(others) else 2]]
    comments = {hint: title for hint, title in zip(("comment", "otherwise"), titles, strict=False) if title}
    return (ir.If(ir.all_of(tests), build.finish(), others, annotations=comments),)


def _is_branch(block: ir.Block) -> bool:
    return len(block) == 1 and isinstance(block[0], ir.If)


def _counting_from(start: ir.Const, body: ir.Block, count: int) -> ir.Block:
    """Restate a role's body in the thread index of the thread group around it."""
    first, rank = start.value, ir.Var("rank")
    if not first or ir.THREAD not in ir.find(body, ir.Var):
        return body

    def shift(node: Any) -> Any:
        match node:
            case ir.Call("add", (operand, ir.Const(offset))) if operand is rank and offset >= first:
                return ir.THREAD + (offset - first)
            case ir.Call(name, (operand, ir.Const(bound))) if operand is rank and name in COMPARISONS:
                return ir.call(name, ir.THREAD, bound + first)
        return rank if node is ir.THREAD else node

    return (ir.Let(rank, ir.THREAD - start, bounds=(0, count - 1)), *ir.rewrite(body, shift))
