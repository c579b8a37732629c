"""Small questions about the objects of a manifest, which docs/manifest.md describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from ..dtypes import is_float

Entry = Mapping[str, Any]
TilingMode = Literal["auto", "ordered", "written"]  # each allows less than the one before
TILING_MODES = get_args(TilingMode)


def directions_of(kernel: Entry) -> list[str]:
    return list(dict.fromkeys(variant["direction"] for variant in kernel["variants"]))


def gradient_name(name: str) -> str:
    """What a written backward kernel calls the gradient of the parameter `name`."""
    return f"{name}_grad"


def is_differentiable(param: Entry) -> bool:
    return param["kind"] == "array" and is_float(param["dtype"])


def rank_of(entry: Entry) -> int | None:
    """The length of the `dim=` that a form or a variant takes."""
    return None if entry["dim"] is None else len(entry["dim"])


def form_of_rank(name: str, rank: int | None, forms: Sequence[Entry]) -> Entry:
    by_rank = {rank_of(form): form for form in forms}
    if rank in by_rank:
        return by_rank[rank]
    if None in by_rank:
        raise TypeError(f"{name} sets its own grid, and takes no dim=")
    lengths = " or ".join(map(str, by_rank))
    if rank is None:
        raise TypeError(f"{name} needs dim=, of length {lengths}")
    raise ValueError(f"{name}: dim= has length {rank}, but must have length {lengths}")


def real_bytes(launch: Entry) -> int:
    """The shared memory that budgets and a device's limit apply to."""
    memory: dict[str, int] = launch["shared_memory"]
    return memory["dynamic_bytes"] + memory.get("static_bytes", 0)


def shared_bytes(variant: Entry) -> int:
    """The most shared memory that any of its launches needs."""
    return max(map(real_bytes, variant["launches"]), default=0)


def is_allowed(variant: Entry, tiling_mode: str) -> bool:
    return TILING_MODES.index(variant.get("tiling_mode", "written")) >= TILING_MODES.index(tiling_mode)
