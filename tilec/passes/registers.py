"""An estimate of the registers that a thread needs."""

from __future__ import annotations

from collections.abc import Iterable

from tilec.ir import Buffer

WORKING_REGISTERS = 56  # beside its fragments: for addresses, counters and values on their way


def registers_holding(tiles: Iterable[Buffer]) -> int:
    """For each thread's slots of those tiles that are fragments."""
    return sum(tile.layout.slot_count * tile.dtype.size // 4 for tile in tiles if tile.layout is not None)
