"""Chooses a call's stream, and keeps the call in order with the other work on its arrays.

An array from                      Before the launch                   After it
torch, or CuPy, which names one    wait for that stream                that stream waits
PyCUDA or Warp, which name none    as above, with the default stream, unless the caller chose the stream
DLPack alone, or JAX               its library makes it ready          the host waits, and then gives it back
an earlier call                    wait for its last use               this is its last use
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import pytorch
from ..arrays.array import Array
from ..arrays.loans import Loan
from ..cuda import captures
from ..cuda.contexts import made_current
from ..device import Device
from .plan import Plan


def run_in_order(
    plan: Plan, values: list[Any], loans: Sequence[Loan | None], current: int, stream: int | None, has_tensors: bool
) -> Any:
    """`loans` has an entry for each array but the torch tensors. `current` is torch's stream, or else the default."""
    if not (stream or current or any(loans) or plan.device.capture or captures.RUNNING):
        return plan.run(values, 0)
    for loan in loans:
        if loan and loan.context:
            with made_current(loan.context):
                return _run(plan, values, loans, current, stream, has_tensors)
    return _run(plan, values, loans, current, stream, has_tensors)


def _run(
    plan: Plan, values: list[Any], loans: Sequence[Loan | None], current: int, stream: int | None, has_tensors: bool
) -> Any:
    device = plan.device
    others = [current] if has_tensors else []
    histories, must_finish, is_any_unnamed = [], False, False
    for loan in loans:
        if loan is None:
            is_any_unnamed = True
        elif loan.history:
            histories.append(loan.history)
        elif (named := loan.ask_stream() if loan.ask_stream else loan.stream) is not None:
            others.append(named)
            must_finish |= loan.must_finish
        elif loan.tensor is None:
            is_any_unnamed = True
        else:
            others.append(current)

    is_chosen = stream is not None
    if stream is None:
        stream = _natural_stream(device, values, [*others, current])
    if device.capture:
        stream = device.resolve(stream)
    if is_any_unnamed and not is_chosen:
        others.append(0)
    if plan.allocators and pytorch.module():
        others.append(current)
    others = [other for other in dict.fromkeys(others) if other != stream]

    is_captured = bool(others or histories or must_finish or plan.allocators) and device.is_capturing(stream)
    if is_captured:  # whoever replays a graph orders it with the work outside
        others = [other for other in others if device.is_capturing(other)]
    else:
        for history in histories:
            if history.is_in_graph and not is_chosen:
                device.synchronize()
            elif stream or history.last_use:
                device.wait(stream, history.last_use or 0)
    for other in others:
        device.wait(stream, other)

    result = plan.run(values, stream)

    for other in others:
        device.wait(other, stream)
    outputs = result if type(result) is tuple else (result,)
    made = [output.history for output in outputs if type(output) is Array and output.history]
    if is_captured:
        for history in made:
            history.is_in_graph = True
        if must_finish:
            device.keep_for(stream, loans)
        return result
    if histories or made:
        last_use = device.mark(stream) if stream else None
        for history in histories + made:
            history.last_use = last_use
    if must_finish:
        device.synchronize(stream)
    return result


def _natural_stream(device: Device, values: Sequence[Any], offered: Sequence[int]) -> int:
    """The first stream on offer, unless a graph is being captured on another, or has computed an argument."""
    if captures.RUNNING and (computing := captures.stream_computing(values)) is not None:
        return computing
    if len(set(offered)) == 1:
        return offered[0]
    return next(filter(device.is_capturing, offered), offered[0])
