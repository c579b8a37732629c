"""Load a little more of a right operand, where its rows then come in whole cache lines."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis.boxes import box_of
from tilec.analysis.ranges import Facts
from tilec.targets.target import WIDEST_SWIZZLE, Target

MOST_UNUSED = 1 / 8  # of the bytes that are loaded


def widen_fetches(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """TMA asks L2 for each row of each box, and a box is as wide as the swizzle. So 224 columns of float16 take seven
    requests of 64 bytes, and 256 only four. TMA reads nothing outside the array, and the GEMM ignores the rest.

    fetch B[...]:64x224 -> b, swizzle 64      =>      fetch B[...]:64x256 -> b, swizzle 128
    gemm a, b:64x224, c                               gemm a, b:64x224, c
    """
    fetches = [fetch for fetch in ir.find(kernel.body, ir.Fetch) if fetch.pipeline.has_producer]
    body = kernel.body
    for fetch in fetches if kernel.schedule.padding else ():
        tile = fetch.dst.buffer
        columns, unused = tile.shape[-1], -tile.shape[-1] % tile.dtype.count_in(WIDEST_SWIZZLE)
        if 0 < unused <= MOST_UNUSED * (columns + unused) and _is_plain(fetch, kernel):
            wide = tile.replace(shape=(*tile.shape[:-1], columns + unused), swizzle=WIDEST_SWIZZLE)
            body = _with_tile(body, tile, wide)
    return kernel.with_body(body)


def _is_plain(fetch: ir.Fetch, kernel: ir.Kernel) -> bool:
    """Whether the tile is only read by instructions that each take all of its columns as theirs."""
    tile, facts = fetch.dst.buffer, Facts(kernel)
    users = [op for op in ir.ops_in(kernel.body) if any(access.buffer is tile for access in op.own_accesses())]

    def takes_all(op: ir.Op) -> bool:
        if not isinstance(op, ir.Gemm) or not op.planned.instruction.is_async or op.a.buffer is tile:
            return False
        box = box_of(op.b, facts)
        return box is not None and box.axes[1] == len(tile.shape) - 1 and op.planned.width == tile.shape[-1]

    readers = [op for op in users if not isinstance(op, ir.Open) and op is not fetch]
    return (
        bool(readers) and fetch.src.shape[-1] == fetch.dst.shape[-1] == tile.shape[-1] and all(map(takes_all, readers))
    )


def _with_tile(body: ir.Block, tile: ir.Buffer, wide: ir.Buffer) -> ir.Block:
    def widened(view: ir.View) -> ir.View:
        return view.replace(shape=(*view.shape[:-1], wide.shape[-1]))

    def widen(op: Any) -> Any:
        if isinstance(op, ir.Fetch) and op.dst.buffer is wide:
            return op.replace(src=widened(op.src), dst=widened(op.dst))
        if isinstance(op, ir.Open):
            return op.replace(tiles=tuple(widened(view) if view.buffer is wide else view for view in op.tiles))
        return op

    return ir.rewrite_ops(ir.substitute(body, {tile: wide}), widen)
