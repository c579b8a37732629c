"""GEMMs and dot products."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from tilec import ir
from tilec.frontend import fault
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.scalars import show_shape, truth
from tilec.tilelang.language.values.tensors import Element, Region, region_of
from tilec.tilelang.language.values.trace import Annotations, annotated, builder, require_block

GROUP = "Tile operations"
MULTIPLIED_AS = {ir.i4: ir.i8, ir.u4: ir.i8, ir.e2m1: ir.e4m3, ir.e8m0: ir.bf16}


@builtin(GROUP)
class GemmWarpPolicy(IntEnum):
    """A hint on how the warps divide the result of a GEMM."""

    Square = 0
    FullRow = 1
    FullCol = 2


POLICIES = {GemmWarpPolicy.Square: "square", GemmWarpPolicy.FullRow: "rows", GemmWarpPolicy.FullCol: "columns"}


def _matrix(region: Region) -> ir.View:
    if region.scope is ir.Scope.LOCAL:
        raise TypeError(f"`{region.name}` is private to each thread, so it can't be an operand of T.gemm")
    shape = region.static_shape()
    sides = shape[-2:] if set(shape[:-2]) <= {1} else [extent for extent in shape if extent != 1]
    if len(sides) != 2:
        found = f"`{region.name}` has the shape {show_shape(shape)}"
        raise ValueError(f"an operand of T.gemm must be a matrix, but {found}")
    return region.readable().reshape(sides)


def _for_instructions(operand: ir.View) -> ir.View:
    """No instruction takes a 4-bit type or a scale, so those are copied to one that holds them exactly."""
    if operand.dtype not in MULTIPLIED_AS or not operand.size:
        return operand
    scope = ir.Scope.FRAGMENT if operand.buffer.scope is ir.Scope.FRAGMENT else ir.Scope.SHARED
    wide = builder().alloc(f"{operand.buffer.name}_wide", MULTIPLIED_AS[operand.dtype], operand.shape, scope).whole()
    builder().copy(operand, wide)
    return wide


@builtin(GROUP, "wgmma_gemm", "wgmma_mma", "gemm_v1", "gemm_v2")
def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy | None = None,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    annotations: Annotations = None,
    *,
    mbar: Any = None,
) -> None:
    """`C += A @ B`, or `C = A @ B` under `clear_accum`. float32 operands are multiplied at TF32 precision."""
    require_block("T.gemm")
    if mbar is not None:
        raise NotImplementedError("`mbar=` is for the GEMMs of later GPUs; here T.gemm is complete when it returns")
    left, right, result = (region_of(operand, "an operand of T.gemm") for operand in (A, B, C))
    if not result.tensor.is_direct:
        raise NotImplementedError("the result of T.gemm can't be a view of another dtype")
    if result.tensor.buffer in (left.tensor.buffer, right.tensor.buffer):
        raise ValueError(f"`{result.name}` can't be both an operand and the result of T.gemm")
    with annotated(annotations):
        a, b, c = _for_instructions(_matrix(left)), _for_instructions(_matrix(right)), _matrix(result)
        a, b = a.T if transpose_A else a, b.T if transpose_B else b
        _check_shapes(a, b, c)
        is_alike = a.dtype.is_float == b.dtype.is_float == c.dtype.is_float
        if not is_alike or ir.boolean in (a.dtype, b.dtype, c.dtype) or c.dtype in MULTIPLIED_AS:
            raise TypeError(f"cannot multiply {left.dtype} by {right.dtype} into {result.dtype}")
        hints = {} if policy is None else {"policy": POLICIES[GemmWarpPolicy(policy)]}
        accumulate, is_tf32 = ir.call("not", truth(clear_accum)), ir.f32 in (a.dtype, b.dtype)
        builder().emit(ir.Gemm(a, b, c, accumulate, "tf32" if is_tf32 else "exact", annotations=hints))


def _check_shapes(a: ir.View, b: ir.View, c: ir.View) -> None:
    (m, k), (depth, n) = a.shape, b.shape
    if k != depth:
        hint = "did you mean to switch " + ("`transpose_B`?" if k == n else "`transpose_A`?")
        sizes = f"`{a.buffer.name}` has {k} columns, but `{b.buffer.name}` has {depth} rows"
        message = f"cannot multiply a {m}x{k} tile by a {depth}x{n} tile: {sizes}"
        raise fault(ValueError, message, hint=hint if k == n or m == depth else "")
    if c.shape != (m, n):
        raise ValueError(f"the product is {m}x{n}, but `{c.buffer.name}` is {c.shape[0]}x{c.shape[1]}")


@builtin(GROUP)
def dp4a(A: Any, B: Any, C: Any) -> None:
    """Add four products of neighbouring int8 elements into an int32 element."""
    left, right, total = (region_of(operand, "an operand of T.dp4a") for operand in (A, B, C))
    if (left.dtype, right.dtype, total.dtype) != ("int8", "int8", "int32"):
        raise TypeError(f"T.dp4a takes int8, int8 and int32, not {left.dtype}, {right.dtype} and {total.dtype}")
    result = Element(total.tensor, total.starts)
    pairs = zip(neighbours(left, 4), neighbours(right, 4), strict=True)
    products = (a.astype("int32") * b.astype("int32") for a, b in pairs)
    result.store(sum(products, start=result))


def neighbours(region: Region, count: int) -> list[Element]:
    """Elements along the last axis, from the corner of a region on."""
    *leading, last = region.starts
    return [Element(region.tensor, [*leading, last + offset]) for offset in range(count)]
