"""Loops in which a few workers share the tiles of a larger domain."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.frontend import current
from tilec.tilelang.language.builtins.maths import minimum
from tilec.tilelang.language.builtins.structure.loops import GROUP, RunTimeLoop, Serial, one_or_many
from tilec.tilelang.language.builtins.tiles.storage import alloc_var
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.scalars import as_constant, as_extent, as_index, wrap
from tilec.tilelang.language.values.trace import Annotations, builder
from tilec.tilelang.utils.device import get_num_sms


def panel_order(tile: Any, domain: Sequence[Any], width: Any) -> list[Any]:
    """The coordinates of the n-th tile, when the last axis is cut into panels. For a 2x3 domain and a width of 2:

    0 1 4
    2 3 5
    """
    *leading, last = domain
    panel_size = math.prod(leading) * width
    first, within = tile // panel_size * width, tile % panel_size
    is_even = isinstance(last, int) and isinstance(width, int) and last % width == 0
    columns = width if is_even else current().dialect.settle(minimum(width, last - first), "panel_width")
    rows = ir.unflatten(as_index(within // columns), [as_extent(extent) for extent in leading])
    return [*map(wrap, rows), first + within % columns]


@builtin(GROUP)
class Persistent(RunTimeLoop):
    """Worker `index` of `wave_size` takes every `wave_size`-th tile of the domain, walking the last axis in panels."""

    def __init__(
        self,
        domain: Sequence[Any],
        wave_size: Any,
        index: Any,
        group_size: Any = 8,
        num_stages: int = 0,
        *,
        annotations: Annotations = None,
    ) -> None:
        self.domain, self.group_size = list(domain), group_size
        hints = {"num_stages": as_constant(num_stages, "`num_stages`")} if num_stages else {}
        self.tiles = Serial(index, math.prod(self.domain), wave_size, annotations, **hints)

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        with self.tiles.open(["tile"]) as tile:
            yield one_or_many(panel_order(tile, self.domain, self.group_size))


@builtin(GROUP)
class PersistentTileScheduler:
    """`T.Persistent` as an object: `init(worker)`, `valid()`, `next_tile()`, and the variables `m_idx` and `n_idx`."""

    def __init__(
        self, m: Any, n: Any, num_workers: Any = None, swizzle_size: Any = 1, column_major: bool = True, name: str = ""
    ) -> None:
        self._domain, self._width, self._column_major = (m, n), swizzle_size, column_major
        self._workers = get_num_sms() if num_workers is None else num_workers
        self._tile, self.current_iter, self.m_idx, self.n_idx = variables = [alloc_var("int32") for _ in range(4)]
        for variable, own_name in zip(variables, ("tile", "current_iter", "m_idx", "n_idx"), strict=True):
            variable.tensor.buffer.name = f"{name}_{own_name}" if name else own_name

    def coord(self, tile_id: Any) -> tuple[Any, ...]:
        order = slice(None, None, 1 if self._column_major else -1)
        return tuple(panel_order(tile_id, self._domain[order], self._width)[order])

    def valid(self) -> Any:
        return self._tile < math.prod(self._domain)

    def init(self, worker: Any) -> None:
        self._move(worker, 0)

    def next_tile(self) -> None:
        self._move(self._tile + self._workers, self.current_iter + 1)

    def _move(self, tile: Any, iteration: Any) -> None:
        self._tile.store(tile)
        self.current_iter.store(iteration)
        with builder().when(self.valid().expr):
            for variable, value in zip((self.m_idx, self.n_idx), self.coord(self._tile), strict=True):
                variable.store(value)
