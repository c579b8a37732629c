"""Moving tiles: copies, fills, transposes and im2col."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.frontend import fault
from tilec.tilelang.registry import builtin
from tilec.tilelang.scalars import as_index, convert, show_shape
from tilec.tilelang.tensors import Element, Region, Tensor, each_position, is_private, region_of
from tilec.tilelang.trace import Annotations, annotated, builder, in_parallel, require_block

GROUP = "Tile operations"
DISTANCE_FROM_REGISTERS = {ir.Scope.LOCAL: 0, ir.Scope.FRAGMENT: 0, ir.Scope.SHARED: 1, ir.Scope.GLOBAL: 2}


def paired(src: Any, dst: Any) -> tuple[Region, Region]:
    """Both sides of a copy, brought to the same extents apart from those of 1.

    T.copy(A[r, c], tile)           a point is the corner of a region as large as the other side
    T.copy(A[b, r:r+20, :], tile)   where extents differ, the side that is nearer the registers decides
    """
    source, target = region_of(src, "the source"), region_of(dst, "the destination")
    if isinstance(src, Element) or isinstance(dst, Element):
        return (
            (_from_corner(source, target), target)
            if isinstance(src, Element)
            else (source, _from_corner(target, source))
        )
    shapes = f"{show_shape(source.extents)} of `{source.name}` to {show_shape(target.extents)} of `{target.name}`"
    pairs = list(zip(source.squeezed, target.squeezed, strict=False))
    known = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
    both_whole = isinstance(src, Tensor) and isinstance(dst, Tensor)
    if len(source.squeezed) != len(target.squeezed) or (both_whole and any(a != b for a, b in known)):
        raise fault(ValueError, f"cannot copy {shapes}", hint="a copy neither broadcasts, reshapes nor transposes")
    if DISTANCE_FROM_REGISTERS[source.scope] <= DISTANCE_FROM_REGISTERS[target.scope]:
        return source, target.resized(source.squeezed)
    if any(a > b for a, b in known):
        raise ValueError(f"cannot copy {shapes}: the source is longer")
    return source.resized(target.squeezed), target


def _from_corner(point: Region, other: Region) -> Region:
    extents = list(other.extents)
    while len(extents) > len(point.starts) and 1 in extents:
        extents.remove(1)
    if len(extents) > len(point.starts):
        shape = show_shape(other.extents)
        raise ValueError(f"`{point.name}` has {len(point.starts)} axes, so it can't hold {shape} of `{other.name}`")
    return Region(point.tensor, point.starts, (*[1] * (len(point.starts) - len(extents)), *extents))


@builtin(GROUP, "async_copy")
def copy(
    src: Any,
    dst: Any,
    coalesced_width: int | None = None,
    disable_tma: bool = False,
    eviction_policy: str | None = None,
    *,
    prefer_instruction: str | None = None,
    loop_layout: Any = None,
    annotations: Annotations = None,
) -> None:
    """Copy between any two scopes, converting the dtype. Reads past a global tensor give its safe value."""
    if loop_layout is not None:
        raise NotImplementedError("`loop_layout=` is not supported by tilec, which chooses layouts itself")
    source, target = paired(src, dst)
    with annotated(annotations):
        if isinstance(src, Element) and isinstance(dst, Element):
            return dst.store(src)
        if is_private(source, target) or not (source.is_viewable and target.is_viewable):
            source = source.apart_from(target)
            with each_position(source.squeezed, source, target) as position:
                target.tensor.store(target.at(position), source.tensor.load(source.at(position)))
        else:
            shape = _without_ones(source.static_shape())
            _copy_views(source.view().reshape(shape), target.view().reshape(shape))


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent for extent in shape if extent != 1)


def _copy_views(source: ir.View, target: ir.View) -> None:
    build = builder()
    if source.buffer is target.buffer and source.buffer.scope is not ir.Scope.GLOBAL:
        staged = build.alloc("staged", source.dtype, source.shape, ir.Scope.FRAGMENT).whole()
        build.copy(source, staged)
        source = staged
    build.copy(source, target)


@builtin(GROUP)
def fill(buffer: Any, value: Any, annotations: Annotations = None) -> None:
    """Set every element of a tensor or a slice."""
    target, build = region_of(buffer, "what is filled"), builder()
    element = build.let(convert(value, target.dtype.stored))
    with annotated(annotations):
        if target.is_viewable and target.scope is not ir.Scope.LOCAL and not in_parallel():
            return build.fill(target.view(), element)
        with each_position(target.squeezed, target) as position:
            target.tensor.store(target.at(position), element)


@builtin(GROUP)
def clear(buffer: Any, annotations: Annotations = None) -> None:
    """Set every element of a tensor or a slice to zero."""
    fill(buffer, 0, annotations)


@builtin(GROUP)
def transpose(src: Any, dst: Any, annotations: Annotations = None) -> None:
    """Copy a tile, swapping its last two axes."""
    require_block("T.transpose")
    source, target = region_of(src, "the source"), region_of(dst, "the destination")
    rank = len(source.extents)
    if rank < 2:
        raise ValueError(f"T.transpose needs two axes, but `{source.name}` has the shape {show_shape(source.extents)}")
    with annotated(annotations), target.writable() as result:
        swapped = source.readable().permute([*range(rank - 2), rank - 1, rank - 2])
        if _without_ones(swapped.shape) != _without_ones(result.shape):
            raise ValueError(f"the transpose has the shape {swapped.shape}, but `{target.name}` has {result.shape}")
        _copy_views(swapped.reshape(result.shape), result)


@builtin(GROUP, "c2d_im2col")
def im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    pad: Any,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
) -> None:
    """Load a tile of the matrix with rows (n, out_y, out_x) and columns (k_y, k_x, channel) of an NHWC image."""
    require_block("T.im2col")
    target, build = region_of(col, "the destination"), builder()
    if not isinstance(img, Tensor) or img.buffer.scope is not ir.Scope.GLOBAL or len(img.extents) != 4:
        raise ValueError("the image must be a global tensor with the four axes N, H, W and C")
    if len(target.squeezed) != 2:
        raise ValueError(f"the destination must be a matrix, but its shape is {show_shape(target.extents)}")
    kernel, stride, dilation, pad = map(as_index, (kernel, stride, dilation, pad))
    (batch, height, width, channels), (rows, columns) = img.extents, target.squeezed
    outputs = [(pad * 2 + size - dilation * (kernel - 1) - 1) // stride + 1 for size in (height, width)]
    i, j = ir.AXES[:2]
    image, out_y, out_x = ir.unflatten(as_index(nhw_step) * rows + i, [batch, *outputs])
    k_y, k_x, channel = ir.unflatten(as_index(c_step) * columns + j, [kernel, kernel, channels])
    y, x = (out * stride + k * dilation - pad for out, k in ((out_y, k_y), (out_x, k_x)))
    corner = img.place([image, ir.select(k_y < kernel, y, -1), x, channel])
    with annotated(annotations), target.writable() as result:
        build.copy(corner.replace(shape=(rows, columns)), result.reshape(_without_ones(result.shape)))
