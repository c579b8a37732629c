"""What a kernel is being compiled for."""

from __future__ import annotations

from dataclasses import dataclass

from tilec.targets.architectures import REGISTER_FILE, REGISTER_UNIT, SHARED_RESERVED, multiprocessor
from tilec.targets.architectures import WARP as WARP
from tilec.targets.generations import Generation, generation_of

WARPGROUP, MAX_THREADS = 128, 1024
THREAD_REGISTERS = 255  # the most that one thread can name
CACHE_LINE, SECTOR = 128, 32  # bytes
NARROWEST_SWIZZLE, WIDEST_SWIZZLE = 32, 128  # bytes


def launch_registers(threads: int, blocks: int) -> int:
    """The most that each thread can start with, if `blocks` are to fit on a multiprocessor."""
    return REGISTER_FILE // blocks // threads // REGISTER_UNIT * REGISTER_UNIT


@dataclass(frozen=True)
class Target:
    arch: str
    budget: int | None = None  # of shared memory, where less than the architecture's

    @property
    def generation(self) -> Generation:
        return generation_of(self.arch)

    @property
    def shared_capacity(self) -> int:
        return multiprocessor(self.arch).shared_per_block

    def shared_share(self, blocks: int) -> int:
        """The most that each of so many blocks can have, on one multiprocessor."""
        return multiprocessor(self.arch).shared_bytes // blocks - SHARED_RESERVED

    @property
    def shared_limit(self) -> int:
        return self.shared_capacity if self.budget is None else min(self.budget, self.shared_capacity)
