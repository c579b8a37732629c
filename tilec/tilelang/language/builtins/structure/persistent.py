"""Loops in which a few workers share the tiles of a larger domain."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.frontend import current
from tilec.tilelang.language.builtins.maths import ceildiv, minimum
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
class BaseTileScheduler:
    """A worker's place among the tiles: `valid()`, and the variables `m_idx`, `n_idx` and `current_iter`.

    A subclass sets `_total_tiles`, and its `update_current_idx(tile)` stores to `_m_idx[0]` and `_n_idx[0]`.
    """

    _total_tiles: Any = 0

    def __init__(self, stateful: bool = True, name: str | None = None) -> None:
        if not stateful:
            return
        variables: list[Any] = [alloc_var("int32") for _ in range(4)]
        self._linear_idx, self._current_iter, self._m_idx, self._n_idx = variables
        self.linear_idx, self.current_iter, self.m_idx, self.n_idx = variables
        for variable, own_name in zip(variables, ("tile", "current_iter", "m_idx", "n_idx"), strict=True):
            variable.tensor.buffer.name = f"{name}_{own_name}" if name else own_name

    def update_current_idx(self, linear_idx: Any) -> None:
        raise TypeError("a subclass of T.BaseTileScheduler must define `update_current_idx`")

    def valid(self) -> Any:
        return self.linear_idx < self._total_tiles

    def init(self, linear_init: Any) -> None:
        self._move(linear_init, 0)

    def next_tile(self, step: Any) -> None:
        self._move(self.linear_idx + step, self.current_iter + 1)

    def _move(self, tile: Any, iteration: Any) -> None:
        self.linear_idx.store(tile)
        self.current_iter.store(iteration)
        with builder().when(self.valid().expr):
            self.update_current_idx(self.linear_idx)


@builtin(GROUP)
class PersistentTileScheduler(BaseTileScheduler):
    """`T.Persistent` as an object: `init(worker)`, `valid()`, `next_tile()`, and the variables `m_idx` and `n_idx`.

    With a `cluster_size`, a worker is a cluster, and `m_idx` counts that many tiles as one.
    """

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: Any = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(stateful, name)
        self._domain = (num_m_tiles if cluster_size == 1 else ceildiv(num_m_tiles, cluster_size), num_n_tiles)
        self._total_tiles, self._width, self._column_major = math.prod(self._domain), swizzle_size, column_major
        self.num_workers = get_num_sms() // cluster_size if num_workers is None else num_workers

    def coord(self, tile_id: Any) -> tuple[Any, ...]:
        order = slice(None, None, 1 if self._column_major else -1)
        return tuple(panel_order(tile_id, self._domain[order], self._width)[order])

    def next_tile(self, step: Any = None) -> None:
        super().next_tile(self.num_workers if step is None else step)

    def update_current_idx(self, linear_idx: Any) -> None:
        for variable, value in zip((self.m_idx, self.n_idx), self.coord(linear_idx), strict=True):
            variable.store(value)
