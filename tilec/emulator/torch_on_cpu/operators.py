"""The program's Python code that torch calls back, from within an operation: custom operators, and backward passes."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from tilec.emulator.torch_on_cpu.placement import Place, is_torch_itself, module_of, place_of, pretending, tensors_in

_FOR_ANY_DEVICE = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
# By operator and by dispatch key: the program's implementations, each with the library that keeps it registered.
_KERNELS: dict[str, dict[str, tuple[Callable[[], Any], Callable[..., Any]]]] = {}


def _pretending(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with pretending():
            return function(*args, **kwargs)

    return call


def _is_the_programs(frame: FrameType | None) -> bool:
    """Not tilec's, nor what torch registers while it is being imported."""
    while frame and is_torch_itself(module_of(frame)):
        frame = frame.f_back
    return frame is not None and not module_of(frame).startswith(("importlib", "tilec"))


def _registered(name: str) -> dict[str, Callable[..., Any]]:
    kernels = _KERNELS.get(name, {}).items()
    return {key: kernel for key, (library, kernel) in kernels if getattr(library(), "m", None) is not None}


def _by_place(name: str, *args: Any, **kwargs: Any) -> Any:
    """The kernel for "CPU", which is all that torch will ask for."""
    kernels, places = _registered(name), [*map(place_of, tensors_in((*args, *kwargs.values())))]
    own = "CUDA" if Place.GPU in places else "CPU"
    return next(kernels[key] for key in (own, *_FOR_ANY_DEVICE, "CUDA", "CPU") if key in kernels)(*args, **kwargs)


def install() -> None:
    implement = torch.library.Library.impl

    @functools.wraps(implement)
    def implement_on_host(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        is_kernel = key in ("CPU", "CUDA", *_FOR_ANY_DEVICE) and fn is not torch.library.fallthrough_kernel
        if not (is_kernel and library.ns != "aten" and _is_the_programs(sys._getframe(1))):
            return implement(library, op_name, fn, dispatch_key, **options)  # type: ignore[no-any-return]
        name = f"{library.ns}::{(op_name if isinstance(op_name, str) else op_name.name()).rpartition('::')[2]}"
        is_first = _registered(name).keys().isdisjoint(("CPU", "CUDA"))
        _KERNELS.setdefault(name, {})[key] = weakref.ref(library), _pretending(fn)
        if key in _FOR_ANY_DEVICE:
            implement(library, op_name, _pretending(fn), dispatch_key, **options)
        elif is_first:
            implement(library, op_name, functools.partial(_by_place, name), "CPU", **options)

    torch.library.Library.impl = implement_on_host
    torch.autograd._engine_run_backward = _pretending(torch.autograd._engine_run_backward)
