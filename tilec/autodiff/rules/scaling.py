"""Keep a float32 gradient's range while it is a float16 operand of a GEMM, as tensor cores want it.

The tile is multiplied by the power of two that brings its largest element between 2**14 and 2**15, and the result by
the inverse. Both are exact. A tile of 1e-8 would otherwise be all zeros, and one of 1e5 all infinite.
"""

from __future__ import annotations

import math

from tilec import ir
from tilec.autodiff.effects import is_global
from tilec.autodiff.gradients import Gradients, new_buffer
from tilec.autodiff.prune import is_whole

MANTISSA_BITS, BIAS = 23, 127  # of float32
TOP_EXPONENT = 14


def fits_half(gradients: Gradients, tile: ir.Buffer) -> bool:
    """Whether all of a tile's gradient is a float16 array's, element for element, and so needs no scale."""
    if is_global(tile):
        return tile in gradients.buffers and gradients.buffers[tile].dtype is ir.f16
    home = next((block for block in _blocks(gradients.kernel.body) if any(tile in op.defined for op in block)), ())
    readers = [op for op in home if _passes_on(op, tile)]
    target = _converted_to(readers[0]) if len(readers) == 1 else None
    return target is not None and target is not tile and fits_half(gradients, target)


def scaled_to_half(build: ir.Builder, seed: ir.View) -> tuple[ir.View, ir.Expr]:
    """The scaled tile, and what its GEMMs' results must be multiplied by."""
    sizes, largest = new_buffer(build, "sizes", ir.f32, seed.shape), new_buffer(build, "largest", ir.f32, ())
    with build.parallel(seed.shape) as at:
        size = build.let(ir.call("abs", ir.cast(seed[at].load(), ir.f32)))
        build.store(sizes[at], ir.select(size < math.inf, size, 0))
    build.emit(ir.Reduce((sizes,), (largest,), tuple(range(len(seed.shape))), ir.Combiner.of("max", ir.f32)))
    exponent = ir.bitcast(largest.load(), ir.i32) >> MANTISSA_BITS
    biased = build.let(ir.call("max", exponent - TOP_EXPONENT, 1), "exponent")
    scale = build.let(ir.bitcast((2 * BIAS - biased) << MANTISSA_BITS, ir.f32), "scale")
    inverse = build.let(ir.bitcast(biased << MANTISSA_BITS, ir.f32), "inverse")
    factor = new_buffer(build, seed.buffer.name, ir.f16, seed.shape)
    with build.parallel(seed.shape) as at:
        build.store(factor[at], ir.cast(seed[at].load(), ir.f32) * scale)
    return factor, inverse


def _blocks(body: ir.Block) -> list[ir.Block]:
    return [body, *(block for op in ir.ops_in(body) for block in op.blocks)]


def _passes_on(op: ir.Op, tile: ir.Buffer) -> bool:
    """Whether it reads the tile, other than as a GEMM's accumulator."""
    return any(access.buffer is tile and access.mode is ir.Mode.READ for access in op.accesses())


def _converted_to(op: ir.Op) -> ir.Buffer | None:
    """The buffer that an op fills with the elements of a whole tile, if that is all it does."""
    if isinstance(op, ir.Copy):
        return op.dst.buffer if is_whole(op.src) else None
    if not isinstance(op, ir.Parallel) or not isinstance(last := op.body[-1], ir.Store):
        return None
    for let in op.body[:-1]:
        match let:
            case ir.Let(_, ir.Load(source)) if source.indices == op.axes:
                pass
            case ir.Let(_, ir.Call("cast") | ir.Var()):
                pass
            case _:
                return None
    return last.target.buffer
