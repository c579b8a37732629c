"""What each function of the header library does. Passes ask this table, and never look at a name."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum


class Convergence(IntEnum):
    """The threads that must reach a call together."""

    THREAD = 0
    WARP = 1
    BLOCK = 2
    CLUSTER = 3


@dataclass(frozen=True)
class Effects:
    """The defaults are the worst case, which is what a function that is not in the table gets."""

    convergence: Convergence = Convergence.BLOCK
    orders_memory: bool = True  # other threads may see this one's writes by it, or this one theirs
    ends_kernel: bool = False


_EXCHANGE = Effects(Convergence.WARP, orders_memory=False)
INTRINSICS = {
    "tc::trap": Effects(Convergence.THREAD, orders_memory=False, ends_kernel=True),
    "tc::thread_fence": Effects(Convergence.THREAD),
    "tc::hw::sync_warp": Effects(Convergence.WARP),
    "tc::hw::sync_cluster": Effects(Convergence.CLUSTER),
    **{f"tc::hw::{name}": _EXCHANGE for name in ("shuffle", "shuffle_up", "shuffle_down", "shuffle_xor", "ballot")},
}


def effects_of(function: str) -> Effects:
    return INTRINSICS.get(function, Effects())
