"""What a place to run kernels offers. `cuda.gpu.Gpu` and tilec's emulator implement it.

Streams are plain handles. Wherever one is optional, `None` means the caller's current stream.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HOST = -1  # the place of host memory; a GPU's place is its ordinal
NO_CAPTURE = "no graph is being captured on that stream"
NESTED_CONDITIONS = "a graph that has a branch or a loop cannot be a part of another; make its calls again instead"


class DeviceError(RuntimeError):
    """There is no such device, it cannot run this kernel, or its driver refused a request."""


@dataclass(frozen=True)
class Code:
    """One `__global__` function. `read` gives its "cu", "ptx" or "cubin", and may have to compile it first."""

    symbol: str
    arch: str
    argument_types: Sequence[str]
    shared_bytes: int
    threads: int
    read: Callable[[str], bytes]
    include: Path | None = None
    sources: Mapping[str, str] | None = None
    cuda: int | None = None  # the major version of the NVRTC that compiled it
    dependent_launch: bool = False  # it waits for earlier kernels itself, so it may start before they end
    cooperative: bool = False  # its blocks wait for each other, so they must all run at once


@dataclass(frozen=True)
class Function:
    """Loaded code. Its arguments are packed into one buffer, each at its offset.

    It is started by `launch(grid, packed, stream)`. The emulator's also takes (name, lowest address, bytes,
    item size) for each array.
    """

    offsets: Sequence[int]
    launch: Callable[..., None]


@dataclass(frozen=True)
class Memory:
    """Bytes on a device, which last as long as `owner` does."""

    address: int
    size: int
    owner: object


@dataclass(frozen=True)
class Stream:
    """A stream that lasts as long as `owner` does."""

    handle: int
    owner: object = None

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class Graph(ABC):
    """Recorded work. It keeps alive the arrays that the work uses."""

    def __init__(self) -> None:
        self.kept: list[object] = []
        self.has_conditions = False

    @abstractmethod
    def launch(self, stream: int | None = None) -> None: ...


class Event(ABC):
    """A point in a stream's work. In a graph, an `external` one is seen from outside, at each launch."""

    handle: int

    @abstractmethod
    def record(self, stream: int | None = None, external: bool = False) -> None: ...

    @abstractmethod
    def precede(self, stream: int | None = None, external: bool = False) -> None:
        """Make later work on `stream` wait for the latest record."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def is_complete(self) -> bool: ...

    @abstractmethod
    def milliseconds_since(self, start: Event) -> float: ...


Body = Callable[[], object]  # makes the calls that a branch or a loop records


class Device(ABC):
    name: str
    place: int
    arch: str  # the target that suits it best
    capability: tuple[int, int]
    sm_count: int
    max_shared_bytes: int
    capture: Graph | None = None  # the graph that is being recorded

    @property
    def is_emulator(self) -> bool:
        return self.place == HOST

    def keep(self, *objects: object) -> None:
        """Make `objects` live as long as the graph that is being recorded, if there is one."""
        if self.capture:
            self.capture.kept += objects

    def keep_for(self, stream: int, kept: object, span: range = range(0)) -> None:
        """As `keep`, but also if another library is capturing `stream`. `span` has the addresses of a new array."""
        self.keep(kept)

    def mark(self, stream: int) -> object:
        """The work that is now queued on `stream`, for `wait`. It stays valid when the stream is destroyed."""
        return stream

    def is_capturing(self, stream: int) -> bool:
        return self.capture is not None

    def resolve(self, stream: int | None) -> int:
        """The stream that work for `stream` really goes to."""
        return stream or 0

    def capturable_default(self) -> Stream:
        """The default stream, for another library: its work there is also part of any capture of the default stream."""
        return Stream(0)

    @abstractmethod
    def load(self, code: Code) -> Function: ...

    @abstractmethod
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
        """Axes come outermost first, and strides count bytes. `adds` is the float type, if TMA is to add."""

    @abstractmethod
    def allocate(self, size: int, stream: int | None = None) -> Memory:
        """Uninitialised memory, aligned to 256 bytes, for use on any stream. A graph that `stream` goes to keeps it."""

    @abstractmethod
    def allocate_scratch(self, size: int, stream: int) -> Memory:
        """Memory for work on `stream`. Dropping it frees it once the work that is queued there is done."""

    @abstractmethod
    def copy(self, destination: int, source: int, size: int, stream: int | None = None) -> None:
        """Either address may be the host's. Pageable host memory is read or written by the time this returns."""

    @abstractmethod
    def fill(self, address: int, pattern: bytes, count: int, stream: int | None = None) -> None:
        """Write `pattern` `count` times over."""

    @abstractmethod
    def synchronize(self, stream: int | None = None) -> None:
        """Wait for the work on `stream`, or by default for all work."""

    @abstractmethod
    def is_idle(self, stream: int) -> bool: ...

    @abstractmethod
    def free_and_total_bytes(self) -> tuple[int, int]: ...

    @abstractmethod
    def create_stream(self, *, priority: int = 0) -> Stream:
        """A stream that, like any blocking CUDA stream, keeps its order with the default stream."""

    @abstractmethod
    def create_event(self, is_timed: bool = False, handle: int | None = None) -> Event: ...

    @abstractmethod
    def current_stream(self) -> int: ...

    @abstractmethod
    def wait(self, stream: int, other: Any) -> None:
        """Make later work on `stream` wait for a `mark`, or for the work that is now queued on another stream."""

    @abstractmethod
    def begin_capture(self, stream: int | None = None, external: bool = False) -> None:
        """Record, and do not run, what goes to `stream` or to the default stream from now on.

        With `external`, another library has begun the capture, and will end it and launch the graph.
        """

    @abstractmethod
    def end_capture(self) -> Graph: ...

    @abstractmethod
    def capture_if(self, flag: int, on_true: Body | None, on_false: Body | None, stream: int | None = None) -> None:
        """Record a branch on the 32-bit word at the address `flag`."""

    @abstractmethod
    def capture_while(self, flag: int, body: Body, stream: int | None = None) -> None:
        """Record a loop that runs until the 32-bit word at the address `flag` is zero."""


def place_name(place: int | None) -> str:
    return "cpu" if place == HOST else f"cuda:{place}"


def stream_handle(stream: Any) -> int:
    """The handle of a stream from torch, CuPy, PyCUDA or anything with `__cuda_stream__`. An int is its own."""
    handle = stream
    if not isinstance(stream, int):
        for attribute in ("cuda_stream", "handle", "ptr"):
            if isinstance(handle := getattr(stream, attribute, None), int):
                break
        else:
            if not hasattr(stream, "__cuda_stream__"):
                raise TypeError(f"stream= must be a CUDA stream or its handle, not {type(stream).__name__}")
            handle = stream.__cuda_stream__()[1]
    return 0 if handle == 1 else int(handle)  # 1 is the default stream's other name


def parse_arch(arch: str) -> tuple[tuple[int, int], str]:
    """`sm_90a` as `((9, 0), "a")`."""
    if not (match := re.fullmatch(r"sm_(\d{1,2})(\d)([af]?)", arch)):
        raise DeviceError(f"{arch!r} is not the name of a target; those look like sm_80 and sm_90a")
    return (int(match[1]), int(match[2])), match[3]


def binary_kind(arch: str, capability: tuple[int, int]) -> str | None:
    """Which of the files built for `arch` a GPU can load: "cubin", "ptx", or neither."""
    built, suffix = parse_arch(arch)
    if capability < built or (suffix == "a" and capability != built):
        return None
    if capability[0] == built[0]:
        return "cubin"
    return None if suffix else "ptx"


def best_arch(archs: Iterable[str], capability: tuple[int, int]) -> str | None:
    usable = [arch for arch in archs if binary_kind(arch, capability)]
    return max(usable, key=parse_arch, default=None)
