"""Rewrites of how a GEMM's operands reach the tensor cores: from an aligned copy, or from registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.analysis.ranges import Facts
from tilec.targets.target import CACHE_LINE
from tilec.tiling.nests import Nest, copy_in, is_array, nest_over, require
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, scratch, tile_loops, with_op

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


class TransposeGemm(Rewrite):
    """Unpacked weights on the right must go through shared memory. On the left they need not, and they make 64 rows.

    nest n, k:  w[n, k] = unpack(...)                 nest n, k:  w[n, k] = unpack(...)    in registers
    gemm x[m, k], w[n, k], acc[m, n]          =>      gemm w[n, k], x[m, k], acc[n, m]
    nest i, j:  y[i, j] = acc[i, j]                   nest i, j:  y[i, j] = acc[j, i]
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        return ((site, (1,)) for site, (_, gemm) in enumerate(_gemms(kernel)) if _is_computed(gemm.b.buffer, kernel))

    def apply(self, draft: Draft) -> Draft:
        kernel, gemms = draft.kernel, _gemms(draft.kernel)
        require(self.site < len(gemms), "the GEMM is gone")
        nest, gemm = gemms[self.site]
        (m, n, k), (rows, columns, depth), right, result = nest.axes, nest.shape, gemm.b.buffer, gemm.c.buffer
        require(
            _is_computed(right, kernel) and gemm.a.dtype is gemm.b.dtype, "its right operand is not computed for it"
        )
        is_plain = gemm.c.indices == (m, n) and gemm.b.indices in ((k, n), (n, k)) and not is_array(result)
        require(is_plain and right.size == columns * depth, "its operands are parts of tiles")
        swapped = gemm.replace(a=gemm.b, b=gemm.a)
        kernel = with_op(kernel, nest, nest.replace(axes=(n, m, k), shape=(columns, rows, depth), body=(swapped,)))

        flipped = {result} | ({right} if gemm.b.indices == (k, n) else set())
        tiles = {
            result: result.replace(shape=result.shape[::-1]),
            right: right.replace(shape=(columns, depth), scope=ir.Scope.FRAGMENT),
        }

        def flip(node: Any) -> Any:
            is_flipped = isinstance(node, ir.View) and node.buffer in flipped
            return node.replace(indices=node.indices[::-1]) if is_flipped else node

        return replace(
            draft, kernel=kernel.with_body(ir.substitute(ir.rewrite(kernel.body, flip), tiles)), regroups=True
        )

    def describe(self, kernel: ir.Kernel) -> str:
        return f"a GEMM transposed, to take {_gemms(kernel)[self.site][1].b.buffer.described} from registers"


def _gemms(kernel: ir.Kernel) -> list[tuple[Nest, ir.Gemm]]:
    return [(nest, nest.fold) for nest in ir.find(kernel.body, Nest) if isinstance(nest.fold, ir.Gemm)]


def _is_computed(tile: ir.Buffer, kernel: ir.Kernel) -> bool:
    """Whether all that happens to it is that one element loop works out 16-bit values, and one op reads them."""
    if is_array(tile) or tile.dtype not in (ir.f16, ir.bf16):
        return False
    writers = [nest for nest in ir.find(kernel.body, Nest) if tile in nest.tiles(written=True)]
    readers = [access for access in ir.accesses_in(kernel.body) if access.buffer is tile and access.reads]
    if len(writers) != 1 or len(readers) != 1 or writers[0].fold:
        return False
    copied = copy_in(writers[0])
    return copied is None or copied[0].dtype is not tile.dtype
