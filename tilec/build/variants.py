"""The assumptions that stand between the specialised ones and the fallback's. `ladder.py` makes variants of them.

A build can't see the calls, so it guesses: in place, and unaligned. The JIT makes those that its calls need.
Nothing here decides whether a result is right: each variant requires what it assumes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from tilec import ir
from tilec.analysis import tma
from tilec.build.symbols import Symbols
from tilec.canonicalize.assumptions import ArrayAssumptions, Assumptions
from tilec.runtime import Call
from tilec.runtime.arrays.views import Layout, dense_strides
from tilec.runtime.dtypes import ITEMSIZES

Groups = Sequence[Sequence[str]]  # of arrays that may overlap


@dataclass(frozen=True)
class Usage:
    """What a variant does with the arrays, by their names."""

    alignments: Mapping[str, int]  # that it requires of each one that it accesses
    written: Set[str]
    prefetched: Set[str]

    @staticmethod
    def of(kernels: Sequence[ir.Kernel]) -> Usage:
        body = tuple(op for kernel in kernels for op in kernel.body)
        accesses = [access for access in ir.accesses_in(body) if access.buffer.scope is ir.Scope.GLOBAL]
        arrays = sorted((access.buffer for access in accesses), key=lambda array: array.alignment)
        loads: list[ir.Fetch | ir.TmaLoad] = [*ir.find(body, ir.Fetch), *ir.find(body, ir.TmaLoad)]
        return Usage(
            alignments={array.name: array.alignment for array in arrays},
            written={access.buffer.name for access in accesses if access.writes},
            prefetched={load.src.buffer.name for load in loads},
        )


def in_place(symbols: Symbols, usage: Usage) -> Iterator[Assumptions]:
    """Let each argument that is written overlap those that could be the same array: of its type and its fixed extents.

    Those that are prefetched stay apart, as they could no longer be. So `d = a @ b + c` gets a variant in which `d` may
    be `c`, and `c = a @ b` gets none. Nor does a kernel with no vectors to keep, which the fallback serves as well.
    """
    program, names = symbols.program, usage.alignments.keys() - usage.prefetched
    alike: dict[Hashable, list[str]] = {}
    for param in program.params:
        if isinstance(param, ir.ArrayParam) and param.name in names and not param.output:
            kind = param.buffer.dtype, *map(ir.constant_of, param.buffer.shape)
            alike.setdefault(kind, []).append(param.name)
    groups = [group for group in alike.values() if len(group) > 1 and not usage.written.isdisjoint(group)]
    if groups and any(usage.alignments.values()) and program.direction == "forward":
        yield _with_groups(Assumptions.specialised(program), groups)


def unaligned(program: ir.Program, keeps_unit_strides: bool = True) -> Assumptions:
    """The arguments are apart, but may start anywhere, and have rows of any length."""
    assumptions = Assumptions.specialised(program)
    arrays = (assumptions.of(param.name) for param in program.params if isinstance(param, ir.ArrayParam))
    return assumptions.with_arrays(
        replace(array, alignment=0, dense=False, unit_axis=array.unit_axis if keeps_unit_strides else None)
        for array in (arrays if assumptions.arrays else ())
    )


def promised(call: Call, symbols: Symbols, usage: Usage) -> Iterator[Assumptions]:
    """What one call promises. Two things show only in a variant's `requires`, so two weaker guesses follow."""
    layouts = {name: layout for name, layout in call.layouts.items() if name in usage.alignments}
    groups = [[name for name in group if name in layouts] for group in call.alias_groups(usage.written)]
    assumptions = _with_groups(Assumptions.specialised(symbols.program), groups)
    assumptions = assumptions.with_arrays(_same_views(call, assumptions, groups))

    addresses = {name: call.alignment(name, usage.alignments[name] or 1) for name in layouts}
    for workspace in map(symbols.describe_workspace, symbols.program.workspaces):
        name, shape = workspace["name"], tuple(map(call.value, workspace["shape"]))
        if name in usage.alignments:
            layouts[name], addresses[name] = Layout(workspace["dtype"], shape, dense_strides(shape), None), 0
    params = (param for param in symbols.program.params if isinstance(param, ir.ArrayParam))
    fixed = {param.name for param in params if not ir.find(param.buffer.shape, ir.Var)}
    laid_out = (_as_laid_out(assumptions.of(n), layouts[n], addresses[n], usage, n in fixed) for n in layouts)
    yield (assumptions := assumptions.with_arrays(laid_out))

    # A tensor map can't describe an array that is empty, reversed or broadcast. With less alignment, none is made.
    irregular = [assumptions.of(name) for name, at in layouts.items() if min(at.shape + at.strides, default=1) <= 0]
    lowered = (replace(array, alignment=min(array.alignment, tma.ALIGNMENT // 2)) for array in irregular)
    yield (assumptions := assumptions.with_arrays(lowered))
    yield replace(assumptions, sizes_fit=False)


def _as_laid_out(
    array: ArrayAssumptions, layout: Layout, address: int, usage: Usage, is_fixed: bool
) -> ArrayAssumptions:
    """Alignment that the kernel has no use for tells no two calls apart."""
    shape, strides, itemsize = layout.shape, layout.strides, ITEMSIZES[layout.dtype]
    unit_axis = max((axis for axis, stride in enumerate(strides) if stride == 1), default=None)
    are_known = is_fixed and array.dense and strides == dense_strides(shape)  # the compiler sees where its rows end
    row_ends = [size * itemsize for size in (*strides[:-1], shape[-1])] if len(shape) > 1 and not are_known else []
    alignment = math.gcd(array.alignment, address, *row_ends) if unit_axis == array.unit_axis else 0
    start, end = layout.byte_range()
    return replace(
        array,
        alignment=array.alignment if alignment >= usage.alignments[array.name] else alignment,
        unit_axis=unit_axis if shape else array.unit_axis,
        dense=array.dense and strides == dense_strides(shape),
        index=ir.i32 if (end - start) // itemsize < 2**31 else ir.i64,
    )


def _with_groups(assumptions: Assumptions, groups: Groups) -> Assumptions:
    joined = (
        replace(assumptions.of(name), alias_group=assumptions.of(group[0]).alias_group)
        for group in groups
        for name in group
    )
    return assumptions.with_arrays(joined)


def _same_views(call: Call, assumptions: Assumptions, groups: Groups) -> Iterator[ArrayAssumptions]:
    """The arrays that are the very same view as the first in their group with their layout."""
    for group in groups:
        firsts: dict[Layout, str] = {}
        for name in group:
            first = firsts.setdefault(call.layouts[name], name)
            if first != name and call.holds(["==", ["address", name], ["address", first]]):
                yield replace(assumptions.of(name), same_as=first)
