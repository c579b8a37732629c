"""Capture work in a graph and replay it. A graph may hold branches and loops that the device decides."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from tilec.runtime import Graph as Graph
from tilec.runtime.device import Body
from tilec.warp.host.arrays import array
from tilec.warp.host.devices import Device, Stream, get_device
from tilec.warp.host.execution.streams import ScopedStream
from tilec.warp.host.tape import writes
from tilec.warp.host.tape.recorder import saved_in
from tilec.warp.language.values.scalars import int32, uint32

Arm = Callable[..., Any] | Graph
_capture_ids = itertools.count(1)


def _device_of(device: Any, stream: Any) -> Device:
    return get_device(device if stream is None else stream.device)


def capture_begin(
    device: Any = None,
    stream: Any = None,
    force_module_load: bool | None = None,
    external: bool = False,
    apic: bool = False,
    capture_mode: Any = None,
) -> None:
    """Record the launches, copies and fills that follow, and do not run them.

    With `external`, another library has begun the capture. Its graph then keeps alive all that the work uses.
    """
    owner = _device_of(device, stream)
    owner.native.begin_capture(owner.stream_handle if stream is None else stream.cuda_stream, external)
    vars(owner.capture).update(device=owner, capture_id=next(_capture_ids))


def capture_end(device: Any = None, stream: Any = None) -> Graph:
    """Stop recording, and return the graph."""
    return _device_of(device, stream).native.end_capture()


def capture_launch(graph: Graph, stream: Any = None) -> None:
    """Run what a graph recorded, or make it a part of the one that is being captured."""
    device = _device_of(vars(graph).get("device"), stream)
    with writes.replaying(graph, device.native.capture):
        graph.launch(device.stream_handle if stream is None else stream.cuda_stream)


class ScopedCapture:
    """Records what is done inside `with`, and leaves it in `.graph`. It takes the arguments of `capture_begin`."""

    def __init__(self, device: Any = None, stream: Any = None, *rest: Any, **options: Any) -> None:
        self.device, self.stream = _device_of(device, stream), stream
        self._begin = functools.partial(capture_begin, self.device, stream, *rest, **options)
        self.graph: Graph | None = None

    def __enter__(self) -> ScopedCapture:
        self._begin()
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        with contextlib.suppress(RuntimeError) if kind else contextlib.nullcontext():  # the first error is the cause
            self.graph = capture_end(self.device, self.stream)


def capture_if(
    condition: array,
    on_true: Arm | None = None,
    on_false: Arm | None = None,
    stream: Stream | None = None,
    **kwargs: Any,
) -> None:
    """Do `on_true` if `condition[0]` is not zero, and else `on_false`. Each is a graph, or is called with `kwargs`.

    A capture records both, and the device chooses at each launch. Otherwise the host waits to read the condition.
    """
    first, second = (None if arm is None else _body(arm, kwargs) for arm in (on_true, on_false))
    with _deciding(condition, stream) as is_captured:
        if is_captured:
            condition.device.native.capture_if(condition.address, first, second, condition.device.stream_handle)
        elif chosen := first if _holds(condition) else second:
            chosen()


def capture_while(condition: array, while_body: Arm, stream: Stream | None = None, **kwargs: Any) -> None:
    """Repeat `while_body` until `condition[0]` is zero. In all else it is like `capture_if`."""
    body = _body(while_body, kwargs)
    with _deciding(condition, stream) as is_captured:
        if is_captured:
            condition.device.native.capture_while(condition.address, body, condition.device.stream_handle)
        else:
            while _holds(condition):
                body()


def _body(arm: Arm, kwargs: dict[str, Any]) -> Body:
    if not isinstance(arm, Graph) and not callable(arm):
        raise TypeError(f"a branch or a loop's body must be a function or a graph, not {type(arm).__name__}")
    return functools.partial(capture_launch, arm) if isinstance(arm, Graph) else functools.partial(arm, **kwargs)


def _holds(condition: array) -> bool:
    return bool(condition._alias(1)._values()[0])


@contextlib.contextmanager
def _deciding(condition: array, stream: Stream | None) -> Iterator[bool]:
    """Says whether the device is to decide, since a graph is being captured, by us or by another library."""
    if not isinstance(condition, array) or not condition.size:
        raise TypeError("a condition must be a wp.array with at least one element")
    device = condition.device
    with contextlib.ExitStack() as stack:
        stack.enter_context(ScopedStream(stream, sync_enter=False))
        if is_captured := not device.can_wait():
            if condition.dtype not in (int32, uint32):
                raise TypeError(f"in a graph a condition must be of int32, not of {condition.dtype.__name__}")
            if not device.capture:
                stack.enter_context(ScopedCapture(device, external=True))
            device.native.keep(condition)
            stack.enter_context(_unknown_times(device.capture))
        yield is_captured


@contextlib.contextmanager
def _unknown_times(capture: Any) -> Iterator[None]:
    """Work is captured inside that may run never or often. So it surely clears nothing, and no tape can undo it."""
    outer, inner, recorder = writes.effects_of(capture), writes.Effects(), writes.recording
    known = len(recorder.entries) if recorder else 0
    capture.effects = inner
    try:
        yield
    finally:
        capture.effects = outer
        outer.include(inner)
    for region, _ in inner.writes:
        outer.writes[region.span] = region, False
    if recorder and (inner.has_gradients or any(saved_in(recorder.entries[known:]))):
        message = "a captured branch or loop writes to arrays that the tape's gradient depends on"
        recorder.refuse(message, "outside a graph, the tape records the work that is really done")
