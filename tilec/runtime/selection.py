"""Which device runs a call, by the settings and by where its arrays are."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
import threading
from typing import cast

from . import pytorch
from .cuda import libcuda
from .cuda.gpu import Gpu
from .device import HOST, Device, DeviceError
from .manifest.entries import TILING_MODES, TilingMode

_gpus: dict[tuple[int, str], Gpu] = {}
_gpus_lock = threading.Lock()


def setting(name: str, *choices: str) -> str:
    """An environment variable's value, which is empty or one of `choices`."""
    value = os.environ.get(name, "")
    if value and value not in choices:
        raise DeviceError(f"{name} is {value!r}, but must be {' or '.join(choices)}")
    return value


def device_setting() -> str:
    return setting("TILEC_DEVICE", "cuda", "emulator")


def tiling_setting(device: Device) -> TilingMode:
    """The sanitizer checks the blocks that were written unless it is told otherwise: merging two hides their race."""
    return cast(TilingMode, setting("TILEC_TILING", *TILING_MODES) or ("written" if is_sanitized(device) else "auto"))


def is_written_to_sanitize(device: Device) -> bool:
    """Nobody asked for `written`, so a kernel that fits only when retiled is checked as it would run."""
    return is_sanitized(device) and not os.environ.get("TILEC_TILING")


def is_sanitized(device: Device) -> bool:
    return device.is_emulator and os.environ.get("TILEC_SANITIZE", "0") not in ("", "0")


def gpu_count() -> int:
    """How many real GPUs may be used."""
    try:
        return 0 if os.environ.get("TILEC_DEVICE") == "emulator" else libcuda.device_count()
    except DeviceError:
        return 0


@functools.cache
def _pycuda_failure() -> str:
    try:
        importlib.import_module("pycuda.driver")
    except ImportError as error:
        return str(error)
    return ""


def gpu(ordinal: int | None = None) -> Gpu:
    """The GPU with this ordinal, or the current one."""
    try:
        libcuda.device_count()
    except DeviceError as error:
        raise DeviceError(f"no GPU can be used: {error}\nhint: TILEC_DEVICE=emulator runs kernels on the CPU") from None
    driver = setting("TILEC_DRIVER", "pycuda", "libcuda") or ("libcuda" if _pycuda_failure() else "pycuda")
    if driver == "pycuda" and _pycuda_failure():
        raise DeviceError(f"TILEC_DRIVER is pycuda, but PyCUDA cannot be imported: {_pycuda_failure()}")
    key = pytorch.current_device() if ordinal is None else ordinal, driver
    with _gpus_lock:
        if key not in _gpus:
            _gpus[key] = Gpu(*key)
        return _gpus[key]


def emulator() -> Device:
    """The one thing that a built package takes from tilec, and only when asked to."""
    try:
        driver = importlib.import_module("tilec.emulator.driver")
    except ImportError as error:
        raise DeviceError(f"the emulator is part of tilec, which cannot be imported: {error}") from None
    device: Device = driver.emulator()
    return device


@functools.cache
def _notice(reason: str) -> None:
    print(f"tilec: {reason}, so kernels run on the emulator (TILEC_DEVICE=emulator hides this notice)", file=sys.stderr)


def get_device(alias: str | None = None) -> Device:
    """The device that the dialects call "cpu", "cuda" or "cuda:N". The default is "cuda"."""
    if alias == "cpu":
        return emulator()
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", alias or "cuda")):
        raise ValueError(f"{alias!r} is not a device; use 'cpu', 'cuda' or 'cuda:N'")
    ordinal = int(match[1]) if match[1] else None
    if device_setting() == "cuda" or gpu_count():
        return gpu(ordinal)
    if ordinal:
        raise DeviceError(f"there is no {alias}; the emulator answers to cuda:0 and cpu")
    if not device_setting():
        _notice("no GPU was found")
    return emulator()


def device_for_package(place: int | None) -> Device:
    """Production never falls back: without TILEC_DEVICE=emulator, a missing GPU is an error."""
    return emulator() if device_setting() == "emulator" else gpu(None if place == HOST else place)


def device_for_dialect(place: int | None) -> Device:
    if device_setting() or place not in (HOST, None):
        return device_for_package(place)
    if place == HOST and gpu_count():
        _notice("the arrays are in host memory")
        return emulator()
    return get_device()
