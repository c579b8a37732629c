"""Launches a call for which torch's dispatcher has nothing to do, since the way through it costs as much as the launch.

That is a call on plain tensors that need no gradient, while nothing casts, traces, transforms or profiles. Nearly all
of this shows in a tensor's dispatch keys, once the thread's own are applied, and torch's guard compares those quickly.
So one call is examined, and the guard recognises its like. A key that is not known here sends a call the long way.
Where shapes repeat as well, one guard serves both this test and the kernel's own.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad, profiler

from .. import pytorch
from ..calls.kernel import Kernel
from .signatures import Signature

MAX_GUARDS = 8
_IDLE_KEYS = ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "ADInplaceOrView", "BackendSelect")
_NUMBERS = frozenset([bool, int, float])
_TENSORS = frozenset([torch.Tensor, torch.nn.Parameter])


def with_bypass(signature: Signature, kernel: Kernel, dispatch: Callable[..., Any]) -> Callable[..., Any]:
    arrays = [position for position, param in enumerate(signature.inputs) if param["kind"] == "array"]
    scalars = [position for position, param in enumerate(signature.inputs) if param["kind"] == "scalar"]
    if not arrays:
        return dispatch
    count, takes_dim, repeat = len(signature.inputs), signature.takes_dim, kernel.repeat
    tensors_of, numbers_of = _picker(arrays), _picker(scalars)
    has_function_mode, count_modes = torch._C._is_torch_function_mode_enabled, torch._C._len_torch_dispatch_stack
    guards: list[tuple[Callable[..., bool], bool]] = []  # each with whether its tensors require a gradient

    def is_idle(arguments: Sequence[Any]) -> bool:
        if len(arguments) != count or not _NUMBERS.issuperset(map(type, numbers_of(arguments))):
            return False
        tensors = tensors_of(arguments)
        for are_alike, require_gradient in guards:
            if are_alike(*tensors):
                return not (require_gradient and torch.is_grad_enabled())
        if len(guards) < MAX_GUARDS and _are_plain(tensors):
            test = pytorch.likeness_test(tensors, of_any_size=True)
            guards.append((test, any(tensor.requires_grad for tensor in tensors)))
        return False

    @functools.wraps(dispatch)
    def call(*arguments: Any, **keywords: Any) -> Any:
        dim = keywords.get("dim") if keywords else None
        if (
            has_function_mode()
            or count_modes()
            or profiler._is_profiler_enabled
            or forward_ad._current_level >= 0
            or (len(keywords) != 1 or type(dim) not in (tuple, list) if takes_dim else keywords)
        ):
            return dispatch(*arguments, **keywords)
        if done := repeat(arguments, dim and tuple(dim)):
            return done[0]
        if not is_idle(arguments):
            return dispatch(*arguments, **keywords)
        result = kernel.launch(arguments, dim)
        kernel.remember(arguments)
        return result

    return call


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`itemgetter` gives a tuple only for several positions."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _are_plain(tensors: Sequence[Any]) -> bool:
    """The guard also fails if one tensor is passed twice."""
    if not _TENSORS.issuperset(map(type, tensors)) or len({*map(id, tensors)}) < len(tensors):
        return False
    return all(map(_has_idle_keys, tensors))


def _has_idle_keys(tensor: Any) -> bool:
    keys = torch._C._dispatch_keys(tensor) | torch._C._dispatch_tls_local_include_set()
    return bool((keys - torch._C._dispatch_tls_local_exclude_set()) | _idle_keys() == _idle_keys())


@functools.cache
def _idle_keys() -> Any:
    each = [torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in _IDLE_KEYS]
    return functools.reduce(operator.or_, each)
