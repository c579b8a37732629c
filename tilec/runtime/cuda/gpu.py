"""A GPU as one of the runtime's devices."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
from collections.abc import Iterator, Sequence
from ctypes import addressof, byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from .. import pytorch
from ..device import (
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
    binary_kind,
)
from . import captures, libcuda, nodes
from .contexts import Context, Contexts, Resource, made_current
from .events import DISABLE_TIMING, CudaEvent
from .launchers import LibcudaLauncher, PycudaLauncher
from .parameters import TENSOR_MAP_ALIGNMENT, argument_size, c_offsets, cubin_offsets

_SM_COUNT, _MAJOR, _MINOR, _MAX_SHARED_BYTES = 16, 75, 76, 97
_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2
_POOL_PROPERTY_WORDS, _PINNED, _ON_DEVICE, _RELEASE_THRESHOLD = 22, 1, 1, 4
POOL_KEEPS = 1 << 30  # bytes, at most, of workspaces that are not in use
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


class _Mark(NamedTuple):
    event: int
    context: Context
    owner: Resource


class _Scratch:
    """It is dropped as soon as its launches are queued, so it can do with less than a `Resource`."""

    def __init__(self, gpu: Gpu, address: int, stream: int) -> None:
        self._gpu, self._address, self._stream = gpu, address, stream

    def __del__(self) -> None:
        with contextlib.suppress(DeviceError), self._gpu.context(self._stream):
            libcuda.call("cuMemFreeAsync", self._address, self._stream)


class _CudaGraph(Graph):
    def __init__(self, gpu: Gpu, stream: Stream, is_external: bool) -> None:
        super().__init__()
        self.gpu, self.stream, self.is_external = gpu, stream, is_external
        self.template = self.executable = 0
        self.bodies: list[_Body] = []  # that are being captured, innermost last

    def launch(self, stream: int | None = None) -> None:
        if not self.executable:
            raise DeviceError("this graph's capture has not ended, or belongs to another library")
        with self.gpu.queue(stream) as handle:
            if not self.gpu.is_capturing(handle):
                return libcuda.call("cuGraphLaunch", self.executable, handle)
            if self.has_conditions:
                raise DeviceError(NESTED_CONDITIONS)
            self.gpu.keep_for(handle, self)
            nodes.append(handle, "cuGraphAddChildGraphNode", self.template)


class _Body:
    """The capture of a branch's or a loop's body. The caller's streams are busy with the capture around it, so a new
    stream stands in for each: `main` for the one that the node is on, and for any other a fork of `main`.
    """

    def __init__(self, gpu: Gpu, outer: Sequence[int]) -> None:
        self._gpu, self.main = gpu, gpu.create_stream(_NON_BLOCKING)
        self._stand_ins = dict.fromkeys([*outer, self.main.handle], self.main)

    def stand_in(self, stream: int) -> int:
        if stream not in self._stand_ins:
            fork = self._gpu.create_stream(_NON_BLOCKING)
            self._stand_ins[stream] = self._stand_ins[fork.handle] = fork
            self._gpu.wait(fork.handle, self.main.handle)
        return self._stand_ins[stream].handle

    def join(self) -> None:
        for fork in {stream.handle for stream in self._stand_ins.values()}:
            self._gpu.wait(self.main.handle, fork)


class Gpu(Device):
    capture: _CudaGraph | None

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
        self._contexts = Contexts(ordinal, device)
        self.context = self._contexts.enter
        self.capture = None
        self._lent_default: Stream | None = None
        self._conditions = functools.cache(functools.partial(nodes.Conditions, self._contexts))
        self._functions: dict[tuple[str, int, int, bytes], Function] = {}

    @contextlib.contextmanager
    def queue(self, stream: int | None) -> Iterator[int]:
        """The stream to put work on. The memory is the default stream's, so torch's current one is ordered with it."""
        handle = self.resolve(stream)
        is_aside = stream is None and handle != 0 and not self.is_capturing(handle)
        if is_aside:
            self.wait(handle, 0)
        with self.context(handle):
            yield handle
        if is_aside:
            self.wait(0, handle)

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
            if len(offsets) != len(code.argument_types):
                raise DeviceError(f"the cubin of {code.symbol} does not say where its parameters lie")
            try:
                launcher = (
                    PycudaLauncher(code, image, self._contexts, self.place)
                    if self.driver == "pycuda"
                    else LibcudaLauncher(code, image, self._contexts, self._contexts.primary)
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

    def allocate(self, size: int, stream: int | None = None) -> Memory:
        captures.tidy()
        with self.context() as context, context.beside_capture():
            address = libcuda.get_handle("cuMemAlloc_v2", max(size, 1))
        memory = Memory(address, size, Resource(context, "cuMemFree_v2", address))  # which waits for the GPU
        self.keep_for(self.resolve(stream), memory, range(address, address + size))
        return memory

    def keep_for(self, stream: int, kept: object, span: range = range(0)) -> None:
        if self.capture:
            self.keep(kept)
        elif self.is_capturing(stream):
            captures.tidy()
            identity, _ = captures.capture_on(stream)
            capture = next((capture for capture in captures.RUNNING if capture.identity == identity), None)
            if capture is None:
                with self.context(stream) as context, context.beside_capture():
                    capture = captures.Capture(self, context, stream, self.create_stream(_NON_BLOCKING))
                captures.RUNNING.append(capture)
            capture.kept.append(kept)
            capture.spans.append(span)

    def allocate_scratch(self, size: int, stream: int) -> Memory:
        if not (pool := self._pool):
            return self.allocate(size, stream)
        with self.context(stream):
            address = libcuda.get_handle("cuMemAllocFromPoolAsync", max(size, 1), pool, stream)
        return Memory(address, size, _Scratch(self, address, stream))

    @functools.cached_property
    def _pool(self) -> int:
        """The driver's own pool returns its memory at every synchronisation, and mapping it again is slow."""
        properties = (c_int * _POOL_PROPERTY_WORDS)(_PINNED, 0, _ON_DEVICE, self.place)
        with self.context() as context, context.beside_capture():
            try:
                pool = libcuda.get_handle("cuMemPoolCreate", properties)
            except libcuda.CudaError:  # some virtual GPUs have no pools
                return 0
            libcuda.call("cuMemPoolSetAttribute", pool, _RELEASE_THRESHOLD, byref(c_uint64(POOL_KEEPS)))
        return pool

    def copy(self, destination: int, source: int, size: int, stream: int | None = None) -> None:
        if size:
            with self.queue(stream) as handle:
                libcuda.call("cuMemcpyAsync", destination, source, size, handle)

    def fill(self, address: int, pattern: bytes, count: int, stream: int | None = None) -> None:
        if not (size := len(pattern) * count):
            return
        with self.queue(stream) as handle:
            for width, memset in _MEMSETS.items():
                if pattern == pattern[:width] * (len(pattern) // width) and address % width == 0:
                    libcuda.call(memset, address, int.from_bytes(pattern[:width], "little"), size // width, handle)
                    return
            for offset, byte in enumerate(pattern):
                libcuda.call(_MEMSETS[1], address + offset, byte, 1, handle)
            done = len(pattern)
            while done < size:
                self.copy(address + done, address, min(done, size - done), handle)
                done *= 2

    def synchronize(self, stream: int | None = None) -> None:
        if self.capture:
            raise DeviceError("cannot wait for the device while a graph is being captured")
        with self.context(stream or 0):
            if stream is None:
                libcuda.call("cuCtxSynchronize")
            else:
                libcuda.call("cuStreamSynchronize", stream)

    def is_idle(self, stream: int) -> bool:
        with self.context(stream):
            return libcuda.is_ready("cuStreamQuery", stream)

    def free_and_total_bytes(self) -> tuple[int, int]:
        with self.context():
            libcuda.call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(total := c_size_t()))
        return free.value, total.value

    def create_stream(self, flags: int = 0, *, priority: int = 0) -> Stream:
        with self.context() as context:
            handle = libcuda.get_handle("cuStreamCreateWithPriority", flags, priority)
        return Stream(handle, Resource(context, "cuStreamDestroy_v2", handle))

    def create_event(self, is_timed: bool = False, handle: int | None = None) -> Event:
        return CudaEvent(self, self._contexts, is_timed, handle)

    def current_stream(self) -> int:
        return self.resolve(0) if self.capture else pytorch.current_stream(self.place)

    def resolve(self, stream: int | None) -> int:
        """The default stream cannot be captured, so during a capture the capturing stream stands in for it."""
        if not (graph := self.capture):
            return pytorch.current_stream(self.place) if stream is None else stream
        return graph.bodies[-1].stand_in(stream or 0) if graph.bodies else stream or graph.stream.handle

    def capturable_default(self) -> Stream:
        """A blocking stream, which keeps its order with the default one, and on which later captures begin."""
        if graph := self.capture:
            return Stream(self.resolve(0), (graph.stream, *graph.bodies))
        self._lent_default = self._lent_default or self.create_stream()
        return self._lent_default

    def mark(self, stream: int) -> object:
        with self.context(stream) as context:
            event = libcuda.get_handle("cuEventCreate", DISABLE_TIMING)
            mark = _Mark(event, context, Resource(context, "cuEventDestroy_v2", event))
            libcuda.call("cuEventRecord", event, stream)
        return mark

    def wait(self, stream: int, other: Any) -> None:
        stream = self.resolve(stream)
        if not isinstance(other, int):
            if other.context.is_alive():
                with self.context(stream):
                    libcuda.call("cuStreamWaitEvent", stream, other.event, 0)
        elif stream != (other := self.resolve(other)):
            with self.context(other):
                event = libcuda.get_handle("cuEventCreate", DISABLE_TIMING)
                try:
                    libcuda.call("cuEventRecord", event, other)
                    libcuda.call("cuStreamWaitEvent", stream, event, 0)
                finally:
                    libcuda.call("cuEventDestroy_v2", event)

    def is_capturing(self, stream: int) -> bool:
        try:
            return libcuda.is_capturing(stream)
        except libcuda.CudaError:  # this thread has no context yet
            with made_current(self._contexts.primary.handle):
                return libcuda.is_capturing(stream)

    def begin_capture(self, stream: int | None = None, external: bool = False) -> None:
        if self.capture:
            raise DeviceError("a graph is already being captured")
        if external and not self.is_capturing(stream := self.resolve(stream)):
            raise DeviceError("no other library is capturing that stream")
        # While a blocking stream is captured, the driver refuses work on the default one, which the graph would miss.
        captured = Stream(stream) if stream else self._lent_default or self.create_stream()
        graph = _CudaGraph(self, captured, external)
        if not external:
            with self.context(graph.stream.handle):
                libcuda.call("cuStreamBeginCapture_v2", graph.stream.handle, _RELAXED_CAPTURE)
        self.capture = graph

    def end_capture(self) -> Graph:
        if not (graph := self.capture) or graph.bodies:
            raise DeviceError("a capture cannot end inside a branch or a loop" if graph else NO_CAPTURE)
        self.capture = None
        if graph.is_external:
            self.keep_for(graph.stream.handle, graph)
            return graph
        with self.context(graph.stream.handle) as context:
            graph.template = _end_capture(graph.stream.handle)
            template = Resource(context, "cuGraphDestroy", graph.template)
            graph.executable = libcuda.get_handle("cuGraphInstantiateWithFlags", graph.template, 0)
        graph.kept += template, Resource(context, "cuGraphExecDestroy", graph.executable)
        return graph

    def capture_if(self, flag: int, on_true: Body | None, on_false: Body | None, stream: int | None = None) -> None:
        """Both conditions are set first, since a body may change the flag."""
        conditions, handle = self._conditions_on(stream)
        arms = [(body, conditions.create(handle), bool(arm)) for arm, body in enumerate((on_true, on_false)) if body]
        for _, condition, is_negated in arms:
            conditions.set(handle, condition, flag, is_negated)
        for body, condition, _ in arms:
            with self._capturing_body(conditions.append_node(handle, condition, repeats=False), stream):
                body()

    def capture_while(self, flag: int, body: Body, stream: int | None = None) -> None:
        conditions, handle = self._conditions_on(stream)
        conditions.set(handle, condition := conditions.create(handle), flag)
        with self._capturing_body(conditions.append_node(handle, condition, repeats=True), stream) as inner:
            body()
            inner.join()
            conditions.set(inner.main.handle, condition, flag)

    def _conditions_on(self, stream: int | None) -> tuple[nodes.Conditions, int]:
        if self.cuda < nodes.FIRST_CUDA:
            raise DeviceError("a graph with branches or loops needs a driver for CUDA 12.4 or later")
        if not self.capture or not self.is_capturing(handle := self.resolve(stream)):
            raise DeviceError(NO_CAPTURE)
        self.capture.has_conditions = True
        with self.context(handle) as context:
            return self._conditions(context), handle

    @contextlib.contextmanager
    def _capturing_body(self, empty: int, stream: int | None) -> Iterator[_Body]:
        graph, outer = self.capture, self.resolve(stream)
        assert graph is not None
        body, before = _Body(self, [0, stream or graph.stream.handle, outer]), nodes.frontier(outer)
        with self.context(outer):
            libcuda.call("cuStreamBeginCaptureToGraph", body.main.handle, empty, None, None, 0, _RELAXED_CAPTURE)
            graph.bodies.append(body)
            try:
                yield body
            finally:
                try:
                    body.join()
                finally:
                    graph.bodies.pop()
                    _end_capture(body.main.handle)
        if nodes.frontier(outer) != before:
            raise DeviceError("another library's work cannot be captured in the body of a branch or a loop")


def _end_capture(stream: int) -> int:
    libcuda.call("cuStreamEndCapture", stream, byref(graph := c_void_p()))
    return graph.value or 0
