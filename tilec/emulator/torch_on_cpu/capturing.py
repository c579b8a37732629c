"""While the emulator captures a graph, torch's work on the "GPU" is recorded in it, as it is on a captured stream."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tilec.emulator.driver import emulator
from tilec.runtime.device import DeviceError

_NEEDS_VALUES = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
_INDEXES_BY_NUMBERS = torch.ops.aten.index.Tensor  # its shape depends on values only if an index is a mask


def recording() -> contextlib.AbstractContextManager[Any]:
    return _Recorder() if emulator().capture else contextlib.nullcontext()


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    """An operator that writes to its arguments waits for the replay. Any other runs now too, to make its results."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = kwargs or {}
        if func.namespace != "aten" or func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **keywords)
        if _needs_values(func, args):
            raise DeviceError(f"torch's {func} must wait for the device, which it cannot while a graph is captured")
        schema = func._schema
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | keywords
        if written := [given[each.name] for each in schema.arguments if each.alias_info and each.alias_info.is_write]:
            _record(lambda: func(*args, **keywords))
            return None if not schema.returns else written[0] if len(schema.returns) == 1 else tuple(written)
        results = func(*args, **keywords)

        def refill() -> None:
            for result, values in zip(tree_leaves(results), tree_leaves(func(*args, **keywords)), strict=True):
                if isinstance(result, torch.Tensor):
                    result.copy_(values)

        _record(refill)
        return results


def _needs_values(func: Any, args: Any) -> bool:
    if func is _INDEXES_BY_NUMBERS:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return any(tag in func.tags for tag in _NEEDS_VALUES)


def _record(work: Callable[[], object]) -> None:
    def step() -> None:
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
            work()

    emulator().submit(step, None)
