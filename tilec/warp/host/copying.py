"""Copy between arrays. Dense ones go through the driver, and the others through a kernel."""

from __future__ import annotations

from typing import Any

from tilec.warp.builtins.threads import tid
from tilec.warp.host.arrays import array
from tilec.warp.host.kernels import kernel
from tilec.warp.host.launching import launch
from tilec.warp.host.tape import active_tape
from tilec.warp.values.annotations import MAX_RANK, ArrayType

AnyArray: Any = ArrayType(Any, MAX_RANK)


def _copy_elements(target: AnyArray, source: AnyArray) -> None:
    i, j, k, n = tid()  # type: ignore[misc]
    target[i, j, k, n] = source[i, j, k, n]  # type: ignore[has-type]


copy_elements = kernel(_copy_elements, module="unique", name="copy_elements")


def copy(
    dest: array, src: array, dest_offset: int = 0, src_offset: int = 0, count: int = 0, stream: Any = None
) -> None:
    """Copy all of `src`, or `count` elements of it, into `dest`. A tape records it if both have gradients."""
    if dest.dtype._layout_ != src.dtype._layout_:
        raise TypeError(f"cannot copy an array of {src.dtype.__name__} into one of {dest.dtype.__name__}")
    if dest_offset or src_offset or count or dest.shape != src.shape:
        count = count or src.size - src_offset
        dest, src = _stretch(dest, dest_offset, count), _stretch(src, src_offset, count)
    is_recorded = active_tape() is not None and dest.requires_grad and src.requires_grad
    if dest.is_contiguous and src.is_contiguous and not is_recorded:
        device = dest.device if dest.device.is_cuda else src.device
        device.native.keep(dest, src)
        handle = device.stream_handle if stream is None else stream.cuda_stream
        device.native.copy(dest.ptr, src.ptr, src.capacity, handle)
    else:
        arguments = [_four_dimensional(dest), _four_dimensional(src.to(dest.device).view(dest.dtype))]
        launch(copy_elements, arguments[0].shape, arguments, device=dest.device, stream=stream, record_tape=is_recorded)


def _stretch(whole: array, start: int, count: int) -> array:
    if not 0 <= start <= start + count <= whole.size:
        raise ValueError(f"cannot copy {count} elements at offset {start} of an array of {whole.size}")
    return (whole if whole.ndim == 1 else whole.flatten())[start : start + count]


def _four_dimensional(source: array) -> array:
    added = MAX_RANK - source.ndim
    grad = None if source.grad is None else _four_dimensional(source.grad)
    shape, strides = (1,) * added + source.shape, (0,) * added + source.strides
    return array(None, source.dtype, shape, strides, source.ptr, device=source.device, owner=source.owner, grad=grad)
