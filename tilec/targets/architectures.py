"""What one multiprocessor of each GPU architecture holds. The figures are those of CUDA's `cuda::arch_traits`."""

from __future__ import annotations

from typing import NamedTuple

WARP = 32
REGISTER_FILE, REGISTER_UNIT = 65536, 8
SHARED_RESERVED = 1 << 10  # by the driver, for each block


class Multiprocessor(NamedTuple):
    shared_bytes: int
    threads: int
    blocks: int

    @property
    def shared_per_block(self) -> int:
        return self.shared_bytes - SHARED_RESERVED


_MULTIPROCESSORS = {
    "sm_80": Multiprocessor(164 << 10, 2048, 32),
    "sm_86": Multiprocessor(100 << 10, 1536, 16),
    "sm_87": Multiprocessor(164 << 10, 1536, 16),
    "sm_88": Multiprocessor(100 << 10, 1536, 16),
    "sm_89": Multiprocessor(100 << 10, 1536, 24),
    "sm_90": Multiprocessor(228 << 10, 2048, 32),
    "sm_100": Multiprocessor(228 << 10, 2048, 32),
    "sm_101": Multiprocessor(228 << 10, 1536, 24),  # CUDA 12's name for sm_110
    "sm_103": Multiprocessor(228 << 10, 2048, 32),
    "sm_107": Multiprocessor(228 << 10, 1024, 16),
    "sm_110": Multiprocessor(228 << 10, 1536, 24),
    "sm_120": Multiprocessor(100 << 10, 1536, 24),
    "sm_121": Multiprocessor(100 << 10, 1536, 24),
}
_LEAST = Multiprocessor(*map(min, zip(*_MULTIPROCESSORS.values(), strict=True)))


def multiprocessor(arch: str) -> Multiprocessor:
    """An architecture that is newer than the table is taken to have the least of each resource."""
    return _MULTIPROCESSORS.get(arch.rstrip("af"), _LEAST)


def with_all_features(arch: str) -> str:
    """Hopper is commonly called sm_90, but only code for sm_90a may use wgmma."""
    return "sm_90a" if arch == "sm_90" else arch
