"""A tile inside a kernel: a view for each part of its element type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.frontend import current
from tilec.warp.language.values import indexing
from tilec.warp.language.values.annotations import MAX_RANK, TileType
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import Scalar, describe, known_integer, type_of
from tilec.warp.language.values.trace import Storage, trace


@dataclass(eq=False)
class Tile:
    dtype: ElementType
    shape: tuple[int, ...]
    views: tuple[ir.View, ...]
    storage: Storage
    is_view: bool = False
    is_named: bool = False  # so a second name for it must get a copy

    @staticmethod
    def new(dtype: ElementType, shape: Sequence[int], storage: Any = "register", *, promoted: bool = False) -> Tile:
        """`storage` is the user's choice. A `promoted` tile only counts as shared: the back end places it."""
        if not isinstance(storage, str) or storage not in ("register", "shared"):
            raise ValueError(f'storage must be "register" or "shared", not {storage!r}')
        scope, build = ir.Scope.SHARED if storage == "shared" else ir.Scope.FRAGMENT, trace().build
        views = [build.alloc("", part.dtype, (*shape, *part.shape), scope).whole() for part in dtype._parts_]
        claim = Storage(math.prod(shape) * dtype._layout_.itemsize, promoted or storage == "shared")
        trace().frame.tiles.append(claim)
        return Tile(dtype, tuple(shape), tuple(views), claim)

    @staticmethod
    def computed(shape: Sequence[int], element_at: Callable[..., Any], storage: Any = "register") -> Tile:
        """The tile whose element (i, j, ...) is `element_at(i, j, ...)`, of whatever type that has."""
        outside = trace().build.blocks[-1]
        with trace().each_element(shape) as at:
            value = element_at(*at)
            with current().emitting_into(outside):
                result = Tile.new(type_of(value), shape, storage)
            result.place(at).write(value)
        return result

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> TileType:
        return TileType(self.dtype, self.shape)

    @property
    def description(self) -> str:
        return str(self.type)

    @property
    def has_scalars(self) -> bool:
        return issubclass(self.dtype, Scalar)

    def scalars(self, user: str) -> ir.View:
        """The only view of a tile of scalars, for a builtin that takes nothing else."""
        if not self.has_scalars:
            raise TypeError(f"{user}() needs a tile of scalars, not of {self.dtype.__name__}")
        return self.views[0]

    @property
    def scalar_dtype(self) -> ir.DType:
        return self.views[0].dtype

    def name(self, name: str) -> Tile:
        self.is_named = True
        for part, view in zip(self.dtype._parts_, self.views, strict=True):
            view.buffer.name = view.buffer.name or name + part.path
        return self

    def promote(self) -> Tile:
        self.storage.promoted = True
        return self

    def place(self, at: Sequence[ir.Operand]) -> Place:
        return Place(self.dtype, tuple(view[tuple(at)] for view in self.views))

    def read(self, *at: ir.Operand) -> Any:
        return self.place(at).read()

    def select(self, key: Any, *, wrap: bool = True) -> Tile | Place:
        shape, locate = indexing.select(self.shape, key, wrap=wrap)
        return self.view(shape, locate) if shape else self.promote().place(locate())

    def view(self, shape: Sequence[int], locate: Callable[..., Sequence[ir.Operand]]) -> Tile:
        """The view whose element (i, j, ...) is this tile's at `locate(i, j, ...)`."""
        rank = len(shape)

        def in_part(*at: ir.Expr) -> list[ir.Operand]:
            return [*locate(*at[:rank]), *at[rank:]]

        parts = zip(self.views, self.dtype._parts_, strict=True)
        views = tuple(view.remap((*shape, *part.shape), in_part) for view, part in parts)
        self.promote().storage.viewed = True
        return Tile(self.dtype, tuple(shape), views, self.storage, is_view=True)

    def reshaped(self, shape: Sequence[int]) -> Tile:
        positions = ir.Buffer("", ir.i32, self.shape, ir.Scope.LOCAL).whole().reshape(shape)
        return self.view(shape, lambda *at: positions[at].indices)

    @property
    def strides(self) -> list[int]:
        """In elements, and only of the axes that have more than one."""
        view = self.views[0]
        address = ir.flatten(view.indices, view.buffer.shape)
        origin = {var: ir.const(0, var.dtype) for var in ir.find(address, ir.Var)}

        def address_at(axis: int, index: int) -> int:
            return int(ir.constant_of(ir.substitute(address, origin | {ir.AXES[axis]: ir.const(index)})))

        steps = [address_at(axis, 1) - address_at(axis, 0) for axis, extent in enumerate(self.shape) if extent > 1]
        return [step // self.dtype._parts_[0].size for step in steps]

    def shares_memory_with(self, other: Tile) -> bool:
        return self.views[0].buffer is other.views[0].buffer

    def copy(self, *, counted: bool = True) -> Tile:
        result = Tile.new(self.dtype, self.shape)
        if counted:
            result.storage.original = self.storage
        result.assign(self)
        return result

    def apart_from(self, target: Tile) -> Tile:
        """These values, in memory that writing to `target` leaves alone."""
        return self.copy(counted=False) if self.shares_memory_with(target) else self

    def assign(self, source: Tile) -> None:
        if source.views != self.views:
            for origin, destination in zip(source.apart_from(self).views, self.views, strict=True):
                trace().build.copy(origin, destination)


def as_tile(value: Any, user: str) -> Tile:
    if not isinstance(value, Tile):
        raise TypeError(f"{user}() needs a tile, not {describe(value)}")
    return value


def tile_shape(shape: Any) -> tuple[int, ...]:
    extents = tuple(int(known_integer(extent, "the shape of a tile")) for extent in indexing.as_tuple(shape))
    if not 1 <= len(extents) <= MAX_RANK:
        raise ValueError(f"a tile must have between one and four dimensions, got {len(extents)}")
    if min(extents) < 1:
        raise ValueError(f"a tile cannot have the shape {extents}: every extent must be positive")
    return extents


def tile_axis(tile: Tile, axis: Any) -> int:
    number, rank = known_integer(axis, "an axis"), len(tile.shape)
    if not -rank <= number < rank:
        raise ValueError(f"axis {number} is out of bounds for tile with {rank} dimensions")
    return number % rank


def offsets(offset: Any, rank: int) -> list[ir.Expr]:
    entries = (0,) * rank if offset is None else indexing.as_tuple(offset)
    if len(entries) != rank:
        raise ValueError(f"the offset has {len(entries)} coordinate(s), but the tile has {rank} dimension(s)")
    return [ir.memory.as_index(indexing.integer(entry, "offsets")) for entry in entries]
