"""Helpers for test files. The emulator counts as a CUDA device, so `requires_cuda` lets emulated runs through."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import operator
import random
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tilec.runtime import get_device
from tilec.tilelang.utils.tensor import torch_assert_close as torch_assert_close


class _Requirement:
    def __init__(self, is_met: bool, reason: str) -> None:
        self.is_met, self.reason = is_met, reason

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        return [importlib.import_module("pytest").mark.skipif(not self.is_met, reason=self.reason)]

    def __call__(self, test: Any = None, *, support_required: str = "compile-and-run") -> Any:
        return self if test is None else self.marks()[0](test)


requires_cuda = requires_cuda_or_cdna = requires_gpu = _Requirement(True, "needs CUDA")
requires_rocm = requires_cdna = requires_rdna = requires_gfx950 = _Requirement(False, "needs an AMD GPU")
requires_metal = _Requirement(False, "needs Metal")
requires_llvm = _Requirement(False, "needs TileLang's LLVM back end")
requires_ascend = _Requirement(False, "needs an Ascend NPU")
requires_cutedsl = _Requirement(False, "needs TileLang's CuTe DSL back end")
_TIMINGS: list[tuple[str, float]] = []


def default_target_is_cutedsl() -> bool:
    return False


ascend_backend_compiled = default_target_is_cutedsl


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> _Requirement:
    if mode not in ("ge", "gt", "le", "lt", "eq"):
        raise ValueError(f"`mode` must be 'ge', 'gt', 'le', 'lt' or 'eq', not {mode!r}")
    is_met = getattr(operator, mode)(get_device().capability, (major_version, minor_version))
    return _Requirement(is_met, f"needs a compute capability {mode} {major_version}.{minor_version}")


requires_cuda_compute_version_ge = functools.partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = functools.partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_le = functools.partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = functools.partial(requires_cuda_compute_version, mode="lt")
requires_cuda_compute_version_eq = functools.partial(requires_cuda_compute_version, mode="eq")


def requires_package(*names: str) -> _Requirement:
    return _Requirement(all(map(importlib.util.find_spec, names)), f"needs {', '.join(names)}")


def set_random_seed(seed: int = 42) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def without_kernel_cache() -> AbstractContextManager[None]:
    """Has no effect: tilec's cache is keyed on the code that it compiles, so a hit can't be told from a miss."""
    return nullcontext()


def main() -> None:
    """Run pytest on the calling file."""
    sys.exit(importlib.import_module("pytest").main([inspect.stack()[1].filename, *sys.argv[1:]]))


def process_func(func: Callable[..., float], name: str | None = None, /, **kwargs: Any) -> None:
    """Call a function that returns a latency, and keep that for `regression`."""
    _TIMINGS.append((name or func.__module__, float(func(**kwargs))))


def regression(prefixes: Sequence[str] = ("regression_",), verbose: bool = True) -> None:
    """Run the calling file's functions whose names start so, and print a table of the latencies that they kept."""
    _TIMINGS.clear()
    for name, function in sorted(inspect.stack()[1].frame.f_globals.items()):
        if name.startswith(tuple(prefixes)) and callable(function):
            function()
    print("| Name | Latency |", "|---|---|", *(f"| {name} | {latency:g} |" for name, latency in _TIMINGS), sep="\n")
