"""Write what the call promises into the buffers, and list it for the launcher to check.

A column-major array keeps its unit stride, but gets no vectors outside a GEMM's loop: swapping its axes would change
the layouts, and so the order of sums. Vectors and matrices of three components stay one to a thread. Wider accesses are
slower for them, since neighbouring threads then touch more cache lines.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.analysis.ranges import Facts
from tilec.analysis.windows import serial_run
from tilec.canonicalize.assumptions import FALLBACK, Apart, ArrayAssumptions, Assumptions

FOR_ANY = "this is the fallback, for arguments that meet no other variant's `requires`: no vectors, cp.async or TMA"

SHORTEST_PEELED = 1024  # elements


def specialise(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """Each array gets its strides, its alignment and its alias group. Nothing is required that the kernel can't use.

    param x: float32[m, n] strides [s0, s1]    =>    param x: float32[m, n] strides [s0, 1], aligned to 16
                                                     requires s1 == 1, s0 % 4 == 0, n % 4 == 0, ...
    """
    accesses = [access for access in ir.accesses_in(kernel.body) if access.buffer.scope is ir.Scope.GLOBAL]
    widths = _widest_vectors(kernel) if assumptions.arrays else {}
    requires: list[ir.Expr] = []
    arrays = {}
    for array in dict.fromkeys(access.buffer for access in accesses):
        assumed = assumptions.of(array.name)
        # One that has been here before may have been clipped or reshaped since, so its strides stay as they are.
        strides = array.strides if array.alias_group > 0 else _strides(array, assumed, requires)
        strided = array.replace(strides=strides, alias_group=assumed.alias_group)
        wanted = VECTOR_BYTES if array in widths and _may_be_peeled(strided, kernel) else widths.get(array, 1)
        width = min(wanted, assumed.alignment // array.dtype.size or 1)
        arrays[array] = _aligned(strided, width, requires)

    groups: dict[int, list[ir.Buffer]] = {}
    for array in arrays.values():
        groups.setdefault(array.alias_group, []).append(array)
    written = dict.fromkeys(arrays[access.buffer] for access in accesses if access.writes)
    if written and len(groups) > 1:
        requires.append(Apart(tuple(map(tuple, groups.values())), tuple(written)))

    remarks = [ir.Remark(None, purpose) for purpose in _purpose(assumptions, groups.values())]
    remarks = [remark for remark in remarks if remark not in kernel.remarks]
    kernel = kernel.replace(requires=(*kernel.requires, *requires))
    return kernel.with_body(ir.substitute(kernel.body, arrays), remarks)


def _strides(array: ir.Buffer, assumed: ArrayAssumptions, requires: list[ir.Expr]) -> tuple[ir.Expr, ...]:
    """Offsets are computed in the strides' type."""
    strides = list(array.strides)
    for axis, dense in enumerate(ir.dense_strides(array.shape)):
        if isinstance(strides[axis], ir.Var) and (assumed.dense or axis == assumed.unit_axis):
            known = dense if assumed.dense else ir.const(1, ir.i64)
            requires.append(ir.call("eq", strides[axis], known))
            strides[axis] = known

    extents, steps = [ir.constant_of(extent) for extent in array.shape], [ir.constant_of(stride) for stride in strides]
    if assumed.index is ir.i32 and (None in extents or None in steps):
        requires.append(ir.Query("span", (array,), ir.i64) < 2**31)
    least_span = 1 + sum(abs(step or 0) * ((extent or 1) - 1) for extent, step in zip(extents, steps, strict=True))
    return tuple(_as_type(stride, assumed.index if least_span < 2**31 else ir.i64) for stride in strides)


def _may_be_peeled(array: ir.Buffer, kernel: ir.Kernel) -> bool:
    """The tiler can peel a long row that is reduced to whole vectors, however long it is and wherever it starts."""
    is_long = (ir.constant_of(array.shape[-1]) or 0) >= SHORTEST_PEELED
    return is_long and not ir.find(array.strides, ir.Var) and bool(ir.find(kernel.body, ir.Reduce))


def _aligned(array: ir.Buffer, width: int, requires: list[ir.Expr]) -> ir.Buffer:
    """Each row starts and ends with a whole vector of `width` elements, as far as the launch decides that."""
    has_rows = len(array.shape) > 1
    if has_rows and (length := ir.constant_of(array.shape[-1])) and ir.constant_of(array.strides[-2]) is None:
        width = math.gcd(width, length)
    if width == 1:
        return array
    requires.append(ir.call("eq", ir.Query("address", (array,), ir.i64) % (width * array.dtype.size), 0))
    sizes = [*array.strides[:-1], array.shape[-1]] if has_rows else []
    requires += [ir.call("eq", size % width, 0) for size in sizes if isinstance(size, ir.Var)]
    return array.replace(alignment=width * array.dtype.size)


def _purpose(assumptions: Assumptions, groups: Iterable[list[ir.Buffer]]) -> Iterator[str]:
    """Which calls the variant is for, unless it is for most of them."""
    if assumptions == FALLBACK:
        yield FOR_ANY
        return
    for group in groups:
        *others, last = (f"`{array.name}`" for array in group)
        if others:
            yield f"this variant is for calls in place, where {', '.join(others)} and {last} may overlap"


def _as_type(stride: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """The launcher knows a symbol by its name, and passes it in whichever type the kernel takes."""
    match stride:
        case ir.Var(name) if stride.dtype is ir.i64 is not dtype:
            return ir.Var(name, dtype)
        case ir.Call("mul", args):
            return ir.call("mul", *(_as_type(arg, dtype) for arg in args))
        case ir.Call("cast", (value,)) if value.dtype is dtype:
            return value
    return ir.cast(stride, dtype)


def _widest_vectors(kernel: ir.Kernel) -> dict[ir.Buffer, int]:
    """For each array, the most elements that some tile op, or a thread's own loop, could move at once along a row."""
    facts = Facts(kernel)
    counts = {loop.var: count for loop in ir.find(kernel.body, ir.For) if (count := serial_run(loop, facts))}
    widths: dict[ir.Buffer, int] = {}
    for op in ir.ops_in(kernel.body):
        is_vector = isinstance(op, ir.AsyncCopy) or (isinstance(op, ir.For) and op.var in counts)
        for access in op.accesses() if op.collective or is_vector else ():
            array, view = access.buffer, access.view
            if array.scope is ir.Scope.GLOBAL and view.indices:
                extents = dict(zip(op.axes, op.shape, strict=True)) if isinstance(op, ir.Parallel) else {}
                extents |= zip(ir.AXES, view.shape, strict=False)
                # An iteration may take a whole short row at once, such as a vec4's.
                is_short = isinstance(row := array.shape[-1], int) and array.dtype.bytes_of(row) <= 64
                if op.collective and len(array.shape) > 1 and is_short:
                    widths[array] = max(math.gcd(row, array.dtype.count_in(VECTOR_BYTES)), widths.get(array, 1))
                for var in ir.find(facts.expand(view.indices[-1]), ir.Var):
                    width = math.gcd(extents.get(var, counts.get(var, 1)), array.dtype.count_in(VECTOR_BYTES))
                    widths[array] = max(width, widths.get(array, 1))
    return widths
