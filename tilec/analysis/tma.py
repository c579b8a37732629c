"""What TMA, the engine for bulk copies, can move, and in which boxes."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.boxes import box_of
from tilec.analysis.ranges import Facts
from tilec.targets.generations import TMA
from tilec.targets.target import Target

ALIGNMENT = TMA.alignment  # of an array's address, its strides, and a box's corner and rows
SHARED_ALIGNMENT = 128
SWIZZLED_ROWS = 8  # after which a swizzle repeats


def engine(kernel: ir.Kernel, target: Target) -> ir.CopyEngine | None:
    """The target's engine for bulk copies, if it has one and the kernel does not forbid it."""
    return target.generation.bulk_copy if kernel.annotations.get("tma", True) else None


def obstacle(view: ir.View, facts: Facts) -> str | None:
    """Why TMA can't move this view of a global array; None if it can."""
    array, box = view.buffer, box_of(view, facts)
    axes = [axis for axis in box.axes if axis is not None] if box else []
    rank, unit = len(array.shape), ALIGNMENT // array.dtype.size
    if box is None or not 1 <= len(axes) <= 2 or axes != sorted(axes) or axes[-1] != rank - 1:
        return "it is not a matrix whose rows are contiguous"
    if rank > TMA.highest_rank:
        return f"the array has more than {TMA.highest_rank} axes"
    if any(ir.as_expr(size).dtype is not ir.i32 for size in (*box.origin, *array.shape)):
        return "its coordinates need 64 bits"
    if any(size is not None and size <= 0 for size in map(ir.constant_of, (*array.shape, *array.strides))):
        return "the array is empty, reversed or broadcast"
    rows_are_aligned = array.alignment >= ALIGNMENT and ir.constant_of(array.strides[-1]) == 1
    offsets: tuple[ir.Expr | int, ...] = (*array.strides[:-1], box.origin[-1], view.shape[box.axes.index(rank - 1)])
    if not rows_are_aligned or not all(facts.is_multiple(offset, unit) for offset in offsets):
        return f"its rows are not known to start and end on {ALIGNMENT}-byte boundaries"
    return None if view.padding in (None, ir.const(0, array.dtype)) else "it is padded with something other than zero"


def tile_obstacle(view: ir.View, facts: Facts) -> str | None:
    """Why TMA can't fill this part of a shared tile; None if it can."""
    tile, box, (rows, columns) = view.buffer, box_of(view, facts), matrix_shape(view)
    rank, axes = len(tile.shape), [axis for axis in box.axes if axis is not None] if box else []
    if box is None or axes not in ([rank - 1], [rank - 2, rank - 1]):
        return "its destination is not a matrix whose rows are contiguous"
    if tile.swizzle:
        sizes = ((rows, box.origin[-2]), (columns, box.origin[-1]))
        units = (SWIZZLED_ROWS, tile.swizzle // tile.dtype.size)
        is_aligned = all(
            facts.is_multiple(size, unit) for pair, unit in zip(sizes, units, strict=True) for size in pair
        )
    else:
        start = facts.simplify(ir.flatten(box.origin, tile.shape)) * tile.dtype.size
        is_aligned = facts.is_multiple(start, SHARED_ALIGNMENT) and (rows == 1 or columns == tile.shape[-1])
    extents = box_for(tile, rows, columns)
    fits = is_aligned and extents is not None and not (tile.swizzle and extents[0] % SWIZZLED_ROWS)
    return None if fits else "its destination can't be cut into aligned boxes"


def starts_within(dst: ir.View, facts: Facts) -> list[ir.Expr]:
    """A store is clipped only at the far ends, so an offset that may be negative, as in a table, is tested."""
    box = box_of(dst, facts)
    starts = zip(box.origin if box else (), dst.buffer.shape, strict=True)
    return [ir.call("and", start >= 0, start < size) for start, size in starts if facts.bounds(start)[0] < 0]


def matrix_shape(view: ir.View) -> tuple[int, int]:
    *_, rows, columns = 1, 1, *(extent for extent in view.shape if extent > 1)
    return rows, columns


def requirements(array: ir.Buffer) -> list[ir.Expr]:
    """What a tensor map needs of the sizes that are known only at the launch."""
    return [size > 0 for size in map(ir.as_expr, (*array.shape, *array.strides)) if ir.constant_of(size) is None]


def tensor_map(view: ir.View, rows: int, columns: int, swizzle: int, facts: Facts) -> ir.TensorMap:
    """The map that moves `rows` x `columns` of the view at a time."""
    box = box_of(view, facts)
    assert box is not None
    axes = [axis for axis in box.axes if axis is not None]
    extents = dict(zip(reversed(axes), (columns, rows), strict=False))
    return ir.TensorMap(view.buffer, tuple(extents.get(axis, 1) for axis in range(len(box.origin))), swizzle)


def box_for(tile: ir.Buffer, rows: int, columns: int) -> tuple[int, int] | None:
    """The largest box in which a rows x columns tile can be filled; None if there is none."""
    size = tile.dtype.size
    if tile.swizzle:
        width = tile.swizzle // size
    elif rows == 1:
        width = max(n for n in range(1, TMA.longest_box + 1) if columns % n == 0)
    else:
        width = columns
    height = max(n for n in range(1, TMA.longest_box + 1) if rows % n == 0)
    return (height, width) if width <= TMA.longest_box and height * width * size % SHARED_ALIGNMENT == 0 else None
