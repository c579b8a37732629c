"""Where kernels run on the emulator, torch must keep "cuda" tensors on the CPU. This waits for torch to be imported."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_COUNT_GPUS = "import sys; sys.path.insert(0, sys.argv[1]); from tilec.runtime import gpu_count; print(gpu_count())"
_GPUS_VARIABLE = "_TILEC_GPUS"  # so that a program's children need not ask again


def adjust() -> None:
    """From now on, whether or not torch has been imported."""
    if sys.modules.get("torch"):
        _adjust_if_emulated()
    elif _WATCHER not in sys.meta_path:
        sys.meta_path.insert(0, _WATCHER)


@contextlib.contextmanager
def adjusting() -> Iterator[None]:
    """Only if the body is the first to import torch."""
    sys.meta_path.insert(0, _WATCHER)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(_WATCHER)


def _adjust_if_emulated() -> None:
    device = os.environ.get("TILEC_DEVICE")
    if device == "emulator" or not (device or _has_gpu()):
        _keep_on_cpu()


@functools.cache
def _keep_on_cpu() -> None:
    from tilec.emulator import torch_on_cpu
    from tilec.targets.generations import generation_of

    torch_on_cpu.install(generation_of)


def _has_gpu() -> bool:
    """Another process asks the driver. Once this one had, it could neither fork nor set CUDA_VISIBLE_DEVICES."""
    import subprocess

    from tilec.runtime import DeviceError
    from tilec.runtime.cuda import libcuda

    try:
        libcuda.library()
    except DeviceError:
        return False
    if _GPUS_VARIABLE not in os.environ:
        command = [sys.executable, "-P", "-c", _COUNT_GPUS, str(Path(__file__).parents[2])]
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True)
        os.environ[_GPUS_VARIABLE] = answer.stdout.split()[-1]
    return os.environ[_GPUS_VARIABLE] != "0"


class _Watcher:
    """Lets the usual finders find torch, and adjusts it once it has been imported."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                _adjust_if_emulated()

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec


_WATCHER = _Watcher()
