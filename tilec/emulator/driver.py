"""The emulator as one of the runtime's devices. Its memory is the host's, and its work is done when a call returns."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

import tilec.emulator
from tilec.emulator.function import is_sanitizing
from tilec.runtime.cuda.parameters import argument_size, c_offsets
from tilec.runtime.device import HOST, Code, Device, DeviceError, Function, Graph, Memory, Stream, parse_arch
from tilec.targets.architectures import multiprocessor, with_all_features

DEFAULT_ARCH = "sm_90a"
SM_COUNT = 3  # so few that persistent grids really loop
ALIGNMENT = 256


class Recording(Graph):
    def __init__(self, device: Emulator, stream: int) -> None:
        super().__init__()
        self.device, self.stream = device, stream
        self.steps: list[Callable[[], object]] = []

    def launch(self, stream: int | None = None) -> None:
        self.device.keep(self)
        for step in self.steps:
            self.device.submit(step, stream)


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
        if self.capture and stream in (None, 0, self.capture.stream):
            self.capture.steps.append(step)
        else:
            step()

    def load(self, code: Code) -> Function:
        source = code.read("cu").decode()
        function = tilec.emulator.load(source, code.symbol, code.arch, include=code.include, sources=code.sources)
        offsets = c_offsets(code.argument_types)
        fields = [slice(at, at + argument_size(kind)) for at, kind in zip(offsets, code.argument_types, strict=True)]

        def launch(grid: tuple[int, int, int], packed: bytes, stream: int, *arrays: tuple[str, int, int, int]) -> None:
            arguments = [packed[field] for field in fields]

            def run() -> None:
                ranges = [(*array, self._written_flags(array[1])) for array in arrays]
                function.launch(grid, code.threads, code.shared_bytes, arguments, ranges)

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

    def create_stream(self) -> Stream:
        return Stream(next(self._stream_handles))

    def current_stream(self) -> int:
        return 0

    def wait(self, stream: int, other: object) -> None:
        """Work is done in the order of the calls, so every stream is always up to date."""

    def begin_capture(self, stream: int | None = None) -> None:
        if self.capture:
            raise DeviceError("a graph is already being captured")
        self.capture = Recording(self, stream or 0)

    def end_capture(self) -> Graph:
        if not (graph := self.capture):
            raise DeviceError("no graph is being captured")
        self.capture = None
        return graph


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
