"""Everything that a kernel can call. Importing a module here enters its functions in `BUILTINS`."""

from tilec.warp.builtins import (  # noqa: F401
    maths,
    operators,
    random,
    rotations,
    threads,
    tile_algebra,
    tile_construction,
    tile_maps,
    tile_memory,
    tile_reductions,
    tile_stacks,
    tile_views,
    unsupported,
    vectors,
)
from tilec.warp.builtins.registry import BUILTINS, DIFFERENTIABLE

__all__ = ["BUILTINS", "DIFFERENTIABLE"]
