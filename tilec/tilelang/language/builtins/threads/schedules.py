"""Naming a kernel's statements, and attaching a schedule to them. `tilelang/lowering/schedules` does the rest."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tilec.diagnostics import CompileError
from tilec.targets.target import WARP
from tilec.tilelang.language.builtins.structure.launches import plan
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.syntax.scoping import Again
from tilec.tilelang.language.values.scalars import describe
from tilec.tilelang.language.values.trace import WSID, builder, launch, require_block, trace
from tilec.tilelang.lowering.schedules import Attach, description
from tilec.tilelang.lowering.schedules.statements import GroupName

GROUP = "Warp-specialisation schedules"

LANGUAGE.add("WSID", WSID, GROUP, "The key of the annotation that names a tile operation or a loop.")
for _name in ("WSSchedule", "WSRole", "WSPipeline", "WSScope", "WSSync", "WSSyncKind", "WSOpRef"):
    LANGUAGE.add(_name, getattr(description, _name), GROUP)


@builtin(GROUP)
@contextmanager
def ws_op(op_id: str) -> Iterator[None]:
    """Make the enclosed statements one op of a schedule, or name a `while` loop. Their bindings outlive it."""
    launch("T.ws_op")
    if not isinstance(op_id, str) or not op_id:
        raise TypeError(f"the id of an op must be a string that is not empty, but it is {op_id!r}")
    block, name = builder().blocks[-1], GroupName(op_id)
    first = len(block)
    yield
    block[first:] = [op.replace(annotations={**op.annotations, WSID: name}) for op in block[first:]]


@builtin(GROUP)
def annotate_ws_schedule(schedule: description.WSSchedule) -> None:
    """Run this kernel's named statements by the schedule, whose `num_warps` replaces `threads`."""
    require_block("T.annotate_ws_schedule")
    if not isinstance(schedule, description.WSSchedule):
        raise TypeError(f"expected a T.WSSchedule, but got {describe(schedule)}")
    opened = launch("T.annotate_ws_schedule")
    if opened.threads[1:] != (1, 1):
        raise CompileError(f"a schedule needs a block with one axis of threads, but this one is {opened.threads}")
    planned, number, threads = plan().threads, len(trace().kernels), schedule.num_warps * WARP
    if opened.threads[0] != threads and number not in planned:  # what stands above was evaluated for another block
        planned[number] = {0: threads}
        message = f"this schedule has {threads} threads, but the kernel was opened with {opened.threads[0]}"
        raise Again(CompileError(message, builder().location, hint=f"write `T.Kernel(..., threads={threads})`"))
    builder().emit(Attach(schedule))
