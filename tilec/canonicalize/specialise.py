"""Assume what is usually true of the arguments, and list it for the launcher to check."""

from __future__ import annotations

import itertools
import math

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.analysis.ranges import Facts
from tilec.canonicalize.assumptions import FALLBACK, ArrayAssumptions, Assumptions

FOR_ANY = "this is the fallback, for arguments that meet no other variant's `requires`: no vectors, cp.async or TMA"


def specialise(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """Give arrays unit inner strides, 32-bit offsets and aligned rows, and take written ones to overlap no other.

    param x: float32[m, n] strides [s0, s1]    =>    param x: float32[m, n] strides [s0, 1], aligned to 16
                                                     requires s1 == 1, s0 % 4 == 0, n % 4 == 0, ...
    """
    accesses = [access for access in ir.accesses_in(kernel.body) if access.buffer.scope is ir.Scope.GLOBAL]
    arrays = list(dict.fromkeys(access.buffer for access in accesses))
    if assumptions == FALLBACK:
        wide = {
            array: array.replace(strides=tuple(ir.cast(stride, ir.i64) for stride in array.strides)) for array in arrays
        }
        return kernel.with_body(ir.substitute(kernel.body, wide), [ir.Remark(None, FOR_ANY)])

    runs = _longest_runs(kernel)
    requires: list[ir.Expr] = []
    usual = {array: _usual_array(array, assumptions.of(array.name), runs.get(array, 1), requires) for array in arrays}
    usual = {array: assumed.replace(alias_group=group) for group, (array, assumed) in enumerate(usual.items(), 1)}
    written = {access.buffer for access in accesses if access.writes}
    pairs = [pair for pair in itertools.combinations(arrays, 2) if written.intersection(pair)]
    requires += [ir.Query("disjoint", pair, ir.boolean) for pair in pairs]
    return kernel.replace(body=ir.substitute(kernel.body, usual), requires=(*kernel.requires, *requires))


def _usual_array(array: ir.Buffer, assumed: ArrayAssumptions, run: int, requires: list[ir.Expr]) -> ir.Buffer:
    strides = list(array.strides)
    for axis, usual in enumerate(ir.dense_strides(array.shape)):
        if isinstance(strides[axis], ir.Var) and (assumed.dense or axis == len(strides) - 1):
            requires.append(ir.call("eq", strides[axis], usual))
            strides[axis] = usual

    extents, steps = [ir.constant_of(extent) for extent in array.shape], [ir.constant_of(stride) for stride in strides]
    if None in extents or None in steps:
        requires.append(ir.Query("span", (array,), ir.i64) < 2**31)
    least_span = 1 + sum(abs(step or 0) * ((extent or 1) - 1) for extent, step in zip(extents, steps, strict=True))
    strides = [_as_type(stride, ir.i32 if least_span < 2**31 else ir.i64) for stride in strides]

    if len(strides) > 1 and extents[-1] is not None and steps[-2] is None:
        run = math.gcd(run, extents[-1])
    if run > 1:
        requires.append(ir.call("eq", ir.Query("address", (array,), ir.i64) % (run * array.dtype.size), 0))
        sizes = [*strides[:-1], array.shape[-1]] if len(strides) > 1 else []
        requires += [ir.call("eq", size % run, 0) for size in sizes if isinstance(size, ir.Var)]
    return array.replace(strides=tuple(strides), alignment=run * array.dtype.size * (run > 1))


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


def _longest_runs(kernel: ir.Kernel) -> dict[ir.Buffer, int]:
    """For each array, the widest vector that some tile op could move along its last axis."""
    facts = Facts(kernel)
    runs: dict[ir.Buffer, int] = {}
    for op in ir.ops_in(kernel.body):
        for access in op.accesses() if op.collective else ():
            array, view = access.buffer, access.view
            if array.scope is ir.Scope.GLOBAL and view.indices:
                extents = dict(zip(op.axes, op.shape, strict=True)) if isinstance(op, ir.Parallel) else {}
                extents |= zip(ir.AXES, view.shape, strict=False)
                for var in ir.find(facts.expand(view.indices[-1]), ir.Var):
                    run = math.gcd(extents.get(var, 1), VECTOR_BYTES // array.dtype.size)
                    runs[array] = max(run, runs.get(array, 1))
    return runs
