"""Check that each pipeline links one producer to one consumer, and is filled as often as it is emptied."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilec import ir
from tilec.tilelang.lowering.schedules.description import ScheduleError, WSPipeline, WSSchedule, WSSync, scope_title
from tilec.tilelang.lowering.schedules.statements import Statement
from tilec.tilelang.lowering.schedules.timetable import Step, Timetables


class Bracket(NamedTuple):
    role: str
    sync: WSSync  # that opens it
    scopes: tuple[Statement, ...]  # around it, from the root inwards


def check_traffic(schedule: WSSchedule, tables: Timetables) -> None:
    brackets = [bracket for role, table in tables.items() for bracket in _brackets(role.name, table, ())]
    by_pipeline = {p: [bracket for bracket in brackets if bracket.sync.pipeline == p.name] for p in schedule.pipelines}
    for pipeline, own in by_pipeline.items():
        _check_ends(pipeline, own)
    for first, second in itertools.combinations(schedule.pipelines, 2):
        common = [tile for tile in first.tiles if tile in second.tiles]
        if common and not all(_nest(a.scopes, b.scopes) for a in by_pipeline[first] for b in by_pipeline[second]):
            both = f"the pipelines `{first.name}` and `{second.name}`"
            raise ScheduleError(f"`{common[0].name}` is in {both}, whose scopes do not nest")


def _brackets(role: str, scope: Step, around: tuple[Statement, ...]) -> Iterator[Bracket]:
    if isinstance(scope.entry, WSSync):
        yield from [Bracket(role, scope.entry, around)] if scope.entry.opens else []
    else:
        for step in scope.steps:
            yield from _brackets(role, step, (*around, scope.entry))


def _nest(first: tuple[Statement, ...], second: tuple[Statement, ...]) -> bool:
    return first[-1] in second[:-1] or second[-1] in first[:-1]


def _check_ends(pipeline: WSPipeline, brackets: list[Bracket]) -> None:
    ends = {end: [b for b in brackets if b.sync.produces == (end == "producer")] for end in ("producer", "consumer")}
    for end, own in ends.items():
        roles = list(dict.fromkeys(bracket.role for bracket in own))
        if len(roles) != 1:
            found = f"two {end}s, `{roles[0]}` and `{roles[1]}`" if roles else f"no {end}"
            raise ScheduleError(f"pipeline `{pipeline.name}` has {found}", hint="it links one producer to one consumer")
    producer, consumer = (own[0].role for own in ends.values())
    if producer == consumer:
        raise ScheduleError(f"role `{producer}` is both the producer and the consumer of pipeline `{pipeline.name}`")
    filled, emptied = (Counter(map(_frequency, own)) for own in ends.values())
    for bracket in brackets:
        if filled[key := _frequency(bracket)] != emptied[key]:
            raise ScheduleError(
                f"pipeline `{pipeline.name}` is cycled unequally: in {scope_title(bracket.scopes[-1].name)},"
                f" `{producer}` has {filled[key]} brackets on it and `{consumer}` has {emptied[key]}",
                bracket.scopes[-1].location,
            )


def _frequency(bracket: Bracket) -> Hashable:
    """Equal for brackets that are sure to run equally often, even in different loops."""

    def trips(scope: Statement) -> Hashable:
        (loop,) = scope.ops
        return (loop.start, loop.stop, scope.guards) if isinstance(loop, ir.For) and not loop.accesses() else scope

    return tuple(map(trips, bracket.scopes[1:]))
