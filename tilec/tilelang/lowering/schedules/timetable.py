"""Each role's entries as steps, with the bindings that they need put in, and each with its delay.

    consumer_wait("k", stage=0)         delay 0
    "scores"                            delay 0: it accesses a buffer of `k`
    consumer_release("k", stage=0)      delay 0
    consumer_wait("v", stage=1)         delay 1: in iteration i of the loop, these three do the work of iteration i - 1
    "output"                            delay 1
    consumer_release("v", stage=1)      delay 1

An op that accesses no pipeline buffer has the delay of the brackets around it, and outside any it has none.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from tilec import ir
from tilec.frontend import suggest
from tilec.tilelang.lowering.schedules.description import ScheduleError, WSRole, WSSchedule, WSSync, scope_title
from tilec.tilelang.lowering.schedules.statements import Source, Statement


@dataclass(eq=False)
class Step:
    entry: Statement | WSSync
    delay: int = 0
    steps: list[Step] = field(default_factory=list)  # of a scope

    def statements(self) -> Iterator[Statement]:
        """Its own, and those that the role runs within it."""
        if isinstance(self.entry, Statement):
            yield self.entry
        for step in self.steps:
            yield from step.statements()

    def accesses(self) -> list[ir.Access]:
        return [access for statement in self.statements() for access in ir.accesses_in(statement.ops)]


Timetables = dict[WSRole, Step]  # the root scope of each role


def timetables(source: Source, schedule: WSSchedule) -> Timetables:
    tables = {role: _Planner(source, schedule, role).scope(source.root, {}) for role in schedule.roles}
    for scope in schedule.scopes:
        for role, table in tables.items():
            if scope.bodies.get(role.name) and all(statement.name != scope.id for statement in table.statements()):
                hint = f'list "{scope.id}" among its entries in the scope around that loop'
                message = f"role `{role.name}` has entries in scope `{scope.id}`, but never enters it"
                raise ScheduleError(message, hint=hint)
    listed = {entry for scope in schedule.scopes for entries in scope.bodies.values() for entry in entries}
    for name, statement in source.named.items():
        if name not in listed:
            raise ScheduleError(f"`{name}` is never placed: no role lists it", statement.location)
        runners = [role.name for role, table in tables.items() if statement in table.statements()]
        tiles = [a.buffer for a in ir.accesses_in(statement.ops) if schedule.guarding(a.buffer)]
        if len(runners) > 1 and tiles and statement.children is None:
            message = f"`{name}` touches the pipeline buffer `{tiles[0].name}`, so only one role can run it"
            raise ScheduleError(f"{message}, not both `{runners[0]}` and `{runners[1]}`", statement.location)
    return tables


class _Planner:
    def __init__(self, source: Source, schedule: WSSchedule, role: WSRole) -> None:
        self.source, self.schedule, self.role = source, schedule, role

    def scope(self, scope: Statement, outer: dict[str, WSSync]) -> Step:
        """`outer` holds the brackets that are open around the scope, by their pipelines' names."""
        entries = self.schedule.entries(scope.name, self.role)
        stages = {entry.stage for entry in entries if isinstance(entry, WSSync)}
        where = f"role `{self.role.name}`, in {scope_title(scope.name)},"
        held: dict[str, WSSync] = {}
        steps: list[Step] = []
        for position, entry in enumerate(entries):
            if isinstance(entry, WSSync):
                _pass_sync(entry, held, outer, where)
                steps.append(Step(entry, entry.stage - min(stages)))
                continue
            statement = self.child(scope, entry, where)
            if entry in entries[:position]:
                raise ScheduleError(f"{where} lists `{entry}` twice", statement.location)
            if statement.is_pure:
                continue
            self.check_brackets(statement, outer | held)
            step = Step(statement) if statement.children is None else self.scope(statement, outer | held)
            step.delay = self.stage(step, held, min(stages, default=0)) - min(stages, default=0)
            steps += [*self.bindings(step, scope, steps), step]
        if held:
            raise ScheduleError(f"{where} leaves the bracket of {next(iter(held.values()))} open", scope.location)
        _check_stages(scope, steps, where)
        return Step(scope, 0, steps)

    def child(self, scope: Statement, name: str, where: str) -> Statement:
        if name not in self.source.named:
            hint = suggest(name, self.source.named, cutoff=0.6)
            raise ScheduleError(f"{where} lists the unknown id `{name}`", hint=hint)
        statement = self.source.named[name]
        if statement not in (scope.children or ()):
            raise ScheduleError(f"{where} lists `{name}`, which does not stand directly in it", statement.location)
        return statement

    def check_brackets(self, statement: Statement, held: dict[str, WSSync]) -> None:
        """Each pipeline that has several versions of a buffer must say which is meant."""
        for access in ir.accesses_in(statement.ops):
            pipelines = self.schedule.guarding(access.buffer)
            missing = [pipeline for pipeline in pipelines if pipeline.name not in held]
            if len(missing) < len(pipelines):
                missing = [pipeline for pipeline in missing if pipeline.depth > 1]
            if missing:
                raise ScheduleError(
                    f"role `{self.role.name}` uses `{access.buffer.name}` in {statement.title}, outside a bracket on"
                    f" its pipeline `{missing[0].name}`",
                    statement.location,
                    hint="put it between producer_acquire and producer_commit, or consumer_wait and consumer_release",
                )

    def stage(self, step: Step, held: dict[str, WSSync], earliest: int) -> int:
        assert isinstance(step.entry, Statement)
        accessed = {pipeline.name for access in step.accesses() for pipeline in self.schedule.guarding(access.buffer)}
        brackets = [sync for name, sync in held.items() if name in accessed] or list(held.values())
        stages = sorted({sync.stage for sync in brackets})
        if len(stages) > 1:
            message = f"{step.entry.title} spans brackets at different stages, {stages[0]} and {stages[1]}"
            raise ScheduleError(f"in role `{self.role.name}`, {message}", step.entry.location)
        return stages[0] if stages else earliest

    def bindings(self, step: Step, scope: Statement, earlier: list[Step]) -> list[Step]:
        """The scope's statements that have no entries of their own, which this step needs and does not have yet."""
        needed = {leaf for statement in step.statements() for leaf in statement.uses}
        found: list[Step] = []
        for statement in reversed(scope.children or ()):
            made = {*statement.bound, *(a.buffer for a in ir.accesses_in(statement.ops) if a.writes)}
            delays = [other.delay for other in earlier if other.entry is statement]
            if made.isdisjoint(needed) or step.delay in delays:
                continue
            if statement.is_pure or not (statement.name or delays):
                found.insert(0, Step(statement, step.delay))
                needed |= statement.uses
            elif not needed.isdisjoint(statement.bound):
                assert isinstance(step.entry, Statement)
                when = "at another stage" if delays else "only later, or not at all"
                use = f"{step.entry.title} uses a value from {statement.title}"
                raise ScheduleError(f"{use}, which role `{self.role.name}` runs {when}", step.entry.location)
        return found


def _pass_sync(sync: WSSync, held: dict[str, WSSync], outer: dict[str, WSSync], where: str) -> None:
    if sync.opens:
        if sync.pipeline in held or sync.pipeline in outer:
            raise ScheduleError(f"{where} opens a bracket on `{sync.pipeline}` twice, without closing the first")
        held[sync.pipeline] = sync
        return
    opening = held.pop(sync.pipeline, None)
    if opening is None or opening.produces != sync.produces:
        expected = "producer_acquire" if sync.produces else "consumer_wait"
        raise ScheduleError(f"{where} has {sync} with no {expected} before it in that scope")
    if opening.stage != sync.stage:
        stages = f"at stage {opening.stage}, but closes it at stage {sync.stage}"
        raise ScheduleError(f"{where} opens a bracket on `{sync.pipeline}` {stages}")


def _check_stages(scope: Statement, steps: list[Step], where: str) -> None:
    is_counted = any(isinstance(op, ir.For) and ir.constant_of(op.start) == 0 for op in scope.ops)
    if any(step.delay for step in steps) and not is_counted:
        raise ScheduleError(f"{where} has different stages, which need a counted loop that starts at 0", scope.location)
    delays: dict[str, int] = {}
    for step in steps:
        if isinstance(step.entry, WSSync) and delays.setdefault(step.entry.pipeline, step.delay) != step.delay:
            message = f"{where} has brackets on `{step.entry.pipeline}` at different stages"
            raise ScheduleError(f"{message}, which would take its versions out of order", scope.location)
