"""Room for the states that a tape saves, several to an allocation, as a GPU's driver takes long over each.

A slab goes when the last state in it does. Nothing is used twice, so no stream need wait for another.
"""

from __future__ import annotations

from tilec.runtime.device import Device, Memory

ALIGNMENT = 256
LARGEST_SLAB = 256 << 20  # bytes


class Slabs:
    """Each slab is as large as all the states so far, so that at most about half of the memory is spare."""

    def __init__(self) -> None:
        self._spare: dict[Device, Memory] = {}
        self._taken = 0

    def take(self, device: Device, size: int, stream: int | None) -> Memory:
        step = -(-max(size, 1) // ALIGNMENT) * ALIGNMENT
        if (spare := self._spare.get(device)) is None or spare.size < step:
            spare = device.allocate(max(1, min(self._taken, LARGEST_SLAB) // step) * step, stream)
        self._taken += step
        self._spare[device] = Memory(spare.address + step, spare.size - step, spare.owner)
        return Memory(spare.address, size, spare.owner)
