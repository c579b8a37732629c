"""Sum the gradients of 16-bit arrays in float32. In float16, 2048 + 1 is 2048, and in bfloat16 256 + 1 is 256.

The adjoints work on a float32 workspace, which a last kernel rounds into the caller's gradient. An element that takes
one addition needs none of that, and the tiler brings that about for the operands of a GEMM (`tiling/sums.py`).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from tilec import ir
from tilec.analysis.accesses import Same
from tilec.analysis.ranges import Facts
from tilec.autodiff.effects import is_global
from tilec.autodiff.elementwise import add_rounded, in_tiles
from tilec.autodiff.ownership import one_per_point, owners
from tilec.autodiff.replay import visits_in


def is_narrow(dtype: ir.DType) -> bool:
    return dtype.is_float and dtype.size < 4


def additions(kernels: Sequence[ir.Kernel], gradient: ir.Buffer, symbols: Collection[ir.Leaf]) -> ir.Expr | None:
    """How many additions one element of a gradient can take, in terms of the launch's symbols, if that is known."""
    total: ir.Expr = ir.const(0, ir.i64)
    for kernel in kernels:
        facts = Facts()
        facts.learn(kernel.body)
        for op, around in _additions_to(gradient, kernel.body, ()):
            if (count := _repeats(op, around, kernel, facts, symbols.__contains__)) is None:
                return None
            total += count
    return total


def kept_apart(
    program: ir.Program, gradients: Mapping[ir.Buffer, ir.Buffer], summed: Collection[ir.Buffer]
) -> tuple[tuple[ir.Buffer, ir.Buffer], ...]:
    """If an array is read after another is written, one gradient for both would have to pass between workspaces."""
    body = tuple(op for kernel in program.kernels for op in kernel.body)
    visits = [visit for visit in visits_in(body) if visit.access.buffer in gradients]
    pairs = dict.fromkeys(
        (gradients[write.access.buffer], gradients[read.access.buffer])
        for position, write in enumerate(visits)
        if write.access.writes
        for later, read in enumerate(visits)
        if read.access.mode is ir.Mode.READ and (later > position or set(read.loops) & set(write.loops))
    )
    return tuple(
        pair
        for pair in pairs
        if pair[0] is not pair[1] and pair[0].dtype is pair[1].dtype and any(one in summed for one in pair)
    )


def around_sums(
    gradient: ir.Buffer, sums: ir.Buffer, is_consumed: bool, usual: Sequence[ir.Operand]
) -> tuple[ir.Kernel, ir.Kernel]:
    """The kernels that come before and after the adjoints. A gradient that they also consume must move to `sums`."""

    def take(build: ir.Builder, at: tuple[ir.Expr, ...]) -> None:
        build.store(sums[at], gradient[at].load())
        build.store(gradient[at], 0)

    def give(build: ir.Builder, at: tuple[ir.Expr, ...]) -> None:
        add_rounded(build, gradient[at], sums[at])

    def clear(build: ir.Builder, at: tuple[ir.Expr, ...]) -> None:
        build.store(sums[at], 0)

    name, start = ("widen", take) if is_consumed else ("clear", clear)
    first = in_tiles(f"{name}_{gradient.name}", sums, usual, start)
    return first, in_tiles(f"round_{gradient.name}", sums, usual, give)


def widened(block: ir.Block, wider: dict[ir.Buffer, ir.Buffer]) -> ir.Block:
    """Ops that were written for 16-bit gradients, moved to the float32 buffers that stand for those."""

    def moved(view: ir.View) -> ir.View:
        buffer = wider.get(view.buffer)
        return view if buffer is None else ir.View(buffer, view.shape, view.indices, ir.const(0, buffer.dtype))

    def rule(node: ir.Node) -> ir.Node | list[ir.Op]:
        match node:
            case ir.Load(source) if source.buffer in wider:
                return ir.cast(moved(source).load(), source.dtype)
            case ir.Store(target, value) if target.buffer in wider:
                return node.replace(target=moved(target), value=ir.cast(value, ir.f32))
            case ir.Atomic(_, target, values, old) if target.buffer in wider:
                wide, result = tuple(ir.cast(value, ir.f32) for value in values), ir.Var("", ir.f32)
                atomic = node.replace(target=moved(target), values=wide, result=None if old is None else result)
                return [atomic] if old is None else [atomic, ir.Let(old, ir.cast(result, old.dtype))]
            case ir.Copy(src, dst):
                return node.replace(src=moved(src), dst=moved(dst))
        return node

    return ir.rewrite(block, rule) if wider else block


def with_wide_sums(program: ir.Program, names: Collection[str]) -> ir.Program:
    """For a forward program that adds to the gradients in these parameters."""
    buffers = [param.buffer for param in program.params if isinstance(param, ir.ArrayParam) and param.name in names]
    narrow = [own for own in buffers if is_narrow(own.dtype)]
    sums = {own: ir.workspace(f"{own.name}_sums", ir.f32, own.shape, program.location) for own in narrow}
    if not sums:
        return program
    before, after = zip(*(around_sums(own, wide, False, own.shape) for own, wide in sums.items()), strict=True)
    kernels = (kernel.replace(body=widened(kernel.body, sums)) for kernel in program.kernels)
    return program.replace(kernels=(*before, *kernels, *after), workspaces=(*program.workspaces, *sums.values()))


def _additions_to(
    gradient: ir.Buffer, block: ir.Block, around: tuple[ir.Op, ...]
) -> Iterator[tuple[ir.View, tuple[ir.Op, ...]]]:
    for op in block:
        is_sum = isinstance(op, ir.Atomic) and op.kind == "add" and is_global(op.target.buffer)
        if isinstance(op, ir.Atomic) and is_sum and op.target.buffer.name == gradient.name:  # a tiling may clip it
            yield op.target, around
        for inner in op.blocks:
            yield from _additions_to(gradient, inner, around if isinstance(op, ir.If) else (*around, op))


def _repeats(target: ir.View, around: tuple[ir.Op, ...], kernel: ir.Kernel, facts: Facts, same: Same) -> ir.Expr | None:
    """In `d[64 * block + i]`, for i below 64, one element is reached once for each value of the other block axes."""
    if not around or not isinstance(parallel := around[-1], ir.Parallel):
        return None
    axes = dict(zip(parallel.axes, parallel.shape, strict=True))
    variables = {var for var in ir.find(facts.expand(target.indices), ir.Var) if var not in axes and not same(var)}
    apart = owners([target], variables, axes, same, facts)
    if not all(isinstance(loop, ir.For) and loop.var in apart for loop in around[:-1]):
        return None
    if not one_per_point([target], axes, lambda leaf: same(leaf) or leaf in apart, facts):
        return None
    shared = (extent for block, extent in zip(kernel.blocks, kernel.grid, strict=True) if block not in apart)
    return math.prod((ir.cast(extent, ir.i64) for extent in shared), start=ir.const(1, ir.i64))
