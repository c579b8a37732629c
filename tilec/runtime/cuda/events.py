"""A GPU's events."""

from __future__ import annotations

from ctypes import byref, c_float

from ..device import Device, Event
from . import libcuda
from .contexts import Contexts, Resource

DISABLE_TIMING, _EXTERNAL = 2, 1


class CudaEvent(Event):
    def __init__(self, device: Device, contexts: Contexts, is_timed: bool, handle: int | None) -> None:
        self._device, self._enter, self._is_timed = device, contexts.enter, is_timed
        if handle is None:
            with self._enter() as context:
                handle = libcuda.get_handle("cuEventCreate", 0 if is_timed else DISABLE_TIMING)
            self._owner = Resource(context, "cuEventDestroy_v2", handle)
        self.handle = handle

    def record(self, stream: int | None = None, external: bool = False) -> None:
        """A captured event is only an edge of the graph, and has no time, unless it is external."""
        stream = self._device.resolve(stream)
        self._queue(stream, "cuEventRecordWithFlags", self.handle, stream, external or self._is_timed)

    def precede(self, stream: int | None = None, external: bool = False) -> None:
        stream = self._device.resolve(stream)
        self._queue(stream, "cuStreamWaitEvent", stream, self.handle, external)

    def _queue(self, stream: int, function: str, first: int, second: int, external: bool) -> None:
        if is_node := external and self._device.is_capturing(stream):
            self._device.keep_for(stream, self)
        with self._enter(stream):
            libcuda.call(function, first, second, _EXTERNAL * is_node)

    def synchronize(self) -> None:
        with self._enter():
            libcuda.call("cuEventSynchronize", self.handle)

    def is_complete(self) -> bool:
        with self._enter():
            return libcuda.is_ready("cuEventQuery", self.handle)

    def milliseconds_since(self, start: Event) -> float:
        with self._enter():
            libcuda.call("cuEventElapsedTime", byref(elapsed := c_float()), start.handle, self.handle)
        return elapsed.value
