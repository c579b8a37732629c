"""The current stream, and its events."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilec.warp.host.devices import Event, ScopedDevice, Stream, get_device


def get_stream(device: Any = None) -> Stream:
    """The current stream of a device."""
    return get_device(device).stream


def set_stream(stream: Stream | None, device: Any = None, sync: bool = False) -> None:
    """Make a stream the current one of its device. With `sync` it first waits for the one before."""
    (get_device(device) if stream is None else stream.device).set_stream(stream, sync)


@contextmanager
def ScopedStream(stream: Stream | None, sync_enter: bool = True, sync_exit: bool = False) -> Iterator[Stream | None]:
    """Make a stream, and its device, the current ones for a while."""
    if stream is None:
        yield None
        return
    before = stream.device.chosen_stream
    set_stream(stream, sync=sync_enter)
    try:
        with ScopedDevice(stream.device):
            yield stream
    finally:
        stream.device.chosen_stream = before
        if sync_exit:
            stream.device.stream.wait_stream(stream)


def synchronize_stream(stream_or_device: Any = None) -> None:
    """Wait for the work on a stream, or on a device's current one."""
    stream = stream_or_device if isinstance(stream_or_device, Stream) else get_stream(stream_or_device)
    stream.device.native.synchronize(stream.cuda_stream)


def wait_stream(other_stream: Stream, event: Event | None = None, external: bool = False) -> None:
    """Make later work on the current stream wait for what is now queued on another."""
    get_stream().wait_stream(other_stream, event, external)


def record_event(event: Event | None = None, external: bool = False) -> Event:
    """Mark the work that is now queued on the current stream."""
    return get_stream().record_event(event, external)


def wait_event(event: Event, external: bool = False) -> None:
    """Make later work on the current stream wait for an event."""
    get_stream().wait_event(event, external)


def synchronize_event(event: Event) -> None:
    """Wait for the work before an event."""
    event.native.synchronize()


def get_event_elapsed_time(start_event: Event, end_event: Event, synchronize: bool = True) -> float:
    """The milliseconds between two events that were made with `enable_timing=True`."""
    if synchronize:
        synchronize_event(end_event)
    return end_event.native.milliseconds_since(start_event.native)
