"""Turn a sequential kernel and the user's schedule for it into roles and pipelines (`ir/pipelines.py`).

| File             | Its job                                                              |
|------------------|----------------------------------------------------------------------|
| `description.py` | What the user writes, and the checks that need no kernel             |
| `statements.py`  | The kernel as a tree of named statements                             |
| `timetable.py`   | What each role does in each scope, in which order, and how late      |
| `validity.py`    | That the timetables compute what the sequential kernel does          |
| `traffic.py`     | That each pipeline is filled as often as it is emptied               |
| `rehearsal.py`   | That the roles neither deadlock nor race                             |
| `weaving.py`     | The IR of each role                                                  |
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.tilelang.lowering.schedules.description import ScheduleError, WSSchedule
from tilec.tilelang.lowering.schedules.rehearsal import rehearse
from tilec.tilelang.lowering.schedules.statements import Source
from tilec.tilelang.lowering.schedules.timetable import timetables
from tilec.tilelang.lowering.schedules.traffic import check_traffic
from tilec.tilelang.lowering.schedules.validity import check_validity
from tilec.tilelang.lowering.schedules.weaving import weave


@dataclass(frozen=True, eq=False)
class Attach(ir.Op):
    """Marks where the user attached a schedule, until it is applied."""

    schedule: WSSchedule


def apply_schedule(body: ir.Block) -> ir.Block:
    if not (attached := ir.find(body, Attach)):
        return body
    attach = attached[0]
    if len(attached) > 1:
        raise CompileError("a kernel can have only one schedule", attached[1].location)
    if attach not in body:
        raise CompileError("a schedule must be attached outside any loop or branch", attach.location)
    try:
        source = Source(tuple(op for op in body if op is not attach), attach.schedule)
        tables = timetables(source, attach.schedule)
        check_validity(source, attach.schedule, tables)
        check_traffic(attach.schedule, tables)
        rehearse(attach.schedule, tables)
    except ScheduleError as error:
        error.location = error.location or attach.location
        raise
    return weave(source, attach.schedule, tables, attach.location)
