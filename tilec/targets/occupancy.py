"""How many blocks run at once on one multiprocessor: the least that any of its resources allows.

On sm_90, a block of 256 threads with 64 registers each and 40 KiB of shared memory gives

    threads         2048 // 256 = 8
    registers       65536 // (256 * 64) = 4        the limit
    shared memory   228 KiB // 41 KiB = 5          the driver adds 1 KiB to each block
"""

from __future__ import annotations

from typing import NamedTuple

from tilec.targets.architectures import REGISTER_FILE, REGISTER_UNIT, SHARED_RESERVED, WARP, multiprocessor

PARTITIONS = 4  # of the register file; each warp lives in one
SHARED_UNIT = 128  # an allocation is rounded up to this


class Occupancy(NamedTuple):
    blocks_per_sm: int
    limited_by: list[str]
    allowed_by: dict[str, int]  # each resource


def occupancy(arch: str, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    all_shared, most_threads, most_blocks = multiprocessor(arch)
    warps = _rounded(threads, WARP) // WARP
    warps_in_partition = REGISTER_FILE // PARTITIONS // (WARP * _rounded(max(registers, 1), REGISTER_UNIT))
    allowed = {
        "shared memory": all_shared // _rounded(shared_bytes + SHARED_RESERVED, SHARED_UNIT),
        "registers": PARTITIONS * warps_in_partition // warps,
        "threads": most_threads // WARP // warps,
        "block slots": most_blocks,
    }
    blocks = min(allowed.values())
    limits = [resource for resource, count in allowed.items() if count == blocks]
    return Occupancy(blocks, limits, allowed)


def _rounded(value: int, unit: int) -> int:
    return -(-value // unit) * unit
