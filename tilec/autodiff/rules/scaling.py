"""Keep a float32 gradient's range while it is a float16 operand of a GEMM, as tensor cores want it.

The tile is multiplied by the power of two that brings its largest element between 2**14 and 2**15, and the result by
the inverse. Both are exact. A tile of 1e-8 would otherwise be all zeros, and one of 1e5 all infinite.
"""

from __future__ import annotations

import math
from collections import defaultdict

from tilec import ir
from tilec.autodiff.effects import is_global, is_local
from tilec.autodiff.gradients import Gradients, new_buffer
from tilec.autodiff.prune import is_whole

MANTISSA_BITS, BIAS = 23, 127  # of float32
TOP_EXPONENT = 14
UNSCALED = ("cast", "add", "sub", "neg", "abs", "min", "max", "select")  # their derivatives are 1, -1 or 0


def fits_half(gradients: Gradients, tile: ir.Buffer, seen: tuple[ir.Buffer, ...] = ()) -> bool:
    """Whether all of a tile's gradient is a float16 array's, element for element, and so needs no scale."""
    if is_global(tile):
        return tile in gradients.buffers and gradients.buffers[tile].dtype is ir.f16
    home = next((block for block in _blocks(gradients.kernel.body) if any(tile in op.defined for op in block)), ())
    targets = (_handed_to(op, tile) for op in home if _passes_on(op, tile))
    others = [target for target in targets if target is not tile]  # a bias, say, is added in place
    return (
        len(others) == 1
        and others[0] is not None
        and others[0] not in seen
        and fits_half(gradients, others[0], (*seen, tile))
    )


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


def _handed_to(op: ir.Op, tile: ir.Buffer) -> ir.Buffer | None:
    """The buffer from which an op's adjoint gives each element of a tile one gradient: as it is, negated, or zero."""
    if isinstance(op, ir.Copy):
        return op.dst.buffer if is_whole(op.src) else None
    if not isinstance(op, ir.Parallel):
        return None
    paths: dict[ir.Expr, float] = defaultdict(int)  # by which the element reaches each variable; infinite if scaled
    targets: dict[ir.Buffer, float] = defaultdict(int)
    for statement in op.body:
        match statement:
            case ir.Let(var, ir.Load(source)):
                paths[var] = 0 if source.buffer is not tile else 1 if source.indices == op.axes else math.inf
            case ir.Let(var, ir.Call(name, args)):
                count = sum(paths[arg] for arg in args) if var.dtype.is_float else 0
                paths[var] = math.inf if count and name not in UNSCALED else count
            case ir.Let(var, value):
                paths[var] = paths[value]
            case ir.Store(target, value) if not is_local(target.buffer) and not _is_read_again(op, statement):
                targets[target.buffer] += paths[value]
            case _:
                return None
    return max(targets, key=targets.__getitem__) if sum(targets.values()) == 1 else None


def _is_read_again(op: ir.Parallel, store: ir.Store) -> bool:
    later = ir.accesses_in(op.body[op.body.index(store) + 1 :])
    return any(access.buffer is store.target.buffer for access in later)
