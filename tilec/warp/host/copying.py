"""Copy between arrays. Dense ones go through the driver, and the others through a kernel."""

from __future__ import annotations

from typing import Any

from tilec.runtime.device import stream_handle
from tilec.warp.host.base_arrays import BaseArray, is_same_bits
from tilec.warp.host.devices import Device
from tilec.warp.host.kernels import kernel
from tilec.warp.host.launching import launch
from tilec.warp.host.tape import writes
from tilec.warp.host.tape.steps import Transfer
from tilec.warp.language.builtins.threads import tid
from tilec.warp.language.values.annotations import MAX_RANK, ArrayType

AnyArray: Any = ArrayType(Any, MAX_RANK)


def _copy_elements(target: AnyArray, source: AnyArray) -> None:
    i, j, k, n = tid()  # type: ignore[misc]
    target[i, j, k, n] = source[i, j, k, n]  # type: ignore[has-type]


copy_elements = kernel(_copy_elements, module="unique", name="copy_elements")


def copy(
    dest: BaseArray, src: BaseArray, dest_offset: int = 0, src_offset: int = 0, count: int = 0, stream: Any = None
) -> None:
    """Copy all of `src`, or `count` elements of it, into `dest`. A tape records it if `src` has a gradient."""
    if not (isinstance(dest, BaseArray) and isinstance(src, BaseArray)):
        return _copy_indexed(dest, src, (dest_offset, src_offset, count, stream))
    if dest.dtype._layout_ != src.dtype._layout_ and not is_same_bits(dest.dtype._layout_, src.dtype._layout_):
        raise TypeError(f"cannot copy an array of {src.dtype.__name__} into one of {dest.dtype.__name__}")
    if dest_offset or src_offset or count or dest.shape != src.shape:
        count = count or src.size - src_offset
        dest, src = _stretch(dest, dest_offset, count), _stretch(src, src_offset, count)
    has_gradient = src.requires_grad and (dest.requires_grad or dest.device == src.device)
    is_recorded = has_gradient and writes.recording is not None
    if overlap(dest, src):
        src = _staged(src, src.device, is_recorded, stream)
    if dest.is_contiguous and src.is_contiguous and not is_recorded:
        with writes.from_host(dest, _handle(dest, src, stream)):
            return _copy_bytes(dest, src, stream)
    if src.device != dest.device:
        src = _staged(src, dest.device, is_recorded, stream)
    copy_by_kernel(dest, src.view(dest.dtype), stream, is_recorded)


def _copy_indexed(dest: Any, src: Any, options: tuple[Any, ...]) -> None:
    if not all(isinstance(getattr(each, "type", None), ArrayType) for each in (dest, src)):
        raise TypeError(f"wp.copy() needs two arrays, not {type(dest).__name__} and {type(src).__name__}")
    if isinstance(dest, BaseArray):
        return copy(dest, src.contiguous(), *options)
    if any(options):
        raise ValueError("an indexed array is copied into as a whole, on the current stream")
    dest.assign(src)


def copy_by_kernel(
    dest: BaseArray, src: BaseArray, stream: Any = None, is_recorded: bool = False, clears: bool = False
) -> None:
    arguments = [_four_dimensional(dest), _four_dimensional(src)]
    command = launch(copy_elements, arguments[0].shape, arguments, device=dest.device, stream=stream, record_cmd=True)
    assert command is not None
    if is_recorded:
        return command.launch()
    with writes.from_host(dest, _handle(dest, src, stream), clears):
        command.run_unreported()


def _copier(dest: BaseArray, src: BaseArray) -> Device:
    return dest.device if dest.device.is_cuda else src.device


def _handle(dest: BaseArray, src: BaseArray, stream: Any) -> int | None:
    return _copier(dest, src).stream_handle if stream is None else stream_handle(stream)


def _copy_bytes(dest: BaseArray, src: BaseArray, stream: Any) -> None:
    native = _copier(dest, src).native
    native.keep(dest, src)
    native.copy(dest.address, src.address, src.capacity, _handle(dest, src, stream))


def overlap(dest: BaseArray, src: BaseArray) -> bool:
    if dest.backing is not src.backing and not (dest.backing.aliases and src.backing.aliases):
        return False
    return any(first.span.overlaps(second.span) for first in dest.regions for second in src.regions)


def _staged(src: BaseArray, device: Device, is_recorded: bool, stream: Any) -> BaseArray:
    """A dense copy on a device, through which the gradient passes."""
    staging = type(src)(dtype=src.dtype, shape=src.shape, device=device, requires_grad=is_recorded)
    if device == src.device:
        copy(staging, src, stream=stream)
        return staging
    if src.device.capture and not device.capture:
        raise RuntimeError("a graph can capture a copy to the CPU only if it is dense and no tape records it")
    dense = src if src.is_contiguous else _staged(src, src.device, is_recorded, stream)
    if src.device.is_cuda and src.device.can_wait():
        src.device.native.synchronize()  # another device is about to read it
    with writes.performing(Transfer(staging, dense, _handle(staging, dense, stream)), is_recorded):
        _copy_bytes(staging, dense, stream)
    return staging


def _stretch(whole: BaseArray, start: int, count: int) -> BaseArray:
    if not 0 <= start <= start + count <= whole.size:
        raise ValueError(f"cannot copy {count} elements at offset {start} of an array of {whole.size}")
    return (whole if whole.ndim == 1 else whole.flatten())[start : start + count]


def _four_dimensional(source: BaseArray) -> BaseArray:
    added = MAX_RANK - source.ndim
    shape, strides = (1,) * added + source.shape, (0,) * added + source.strides
    return source._with_gradient(source._alias(shape, strides), _four_dimensional)
