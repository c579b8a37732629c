"""Programmatic dependent launch: a kernel starts while the one before it on its stream is still running."""

from __future__ import annotations

from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.trace import builder, launch

GROUP = "Launches"


@builtin(GROUP)
def pdl_sync() -> None:
    """Wait until earlier kernels have ended. On Hopper, a kernel that has this may start before they have."""
    launch("T.pdl_sync")
    builder().intrinsic("tc::hw::wait_for_earlier_grids")


@builtin(GROUP)
def pdl_trigger() -> None:
    """Let the next kernel start, once every block has got here, if that kernel waits for this one itself."""
    launch("T.pdl_trigger")
    builder().intrinsic("tc::hw::admit_later_grids")
