"""Repacking: copy an operand that TMA and cp.async can't load to a workspace that they can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.analysis.ranges import Facts
from tilec.targets.target import CACHE_LINE
from tilec.tiling.nests import Nest, copy_in, is_array, nest_over, require
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, scratch, tile_loops

THREADS, ROWS = 256, 64  # of a block that repacks. Each of its rows is a cache line.


class Repack(Rewrite):
    """An array whose rows are misaligned or strided is read once by a kernel before, and many times from the copy.

                                                 block row, col:  packed[row * 64 + i, col * 64 + j] = x[...]?
    for k:  a[i, j] = x[m + i, k * 64 + j]?  =>  for k:  a[i, j] = packed[m + i, k * 64 + j]?

    The copy's rows are filled up to whole cache lines with zeros, which is what a read past their ends gave.
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        facts = Facts(kernel)
        return ((site, (1,)) for site, array in enumerate(_operands(kernel)) if not _is_aligned(array, facts))

    def apply(self, draft: Draft) -> Draft:
        kernel, facts, operands = draft.kernel, Facts(draft.kernel), _operands(draft.kernel)
        require(self.site < len(operands), "it is no longer an operand")
        array, inner = operands[self.site], ir.defined_in(kernel.body) | {*kernel.blocks}
        written = {access.buffer.memory for access in ir.accesses_in(kernel.body) if access.writes}
        require(array.memory not in written, "the kernel may write to it")
        require(inner.isdisjoint(ir.find(array.shape, ir.Leaf)), "its extents are not known at the launch")
        *leading, width = (facts.simplify(ir.call("max", extent, 0)) for extent in array.shape)
        line = array.dtype.count_in(CACHE_LINE)
        packed = scratch(f"{array.name}_packed", array.dtype, (*leading, ir.ceil_div(width, line) * line))

        def repacked(op: ir.Op) -> ir.Op:
            is_load = isinstance(op, Nest) and _loaded(op) is array
            return ir.substitute(op, {array: packed}) if is_load else op

        return replace(
            draft,
            kernel=kernel.with_body(ir.rewrite_ops(kernel.body, repacked)),
            before=(*draft.before, _copying(array, packed, kernel)),
            workspaces=(*draft.workspaces, packed),
        )

    def describe(self, kernel: ir.Kernel) -> str:
        return f"`{_operands(kernel)[self.site].name}` repacked into aligned rows"


def _operands(kernel: ir.Kernel) -> list[ir.Buffer]:
    """The arrays that loops of GEMMs copy tiles from."""
    loops = (loop for loop in tile_loops(kernel) if ir.find(loop, ir.Gemm))
    return list(dict.fromkeys(array for loop in loops for nest in ir.find(loop, Nest) if (array := _loaded(nest))))


def _loaded(nest: Nest) -> ir.Buffer | None:
    """The array, if the nest copies a tile from one with rows, and pads it with zeros if at all."""
    source, target = copy_in(nest) or (None, None)
    if source is None or target is None or is_array(target.buffer) or not is_array(source.buffer):
        return None
    return source.buffer if len(source.indices) > 1 and source.padding in (None, ir.const(0, source.dtype)) else None


def _is_aligned(array: ir.Buffer, facts: Facts) -> bool:
    unit, (*rows, step) = array.dtype.count_in(VECTOR_BYTES), array.strides
    has_aligned_rows = array.alignment >= VECTOR_BYTES and all(facts.is_multiple(stride, unit) for stride in rows)
    return has_aligned_rows and ir.constant_of(step) == 1


def _copying(array: ir.Buffer, packed: ir.Buffer, user: ir.Kernel) -> ir.Kernel:
    """A block for each tile of the copy. It goes through shared memory if it has to be transposed."""
    *leading, height, width = packed.shape
    shape = (ROWS, array.dtype.count_in(CACHE_LINE))
    grid = (ir.as_expr(width) // shape[1], ir.ceil_div(height, ROWS), *map(ir.as_expr, leading[::-1]))
    blocks = tuple(
        ir.Var(name, size.dtype) for name, size in zip(("column", "row", *ir.AXIS_NAMES[2:]), grid, strict=False)
    )
    corner = (*blocks[:1:-1], blocks[1] * ROWS, blocks[0] * shape[1])

    def copy(source: ir.View, target: ir.View) -> Nest:
        return nest_over(shape, lambda at: ir.Store(target[at], source[at].load()), user.location)

    source, target = array.window(corner, shape), packed.window(corner, shape)
    body: ir.Block = (copy(source, target),)
    if ir.constant_of(array.strides[-1]) != 1:
        tile = ir.Buffer("tile", array.dtype, shape, ir.Scope.SHARED, user.location)
        body = (ir.Alloc(tile), copy(source, tile.whole()), copy(tile.whole(), target))
    name = f"{user.name}_repack"
    return ir.Kernel(
        name, grid, blocks, THREADS, body, sizes=user.sizes, location=user.location, requires=user.requires
    )
