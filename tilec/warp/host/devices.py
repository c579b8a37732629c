"""Devices, streams and events, and the current device and stream. With no GPU the emulator answers to "cuda:0"."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilec import runtime
from tilec.diagnostics import UnsupportedError
from tilec.runtime.device import stream_handle


class Device:
    """A place for arrays and launches. It compares equal to its alias."""

    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.is_cuda, self.is_cpu = alias != "cpu", alias == "cpu"
        self.ordinal = int(alias.partition(":")[2]) if self.is_cuda else -1
        self.chosen_stream: Stream | None = None
        self._native = runtime.get_device(alias)
        self.is_mempool_supported = self.is_mempool_enabled = self.is_cuda  # for Warp: a graph may allocate
        self.is_uva = self.is_primary = self.is_cubin_supported = self.has_context = self.has_stream = self.is_cuda
        self.is_ipc_supported = False
        self.mempool_release_threshold: float = 0
        self.used_bytes = self.most_used_bytes = 0  # of the arrays that it has allocated

    @property
    def native(self) -> runtime.Device:
        """The emulator is asked for each time, as it follows TILEC_ARCH."""
        if self._native.is_emulator:
            self._native = runtime.get_device(self.alias)
        return self._native

    @property
    def name(self) -> str:
        return self.native.name

    @property
    def arch(self) -> int:
        major, minor = self.native.capability
        return 10 * major + minor if self.is_cuda else 0

    @property
    def sm_count(self) -> int:
        return self.native.sm_count

    @property
    def max_shared_memory_per_block(self) -> int:
        return self.native.max_shared_bytes

    @property
    def free_memory(self) -> int:
        return self.native.free_and_total_bytes()[0]

    @property
    def total_memory(self) -> int:
        return self.native.free_and_total_bytes()[1]

    @property
    def capture(self) -> runtime.Graph | None:
        """The graph that is being captured. Every write asks, so it does not look the emulator up again."""
        return self._native.capture

    @property
    def is_capturing(self) -> bool:
        return self.capture is not None

    @property
    def captures(self) -> dict[Stream, runtime.Graph]:
        """The graph that the current stream is captured into, if there is one."""
        return {self.stream: self.capture} if self.capture and self.stream.is_capturing else {}

    @functools.cached_property
    def null_stream(self) -> Stream:
        return Stream(self, cuda_stream=0)

    @property
    def stream(self) -> Stream:
        return self.chosen_stream or self.null_stream

    @stream.setter
    def stream(self, stream: Stream) -> None:
        self.set_stream(stream)

    def set_stream(self, stream: Stream | None, sync: bool = True) -> None:
        if stream is not None and stream.device != self:
            raise RuntimeError(f"a stream of {stream.device} cannot be the current one of {self}")
        if sync and stream is not None:
            stream.wait_stream(self.stream)
        self.chosen_stream = stream

    def allocate(self, size: int) -> runtime.Memory:
        memory = self.native.allocate(size)
        self._count(size)
        weakref.finalize(memory.owner, self._count, -size).atexit = False
        return memory

    def _count(self, change: int) -> None:
        self.used_bytes += change
        self.most_used_bytes = max(self.most_used_bytes, self.used_bytes)

    def memset(self, ptr: int, value: int, size: int) -> None:
        self.native.fill(ptr, bytes([value & 0xFF]), size, self.stream_handle)

    def can_access(self, other: Any) -> bool:
        """A kernel takes only arrays of its own device."""
        return self == get_device(other)

    @property
    def stream_handle(self) -> int | None:
        """For the runtime, where None leaves the choice to it."""
        return self.chosen_stream.cuda_stream if self.chosen_stream else None

    def can_wait(self, stream: int | None = None) -> bool:
        """Not while a graph is being captured, by Warp or by another library."""
        native = self.native
        return not native.capture and not native.is_capturing(stream or self.stream_handle or native.current_stream())

    def get_cuda_compile_arch(self) -> int | None:
        return self.arch if self.is_cuda else None

    def __eq__(self, other: object) -> bool:
        return str(other) == self.alias if isinstance(other, Device | str) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.alias)

    def __deepcopy__(self, memo: object) -> Device:
        return self

    def __str__(self) -> str:
        return self.alias

    def __repr__(self) -> str:
        return repr(self.alias)


class Event:
    """A point in a stream's work, which other streams and the host can wait for."""

    def __init__(
        self, device: Any = None, cuda_event: int | None = None, enable_timing: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            raise UnsupportedError("an event cannot be shared between processes")
        self.device, self.enable_timing = get_device(device), enable_timing
        self.native = self.device.native.create_event(enable_timing, cuda_event)
        self.cuda_event = self.native.handle

    @property
    def is_complete(self) -> bool:
        return self.native.is_complete()


class Stream:
    """A queue of work on one device: a new one, or the one with the handle `cuda_stream`. -1 is the high priority."""

    def __init__(self, device: Any = None, priority: int = 0, *, cuda_stream: Any = None) -> None:
        self.device, self.priority = get_device(device), -(operator.index(priority) < 0)
        self._owner = self.device.native.create_stream(priority=self.priority) if cuda_stream is None else cuda_stream
        self.cuda_stream = stream_handle(self._owner)

    @property
    def is_capturing(self) -> bool:
        native = self.device.native
        return native.is_capturing(native.resolve(self.cuda_stream))

    @property
    def is_complete(self) -> bool:
        return self.device.native.is_idle(self.cuda_stream)

    def record_event(self, event: Event | None = None, external: bool = False) -> Event:
        """Mark the work that is now queued here. In a graph, an `external` event can be waited for from outside."""
        event = event or Event(self.device)
        if event.device != self.device:
            raise RuntimeError(f"an event of {event.device} cannot be recorded on a stream of {self.device}")
        event.native.record(self.cuda_stream, external)
        return event

    def wait_event(self, event: Event, external: bool = False) -> None:
        """Make later work here wait for an event."""
        if event.device == self.device:
            event.native.precede(self.cuda_stream, external)
        else:
            event.native.synchronize()

    def wait_stream(self, other_stream: Stream, event: Event | None = None, external: bool = False) -> None:
        """Make later work here wait for what is now queued on the other stream."""
        if event or external or other_stream.device != self.device:
            self.wait_event(other_stream.record_event(event, external), external)
        else:
            self.device.native.wait(self.cuda_stream, other_stream.cuda_stream)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self) -> int:
        return hash(self.cuda_stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream


_default_alias = "cuda:0"


@functools.cache
def _device(alias: str) -> Device:
    return Device(alias)


def get_device(ident: Any = None) -> Device:
    """The device called "cpu", "cuda" or "cuda:N"; by default the current one."""
    if isinstance(ident, Device):
        return ident
    if ident == "cuda":
        ident = "cuda:0" if _default_alias == "cpu" else None
    if not isinstance(ident, str | None):
        raise TypeError(f"a device is given by its alias, such as 'cuda:0', not by {type(ident).__name__}")
    return _device(ident or _default_alias)


def set_device(ident: Any) -> None:
    """Make a device the current one."""
    global _default_alias
    _default_alias = get_device(ident).alias


def get_cuda_device_count() -> int:
    """The number of GPUs, or 1 where the emulator stands in for one."""
    try:
        runtime.get_device("cuda:0")
    except runtime.DeviceError:
        return 0
    return max(1, runtime.gpu_count())


def is_cuda_available() -> bool:
    """Whether "cuda:0" can be used, be it a GPU or the emulator."""
    return get_cuda_device_count() > 0


def is_cpu_available() -> bool:
    """Always true: "cpu" is the emulator."""
    return True


def get_cuda_devices() -> list[Device]:
    """Every "cuda:N"."""
    return [get_device(f"cuda:{ordinal}") for ordinal in range(get_cuda_device_count())]


def get_cuda_device(ordinal: int | None = None) -> Device:
    """A GPU by its number; by default the current one."""
    return get_device("cuda" if ordinal is None else f"cuda:{ordinal}")


def is_device_available(device: Any) -> bool:
    """Whether a device, or an alias, is one of this machine's."""
    return device in get_devices()


def get_devices() -> list[Device]:
    """Every device, the CPU first."""
    return [get_device("cpu"), *get_cuda_devices()]


def get_preferred_device() -> Device:
    """The first GPU if there is one."""
    return get_device("cuda:0" if is_cuda_available() else "cpu")


def synchronize_device(device: Any = None) -> None:
    """Wait for all work on a device."""
    get_device(device).native.synchronize()


def synchronize() -> None:
    """Wait for all work on every GPU."""
    for device in get_cuda_devices():
        synchronize_device(device)


@contextmanager
def ScopedDevice(device: Any) -> Iterator[Device]:
    """Make a device the current one for a while."""
    before = _default_alias
    set_device(device)
    try:
        yield get_device()
    finally:
        set_device(before)
