"""Refuse a schedule under which a role would not compute what the sequential kernel does.

A role does a step's work for iteration `i` in its own iteration `i + delay`. If `a` stands before `b` in the source and
one writes what the other accesses, then `b` must run after `a` of the same iteration, and before `a` of the next.
"""

from __future__ import annotations

import itertools

from tilec import ir
from tilec.analysis.accesses import may_meet
from tilec.analysis.ranges import Facts
from tilec.analysis.uniformity import Uniformity
from tilec.tilelang.lowering.schedules.description import ScheduleError, WSRole, WSSchedule
from tilec.tilelang.lowering.schedules.statements import Source, Statement
from tilec.tilelang.lowering.schedules.timetable import Step, Timetables


def check_validity(source: Source, schedule: WSSchedule, tables: Timetables) -> None:
    facts, uniformity = Facts(), Uniformity(source.body)
    facts.learn(source.body)
    statements = list(source.root.descendants())
    for scope in (statement for statement in statements if statement.children is not None):
        tests = tuple(op.operands for other in statements for op in other.ops if set(other.bound) & set(scope.guards))
        if uniformity.varies((scope.ops[0].operands, tests)):
            message = f"the condition of scope `{scope.name}` differs between threads, but all roles must agree on it"
            raise ScheduleError(message, scope.location)
    for role, table in tables.items():
        _check_order(table, role, schedule, facts)
        _check_private_values(statements, set(table.statements()), role, schedule)


def _check_order(scope: Step, role: WSRole, schedule: WSSchedule, facts: Facts) -> None:
    timed = [(step.entry, step, at) for at, step in enumerate(scope.steps) if isinstance(step.entry, Statement)]
    timed.sort(key=lambda item: item[0].position)
    for (first, early, first_at), (second, late, second_at) in itertools.combinations(timed, 2):
        is_after = (early.delay, first_at) < (late.delay, second_at)
        is_before_next = (late.delay, second_at) < (early.delay + 1, first_at)
        if (is_after and is_before_next) or _accumulate_together(first, second):
            continue
        for a, b in itertools.product(early.accesses(), late.accesses()):
            has_versions = is_after and schedule.guarding(a.buffer)
            if a.buffer is b.buffer and not (has_versions or commute(a, b)) and may_meet(a.view, b.view, facts):
                order = f"only after the next iteration's {first.title}" if is_after else f"before {first.title}"
                raise ScheduleError(
                    f"role `{role.name}` would run {second.title} {order}, and both use `{a.buffer.name}`",
                    second.location,
                    hint="a schedule must keep the kernel's order wherever one statement writes what another uses",
                )
    for step in scope.steps:
        _check_order(step, role, schedule, facts)


def commute(a: ir.Access, b: ir.Access) -> bool:
    return ir.Mode.ATOMIC in a.mode & b.mode or not (a.writes or b.writes)


def _accumulate_together(first: Statement, second: Statement) -> bool:
    """Two GEMMs that add to one result may do so in either order."""
    match first.ops, second.ops:
        case (ir.Gemm() as one,), (ir.Gemm() as other,):
            return one.c == other.c and one.accumulate == other.accumulate == ir.TRUE
    return False


def _check_private_values(statements: list[Statement], run: set[Statement], role: WSRole, schedule: WSSchedule) -> None:
    """Variables and fragments live in a role's own registers, so it must run the statements that give them values."""
    writers: dict[ir.Buffer, list[Statement]] = {}
    for statement in statements:
        for access in ir.accesses_in(statement.ops):
            is_private = access.buffer.scope in (ir.Scope.LOCAL, ir.Scope.FRAGMENT)
            if access.writes and is_private and not schedule.guarding(access.buffer):
                writers.setdefault(access.buffer, []).append(statement)
    for statement in (statement for statement in statements if statement in run):
        for buffer in (access.buffer for access in ir.accesses_in(statement.ops) if access.reads):
            earlier = [writer for writer in writers.get(buffer, ()) if writer.position < statement.position]
            # Every write of a variable counts, since it may reach this statement in a later iteration.
            needed = writers.get(buffer, []) if not buffer.shape else earlier[-1:]
            if missing := [writer for writer in needed if writer not in run]:
                raise ScheduleError(
                    f"role `{role.name}` reads `{buffer.name}` in {statement.title}, but does not run"
                    f" {missing[0].title}, which writes it",
                    statement.location,
                    hint="each role has registers of its own: list that op in this role too, or use a pipeline",
                )
