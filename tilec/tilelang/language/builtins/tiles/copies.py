"""Moving tiles: copies, fills, transposes and im2col."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis.accesses import may_meet
from tilec.analysis.ranges import Facts
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.clusters import multicast
from tilec.tilelang.language.values.effects import anew, deferred
from tilec.tilelang.language.values.scalars import as_index, convert, show_shape
from tilec.tilelang.language.values.tensors import Element, Tensor, each_position, is_private, region_of
from tilec.tilelang.language.values.trace import Annotations, annotated, builder, in_parallel, require_block
from tilec.tilelang.language.values.transfers import Transfer, paired
from tilec.tilelang.language.values.vectors import Elements

GROUP = "Tile operations"
OUTSIDE = -1  # an index that reads the padding


@builtin(GROUP)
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
    """Copy between any two scopes, within both slices, converting the dtype. The source is read first."""
    if annotations and "cluster_mask" in annotations:
        src = multicast(src, annotations["cluster_mask"])
    with annotated(annotations):
        if isinstance(src, Element | Elements) and isinstance(dst, Element | Elements):
            return dst.store(src)
        src, dst = (side.lanes[0] if isinstance(side, Elements) else side for side in (src, dst))
        transfer = paired(src, dst)
        with builder().when(transfer.has_room):
            if not (transfer.ends and _pads_fresh_tile(transfer)):
                _copy_covered(transfer.clipped())


def _copy_covered(transfer: Transfer) -> None:
    source, target, build = transfer.source, transfer.target, builder()
    private, is_staged_whole = is_private(source, target), source.scope is not ir.Scope.GLOBAL
    if private or not transfer.is_viewable or (source.may_overlap(target) and not is_staged_whole):
        return transfer.each(target.tensor.store, private)
    shape = _without_ones(source.static_shape())
    if not transfer.ends:
        views = source.view().reshape(shape), target.view().reshape(shape)
        return _copy_views(*views) if source.may_overlap(target) else build.copy(*views)
    if ir.Scope.GLOBAL not in (source.scope, target.scope):
        return transfer.each(target.tensor.store, private)
    with build.collect() as complete:
        _copy_covered(Transfer(source, target, {}))
    with build.collect() as partial:
        transfer.each(target.tensor.store, private)
    build.emit(ir.If(transfer.is_complete, tuple(complete), tuple(partial)))


def _pads_fresh_tile(transfer: Transfer) -> bool:
    """Load a tile that nothing but such loads has written yet in full, as if the tensor ended where its slice does."""
    source, target, build = transfer.source, transfer.target, builder()
    is_load = source.scope is ir.Scope.GLOBAL is not target.scope and not is_private(source, target)
    if not (is_load and transfer.is_viewable):
        return False
    facts, so_far = Facts(), tuple(op for block in build.blocks for op in block)
    facts.learn(so_far)
    earlier = (access for op in ir.ops_in(so_far) if not _is_padded_load(op) for access in op.own_accesses())
    written = (access.view for access in earlier if access.writes and access.buffer is target.tensor.buffer)
    if any(may_meet(view, target.view(), facts) for view in written):
        return False
    shape = _without_ones(source.static_shape())
    position = ir.AXES[: len(shape)]
    indices = source.at(position)
    for axis, end in transfer.ends.items():
        along = source.long_axes[axis]
        indices[along] = ir.select(position[axis] < end, indices[along], OUTSIDE)
    build.copy(source.tensor.place(indices).replace(shape=shape), target.view().reshape(shape))
    return True


def _is_padded_load(op: ir.Op) -> bool:
    calls = [index for index in op.src.indices if isinstance(index, ir.Call)] if isinstance(op, ir.Copy) else []
    return any(call.name == "select" and ir.constant_of(call.args[2]) == OUTSIDE for call in calls)


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent for extent in shape if extent != 1)


def _copy_views(source: ir.View, target: ir.View) -> None:
    build = builder()
    if source.buffer is target.buffer and source.size:
        staged = build.alloc("staged", source.dtype, source.shape, ir.Scope.FRAGMENT).whole()
        build.copy(source, staged)
        source = staged
    build.copy(source, target)


@builtin(GROUP)
def fill(buffer: Any, value: Any, annotations: Annotations = None) -> None:
    """Set every element of a tensor or a slice. A draw or a call in the value is made for each."""
    target, build, parts = region_of(buffer, "what is filled"), builder(), deferred(value)
    element = convert(value, target.dtype.stored)
    element = element if parts else build.let(element)
    with annotated(annotations):
        if target.is_viewable and target.scope is not ir.Scope.LOCAL and not (parts or in_parallel()):
            return build.fill(target.view(), element)
        with each_position(target.squeezed, is_private(target)) as position:
            target.tensor.store(target.at(position), anew(parts, element))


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
