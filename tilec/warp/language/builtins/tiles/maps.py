"""Work on tiles element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.frontend import current
from tilec.warp.language.builtins.operators import map_elements, update_tile
from tilec.warp.language.builtins.registry import tile_builtin
from tilec.warp.language.values.scalars import SCALAR_TYPES, describe, is_scalar, reusable, scalar_dtype
from tilec.warp.language.values.tiles import Tile, as_tile
from tilec.warp.language.values.trace import trace

GROUP = "Element by element"


def as_function(op: Any, user: str) -> Callable[..., Any]:
    if not callable(op):
        raise TypeError(f"{user}() needs a builtin or a @wp.func first, not {describe(op)}")
    return lambda *operands: current().dialect.call(op, list(operands), {})


@tile_builtin(GROUP)
def tile_map(op: Any, a: Any, *args: Any, b: Any = None) -> Tile:
    """Apply a builtin or a `@wp.func` to matching elements of tiles. An operand that is no tile goes to every call."""
    operands = (as_tile(a, "tile_map"), *args, *([] if b is None else [b]))
    return map_elements(as_function(op, "tile_map"), operands)


@tile_builtin(GROUP)
def tile_astype(t: Any, dtype: Any) -> Tile:
    """Cast each element. A float becomes an integer by rounding toward zero."""
    source = as_tile(t, "tile_astype").scalars("tile_astype")
    result = Tile.new(SCALAR_TYPES[scalar_dtype(dtype)], t.shape)
    trace().build.copy(source, result.views[0])
    return result


@tile_builtin(GROUP)
def tile_axpy(alpha: Any, src: Any, dest: Any) -> None:
    """`dest += alpha * src`, in place."""
    if not is_scalar(alpha):
        raise TypeError(f"tile_axpy() needs a scalar alpha, not {describe(alpha)}")
    update_tile("add", as_tile(dest, "tile_axpy"), src, reusable(alpha))
