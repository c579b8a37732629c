"""Lets a program written for a GPU use torch beside the emulator: what it places on "cuda" stays in host memory.

The program is told that there is a GPU. torch's own modules still hear the truth, or they would try to use it.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode

from tilec.emulator.driver import emulator

MEMORY_BYTES = 16 << 30
_PRODUCTS = frozenset({"addmm", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm", "__matmul__"})
_NARROW_FLOATS = (torch.float16, torch.bfloat16)
_PLACED = "_tilec_placed_on_gpu"


def _is_gpu(device: object) -> bool:
    return type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith("cuda"))


def _host(device: Any) -> Any:
    return torch.device("cpu") if _is_gpu(device) else device


def _is_torch_itself(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("torch.")


class _KeepOnHost(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, keywords = getattr(func, "__name__", ""), dict(kwargs or {})
        if func == torch.Tensor.is_cuda.__get__:
            return not _is_torch_itself(sys._getframe(1))
        if func is torch.Tensor.pin_memory:
            return args[0]
        if func is torch.Tensor.cpu:
            return args[0].clone(**keywords)  # a snapshot, as after a real transfer
        if name in _PRODUCTS and "out" not in keywords:
            return _product(func, args, keywords)
        if func is torch.device:
            return func(*args, **keywords)

        if func is torch.Tensor.cuda:
            func, args, keywords = torch.Tensor.to, (args[0], "cuda"), {}
        is_move = func is torch.Tensor.to
        keywords.pop("pin_memory", None)
        if _is_gpu(keywords.get("device")):
            keywords["device"] = "cpu"
        elif is_move and len(args) > 1 and _is_gpu(args[1]):
            args = (args[0], "cpu", *args[2:])
        else:
            return func(*args, **keywords)
        result = func(*args, **keywords)
        if isinstance(result, torch.Tensor):
            if is_move and result is args[0] and not hasattr(result, _PLACED):
                result = result.clone()  # so that a kernel that writes to it leaves the original alone
            setattr(result, _PLACED, True)
        return result


def _product(func: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """A GPU sums 16-bit products in float32. Most CPUs are also far faster that way."""
    dtypes = {value.dtype for value in (*args, *keywords.values()) if isinstance(value, torch.Tensor)}
    if len(dtypes) != 1 or (dtype := dtypes.pop()) not in _NARROW_FLOATS:
        return func(*args, **keywords)

    def widen(value: Any) -> Any:
        return value.float() if isinstance(value, torch.Tensor) else value

    return func(*map(widen, args), **{key: widen(value) for key, value in keywords.items()}).to(dtype)


def _nothing(*args: object, **kwargs: object) -> None:
    """The emulator finishes its work before a call returns, so there is never anything to wait for."""


class _Event:
    wait = synchronize = _nothing

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self.seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: _Event) -> float:
        return 1000 * (end.seconds - self.seconds)


class _Stream(contextlib.nullcontext[None]):
    cuda_stream = 0
    wait_event = wait_stream = synchronize = _nothing

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def query(self) -> bool:
        return True

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


def _properties(device: object = None) -> SimpleNamespace:
    emulated = emulator()
    return SimpleNamespace(
        name=emulated.name,
        major=emulated.capability[0],
        minor=emulated.capability[1],
        multi_processor_count=emulated.sm_count,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=emulated.max_shared_bytes,
        total_memory=MEMORY_BYTES,
        warp_size=32,
    )


_CUDA_FUNCTIONS: dict[str, Callable[..., object]] = {
    "is_available": lambda: True,
    "is_bf16_supported": lambda including_emulation=True: True,
    "is_current_stream_capturing": lambda: False,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "get_device_name": lambda device=None: emulator().name,
    "get_device_capability": lambda device=None: emulator().capability,
    "get_device_properties": _properties,
    "mem_get_info": lambda device=None: (MEMORY_BYTES, MEMORY_BYTES),
    "stream": contextlib.nullcontext,
    **dict.fromkeys(("current_stream", "default_stream"), _Stream),
    **dict.fromkeys(("init", "set_device", "set_stream", "synchronize", "reset_peak_memory_stats"), _nothing),
    **dict.fromkeys(("manual_seed", "manual_seed_all"), lambda seed: torch.default_generator.manual_seed(seed)),
}


def _replace_function(name: str, replacement: Callable[..., object]) -> None:
    original = getattr(torch.cuda, name)

    def either(*args: object, **kwargs: object) -> object:
        return (original if _is_torch_itself(sys._getframe(1)) else replacement)(*args, **kwargs)

    setattr(torch.cuda, name, either)


def _replace_class(owner: object, name: str, make: Callable[..., object]) -> None:
    """It stays a class of the same kind, because torch derives from these and tests objects against them."""
    original = getattr(owner, name)

    class Redirecting(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: object, **kwargs: object) -> object:
            return make(*args, **kwargs) if cls is stand_in else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original) if cls is stand_in else type.__instancecheck__(cls, instance)

    stand_in = Redirecting(name, (original,), {"__module__": original.__module__})
    setattr(owner, name, stand_in)


def _enter_mode(*profiler_arguments: object) -> None:
    """torch keeps its modes by thread. A new thread calls this once, as its profiler."""
    if profiler_arguments:
        sys.setprofile(None)
    _KeepOnHost().__enter__()


def install() -> None:
    for name, replacement in _CUDA_FUNCTIONS.items():
        _replace_function(name, replacement)
    generator = torch.Generator
    _replace_class(torch, "Generator", lambda device="cpu": generator(_host(device)))
    _replace_class(torch.cuda, "Stream", _Stream)
    _replace_class(torch.cuda, "Event", _Event)
    _replace_class(torch.cuda, "device", lambda device: contextlib.nullcontext())

    # This one class serves both `set_default_device` and `with torch.device(...)`.
    context: Any = torch.utils._device.DeviceContext
    start_context = context.__init__
    context.__init__ = lambda self, device: start_context(self, _host(device))

    _enter_mode()
    threading.setprofile(_enter_mode)
