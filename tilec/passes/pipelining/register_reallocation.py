"""Move registers between the roles that the user wrote, where that is sure to be safe.

A warpgroup that asks for more registers waits until others of its block have given up enough, and waits for ever if
they never do. So a request is honoured only if all of this holds, and is otherwise dropped with a remark:

    at launch       168  168  168       the roles are the end of the kernel, and nobody waits before reaching them;
    requested        24  232  232       each warpgroup has one count, and the sum is no more than at the launch

A warpgroup with no role gives up all but 24. One that makes no request and holds no fragment gets what is left.
"""

from __future__ import annotations

import itertools
from typing import Any

from tilec import ir
from tilec.analysis.resources import PRODUCER_REGISTERS, WORKING_REGISTERS, registers_holding
from tilec.targets.architectures import REGISTER_UNIT
from tilec.targets.target import THREAD_REGISTERS, WARPGROUP, Target, launch_registers

FEWEST, MOST = PRODUCER_REGISTERS, THREAD_REGISTERS + 1  # registers that a thread may ask for


def reallocate_registers(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """All the warps of a warpgroup must change together, so those roles go under one that spans it, idle warps too.

    role loader 0..32, 40 registers               role 0..128, 40 registers
    role maths 128..384, 232 registers      =>      role loader 0..32
                                                  role maths 128..384, 232 registers
    """
    kernel = _with_leftovers(kernel)
    requests = [role for role in ir.find(kernel.body, ir.Role) if role.registers]
    if not _gains(kernel, target):
        return kernel.with_body(_without_requests(kernel.body)) if requests else kernel
    start, roles = _split(kernel.body)
    groups, at_launch = _by_warpgroup(roles, kernel.compute_threads), launch_registers(kernel.compute_threads, 1)
    if reason := _obstacle(kernel):
        remark = ir.Remark(requests[0].location, f"each thread keeps its {at_launch} registers, because {reason}")
        return kernel.with_body(_without_requests(kernel.body), [remark])

    assert kernel.schedule.blocks_per_sm == 1
    granted = []
    for span, members in groups.items():
        inner = _without_requests(tuple(role.replace(first=role.first - span.start) for role in members))
        registers = _request(members, at_launch)
        whole = members[0] if members and members[0].count == len(span) else ir.Role("", span.start, len(span), inner)
        granted.append(whole.replace(registers=registers if registers != at_launch else 0))
    return kernel.with_body((*start, *granted))


def moves_registers(kernel: ir.Kernel, target: Target) -> bool:
    """If so, the block must start with the whole register file."""
    return _gains(kernel, target) and not _obstacle(_with_leftovers(kernel))


def _with_leftovers(kernel: ir.Kernel) -> ir.Kernel:
    """If the requests can't be met otherwise, the roles that make none and hold no fragments share what is left."""
    start, roles = _split(kernel.body)
    groups, at_launch = _by_warpgroup(roles, kernel.compute_threads), launch_registers(kernel.compute_threads, 1)
    modest = {span: own for span, own in groups.items() if own and not any(r.registers or _needed(r) for r in own)}
    taken = sum(len(span) * _request(members, at_launch) for span, members in groups.items() if span not in modest)
    left = (
        (at_launch * kernel.compute_threads - taken) // max(1, sum(map(len, modest))) // REGISTER_UNIT * REGISTER_UNIT
    )
    if not modest or not FEWEST <= left < at_launch or not any(role.registers for role in roles):
        return kernel
    giving = [role for members in modest.values() for role in members]
    ending = kernel.body[len(start) :]
    return kernel.with_body((*start, *(op.replace(registers=left) if op in giving else op for op in ending)))


def _gains(kernel: ir.Kernel, target: Target) -> bool:
    most = max((role.registers for role in ir.find(kernel.body, ir.Role)), default=0)
    at_launch = launch_registers(kernel.compute_threads, 1)
    return target.generation.reallocates_registers and at_launch < most and at_launch <= THREAD_REGISTERS


def _split(body: ir.Block) -> tuple[ir.Block, list[ir.Role]]:
    """The start of a kernel, and the roles that end it."""
    ending = itertools.takewhile(lambda op: isinstance(op, ir.Role), reversed(body))
    roles = sorted((op for op in ending if isinstance(op, ir.Role)), key=lambda role: role.first)
    return body[: len(body) - len(roles)], roles


def _without_requests(block: ir.Block) -> ir.Block:
    def drop(op: Any) -> Any:
        return op.replace(registers=0) if isinstance(op, ir.Role) else op

    return ir.rewrite_ops(block, drop)


def _by_warpgroup(roles: list[ir.Role], threads: int) -> dict[range, list[ir.Role]]:
    """Cut the block at each border of warpgroups that no role crosses."""
    borders = [
        border
        for border in range(0, threads + WARPGROUP, WARPGROUP)
        if not any(role.first < border < role.first + role.count for role in roles)
    ]
    spans = itertools.starmap(range, itertools.pairwise(borders))
    return {span: [role for role in roles if role.first in span] for span in spans}


def _request(members: list[ir.Role], at_launch: int) -> int:
    return (members[0].registers or at_launch) if members else FEWEST


def _obstacle(kernel: ir.Kernel) -> str | None:
    start, roles = _split(kernel.body)
    groups, at_launch = _by_warpgroup(roles, kernel.compute_threads), launch_registers(kernel.compute_threads, 1)
    if kernel.compute_threads % WARPGROUP:
        return "the block is not made of whole warpgroups"
    are_apart = all(lower.first + lower.count <= upper.first for lower, upper in itertools.pairwise(roles))
    if not are_apart or any(role.registers and role not in roles for role in ir.find(kernel.body, ir.Role)):
        return "the roles that ask are not separate branches at the end of the kernel"
    if any(isinstance(op, ir.AwaitPhase | ir.NamedBarrier | ir.While) for op in ir.ops_in(start)):
        return "threads may wait for each other before they reach their roles"
    if any(len({role.registers for role in members}) > 1 for members in groups.values()):
        return "the roles in one warpgroup ask for different numbers"
    requests = [role.registers for role in roles if role.registers]
    if any(request % REGISTER_UNIT or not FEWEST <= request <= MOST for request in requests):
        return f"a request must be a multiple of {REGISTER_UNIT}, from {FEWEST} to {MOST}"
    if (
        sum(len(span) * _request(members, at_launch) for span, members in groups.items())
        > at_launch * kernel.compute_threads
    ):
        return "the roles ask for more than the block has"
    if any(0 < role.registers < min(at_launch, _needed(role)) for role in roles):
        return "a role would be left with too few for its fragments"
    # The subroutines of float64 maths make ptxas fail, or crash, after a thread has given registers up.
    if any(
        0 < role.registers < at_launch and call.dtype is ir.f64 for role in roles for call in ir.find(role, ir.Call)
    ):
        return "a role that would give some up computes in float64"
    return None


def _needed(role: ir.Role) -> int:
    tiles = {access.buffer for access in ir.accesses_in(role.body)}
    held = registers_holding(tiles, role.count)
    return held and held + WORKING_REGISTERS
