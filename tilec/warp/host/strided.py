"""Where an array's elements lie, which is all that a launch or a tape needs to know of it."""

from __future__ import annotations

import functools
import math

import numpy as np

from tilec import runtime
from tilec.runtime.arrays.views import dense_strides
from tilec.warp.host.devices import Device
from tilec.warp.host.tape.regions import Backing, Region
from tilec.warp.host.tape.spans import Span
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.elements import ElementType


class Strided:
    device: Device
    dtype: ElementType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    address: int
    backing: Backing
    retain_grad: bool
    owner: object  # keeps the memory alive

    @property
    def grad(self) -> Strided | None:
        return None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def capacity(self) -> int:
        """The bytes from its lowest to its highest."""
        reaches = [(extent - 1) * abs(stride) for extent, stride in zip(self.shape, self.strides, strict=True)]
        return sum(reaches) + self.dtype._layout_.itemsize if self.size else 0

    @functools.cached_property
    def type(self) -> ArrayType:
        return ArrayType(self.dtype, self.ndim)

    @property
    def description(self) -> str:
        return f"a host array ({self.type}), which a kernel can use only as an argument"

    @functools.cached_property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, self._dense_strides, strict=True)
        return self.size == 0 or all(extent == 1 or stride == dense for extent, stride, dense in axes)

    @property
    def _dense_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype._layout_.itemsize for stride in dense_strides(self.shape))

    @functools.cached_property
    def parts(self) -> tuple[runtime.Array, ...]:
        """What a kernel gets: for each part of the element type, an array of scalars."""
        return tuple(self._scalars(part.dtype.name, part.shape, part.offset) for part in self.dtype._parts_)

    @functools.cached_property
    def regions(self) -> tuple[Region, ...]:
        """The parts, as a tape sees them."""
        return tuple(Region(Span.of(part), part.dtype, self.device, self.backing, self.owner) for part in self.parts)

    def _scalars(self, dtype: str, inner: tuple[int, ...], offset: int = 0) -> runtime.Array:
        size = np.dtype(dtype).itemsize
        if any(stride % size for stride in self.strides):
            raise ValueError(f"the byte strides {self.strides} are not multiples of the size of {dtype}")
        strides = (*(stride // size for stride in self.strides), *dense_strides(inner))
        return runtime.Array(self.device.native, self.address + offset, dtype, self.shape + inner, strides, self.owner)
