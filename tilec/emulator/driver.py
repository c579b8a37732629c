"""The emulator as one of the runtime's devices. Its memory is the host's, and its work is done when a call returns."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import os
import time
import weakref
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

import tilec.emulator
from tilec.emulator.function import is_sanitizing
from tilec.runtime.cuda.parameters import argument_size, c_offsets
from tilec.runtime.device import (
    HOST,
    NESTED_CONDITIONS,
    NO_CAPTURE,
    Body,
    Code,
    Device,
    DeviceError,
    Event,
    Function,
    Graph,
    Memory,
    Stream,
    parse_arch,
)
from tilec.targets.architectures import multiprocessor, with_all_features
from tilec.targets.occupancy import occupancy

DEFAULT_ARCH = "sm_90a"
SM_COUNT = 3  # so few that persistent grids really loop
MOST_MULTIPROCESSORS = 132
ALIGNMENT = 256


class Recording(Graph):
    def __init__(self, device: Emulator, stream: int) -> None:
        super().__init__()
        self._device, self.streams = device, {0, stream}  # and those that come to wait for one of them
        self.steps: list[Callable[[], object]] = []

    def launch(self, stream: int | None = None) -> None:
        if self.has_conditions and self._device.is_capturing(stream or 0):
            raise DeviceError(NESTED_CONDITIONS)
        self._device.keep(self)
        for step in self.steps:
            self._device.submit(step, stream)


class Moment(Event):
    """Work is done in the order of the calls, so an event only has to read the clock."""

    def __init__(self, device: Emulator, is_timed: bool) -> None:
        self._device, self._is_timed, self.handle = device, is_timed, id(self)
        self._capture: weakref.ref[Recording] | None = None  # of its latest record
        self.seconds: float | None = None

    def record(self, stream: int | None = None, external: bool = False) -> None:
        capture = self._device.capture if self._device.is_capturing(stream or 0) else None
        self._capture = weakref.ref(capture) if capture else None
        if self._is_timed:
            self._device.submit(lambda: setattr(self, "seconds", time.perf_counter()), stream)

    def precede(self, stream: int | None = None, external: bool = False) -> None:
        if not external and self._capture and (capture := self._capture()):
            capture.streams.add(stream or 0)

    def synchronize(self) -> None:
        pass

    def is_complete(self) -> bool:
        return True

    def milliseconds_since(self, start: Event) -> float:
        if not isinstance(start, Moment) or start.seconds is None or self.seconds is None:
            raise DeviceError("both events must be timed, and have been recorded")
        return 1000 * (self.seconds - start.seconds)


class Emulator(Device):
    capture: Recording | None = None

    def __init__(self, arch: str) -> None:
        self.name, self.place, self.arch = f"emulator ({arch})", HOST, arch
        self.capability, _ = parse_arch(arch)
        self.sm_count = SM_COUNT
        self.max_shared_bytes = multiprocessor(arch).shared_per_block
        self._stream_handles = itertools.count(16, 16)
        self._written: weakref.WeakValueDictionary[int, NDArray[np.uint8]] = weakref.WeakValueDictionary()

    def submit(self, step: Callable[[], object], stream: int | None) -> None:
        if self.capture and self.is_capturing(stream or 0):
            self.capture.steps.append(step)
        else:
            step()

    def is_capturing(self, stream: int) -> bool:
        return self.capture is not None and stream in self.capture.streams

    def load(self, code: Code) -> Function:
        source = code.read("cu").decode()
        function = tilec.emulator.load(source, code.symbol, code.arch, include=code.include, sources=code.sources)
        offsets = c_offsets(code.argument_types)
        fields = [slice(at, at + argument_size(kind)) for at, kind in zip(offsets, code.argument_types, strict=True)]

        def launch(grid: tuple[int, int, int], packed: bytes, stream: int, *arrays: tuple[str, int, int, int]) -> None:
            arguments = [packed[field] for field in fields]

            def run() -> None:
                ranges = [(*array, self._written_flags(array[1])) for array in arrays]
                function.launch(grid, code.threads, code.shared_bytes, arguments, ranges, cooperative=code.cooperative)

            if code.cooperative:
                _check_room(code, math.prod(grid))
            self.submit(run, stream)

        return Function(offsets, launch)

    def encode_tensor_map(
        self,
        address: int,
        itemsize: int,
        shape: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        swizzle: int,
        adds: str | None = None,
    ) -> bytes:
        return tilec.emulator.encode_tensor_map(address, itemsize, shape, strides, box, swizzle, adds)

    def allocate(self, size: int, stream: int | None = None) -> Memory:
        block = np.empty(size + ALIGNMENT, np.uint8)
        self.keep(block)
        return Memory(block.ctypes.data + -block.ctypes.data % ALIGNMENT, size, block)

    def allocate_scratch(self, size: int, stream: int) -> Memory:
        memory = self.allocate(size)
        ctypes.memset(memory.address, 0xFF, size)  # NaN in every float type, so that reading it first shows
        if not is_sanitizing():
            return memory
        flags = self._written[memory.address] = np.zeros(size, np.uint8)
        return Memory(memory.address, size, (memory, flags))

    def _written_flags(self, address: int) -> int:
        """Where the sanitizer notes which bytes of this workspace have been written; 0 for any other array."""
        flags = self._written.get(address)
        return 0 if flags is None else flags.ctypes.data

    def copy(self, destination: int, source: int, size: int, stream: int | None = None) -> None:
        self.submit(lambda: ctypes.memmove(destination, source, size), stream)

    def fill(self, address: int, pattern: bytes, count: int, stream: int | None = None) -> None:
        if pattern and count:
            element = np.dtype((np.void, len(pattern)))
            target = np.frombuffer(memoryview((ctypes.c_char * (len(pattern) * count)).from_address(address)), element)
            self.submit(lambda: np.copyto(target, np.frombuffer(pattern, element)), stream)

    def synchronize(self, stream: int | None = None) -> None:
        if self.capture:
            raise DeviceError("cannot wait for the device while a graph is being captured")

    def is_idle(self, stream: int) -> bool:
        return True

    def free_and_total_bytes(self) -> tuple[int, int]:
        page = os.sysconf("SC_PAGE_SIZE")
        return page * os.sysconf("SC_AVPHYS_PAGES"), page * os.sysconf("SC_PHYS_PAGES")

    def create_stream(self, *, priority: int = 0) -> Stream:
        return Stream(next(self._stream_handles))

    def create_event(self, is_timed: bool = False, handle: int | None = None) -> Event:
        if handle is not None:
            raise DeviceError("the emulator cannot use a CUDA event")
        return Moment(self, is_timed)

    def current_stream(self) -> int:
        return 0

    def wait(self, stream: int, other: object) -> None:
        """Work is done in the order of the calls, so every stream is up to date. But one may join a capture."""
        if self.capture and other in self.capture.streams:
            self.capture.streams.add(stream)

    def begin_capture(self, stream: int | None = None, external: bool = False) -> None:
        if self.capture or external:
            raise DeviceError("a graph is already being captured" if self.capture else NO_CAPTURE)
        self.capture = Recording(self, stream or 0)

    def end_capture(self) -> Graph:
        if not (graph := self.capture):
            raise DeviceError(NO_CAPTURE)
        self.capture = None
        return graph

    def capture_if(self, flag: int, on_true: Body | None, on_false: Body | None, stream: int | None = None) -> None:
        word, arms = ctypes.c_int32.from_address(flag), [self._recorded(body, stream) for body in (on_false, on_true)]
        self.submit(lambda: arms[word.value != 0](), stream)

    def capture_while(self, flag: int, body: Body, stream: int | None = None) -> None:
        word, iterate = ctypes.c_int32.from_address(flag), self._recorded(body, stream)

        def loop() -> None:
            while word.value:
                iterate()

        self.submit(loop, stream)

    def _recorded(self, body: Body | None, stream: int | None) -> Body:
        """The work that `body` submits, as one step."""
        if not (graph := self.capture) or not self.is_capturing(stream or 0):
            raise DeviceError(NO_CAPTURE)
        graph.has_conditions, first = True, len(graph.steps)
        try:
            if body:
                body()
            steps = graph.steps[first:]
        finally:
            del graph.steps[first:]
        return lambda: [step() for step in steps]


def _check_room(code: Code, blocks: int) -> None:
    """Kernels are often written for a real card's number of multiprocessors, so a cooperative launch gets as many."""
    most = MOST_MULTIPROCESSORS * occupancy(code.arch, code.threads, 1, code.shared_bytes).blocks_per_sm
    if blocks > most:
        raise DeviceError(f"the {blocks} blocks of {code.symbol} must all run at once, but only {most} would fit")


@functools.cache
def _emulator(arch: str, *settings: str | None) -> Emulator:
    """Loaded code is remembered by device, so each setting that changes the code has a device of its own."""
    try:
        return Emulator(arch)
    except DeviceError as error:
        raise DeviceError(f"TILEC_ARCH: {error}") from None


def emulator() -> Emulator:
    """The emulator for the present settings. Built packages call this, so it must keep its name."""
    arch = with_all_features(os.environ.get("TILEC_ARCH") or DEFAULT_ARCH)
    return _emulator(arch, os.environ.get("TILEC_SANITIZE"), os.environ.get("TILEC_TILING"))
