"""Scalars in a device's memory, and the few things that a tape does to them. These writes are not reported."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilec import ir, runtime
from tilec.autodiff.elementwise import add_element, add_rounded, at_every_index
from tilec.build.jit import JitKernel
from tilec.runtime import pytorch
from tilec.runtime.arrays.views import dense_strides
from tilec.runtime.dtypes import ITEMSIZES
from tilec.warp.host.devices import Device
from tilec.warp.host.tape.slabs import Slabs
from tilec.warp.host.tape.spans import Span


class Backing:
    """What an array and all its views have in common: who else knows of their memory."""

    is_observed = False  # a write must be reported: to a tape, to the marks of a backward pass, or to torch
    tensors: tuple[Callable[[], Any], ...] = ()  # weak references to those that `to_torch` made of it

    def __init__(self, is_foreign: bool = False) -> None:
        self.aliases = int(is_foreign)  # the ways in which it can now be written unseen

    def note_tensor(self, reference: Callable[[], Any]) -> None:
        self.tensors, self.is_observed = (*(old for old in self.tensors if old() is not None), reference), True

    def bump_versions(self) -> None:
        """Make torch's autograd refuse what it has saved of this memory."""
        if tensors := [tensor for reference in self.tensors if (tensor := reference()) is not None]:
            pytorch.version_bumper()(tensors)

    def forget_alias(self) -> None:
        self.aliases -= 1


@dataclass(frozen=True, eq=False, slots=True)
class Region:
    span: Span
    dtype: str
    device: Device
    backing: Backing
    owner: object

    @staticmethod
    def empty(
        device: Device, dtype: str, shape: tuple[int, ...], stream: int | None = None, slabs: Slabs | None = None
    ) -> Region:
        """A graph must keep its own memory, and the sanitizer know where each region ends: they get none of a slab."""
        size = ITEMSIZES[dtype]
        span = Span(0, size, shape, tuple(size * stride for stride in dense_strides(shape)))
        if slabs and not device.native.is_emulator and device.can_wait(stream):
            memory = slabs.take(device.native, span.bytes, _stream(device, stream))
        else:
            memory = device.native.allocate(span.bytes, _stream(device, stream))
        return Region(span._replace(address=memory.address), dtype, device, Backing(), memory)

    def within(self, box: Sequence[range] | None) -> Region:
        return self if box is None else Region(self.span.within(box), self.dtype, self.device, self.backing, self.owner)

    @property
    def native(self) -> runtime.Array:
        """The owner is only kept alive, and is not told of writes."""
        address, size, shape, strides = self.span
        steps = [stride // size for stride in strides]
        return runtime.Array(self.device.native, address, self.dtype, shape, steps, (self.owner,))

    @property
    def capture(self) -> runtime.Graph | None:
        return self.device.capture

    def cloned(self, stream: int | None = None) -> Region:
        copy = Region.empty(self.device, self.dtype, self.span.shape, stream)
        copy.assign(self, stream)
        return copy

    def assign(self, source: Region, stream: int | None = None) -> None:
        """Two dense regions may be on different devices."""
        if self._is_dense and source._is_dense:
            device = self.device if self.device.is_cuda else source.device
            device.native.keep(self, source)
            device.native.copy(self.span.address, source.span.address, self.span.bytes, _stream(device, stream))
        else:
            _elementwise(_assign, [self._bits, source._bits], stream)

    def clear(self) -> None:
        if self._is_dense:
            self.device.native.keep(self)
            self.device.native.fill(self.span.address, b"\0", self.span.bytes, self.device.stream_handle)
        else:
            _elementwise(_clear, [self._bits])

    def add(self, amounts: Region) -> None:
        _elementwise(add_element, [self, amounts])

    def add_rounded(self, amounts: Region) -> None:
        _elementwise(add_rounded, [self, amounts])

    def clear_where_different(self, old: Region, new: Region) -> None:
        _elementwise(_clear_where_different, [self._bits, old._bits, new._bits])

    def equals(self, other: Region, stream: int | None = None) -> bool:
        """Bit for bit. It waits for the device, and says no where it can't."""
        if not self.device.can_wait(stream):
            return False
        if self.device.native.is_emulator:
            return bool(np.array_equal(self.span.on_host(), other.span.on_host()))
        return not _differ_on_device(self, other, stream)

    def is_zero(self) -> bool:
        zeros = Region.empty(self.device, self.dtype, self.span.shape)
        zeros.clear()
        return self.equals(zeros)

    @property
    def _bits(self) -> Region:
        return replace(self, dtype=f"uint{8 * self.span.itemsize}")

    @property
    def _is_dense(self) -> bool:
        _, size, shape, strides = self.span
        axes = zip(shape, strides, dense_strides(shape), strict=True)
        return all(extent == 1 or own == size * dense for extent, own, dense in axes)


def _stream(device: Device, stream: int | None) -> int | None:
    return device.stream_handle if stream is None else stream


def _assign(build: ir.Builder, target: ir.View, source: ir.View) -> None:
    build.store(target, source.load())


def _clear(build: ir.Builder, target: ir.View) -> None:
    build.store(target, 0)


def _clear_where_different(build: ir.Builder, target: ir.View, old: ir.View, new: ir.View) -> None:
    with build.when(ir.call("ne", old.load(), new.load())):
        build.store(target, 0)


def _flag_difference(build: ir.Builder, flag: ir.View, first: ir.View, second: ir.View) -> None:
    with build.when(ir.call("ne", first.load(), second.load())):
        build.atomic("exchange", flag.buffer[(0,) * len(flag.indices)], 1)


def _differ_on_device(first: Region, second: Region, stream: int | None) -> bool:
    device, flag = first.device, Region.empty(first.device, "int32", (1,))
    device.native.fill(flag.span.address, b"\0", flag.span.bytes, _stream(device, stream))
    _elementwise(_flag_difference, [first._bits, second._bits], stream, flag)
    return bool(flag.native.numpy()[0])


def _elementwise(
    act: Callable[..., None], regions: list[Region], stream: int | None = None, result: Region | None = None
) -> None:
    """Call `act` on each element of regions of one shape. The one element of `result` comes first, if there is one."""
    if not regions[0].span.bytes:
        return
    regions, device = _with_fewest_axes(regions), regions[0].device
    if result is not None:
        rank = len(regions[0].span.shape)
        span = result.span._replace(shape=(1,) * rank, strides=result.span.strides * rank)
        regions.insert(0, replace(result, span=span))
    kernel = _kernel(act, tuple(region.dtype for region in regions), len(regions[0].span.shape))
    kernel.launch([region.native for region in regions], None, _stream(device, stream), device.native)


def _with_fewest_axes(regions: list[Region]) -> list[Region]:
    axes: list[tuple[int, list[int]]] = []
    for axis, extent in enumerate(regions[0].span.shape):
        strides = [region.span.strides[axis] for region in regions]
        if axes and axes[-1][1] == [extent * stride for stride in strides] and axes[-1][0] * extent < 2**31:
            axes[-1] = axes[-1][0] * extent, strides
        elif extent > 1:
            axes.append((extent, strides))
    shape, columns = zip(*axes or [(1, [region.span.itemsize for region in regions])], strict=True)
    return [
        replace(region, span=region.span._replace(shape=shape, strides=strides))
        for region, strides in zip(regions, zip(*columns, strict=True), strict=True)
    ]


@functools.cache
def _kernel(act: Callable[..., None], dtypes: tuple[str, ...], rank: int) -> JitKernel:
    name = act.__name__.lstrip("_")
    buffers = [ir.global_buffer(f"array{n}", ir.DTYPES[dtype], [None] * rank) for n, dtype in enumerate(dtypes)]
    kernel = at_every_index(name, buffers[-1].shape, lambda build, at: act(build, *(buffer[at] for buffer in buffers)))
    return JitKernel(ir.Program(name, "warp", tuple(map(ir.ArrayParam, buffers)), (kernel,)))
