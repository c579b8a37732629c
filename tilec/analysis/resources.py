"""An estimate of the registers that a thread needs."""

from __future__ import annotations

from collections.abc import Iterable

from tilec import ir
from tilec.targets.target import REGISTER_UNIT, WARPGROUP, launch_registers

WORKING_REGISTERS = 56  # beside its fragments: for addresses, counters and values on their way
PRODUCER_REGISTERS, MOST_REGISTERS = 24, 240


def registers_holding(tiles: Iterable[ir.Buffer]) -> int:
    """For each thread's slots of those tiles that are fragments."""
    return sum(tile.layout.register_count * tile.dtype.size // 4 for tile in tiles if tile.layout is not None)


def consumer_registers(team: int, blocks: int = 1) -> int:
    """What each of a team's threads can have, once a producer's warpgroup has given up its own."""
    threads = team + WARPGROUP
    left = launch_registers(threads, blocks) * threads - PRODUCER_REGISTERS * WARPGROUP
    return min(MOST_REGISTERS, left // team // REGISTER_UNIT * REGISTER_UNIT)
