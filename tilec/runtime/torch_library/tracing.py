"""A plain launch inside torch.compile. Its kernel becomes an operator on the spot, which records no gradient either."""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .. import pytorch
from .operators import Registry
from .signatures import Signature, ascii_name

_NAMESPACE = ascii_name(__name__)
_registry = Registry(_NAMESPACE)
_REASON = (
    "torch.compile takes a compiled TileLang kernel or a built one, called on separate tensors and with no stream=. "
    "For any other, run `tilec build` and call it through the package's torch_ops."
)
_WITH_REASON = {"reason": _REASON} if "reason" in inspect.signature(torch.compiler.disable).parameters else {}


@functools.partial(torch.compiler.disable, **_WITH_REASON)
def needs_torch_ops(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    return function(*arguments, **keywords)


def launch(key: str, arguments: Sequence[Any], dim: Any, stream: Any) -> Any:
    name, roles = _operator(key, dim is not None)
    if stream is not None or not _fit(roles, arguments):
        _hide(key)
        return needs_torch_ops(_launch_now, (key, arguments, dim, stream), {})
    keywords = {} if dim is None else {"dim": dim if isinstance(dim, (tuple, list)) else [dim]}
    with torch.no_grad():
        return getattr(getattr(torch.ops, _NAMESPACE), name).default(*arguments, **keywords)


def _launch_now(key: str, *call: Any) -> Any:
    return pytorch.traceable_kernel(key).launch(*call)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _hide(key: str) -> None:
    """After a graph break the call is made in the ordinary way, and Dynamo would follow it into the runtime."""
    kernel = pytorch.traceable_kernel(key)
    if "launch" not in vars(kernel):
        kernel.launch = torch.compiler.disable(kernel.launch, **_WITH_REASON)


def _fit(roles: str, arguments: Sequence[Any]) -> bool:
    """An operator gets a copy of what it writes, so that must not be another argument too."""
    if len(roles) != len(arguments) or "v" in roles:
        return False
    for at, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor) == (roles[at] == "n"):
            return False
        if roles[at] == "w" and sum([other is argument for other in arguments if isinstance(other, torch.Tensor)]) > 1:
            return False
    return True


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _operator(key: str, takes_dim: bool) -> tuple[str, str]:
    """Its name, and a letter for each argument: an array that is read or written, a number, or a vector."""
    return _registered(key, takes_dim)


@functools.cache
def _registered(key: str, takes_dim: bool) -> tuple[str, str]:
    kernel = pytorch.traceable_kernel(key)
    variant: Any = {"dim": [] if takes_dim else None}  # all that a signature asks of one
    signature = Signature({"name": kernel.name, "params": kernel.params, "variants": [variant]})
    # torch.compile's caches on disk know an operator only by name, but hold its shapes.
    digest = hashlib.sha256(json.dumps(kernel.params).encode()).hexdigest()[:16]
    overload = _registry.add(f"{kernel.name}_{digest}", signature, kernel).overload
    roles = [
        "rw"[param["written"]] if param["kind"] == "array" else "nv"[bool(param["shape"])] for param in signature.inputs
    ]
    return overload.overloadpacket.__name__, "".join(roles)
