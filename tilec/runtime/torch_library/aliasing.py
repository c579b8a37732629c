"""Arguments of an operator that share memory.

Autograd and torch.compile both give a kernel a copy of each argument that it writes. A write then no longer shows
through another argument that overlaps it, as it does in a plain call, and so such a call is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..manifest.overlap import Footprint, are_apart
from .signatures import Signature


def shares_storage(first: Any, second: Any) -> bool:
    return isinstance(first, torch.Tensor) and bool(torch._C._is_alias_of(first, second))


def refuse_overlap(signature: Signature, arguments: Sequence[Any], written: int, when: str) -> None:
    for position, other in enumerate(arguments):
        if position != written and shares_storage(other, arguments[written]) and _overlap(other, arguments[written]):
            first, second = signature.inputs[written]["name"], signature.inputs[position]["name"]
            raise ValueError(
                f"{signature.name}: `{first}` is written and overlaps `{second}`, which it cannot {when}"
                f"\nhint: pass a separate tensor for `{first}`"
            )


def _overlap(first: Any, second: Any) -> bool:
    """For views of one storage. Their sizes may be symbolic."""
    distance = second.storage_offset() * second.element_size() - first.storage_offset() * first.element_size()
    return not are_apart(_footprint(first), _footprint(second), distance)


def _footprint(tensor: Any) -> Footprint:
    strides = [stride * tensor.element_size() for stride in tensor.stride()]
    return Footprint(tuple(zip(tensor.shape, strides, strict=True)), tensor.element_size())
