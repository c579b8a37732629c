"""Figures of the device that kernels will run on."""

from __future__ import annotations

import importlib
import os
from typing import Any

from tilec.runtime import Device, get_device

IS_CUDA, IS_MPS, IS_NPU = True, False, False
_UNITS = {"bytes": 1, "kb": 1 << 10, "mb": 1 << 20}


def _device(device: Any) -> Device:
    """From an index, a name or a `torch.device`."""
    return get_device("cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else str(device))


def get_current_device() -> int:
    return int(importlib.import_module("torch").cuda.current_device())


def device_synchronize(device: Any = None) -> None:
    _device(device).synchronize()


def get_available_cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_num_sms(device_id: int | None = None) -> int:
    return _device(device_id).sm_count


def get_device_name(device_id: int | None = None) -> str:
    return _device(device_id).name


def get_cuda_device_properties(device_id: int = 0) -> Any:
    return importlib.import_module("torch").cuda.get_device_properties(device_id)


def get_max_dynamic_shared_memory(device_id: Any = None, *, device: Any = None) -> int:
    """In bytes, for one block."""
    return _device(device_id if device is None else device).max_shared_bytes


def get_max_dynamic_shared_size_bytes(device_id: int | None = None, format: str = "bytes") -> int:
    return get_max_dynamic_shared_memory(device_id) // _UNITS[format]


def get_shared_memory_per_block(device_id: int | None = None, format: str = "bytes") -> int:
    """What a block may have without asking for more, which is the same on every GPU."""
    return (48 << 10) // _UNITS[format]


def get_registers_per_block(device_id: int | None = None) -> int:
    return 64 << 10
