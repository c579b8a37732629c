"""Transposing a GEMM, so that the operand that threads compute is the one that tensor cores take from registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.tiling.nests import Nest, copy_in, is_array, require
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, with_op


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
