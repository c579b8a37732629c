"""Lower pipelines and staged stores to the classes in `tile/pipeline.cuh` and `tile/epilogue.cuh`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.boxes import box_of, in_bounds
from tilec.analysis.loads import fetch_width
from tilec.passes.layout.striping import striped
from tilec.passes.lower.context import Context
from tilec.passes.lower.loops import each_vector
from tilec.passes.lower.vectors import vector_in_bounds
from tilec.passes.mma.epilogue import ROWS_AT_A_TIME, SUBTILE_ROWS, warp_width
from tilec.passes.sync.proxy_fences import threads_read_tma_tiles
from tilec.targets.target import WARP


def lower_pipeline_op(context: Context, op: ir.Op) -> None:
    build = context.build
    match op:
        case ir.Open(pipeline) if pipeline.has_producer:
            declare(context, op, "tc::MulticastPipeline" if pipeline.is_multicast else "tc::TmaPipeline")
            with build.when(ir.call("eq", ir.THREAD, 0)):
                build.intrinsic(".init", pipeline, ir.Named(context.group_size // WARP, ir.i32, "consumer_warps"))
        case ir.Open(pipeline):
            declare(context, op, "tc::CopyPipeline", *["/*for wgmma*/ true"] * context.needs_proxy_fence)
        case ir.Acquire(pipeline, stage):
            total = sum(tiles.buffer.bytes for tiles in context.openings[pipeline].tiles)
            stage_bytes = context.constant(pipeline, "stage_bytes", total // pipeline.depth)
            build.intrinsic(".acquire", pipeline, *[stage_bytes] * pipeline.has_producer, result=stage)
        case ir.Fetch(pipeline):
            (_fetch_by_tma if pipeline.has_producer else fetch_by_threads)(context, op)
        case ir.Commit(pipeline):
            build.intrinsic(".commit", pipeline)
        case ir.Wait(pipeline, stage):
            build.intrinsic(".wait", pipeline, result=stage)
        case ir.Release(pipeline, alone):
            if threads_read_tma_tiles(context.kernel.body, pipeline):
                build.intrinsic("tc::hw::fence_async_proxy")
            build.intrinsic(".release", pipeline, *[alone] * pipeline.is_multicast)
        case ir.Close(pipeline):
            build.intrinsic(".close", pipeline)


def declare(context: Context, op: ir.Open, cuda_type: str, *options: str) -> None:
    barriers = tuple(ir.Address(view[0, 0]) for view in op.barriers)
    stages = context.constant(op.pipeline, "stages", op.pipeline.depth)
    context.build.emit(ir.Declare(op.pipeline, cuda_type, barriers, template=(stages, *options)))


def with_maps_prefetched(body: ir.Block, threads: int) -> ir.Block:
    """TMA's first copy through a tensor map must fetch the map, unless that was done while the block set itself up."""
    build = ir.Builder()
    if maps := dict.fromkeys(ir.find(body, ir.TensorMap)):
        last = ir.Named(threads - 1, ir.i32, "last_thread", "fetches the tensor maps, while the first sets up barriers")
        with build.when(ir.call("eq", ir.THREAD, last)):
            for tensor_map in maps:
                build.intrinsic("tc::hw::tma_prefetch_map", tensor_map)
    return (*build.finish(), *body)


def _coordinates(context: Context, matrix: ir.View, row: ir.Expr, column: ir.Expr) -> list[ir.Expr]:
    """Of an element in its array, innermost first as TMA takes them."""
    return list(context.facts.simplify_view(matrix[row, column]).indices[::-1])


class Box(NamedTuple):
    number: ir.Expr
    operands: tuple[ir.Apply, ir.TensorMap, *tuple[ir.Expr, ...]]  # its address, map and corner


@contextmanager
def each_box(context: Context, src: ir.View, dst: ir.View, for_multicast: bool = False) -> Iterator[Box]:
    """Loop over the boxes in which TMA loads a tile; `for_multicast`, an even number of them where that can be."""
    tile, (rows, columns) = dst.buffer, tma.matrix_shape(dst)
    box = tma.box_for(tile, rows, columns)
    assert box is not None
    height, width = box
    if for_multicast and rows * columns // (height * width) % 2 and height % (2 * tma.SWIZZLED_ROWS) == 0:
        height //= 2
    tensor_map = tma.tensor_map(src, height, width, tile.swizzle, context.facts)
    src, dst = src.reshape((rows, columns)), dst.reshape((rows, columns))
    with context.count(rows, "r", height) as row, context.count(columns, "c", width) as column:
        address = ir.Apply(".address", (tile, *context.facts.simplify_view(dst[row, column]).indices))
        number = row // height * (columns // width) + column // width
        yield Box(number, (address, tensor_map, *_coordinates(context, src, row, column)))


def _fetch_by_tma(context: Context, op: ir.Fetch) -> None:
    with each_box(context, op.src, op.dst, for_multicast=op.common != ir.FALSE) as box:
        if op.common == ir.FALSE:
            context.build.intrinsic(".load", op.pipeline, *box.operands)
        else:
            loader = context.facts.simplify(box.number % 2)
            context.build.intrinsic(".multicast", op.pipeline, op.common, loader, *box.operands)


def fetch_by_threads(context: Context, op: ir.Fetch) -> None:
    build, size = context.build, op.src.dtype.size
    width = fetch_width(op.src, op.dst, context.facts)
    layout = striped(op.src.shape, context.group_size, width, keep_vector=True)
    names = ["i", "j", *(f"i{axis}" for axis in range(2, len(ir.AXES)))][: len(layout.shape)]
    with (
        build.when(layout.is_first_replica(ir.THREAD)),
        each_vector(context, layout, names, width, None) as (start, register),
    ):
        target = op.dst[tuple(layout.coordinates(ir.THREAD, register))]
        operands = copy_operands(context, op.src[tuple(start)], target, width)
        if op.condition == ir.TRUE:
            build.intrinsic("tc::hw::cp_async", *operands, template=(width * size,))
        else:
            build.intrinsic("tc::hw::cp_async_if", op.condition, *operands, template=(width * size,))


def copy_operands(
    context: Context, source: ir.View, target: ir.View, width: int, wanted: ir.Expr = ir.TRUE
) -> tuple[ir.Node, ...]:
    """Those of a cp.async of `width` elements, which gives zeros past the array's end, or unless it is `wanted`."""
    size = source.dtype.size
    if ir.find(source, ir.Load):  # read once, so that the tests of its bounds need no branches
        rows = tuple(context.build.let(index, "gathered") for index in source.indices[:-1])
        source = source.replace(indices=rows + source.indices[-1:])
    inside, count = vector_in_bounds(source, width, context)
    inside = ir.call("and", wanted, inside)
    available = ir.select(inside, width * size, 0) if count is None else ir.select(wanted, count * size, 0)
    sizes = () if inside == ir.TRUE and count is None else (ir.cast(available, ir.i32),)
    return context.address(target), ir.Address(source.unchecked()), *sizes


def lower_staged_store(context: Context, op: ir.StagedStore) -> None:
    layout, staging, build, warp = op.src.buffer.layout, op.staging, context.build, context.warp
    assert layout is not None
    columns, adds = staging.shape[-1] - staging.gap, ["/*adds*/ true"] * op.adds
    count, registers = SUBTILE_ROWS * columns // WARP, context.storage(op.src.buffer)
    across = warp_width(layout) // columns
    with context.count(layout.register_count // count, "subtile") as subtile:
        higher = ir.digit_values(subtile // across, [digit.extent for digit in layout.registers[3:]])
        corner = layout.coordinates(warp * WARP, [ir.const(0), ir.const(0), subtile % across * (columns // 8), *higher])
        if op.by_tma:
            buffers = staging.shape[1]
            tensor_map = tma.tensor_map(op.dst, SUBTILE_ROWS, columns, staging.swizzle, context.facts)
            place, values = (
                ir.Apply(".part", (staging, warp, subtile % buffers)),
                ir.Address(registers[subtile * count]),
            )
            operands = tensor_map.replace(adds=op.adds), place, values, *_coordinates(context, op.dst, *corner)
            build.intrinsic("tc::store_subtile", *operands, template=(buffers, *adds))
            return
        with context.count(2, "half") as half:
            rows = op.dst.window((corner[0] + half * ROWS_AT_A_TIME, corner[1]), (ROWS_AT_A_TIME, columns))
            places = rows[0, 0].unchecked(), staging[warp, 0, 0], registers[subtile * count + half * 2]
            operands = *map(ir.Address, places), *_stride_and_extents(context, rows)
            build.intrinsic("tc::store_rows", *operands, template=(columns, staging.shape[-1], *adds))


def _stride_and_extents(context: Context, rows: ir.View) -> tuple[ir.Expr, ...]:
    """The distance between a matrix's rows, and how many of its rows and columns are within its array."""
    facts, array, box = context.facts, rows.buffer, box_of(rows, context.facts)
    assert box is not None
    axes = [axis for axis in box.axes if axis is not None]
    height, width = map(ir.as_expr, rows.shape)
    if rows.padding is not None:
        left = (
            ir.call("min", array.shape[axis] - box.origin[axis], size)
            for axis, size in zip(axes, rows.shape, strict=True)
        )
        height, width = (ir.cast(facts.simplify(size), ir.i32) for size in left)
        height = ir.select(in_bounds(rows[0, 0], facts), height, 0)
    return array.strides[axes[0]], height, width
