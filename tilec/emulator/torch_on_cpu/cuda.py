"""What `torch.cuda` tells the program: that it has one GPU, the one that the emulator imitates."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tilec.emulator.driver import emulator
from tilec.emulator.torch_on_cpu.placement import (
    GPU_DEVICE,
    default_device,
    is_gpu,
    is_torch_itself,
    module_of,
    on_host,
)
from tilec.targets.architectures import multiprocessor

MEMORY_BYTES = 16 << 30
_BUS_BITS = 5120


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
    cuda_stream = device_index = 0
    device = GPU_DEVICE
    wait_event = wait_stream = synchronize = _nothing

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def query(self) -> bool:
        return True

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


class _Generator:
    """The host's default generator, with the offset that kernels advance as they draw from a GPU's."""

    device, _offset = GPU_DEVICE, 0

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> None:
        self._offset = offset

    def manual_seed(self, seed: int) -> None:
        self._offset = 0
        torch.default_generator.manual_seed(int(seed))

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.default_generator, name)


def _manual_seed(seed: int) -> None:
    """`torch.manual_seed` comes here too. Beside a real GPU, torch.compile may have brought in that one's generator."""
    for generator in (torch.default_generator, *torch.cuda.default_generators):
        generator.manual_seed(int(seed))


def _properties(generation_of: Callable[[str], Any], device: object = None) -> SimpleNamespace:
    emulated = emulator()
    limits, generation = multiprocessor(emulated.arch), generation_of(emulated.arch)
    return SimpleNamespace(
        name=emulated.name,
        major=emulated.capability[0],
        minor=emulated.capability[1],
        multi_processor_count=emulated.sm_count,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=emulated.max_shared_bytes,
        shared_memory_per_multiprocessor=limits.shared_bytes,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=limits.threads,
        regs_per_multiprocessor=64 << 10,
        warp_size=32,
        total_memory=MEMORY_BYTES,
        L2_cache_size=generation.l2_bytes,
        clock_rate=int(generation.clock / 1000),
        memory_bus_width=_BUS_BITS,
        memory_clock_rate=int(generation.dram_rate * 4 / _BUS_BITS / 1000),  # two transfers in a cycle
        gcnArchName=emulated.name,
        uuid=uuid.UUID(int=0),
        **dict.fromkeys(("is_integrated", "is_multi_gpu_board", "pci_bus_id", "pci_device_id", "pci_domain_id"), 0),
    )


_CUDA_FUNCTIONS: dict[str, Callable[..., object]] = {
    "is_available": lambda: True,
    "is_initialized": lambda: True,
    "is_bf16_supported": lambda including_emulation=True: True,
    "is_current_stream_capturing": lambda: False,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "get_device_name": lambda device=None: emulator().name,
    "get_device_capability": lambda device=None: emulator().capability,
    "mem_get_info": lambda device=None: (MEMORY_BYTES, MEMORY_BYTES),
    "stream": contextlib.nullcontext,
    **dict.fromkeys(("current_stream", "default_stream"), _Stream),
    **dict.fromkeys(("init", "set_device", "set_stream", "synchronize", "ipc_collect"), _nothing),
    **dict.fromkeys(("reset_peak_memory_stats", "set_per_process_memory_fraction"), _nothing),
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
}
_ACCELERATOR_FUNCTIONS: dict[str, Callable[..., object]] = {
    "current_accelerator": lambda check_available=False: torch.device("cuda"),
    "current_device_index": lambda: 0,
    "set_device_index": _nothing,
    "device_index": lambda device: contextlib.nullcontext(),
    **{name: _CUDA_FUNCTIONS[name] for name in ("is_available", "device_count", "current_stream", "synchronize")},
}


def _replace_function(owner: object, name: str, replacement: Callable[..., object]) -> None:
    original = getattr(owner, name)

    def either(*args: object, **kwargs: object) -> object:
        return (original if is_torch_itself(module_of(sys._getframe(1))) else replacement)(*args, **kwargs)

    setattr(owner, name, either)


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


def _autocast_on_host() -> None:
    start = torch.autocast.__init__

    @functools.wraps(start)
    def start_on_host(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if is_gpu(device_type) and not is_torch_itself(module_of(sys._getframe(1))):
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        start(self, device_type, dtype, *args, **kwargs)

    torch.autocast.__init__ = start_on_host


def install(generation_of: Callable[[str], Any]) -> None:
    _replace_function(torch.cuda, "get_device_properties", functools.partial(_properties, generation_of))
    for name, replacement in _CUDA_FUNCTIONS.items():
        _replace_function(torch.cuda, name, replacement)
    for name, replacement in _ACCELERATOR_FUNCTIONS.items():
        if hasattr(getattr(torch, "accelerator", None), name):
            _replace_function(torch.accelerator, name, replacement)
    torch.cuda.default_generators = (_Generator(),)
    torch.cuda.manual_seed = torch.cuda.manual_seed_all = _manual_seed
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, _nothing)
    _replace_function(torch, "get_default_device", default_device)
    generator = torch.Generator
    _replace_class(torch, "Generator", lambda device="cpu": generator(on_host(device)))
    _replace_class(torch.cuda, "Stream", _Stream)
    _replace_class(torch.cuda, "Event", _Event)
    _replace_class(torch.cuda, "device", lambda device: contextlib.nullcontext())
    torch.Tensor.record_stream = _nothing
    _autocast_on_host()
