"""A GPU, used through its primary context, which is also torch's and CuPy's."""

from __future__ import annotations

import contextlib
import ctypes
import re
import weakref
from collections.abc import Iterator, Sequence
from ctypes import addressof, byref, c_int, c_uint32, c_uint64, c_void_p

from . import libcuda, pytorch
from .device import Code, Device, DeviceError, Function, Graph, Memory, Stream, binary_kind
from .launchers import LibcudaLauncher, PycudaLauncher
from .parameters import TENSOR_MAP_ALIGNMENT, argument_size, c_offsets, cubin_offsets

_SM_COUNT, _MAJOR, _MINOR, _MAX_SHARED_BYTES = 16, 75, 76, 97
_NON_BLOCKING, _DISABLE_TIMING, _RELAXED_CAPTURE = 1, 2, 2
_MEMSETS = {1: "cuMemsetD8Async", 2: "cuMemsetD16Async", 4: "cuMemsetD32Async"}
_MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # where TMA only moves bits, an unsigned type of each size serves
FLOAT_MAP_TYPES = {"float16": 6, "float32": 7, "bfloat16": 9}
_MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_NO_INTERLEAVE, _PROMOTE_128_BYTES, _FILL_ZEROS = 0, 2, 0


def relabelled(ptx: bytes, cuda: tuple[int, int]) -> bytes:
    """PTX whose `.version` is no newer than a driver for this CUDA knows.

    NVRTC stamps its own version on all PTX, and an older driver refuses it unread. A later version only adds
    instructions, and the driver checks each one against the version that it is told. So it either compiles the same
    program or still refuses it.
    """
    major, minor = cuda
    known = major - 4, minor - (major == 12 and minor > 5)  # CUDA 12.5 and 12.6 both came with PTX 8.5

    def older(line: re.Match[bytes]) -> bytes:
        return b".version %d.%d" % min(known, (int(line[1]), int(line[2])))

    return re.sub(rb"^\.version (\d+)\.(\d+)", older, ptx, count=1, flags=re.MULTILINE)


class _Resource:
    """Calls the driver function `release` when it is dropped, unless the process is ending anyway."""

    def __init__(self, gpu: Gpu, release: str, *handles: int) -> None:
        weakref.finalize(self, gpu.release, release, *handles).atexit = False


class _CudaGraph(Graph):
    def __init__(self, gpu: Gpu, stream: Stream) -> None:
        super().__init__()
        self.gpu, self.stream, self.executable = gpu, stream, 0

    def launch(self, stream: int | None = None) -> None:
        with self.gpu.context():
            libcuda.call("cuGraphLaunch", self.executable, self.gpu.resolve(stream))


class Gpu(Device):
    capture: _CudaGraph | None = None

    def __init__(self, ordinal: int, driver: str) -> None:
        if ordinal >= libcuda.device_count():
            raise DeviceError(f"there is no cuda:{ordinal}; this machine has {libcuda.device_count()} GPU(s)")
        device = libcuda.get_int("cuDeviceGet", ordinal)
        name = ctypes.create_string_buffer(256)
        libcuda.call("cuDeviceGetName", name, len(name), device)
        major, minor, self.sm_count, self.max_shared_bytes = (
            libcuda.get_int("cuDeviceGetAttribute", attribute, device)
            for attribute in (_MAJOR, _MINOR, _SM_COUNT, _MAX_SHARED_BYTES)
        )
        self.name, self.place, self.driver = name.value.decode(), ordinal, driver
        self.capability, self.cuda = (major, minor), libcuda.driver_version()
        self.arch = "sm_90a" if self.capability == (9, 0) else f"sm_{major}{minor}"
        self._primary = libcuda.get_handle("cuDevicePrimaryCtxRetain", device)
        self._functions: dict[tuple[str, int, int, bytes], Function] = {}

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        """Make the primary context current, and afterwards put back the thread's own."""
        current = libcuda.get_handle("cuCtxGetCurrent")
        if not current and self.place == 0:  # what the CUDA runtime would choose too, so it may stay
            libcuda.call("cuCtxSetCurrent", current := self._primary)
        if current == self._primary:
            yield
            return
        libcuda.call("cuCtxPushCurrent_v2", self._primary)
        try:
            yield
        finally:
            libcuda.get_handle("cuCtxPopCurrent_v2")

    @contextlib.contextmanager
    def _beside_capture(self) -> Iterator[None]:
        """Allow calls, such as cuMemFree, that would spoil a graph that someone is capturing."""
        mode = c_int(_RELAXED_CAPTURE)
        with self.context():
            libcuda.call("cuThreadExchangeStreamCaptureMode", byref(mode))
            try:
                yield
            finally:
                libcuda.call("cuThreadExchangeStreamCaptureMode", byref(mode))

    def release(self, function: str, *handles: int) -> None:
        # After a kernel has faulted every call fails, and the first to do so has reported it.
        with contextlib.suppress(DeviceError), self._beside_capture():
            libcuda.call(function, *handles)

    def load(self, code: Code) -> Function:
        kind = binary_kind(code.arch, self.capability)
        if code.cuda and code.cuda > self.cuda[0]:
            raise DeviceError(
                f"{code.symbol} was compiled for CUDA {code.cuda}, but the driver serves CUDA {self.cuda[0]}."
                f"{self.cuda[1]}\nhint: update the driver, or `pip install 'tilec[cuda12]'` and build with --cuda 12"
            )
        image = relabelled(code.read("ptx"), self.cuda) if kind == "ptx" else code.read("cubin")
        key = code.symbol, code.threads, code.shared_bytes, image
        if key not in self._functions:
            has_maps = "tensor_map" in code.argument_types
            offsets = cubin_offsets(image, code.symbol) if has_maps else c_offsets(code.argument_types)
            try:
                launcher = (
                    PycudaLauncher(code, image, self.context, self.place)
                    if self.driver == "pycuda"
                    else LibcudaLauncher(code, image, self.context)
                )
            except DeviceError as error:
                hint = f"\nhint: build with --arch {self.arch}, so that the driver need not compile {code.arch} PTX"
                raise DeviceError(f"{error}{hint if kind == 'ptx' else ''}") from None
            self._functions.setdefault(key, Function(offsets, launcher.launch))
        return self._functions[key]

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
        rank, size = len(shape), argument_size("tensor_map")
        buffer = ctypes.create_string_buffer(size + TENSOR_MAP_ALIGNMENT)
        start = -addressof(buffer) % TENSOR_MAP_ALIGNMENT
        array = (
            FLOAT_MAP_TYPES[adds] if adds else _MAP_TYPES[itemsize],
            rank,
            address,
            (c_uint64 * rank)(*shape[::-1]),
            (c_uint64 * rank)(*strides[-2::-1]),  # the innermost stride is implied
        )
        tile = (c_uint32 * rank)(*box[::-1]), (c_uint32 * rank)(*[1] * rank)
        modes = _NO_INTERLEAVE, _MAP_SWIZZLES[swizzle], _PROMOTE_128_BYTES, _FILL_ZEROS
        with self.context():
            libcuda.call("cuTensorMapEncodeTiled", addressof(buffer) + start, *array, *tile, *modes)
        return buffer.raw[start : start + size]

    def allocate(self, size: int) -> Memory:
        with self._beside_capture():
            address = libcuda.get_handle("cuMemAlloc_v2", max(size, 1))
        memory = Memory(address, size, _Resource(self, "cuMemFree_v2", address))
        self.keep(memory)
        return memory

    def allocate_scratch(self, size: int, stream: int) -> Memory:
        with self.context():
            address = libcuda.get_handle("cuMemAllocAsync", max(size, 1), stream)
        return Memory(address, size, _Resource(self, "cuMemFreeAsync", address, stream))

    def copy(self, destination: int, source: int, size: int, stream: int | None = None) -> None:
        if size:
            with self.context():
                libcuda.call("cuMemcpyAsync", destination, source, size, self.resolve(stream))

    def fill(self, address: int, pattern: bytes, count: int, stream: int | None = None) -> None:
        size, stream = len(pattern) * count, self.resolve(stream)
        if not size:
            return
        with self.context():
            for width, memset in _MEMSETS.items():
                if pattern == pattern[:width] * (len(pattern) // width) and address % width == 0:
                    libcuda.call(memset, address, int.from_bytes(pattern[:width], "little"), size // width, stream)
                    return
            for offset, byte in enumerate(pattern):
                libcuda.call(_MEMSETS[1], address + offset, byte, 1, stream)
        done = len(pattern)
        while done < size:
            self.copy(address + done, address, min(done, size - done), stream)
            done *= 2

    def synchronize(self, stream: int | None = None) -> None:
        if self.capture:
            raise DeviceError("cannot wait for the device while a graph is being captured")
        with self.context():
            if stream is None:
                libcuda.call("cuCtxSynchronize")
            else:
                libcuda.call("cuStreamSynchronize", stream)

    def create_stream(self, flags: int = 0) -> Stream:
        with self.context():
            handle = libcuda.get_handle("cuStreamCreate", flags)
        return Stream(handle, _Resource(self, "cuStreamDestroy_v2", handle))

    def current_stream(self) -> int:
        return self.capture.stream.handle if self.capture else pytorch.current_stream(self.place)

    def resolve(self, stream: int | None) -> int:
        """The default stream cannot be captured, so during a capture the capturing stream stands in for it."""
        return self.current_stream() if stream is None or (not stream and self.capture) else stream

    def wait(self, stream: int, other: int) -> None:
        stream, other = self.resolve(stream), self.resolve(other)
        if stream == other:
            return
        with self.context():
            event = libcuda.get_handle("cuEventCreate", _DISABLE_TIMING)
            try:
                libcuda.call("cuEventRecord", event, other)
                libcuda.call("cuStreamWaitEvent", stream, event, 0)
            finally:
                libcuda.call("cuEventDestroy_v2", event)

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        if stream:
            with self.context():
                libcuda.call("cuStreamIsCapturing", stream, byref(status))
        return bool(status.value)

    def begin_capture(self, stream: int | None = None) -> None:
        if self.capture:
            raise DeviceError("a graph is already being captured")
        graph = _CudaGraph(self, Stream(stream) if stream else self.create_stream(_NON_BLOCKING))
        with self.context():
            libcuda.call("cuStreamBeginCapture_v2", graph.stream.handle, _RELAXED_CAPTURE)
        self.capture = graph

    def end_capture(self) -> Graph:
        if not (graph := self.capture):
            raise DeviceError("no graph is being captured")
        self.capture = None
        recording = c_void_p()
        with self.context():
            libcuda.call("cuStreamEndCapture", graph.stream.handle, byref(recording))
            try:
                graph.executable = libcuda.get_handle("cuGraphInstantiateWithFlags", recording, 0)
            finally:
                libcuda.call("cuGraphDestroy", recording)
        graph.kept.append(_Resource(self, "cuGraphExecDestroy", graph.executable))
        return graph
