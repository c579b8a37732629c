"""Run-time values end with the block that binds them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilec.frontend import Unavailable, known
from tilec.tilelang.scalars import Scalar
from tilec.tilelang.tensors import Region, Tensor


def is_symbolic(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(is_symbolic, value))
    return isinstance(value, Tensor | Region) or (isinstance(value, Scalar) and known(value) is None)


def ended(name: str) -> Unavailable:
    hint = f"to carry a value out of a loop or branch, declare `{name} = T.alloc_var(dtype)` before it"
    return Unavailable(f"`{name}` was bound in a block that has ended", hint)


def end_bindings(names: dict[str, Any], before: Mapping[str, Any], but: type | tuple[type, ...] = ()) -> None:
    """At the end of a `with`: the run-time values that it has bound are gone, apart from those of the types `but`."""
    for name, held in names.items():
        if held is not before.get(name) and is_symbolic(held) and not isinstance(held, but):
            names[name] = ended(name)
