"""Where the program believes each tensor to be. That is noted on its storage, and results inherit it from operands."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from enum import IntEnum
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from tilec.emulator.torch_on_cpu.capturing import recording

GPU_DEVICE, HOST_DEVICE = torch.device("cuda", 0), torch.device("cpu")
_GPU_BY_DEFAULT = torch.device("cpu")  # this very object stands for a default device of "cuda"
_PRODUCTS = frozenset({"addmm", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm", "__matmul__"})
_NARROW_FLOATS = (torch.float16, torch.bfloat16)


class Place(IntEnum):
    """A result takes the highest of its operands'."""

    HOST = 0
    UNKNOWN = 1  # such as memory that NumPy or Warp has lent. It passes for the host's and for the GPU's.
    GPU = 2


# The answers for each place, in that order.
_ANSWERS = {
    torch.Tensor.device.__get__: (HOST_DEVICE, HOST_DEVICE, GPU_DEVICE),
    torch.Tensor.is_cuda.__get__: (False, True, True),
    torch.Tensor.is_cpu.__get__: (True, True, False),
    torch.Tensor.get_device: (-1, -1, 0),
}


def is_gpu(device: object) -> bool:
    is_named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return is_named or type(device) is int or device is _GPU_BY_DEFAULT


def on_host(device: Any) -> Any:
    return HOST_DEVICE if is_gpu(device) else device


def module_of(frame: FrameType | None) -> str:
    """That of the code which called torch, past any modes. tilec's includes a built package's copy of the runtime."""
    while frame and frame.f_code.co_name in ("__torch_function__", "handle_torch_function"):
        frame = frame.f_back
    if frame is None:
        return ""
    name = str(frame.f_globals.get("__name__"))
    is_ours = name.startswith("tilec.") or "._runtime." in name or frame.f_code.co_filename == "<shortcut>"
    return "tilec" if is_ours else name


def is_torch_itself(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def _storage(tensor: Any) -> Any:
    """None for what has no plain memory, such as a sparse tensor, or the stand-ins of torch.compile and torch.func."""
    with contextlib.suppress(RuntimeError), torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.is_cpu and not hasattr(tensor, "fake_mode") else None
    return None


def place_of(tensor: Any) -> Place:
    """Of torch's own memory, only what the autograd engine has made is not noted."""
    if (storage := _storage(tensor)) is None:
        return Place.UNKNOWN
    return _note(storage, Place.GPU if storage.resizable() else Place.UNKNOWN)


def put_on_gpu(tensor: Any) -> None:
    """For memory that another library has lent, and knows to be the GPU's."""
    _storage(tensor)._tilec_place = Place.GPU


def _note(storage: Any, place: Place) -> Place:
    noted: Place = vars(storage).setdefault("_tilec_place", place)
    return noted


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float) and len(value) > 64):
        for item in value:
            yield from tensors_in(item)


class _KeepOnHost(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = dict(kwargs or {})
        if func is torch.device or func is torch._C._nn._parse_to:
            return func(*args, **keywords)
        if torch.compiler.is_compiling():
            func, args, keywords, _ = _redirected(func, args, keywords)
            return func(*args, **keywords)
        caller = module_of(sys._getframe(1))
        if getattr(func, "__name__", "") in ("__get__", "get_device") and (answers := _ANSWERS.get(func)):
            is_told = caller != "tilec" and not is_torch_itself(caller) and _storage(args[0]) is not None
            return answers[place_of(args[0])] if is_told else func(*args, **keywords)
        if func is torch.Tensor.pin_memory:
            return args[0]

        operands = [*map(place_of, tensors_in((*args, *keywords.values())))]
        func, args, keywords, device = _redirected(func, args, keywords)
        is_move = func is torch.Tensor.to
        if device is not None:
            place = _place_for(device, caller, is_move)
        elif is_move:
            place = operands[-1]  # `x.to(y)` goes where `y` is
        else:
            place = max(operands) if operands else Place.GPU if is_gpu(default_device()) else Place.HOST
        is_product = getattr(func, "__name__", "") in _PRODUCTS and "out" not in keywords
        with recording() if caller != "tilec" and Place.GPU in (place, *operands) else contextlib.nullcontext():
            result = _product(func, args, keywords) if is_product else func(*args, **keywords)
            if is_move or func is torch.as_tensor or func is torch.asarray:
                result = _transferred(result, args[0] if args else None, place, is_move)
        for storage in map(_storage, tensors_in(result)):
            if storage is not None:
                _note(storage, place)
        return result


def _transferred(result: Any, source: Any, place: Place, is_move: bool) -> Any:
    """As after a real transfer, writing to one of the two leaves the other alone."""
    target, origin = _storage(result), _storage(source) if isinstance(source, torch.Tensor) else None
    is_shared = target is not None and (target is origin or not target.resizable())
    if is_shared and place not in (Place.UNKNOWN, place_of(result)) and (is_move or place is Place.GPU):
        return result.clone()
    return result


def _redirected(func: Any, args: Any, keywords: dict[str, Any]) -> tuple[Any, Any, dict[str, Any], Any]:
    """The same call for the host, and the device that it named."""
    if func is torch.Tensor.cuda or func is torch.Tensor.cpu:
        device = GPU_DEVICE if func is torch.Tensor.cuda else HOST_DEVICE
        return torch.Tensor.to, (args[0], "cpu"), {}, device
    keywords.pop("pin_memory", None)
    if func is torch.Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        return func, (args[0], on_host(args[1]), *args[2:]), keywords, args[1]
    if (device := keywords.get("device")) is not None:
        keywords["device"] = on_host(device)
    return func, args, keywords, device


def _place_for(device: Any, caller: str, is_move: bool) -> Place:
    """torch and tilec hear that every tensor is on the CPU, so it means little when they ask for that."""
    if is_gpu(device):
        return Place.GPU
    if caller == "tilec":
        return Place.UNKNOWN if is_move else Place.GPU  # a kernel's outputs
    is_the_users = not is_torch_itself(caller) or caller == "torch.nn.modules.module"
    return Place.HOST if is_the_users else Place.UNKNOWN


def _product(func: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """A GPU sums 16-bit products in float32. Most CPUs are also far faster that way."""
    dtypes = {value.dtype for value in (*args, *keywords.values()) if isinstance(value, torch.Tensor)}
    if len(dtypes) != 1 or (dtype := dtypes.pop()) not in _NARROW_FLOATS:
        return func(*args, **keywords)

    def widen(value: Any) -> Any:
        return value.float() if isinstance(value, torch.Tensor) else value

    return func(*map(widen, args), **{key: widen(value) for key, value in keywords.items()}).to(dtype)


def default_device() -> Any:
    """As the program has set it."""
    asked = [mode.device for mode in _get_current_function_mode_stack() if isinstance(mode, DeviceContext)]
    return (GPU_DEVICE if is_gpu(asked[-1]) else asked[-1]) if asked else HOST_DEVICE


def pretending() -> contextlib.AbstractContextManager[Any]:
    """torch leaves a mode while it does the call that the mode has passed on. This enters it again."""
    is_active = any(isinstance(mode, _KeepOnHost) for mode in _get_current_function_mode_stack())
    return contextlib.nullcontext() if is_active else _KeepOnHost()


def _enter_mode(*profiler_arguments: object) -> None:
    """torch keeps its modes by thread. A new thread calls this once, as its profiler."""
    if profiler_arguments:
        sys.setprofile(None)
    _KeepOnHost().__enter__()


def _restore(storage: Any, location: str) -> Any:
    """For `torch.load`. What was saved under the emulator says "cpu", wherever it was believed to be."""
    if location != "cpu" and not is_gpu(location):
        return None
    storage._tilec_place = Place.GPU if is_gpu(location) else Place.UNKNOWN
    return storage


def install() -> None:
    # This one class serves both `set_default_device` and `with torch.device(...)`.
    start_context = DeviceContext.__init__

    def start_on_host(self: Any, device: Any) -> None:
        start_context(self, on_host(device))
        self.device = _GPU_BY_DEFAULT if is_gpu(device) else self.device

    DeviceContext.__init__ = start_on_host
    torch.serialization.register_package(0, lambda storage: None, _restore)
    _enter_mode()
    threading.setprofile(_enter_mode)
