"""Graphs that another library is capturing, and the memory of ours that they use.

Such a graph holds only addresses. So an output made during the capture is kept until the driver says that the graph,
and every copy of it, is gone. And a call that is given that output belongs in the graph, whatever the current stream.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import Any

from ..device import Device, Stream
from . import libcuda
from .contexts import Context

_SEMAPHORE_BYTES, _NO_DESTRUCTOR_SYNC, _MOVE_REFERENCE = 64, 1, 1

# Each built package has its own copy of this module, and one's output may be another's argument.
RUNNING: list[Capture] = vars(sys).setdefault("_tilec_running_captures", [])
_ENDED: list[Capture] = vars(sys).setdefault("_tilec_ended_captures", [])


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = c_void_p
    return libc


class Capture:
    """`stream` may be destroyed once the capture ends, so `witness`, one of ours that joins it, is asked instead."""

    def __init__(self, device: Device, context: Context, stream: int, witness: Stream) -> None:
        self.stream, self._device, self._context, self._witness = stream, device, context, witness
        self.identity, graph = capture_on(stream)
        self.kept: list[object] = []
        self.spans: list[range] = []  # the addresses of what was allocated
        device.wait(witness.handle, stream)
        # The driver calls back on a thread of its own, perhaps after Python has ended. So it only posts a semaphore.
        self._gone = c_void_p(_libc().malloc(_SEMAPHORE_BYTES))
        _libc().sem_init(self._gone, 0, 0)
        notice = libcuda.get_handle("cuUserObjectCreate", self._gone, _libc().sem_post, 1, _NO_DESTRUCTOR_SYNC)
        libcuda.call("cuGraphRetainUserObject", graph, notice, 1, _MOVE_REFERENCE)

    def is_running(self) -> bool:
        return self._context.is_alive() and self._device.is_capturing(self._witness.handle)

    def release_if_gone(self) -> bool:
        """True just once, for the first caller after the graph's end."""
        if _libc().sem_trywait(self._gone):
            return False
        self.kept.clear()
        return True


def capture_on(stream: int) -> tuple[int, int]:
    """The number that identifies the stream's capture, and its graph."""
    identity, graph = c_uint64(), c_void_p()
    libcuda.call("cuStreamGetCaptureInfo_v2", stream, byref(c_int()), byref(identity), byref(graph), None, None)
    return identity.value, graph.value or 0


def tidy() -> None:
    """Notice the captures that have ended, and free what was kept for the graphs that are gone."""
    for capture in [capture for capture in RUNNING if not capture.is_running()]:
        if _take(RUNNING, capture):
            _ENDED.append(capture)
    for capture in [capture for capture in _ENDED if capture.release_if_gone()]:
        _take(_ENDED, capture)


def _take(captures: list[Capture], capture: Capture) -> bool:
    try:
        captures.remove(capture)
    except ValueError:  # another thread was first
        return False
    return True


def stream_computing(values: Sequence[Any]) -> int | None:
    """The stream of the running capture in which one of these addresses was allocated."""
    if RUNNING:
        tidy()
    for capture in RUNNING:
        addresses = [value for value in values if type(value) is int]
        if any(address in span for span in reversed(capture.spans) for address in addresses):
            return capture.stream
    return None
