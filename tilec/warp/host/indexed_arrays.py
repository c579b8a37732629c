"""`wp.indexedarray`: an array seen through a table of indices along some of its axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic

import numpy as np

from tilec.warp.host.arrays import Arithmetic, Dtype, Rank, array, elementwise
from tilec.warp.host.creation import full, zeros
from tilec.warp.host.devices import get_device
from tilec.warp.language.syntax.static import constant
from tilec.warp.language.values.annotations import MAX_RANK, ArrayType
from tilec.warp.language.values.scalars import int32


class indexedarray(Arithmetic, Generic[Dtype, Rank]):
    """`data`, with a dense 1-D int32 array or None for each leading axis. With no `data` this is a type."""

    _rank: ClassVar[int] = 1
    is_contiguous = False

    def __new__(cls, data: Any = None, indices: Any = None, dtype: Any = Any, ndim: int | None = None) -> Any:
        return cls.__class_getitem__((dtype, ndim or cls._rank)) if data is None else super().__new__(cls)

    def __class_getitem__(cls, arguments: Any) -> ArrayType:
        plain = array.__class_getitem__(arguments if isinstance(arguments, tuple) else (arguments, cls._rank))
        return replace(plain, is_indexed=True)

    def __init__(self, data: Any = None, indices: Any = None, dtype: Any = Any, ndim: int | None = None) -> None:
        if not isinstance(data, array):
            raise TypeError(f"the data of an indexed array must be a wp.array, not {type(data).__name__}")
        tables = list(indices) if isinstance(indices, list | tuple) else [indices]
        if len(tables) > data.ndim:
            raise ValueError(f"{len(tables)} tables of indices are too many for the shape {data.shape}")
        for table in (table for table in tables if table is not None):
            is_usable = isinstance(table, array) and table.type == ArrayType(int32, 1) and table.is_contiguous
            if not is_usable or table.device != data.device:
                raise ValueError(f"indices must be dense 1-D arrays of int32 on {data.device}, not {table!r}")
        self.data, self.indices = data, [*tables, *[None] * (data.ndim - len(tables))]
        self.dtype, self.ndim, self.device = data.dtype, data.ndim, data.device
        axes = zip(data.shape, self.indices, strict=True)
        self.shape = tuple(extent if table is None else len(table) for extent, table in axes)
        self.type = replace(data.type, is_indexed=True)
        if not self.__class_getitem__((dtype, ndim or data.ndim)).admits(self.type):
            raise ValueError(f"`dtype` and `ndim` must be those of the data, which is {data.type}")

    def numpy(self) -> Any:
        """A copy of the chosen elements."""
        values = self.data.numpy()
        for axis, table in enumerate(self.indices):
            values = values.copy() if table is None else np.take(values, table.numpy(), axis)
        return values

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def requires_grad(self) -> bool:
        return self.data.requires_grad

    def contiguous(self) -> array:
        """A dense copy of the chosen elements."""
        dense: array = elementwise(constant, self)
        return dense

    def to(self, device: Any) -> Any:
        return self if self.device == get_device(device) else self.contiguous().to(device)

    def list(self) -> Any:
        return self.contiguous().list()

    def assign(self, src: Any) -> None:
        source = src if isinstance(src, array | indexedarray) else array(src, self.dtype, self.shape)
        elementwise(constant, source.to(self.device), out=self)

    def fill_(self, value: Any) -> None:
        self.assign(full(1, value, self.dtype, self.device)._alias(self.shape, (0,) * self.ndim))

    def zero_(self) -> None:
        self.assign(zeros(1, self.dtype, self.device)._alias(self.shape, (0,) * self.ndim))

    def __str__(self) -> str:
        return str(self.numpy())

    def as_arguments(self) -> Sequence[Any]:
        """The data and the tables, as a kernel takes them. There an empty table means none, so it empties its axis."""
        data = self.data[tuple(slice(extent and None) for extent in self.shape)] if 0 in self.shape else self.data
        return [data, *self.indices[: self.ndim]]

    def __len__(self) -> int:
        return self.shape[0]


indexedarray1d, indexedarray2d, indexedarray3d, indexedarray4d = (
    type(f"indexedarray{rank}d", (indexedarray,), {"_rank": rank}) for rank in range(1, MAX_RANK + 1)
)
