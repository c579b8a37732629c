"""Memory that is reached in several ways: by arguments that may overlap or are the same, or by pointers.

Arguments that are the very same view become one buffer. An alias group alone would need a barrier between a tile's load
and its store, and would keep loads behind earlier stores.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from tilec import ir
from tilec.canonicalize.assumptions import Assumptions

MOST_PER_THREAD = 128  # elements that wait in registers


def stage_overlapping_copies(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """A copy within an alias group reads all of its source first. One between groups is left alone.

    copy x[_0]:64 -> y[_0]:64       =>      copy x[_0]:64 -> staged
                                            copy staged -> y[_0]:64
    """

    def stage(op: Any) -> Any:
        if not isinstance(op, ir.Copy) or op.src.buffer is op.dst.buffer:
            return op
        if op.src.buffer.memory != op.dst.buffer.memory or op.src.size > MOST_PER_THREAD * kernel.compute_threads:
            return op
        build = ir.Builder(op.location)
        staged = build.alloc("staged", op.src.dtype, op.src.shape, ir.Scope.FRAGMENT).whole()
        build.emit(op.replace(dst=staged), op.replace(src=staged))
        return list(build.finish())

    return kernel.with_body(ir.rewrite_ops(kernel.body, stage))


def merge_identical_arrays(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """Make one buffer of the arguments that are the very same view, under the name of one that is written.

    y[i] = x[i] + r[i]      =>      y[i] = y[i] + r[i]
                                    requires address(x) == address(y), and equal extents and strides

    Any element of `x` may be any of `y`, for all that an alias group tells. With one buffer, the indices show that each
    thread keeps to its own: it needs no barrier, and the C++ compiler may put all of its loads before its first store.
    """
    if not any(array.same_as for array in assumptions.arrays):  # as with computed addresses, whose buffers have no name
        return kernel
    accesses = [access for access in ir.accesses_in(kernel.body) if access.buffer.scope is ir.Scope.GLOBAL]
    written = {access.buffer for access in accesses if access.writes}
    views: dict[Hashable, list[ir.Buffer]] = {}
    for array in dict.fromkeys(access.buffer for access in accesses):
        views.setdefault((assumptions.of(array.name).same_as or array.name, array.dtype), []).append(array)

    merged: dict[ir.Buffer, ir.Buffer] = {}
    requires: list[ir.Expr] = []
    for arrays in views.values():
        if len(arrays) > 1 and (names := [array.name for array in arrays if array in written]):
            best = max(arrays, key=lambda array: array.alignment)
            merged |= dict.fromkeys(arrays, best.replace(name=names[0]))
            requires += [condition for array in arrays if array is not best for condition in _same_view(array, best)]
    if not merged:
        return kernel
    return kernel.replace(body=ir.substitute(kernel.body, merged), requires=(*kernel.requires, *requires))


def pin_lent_buffers(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """What a foreign function has a pointer into needs an address, and must stay as it was declared.

    alloc t: fragment float32[8, 64]      =>      alloc t: shared float32[8, 64], pinned
    foreign f(&t[0, 0])                           foreign f(&t[0, 0])
    """
    lent = (access.buffer for op in ir.find(kernel.body, ir.Foreign) for access in op.pointed_at)
    pinned = {
        buffer: buffer.replace(
            is_pinned=True, scope=ir.Scope.LOCAL if buffer.scope is ir.Scope.LOCAL else ir.Scope.SHARED
        )
        for buffer in lent
        if buffer.scope is not ir.Scope.GLOBAL and not buffer.is_pinned
    }
    return kernel.with_body(ir.substitute(kernel.body, pinned))


def _same_view(array: ir.Buffer, other: ir.Buffer) -> Iterator[ir.Expr]:
    facts = ([ir.Query("address", (each,), ir.i64), *each.shape, *each.strides] for each in (array, other))
    for own, theirs in zip(*facts, strict=True):
        yield ir.call("eq", ir.cast(own, ir.i64), ir.cast(theirs, ir.i64))
