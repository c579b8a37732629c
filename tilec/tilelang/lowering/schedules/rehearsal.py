"""Play a schedule through for a few iterations of each loop, to find deadlocks, and races outside its pipelines.

A pipeline is two queues of tokens, for its empty and its full versions. A token carries what its sender knew: how far
each role had got. So a role knows that another's statement is over if a chain of tokens has told it so.

    loader                          maths
    copy Q -> q         (1)         wait tiles          learns {loader: 2}
    commit tiles        (2)         gemm q, ...         ordered after (1), although `q` is in no pipeline
"""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Iterator

from tilec import ir
from tilec.analysis.accesses import may_meet
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import is_explicit_sync
from tilec.tilelang.lowering.schedules.description import ScheduleError, WSSchedule, WSSync
from tilec.tilelang.lowering.schedules.statements import Statement
from tilec.tilelang.lowering.schedules.timetable import Step, Timetables
from tilec.tilelang.lowering.schedules.validity import commute

FEWEST_ITERATIONS = 2
MOST_EVENTS = 20_000  # of one role; a rehearsal of deeply nested loops is cut short there

Event = WSSync | Statement
Progress = Counter[str]  # how many events each role has got through


def rehearse(schedule: WSSchedule, tables: Timetables) -> None:
    entries = [entry for scope in schedule.scopes for body in scope.bodies.values() for entry in body]
    stages = [entry.stage for entry in entries if isinstance(entry, WSSync)] or [0]
    deepest = max((pipeline.depth for pipeline in schedule.pipelines), default=0)
    # The second rehearsal is long enough to fill every pipeline, but stops where a constant bound does.
    filling = FEWEST_ITERATIONS + deepest + max(stages) - min(stages)
    for iterations, is_bounded in ((FEWEST_ITERATIONS, False), (filling, True)):
        scripts = {
            role.name: deque(itertools.islice(_events(table, iterations, is_bounded), MOST_EVENTS))
            for role, table in tables.items()
        }
        _play(schedule, scripts, _Watcher(schedule, tables) if is_bounded else None)


def _events(step: Step, iterations: int, is_bounded: bool) -> Iterator[Event]:
    if isinstance(step.entry, WSSync) or step.entry.children is None:
        yield step.entry
        return
    trips = iterations if step.entry.ops else 1
    match step.entry.ops:
        case (ir.For(start=ir.Const(start), stop=ir.Const(stop)),) if is_bounded:
            trips = min(iterations, stop - start)
    for tick in range(trips + max((inner.delay for inner in step.steps), default=0)):
        for inner in step.steps:
            if 0 <= tick - inner.delay < trips:
                yield from _events(inner, iterations, is_bounded)


def _play(schedule: WSSchedule, scripts: dict[str, deque[Event]], watcher: _Watcher | None) -> None:
    is_cut_short = any(len(script) == MOST_EVENTS for script in scripts.values())
    empty = {p.name: deque(Progress() for _ in range(min(p.depth, MOST_EVENTS))) for p in schedule.pipelines}
    full = {pipeline.name: deque[Progress]() for pipeline in schedule.pipelines}
    known = {role: Progress() for role in scripts}

    def advance(role: str, event: Event) -> bool:
        if isinstance(event, WSSync):
            tokens = (empty if event.produces == event.opens else full)[event.pipeline]
            if not event.opens:
                tokens.append(known[role].copy())
            elif tokens:
                known[role] |= tokens.popleft()
            else:
                return False
        known[role][role] += 1
        if watcher and isinstance(event, Statement):
            watcher.see(role, event, known[role])
        scripts[role].popleft()
        return True

    while any(script and advance(role, script[0]) for role, script in scripts.items()):
        pass
    stuck = [f"`{role}` waits in {script[0]}" for role, script in scripts.items() if script]
    if stuck and not is_cut_short:
        raise ScheduleError(
            f"the schedule deadlocks: {', and '.join(stuck)}",
            hint="a role waits for something that another does only after a wait of its own; reorder their entries,"
            " or make a pipeline deeper",
        )


class _Watcher:
    """Follows the shared tiles that are in no pipeline. It judges only accesses that are certain: those that always
    happen, to a fixed part of the tile. The sanitizer sees the rest."""

    def __init__(self, schedule: WSSchedule, tables: Timetables) -> None:
        runs = Counter(statement for table in tables.values() for statement in set(table.statements()))
        guarded = {inner for statement in runs if statement.guards for inner in (statement, *statement.descendants())}
        ops = tuple(op for statement in runs for op in statement.ops)
        has_explicit_sync = any(map(is_explicit_sync, ir.ops_in(ops)))  # then its own barriers may order anything
        self.facts = Facts()
        self.facts.learn(ops)
        self.accesses = {
            statement: [access for access in _certain_accesses(statement) if not schedule.guarding(access.buffer)]
            for statement, count in runs.items()
            if count == 1 and statement not in guarded and not has_explicit_sync
        }
        self.latest: dict[tuple[str, Statement], int] = {}  # when each role last ran each statement

    def see(self, role: str, statement: Statement, known: Progress) -> None:
        if not self.accesses.get(statement):
            return
        for (other, earlier), time in self.latest.items():
            pairs = itertools.product(self.accesses[statement], self.accesses[earlier]) if known[other] < time else ()
            for a, b in pairs:
                if a.buffer is b.buffer and not commute(a, b) and self.overlap(a.view, b.view):
                    raise ScheduleError(
                        f"{statement.title} of role `{role}` and {earlier.title} of role `{other}` race on"
                        f" `{a.buffer.name}`: nothing makes one wait for the other",
                        statement.location,
                        hint="put that tile in a pipeline from the role that writes it to the role that reads it",
                    )
        self.latest[role, statement] = known[role]

    def overlap(self, first: ir.View, second: ir.View) -> bool:
        """Bounds tell exactly only of boxes: `s[2 * i]` and `s[2 * i + 1]` lie within each other's."""
        terms = (Linear.of(index).terms.items() for index in first.indices + second.indices)
        are_boxes = all(isinstance(term, ir.Var) and abs(scale) == 1 for pairs in terms for term, scale in pairs)
        return are_boxes and may_meet(first, second, self.facts)


def _certain_accesses(statement: Statement) -> list[ir.Access]:
    tile_ops = [op for op in statement.ops if op.collective and not ir.find(op, ir.If)]
    own = {*ir.AXES, *(axis for op in tile_ops if isinstance(op, ir.Parallel) for axis in op.axes)}
    shared = [access for access in ir.accesses_in(tuple(tile_ops)) if access.buffer.scope is ir.Scope.SHARED]
    return [access for access in shared if own.issuperset(ir.find(access.view.indices, ir.Leaf))]
