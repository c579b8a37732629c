"""Capture work in a graph and replay it, and time it."""

from __future__ import annotations

import time
from typing import Any

from tilec.runtime import Graph as Graph
from tilec.warp.host.devices import Device, get_device, synchronize
from tilec.warp.host.tape import writes


def _device_of(device: Any, stream: Any) -> Device:
    return get_device(device if stream is None else stream.device)


def capture_begin(device: Any = None, stream: Any = None, force_module_load: bool | None = None) -> None:
    """Record the launches, copies and fills that follow, and do not run them."""
    owner = _device_of(device, stream)
    owner.native.begin_capture(owner.stream_handle if stream is None else stream.cuda_stream)


def capture_end(device: Any = None, stream: Any = None) -> Graph:
    """Stop recording, and return the graph."""
    return _device_of(device, stream).native.end_capture()


def capture_launch(graph: Graph, stream: Any = None) -> None:
    """Run what a graph recorded."""
    device = get_device(None if stream is None else stream.device)
    with writes.replaying(graph, device.native.capture):
        graph.launch(device.stream_handle if stream is None else stream.cuda_stream)


class ScopedCapture:
    """Records what is done inside `with`, and leaves it in `.graph`."""

    def __init__(self, device: Any = None, stream: Any = None, force_module_load: bool | None = None) -> None:
        self.device, self.stream = _device_of(device, stream), stream
        self.graph: Graph | None = None

    def __enter__(self) -> ScopedCapture:
        capture_begin(self.device, self.stream)
        return self

    def __exit__(self, *exception: object) -> None:
        self.graph = capture_end(self.device, self.stream)


class ScopedTimer:
    """Measures the time inside `with`, in milliseconds, as `.elapsed`. With `synchronize` it waits for the devices."""

    def __init__(
        self,
        name: str,
        active: bool = True,
        print: bool = True,
        *,
        dict: dict[str, list[float]] | None = None,
        synchronize: bool = False,
        **profiler_options: Any,
    ) -> None:
        self.name, self.active, self.print, self.dict, self.synchronize = name, active, print, dict, synchronize
        self.elapsed = 0.0

    def _now(self) -> float:
        if self.active and self.synchronize:
            synchronize()
        return 1000 * time.perf_counter()

    def __enter__(self) -> ScopedTimer:
        self._start = self._now()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.active:
            return
        self.elapsed = self._now() - self._start
        if self.dict is not None:
            self.dict.setdefault(self.name, []).append(self.elapsed)
        if self.print:
            print(f"{self.name} took {self.elapsed:.2f} ms")
