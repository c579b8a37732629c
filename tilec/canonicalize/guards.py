"""Guards that are always true, and guards that only say where an array ends."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Set
from typing import Any

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.analysis.linear import Linear
from tilec.canonicalize.conditions import Known, conjuncts, gap_of, known_in, negated


def drop_true_guards(kernel: ir.Kernel) -> ir.Kernel:
    """Settle each comparison that the grid, the loops and the guards around it decide.

    let live = min(n - block * 256, 256)
    parallel t in 256                               =>      parallel t in 256
      if t < live and block * 256 < n                         if block * 256 + t < n
        y[block * 256 + min(t, live - 1)] = 0                   y[block * 256 + t] = 0
    """
    known = known_in(kernel)

    def around_tile_ops(op: Any) -> Any:
        is_true = isinstance(op, ir.If) and known.holds(known.inlined(op.condition))
        return list(op.then) if is_true and any(inner.collective for inner in ir.ops_in(op.then)) else op

    return kernel.with_body(known.rewrite_loops(ir.rewrite_ops(kernel.body, around_tile_ops), _settled))


def _settled(node: Any, known: Known) -> Any:
    match node:
        case ir.If(ir.Const(taken), then, otherwise):
            return list(then if taken else otherwise)
        case ir.Store(target, ir.Load(source)) if source == target and target.buffer.scope is ir.Scope.FRAGMENT:
            return []  # all that is left of a mask
        case ir.Call("select", (ir.Call("lt", (index, ir.Const(0))), from_end, last)) if index == last:
            # An index that is clamped below the array's end is negative only if there is nothing to count back from.
            length = (
                (Linear.of(from_end) - Linear.of(index)).expr() if index.dtype is from_end.dtype is ir.i32 else index
            )
            if length is not index and known.holds(length >= 0) and known.assuming(length > 0).holds(index >= 0):
                return index
        case ir.Call("min" | "max" as name, (left, right)) if left.dtype.is_integer:
            for least, most in ((left, right), (right, left)):
                if known.holds(least <= most):
                    return least if name == "min" else most
        case ir.Call() if gap := gap_of(node):
            if known.closes(gap) or known.holds(negated(node)):
                return ir.const(known.closes(gap))
            if node.name in ("lt", "gt"):
                index, end = node.args if node.name == "lt" else node.args[::-1]
                if isinstance(end, ir.Call) and end.name == "min":
                    return ir.all_of(_settled(_as_limit(index < arg, known), known) for arg in end.args)
    return node


def _as_limit(test: ir.Expr, known: Known) -> ir.Expr:
    """As `index < size`, if neither side can then overflow."""
    if (gap := gap_of(test)) is None:
        return test
    index = gap.without([term for term in gap.terms if known.is_fixed(term)]) + -gap.offset
    sides, (lowest, highest) = (index.expr(), (index - gap + 1).expr()), gap.dtype.limits
    bounds = (known.facts.bounds(part) for part in ir.find(sides, ir.Call) if ir.is_modular(part))
    return ir.call("lt", *sides) if all(lowest <= low and high <= highest for low, high in bounds) else test


def turn_guards_into_limits(kernel: ir.Kernel) -> ir.Kernel:
    """A bounded view checks its own indices, so a guard that repeats that check can go.

    a[i, j] = select(k + j < n, x[row + i, k + j], 0.0)     =>      a[i, j] = x[row + i, k + j]
    if row + i < m: y[row + i, j] = acc[i, j]                       y[row + i, j] = acc[i, j]

    If `x` has more than `n` columns, and every access has that guard, the kernel sees it end at `n`. A view that is
    not bounded keeps its guards, so that the sanitizer finds what they let through. `skip_idle_masks` serves those.
    """
    if not any(_guards(loop) for loop in ir.find(kernel.body, ir.Parallel)):
        return kernel
    clipped = kernel.with_body(ir.substitute(kernel.body, _clipped_arrays(kernel)))
    written = {access.buffer.memory for access in ir.accesses_in(kernel.body) if access.writes}
    body = known_in(clipped).rewrite_loops(clipped.body, functools.partial(_unguarded, written=written))
    before, sums = ir.find(clipped.body, ir.Parallel), {gemm.c.buffer for gemm in ir.find(body, ir.Gemm)}

    def excused(op: Any) -> Any:
        """What it now reads of its tiles past the array's end may never have been written."""
        read = {load.source.buffer for load in ir.find(op, ir.Load)} - sums if op not in before else ()
        is_excused = isinstance(op, ir.Parallel) and any(buffer.scope is not ir.Scope.GLOBAL for buffer in read)
        return op.replace(partly_written=True) if is_excused else op

    return kernel if body is clipped.body else kernel.with_body(ir.rewrite_ops(body, excused))


def _guards(tree: Any) -> list[ir.Expr]:
    choices = [call.args[0] for call in ir.find(tree, ir.Call) if call.name == "select"]
    return choices + [op.condition for op in ir.find(tree, ir.If)]


def _clipped_arrays(kernel: ir.Kernel) -> dict[ir.Buffer, ir.Buffer]:
    limits: dict[ir.Buffer, list[tuple[int, ir.Expr]]] = {}

    def note(node: Any, known: Known) -> Any:
        if isinstance(node, ir.View) and node.buffer.scope is ir.Scope.GLOBAL:
            found = [*_limits(node, known)]
            limits[node.buffer] = [limit for limit in limits.get(node.buffer, found) if limit in found]
        return node

    known = known_in(kernel)
    known.rewrite(known.inlined(kernel.body), note)
    written = {access.buffer for access in ir.accesses_in(kernel.body) if access.writes}
    clipped = {}
    for array, found in limits.items():
        shape = list(array.shape)
        for axis, limit in found:
            is_whole = axis < len(shape) - 1 or known.facts.is_multiple(limit * array.dtype.size, VECTOR_BYTES)
            if not known.holds(shape[axis] <= limit) and (is_whole or array not in written):
                end = known.facts.simplify(ir.call("max", ir.call("min", shape[axis], limit), 0))
                shape[axis] = int(end.value) if isinstance(end, ir.Const) else end
                clipped[array] = array.replace(shape=tuple(shape))
    return clipped


def _limits(view: ir.View, known: Known) -> Iterator[tuple[int, ir.Expr]]:
    """The axes whose very indices a guard has compared with a size, and those sizes."""
    for axis, index in enumerate(view.indices if view.padding is not None else ()):
        for gap in known.gaps:
            if gap.dtype is index.dtype is ir.i32 and not known.is_fixed(index):
                limit = (Linear.of(index) - gap + 1).expr()
                if known.is_fixed(limit) and isinstance(limit, ir.Var | ir.Const):
                    yield axis, limit


def _unguarded(node: Any, known: Known, written: Set[Any]) -> Any:
    def implies(view: ir.View, test: ir.Expr) -> bool:
        return view.padding is not None and known.assuming(_inside(view)).holds(test)

    def is_harmless(load: ir.Load, test: ir.Expr) -> bool:
        """Whether it may also be made where the test fails."""
        view = load.source
        if view.buffer.scope is not ir.Scope.GLOBAL:
            return known.holds(_inside(view))
        return implies(view, test) or (view.padding is not None and view.buffer.memory not in written)

    def needed(test: ir.Expr, views: list[ir.View], loads: list[ir.Load]) -> list[ir.Expr]:
        """The parts of the test that are more than the views' own checks, or that protect one of the loads."""
        return [
            part
            for part in conjuncts(test)
            if not all(implies(view, part) for view in views) or not all(is_harmless(load, part) for load in loads)
        ]

    match node:
        case ir.Call("select", (test, ir.Const() as other, value)) if not isinstance(value, ir.Const):
            plain = _unguarded(flipped := ir.select(negated(test), value, other), known, written)
            return node if plain is flipped else plain
        case ir.Call("select", (test, ir.Load(view) | ir.Call("cast", (ir.Load(view),)) as value, ir.Const() as other)):
            padding, inner = ir.cast(other, view.dtype), ir.find(view, ir.Load)
            is_alike = padding == view.padding or known.assuming(test).holds(_inside(view))
            if is_alike and ir.cast(padding, other.dtype) == other and not ir.find(test, ir.Load):
                arrays = all(load.source.buffer.scope is ir.Scope.GLOBAL for load in inner)
                kept = needed(test, [view], inner) if arrays else conjuncts(test)
                if len(kept) < len(conjuncts(test)):
                    return ir.select(ir.all_of(kept), ir.cast(view.replace(padding=padding).load(), value.dtype), other)
        case ir.If(test, (ir.Store(target, value) as store,), (ir.Store(place, other),)) if target == place:
            choice = ir.select(test, value, other)
            return node if (plain := _unguarded(choice, known, written)) is choice else store.replace(value=plain)
        case ir.If(test, then, ()) if all(isinstance(op, ir.Let | ir.Store) for op in then):
            kept = needed(test, [op.target for op in ir.find(then, ir.Store)], ir.find(then, ir.Load))
            if len(kept) < len(conjuncts(test)) and not ir.find(test, ir.Load):
                return node.replace(condition=ir.all_of(kept)) if kept else list(then)
    return node


def _inside(view: ir.View) -> ir.Expr:
    def end(extent: Any) -> Any:
        is_clamped = isinstance(extent, ir.Call) and extent.name == "max" and ir.constant_of(extent.args[1]) == 0
        return extent.args[0] if is_clamped else extent

    pairs = zip(view.indices, view.buffer.shape, strict=True)
    return ir.all_of(test for index, extent in pairs for test in (index >= 0, index < end(extent)))
