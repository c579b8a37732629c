"""The CUDA contexts in which one GPU is used.

As with the CUDA runtime, work goes to the thread's current context if that is on this GPU, and otherwise to the
primary one. Nearly every library uses the primary one; `pycuda.autoinit` makes its own.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int, c_void_p

from ..device import DeviceError
from . import libcuda

_RELAXED_CAPTURE = 2
_PER_THREAD_STREAM = 2  # a handle up to this one means a stream of whichever context is current


@contextlib.contextmanager
def made_current(handle: int) -> Iterator[None]:
    """Make a context current, and afterwards put back the thread's own."""
    if libcuda.get_handle("cuCtxGetCurrent") == handle:
        yield
        return
    libcuda.call("cuCtxPushCurrent_v2", handle)
    try:
        yield
    finally:
        libcuda.get_handle("cuCtxPopCurrent_v2")


class Context:
    """Another's context may be destroyed at any time, and all its handles with it. A byte that it holds shows when."""

    def __init__(self, handle: int, is_primary: bool = False) -> None:
        self.handle, self._byte = handle, 0
        if not is_primary:
            with self.beside_capture():
                self._byte = libcuda.get_handle("cuMemAlloc_v2", 1)
            self._allocation = libcuda.allocation_at(self._byte)

    def is_alive(self) -> bool:
        return not self._byte or libcuda.allocation_at(self._byte) == self._allocation

    @contextlib.contextmanager
    def beside_capture(self) -> Iterator[None]:
        """Allow calls, such as cuMemFree, that would spoil a graph that someone is capturing."""
        mode = c_int(_RELAXED_CAPTURE)
        with made_current(self.handle):
            libcuda.call("cuThreadExchangeStreamCaptureMode", byref(mode))
            try:
                yield
            finally:
                libcuda.call("cuThreadExchangeStreamCaptureMode", byref(mode))

    def release(self, function: str, *handles: int) -> None:
        # After a kernel has faulted every call fails, and the first to do so has reported it.
        if self.is_alive():
            with contextlib.suppress(DeviceError), self.beside_capture():
                libcuda.call(function, *handles)


class Resource:
    """Calls the driver function `release` when it is dropped, unless the process is ending anyway."""

    def __init__(self, context: Context, release: str, *handles: int) -> None:
        weakref.finalize(self, context.release, release, *handles).atexit = False


class Contexts:
    def __init__(self, ordinal: int, device: int) -> None:
        self._ordinal, self._device = ordinal, device
        self.primary = Context(libcuda.get_handle("cuDevicePrimaryCtxRetain", device), is_primary=True)
        self.last = self.primary  # where the latest work went
        self._others: dict[int, Context] = {}

    def enter(self, stream: int = 0) -> contextlib.AbstractContextManager[Context]:
        """Make current the context for work on `stream`."""
        current = libcuda.get_handle("cuCtxGetCurrent")
        if current == self.primary.handle and not self._others:
            return contextlib.nullcontext(self.primary)
        return self._enter_from(current, stream)

    @contextlib.contextmanager
    def _enter_from(self, current: int, stream: int) -> Iterator[Context]:
        wanted = current
        if stream > _PER_THREAD_STREAM:
            libcuda.call("cuStreamGetCtx", stream, byref(owner := c_void_p()))
            wanted = owner.value or 0
        context = self._with_handle(wanted)
        if context is not self.last:
            self._change_to(context)
        if not current and context is self.primary and self._ordinal == 0:  # the CUDA runtime's choice, so it may stay
            libcuda.call("cuCtxSetCurrent", current := context.handle)
        if current == context.handle:
            yield context
        else:
            with made_current(context.handle):
                yield context

    def _with_handle(self, handle: int) -> Context:
        """That context, or the primary one if it is none of this GPU's."""
        if handle in (0, self.primary.handle):
            return self.primary
        if (known := self._others.get(handle)) and known.is_alive():
            return known
        with made_current(handle):
            if libcuda.get_int("cuCtxGetDevice") != self._device:
                return self.primary
        self._others[handle] = Context(handle)
        return self._others[handle]

    def _change_to(self, context: Context) -> None:
        """Two contexts share no stream, not even the default one, so the work in the last is finished first."""
        if self.last.is_alive():
            with self.last.beside_capture():
                libcuda.call("cuCtxSynchronize")
        self.last = context
