"""Settle what the user's signed arithmetic does where it overflows, so that later passes may assume that it doesn't.

C++ and `Facts` both take a plain sum or product of signed words to fit. Each of the user's meets one of four fates:

    bx * 128 + i,   bx < 32             It is proved to fit, and stays plain.
    x[row * 128 + i],   row < dim0      The launcher checks `(dim0 - 1) * 128 + 127 < 2**31`, and it stays plain.
    m * n,   of `Kernel.sizes`          So does this. Unless sizes are assumed to fit, it is computed in int64.
    seed * 31 + x[i]                    Anything else goes under `wrap`, of whose value nothing is known.

An index keeps its small steps outside, as `wrap(start * 3) + i`, so that it is still a box for vectors and TMA. If
that last sum overflows, the index is out of range whichever way it is read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.analysis.reach import Reaches

ORDERINGS = ("lt", "le", "gt", "ge")
DIVISIONS = ("floordiv", "floormod", "div", "rem")
# These mean the same on a wider type.
WIDENABLE = (*ORDERINGS, *DIVISIONS, "eq", "ne", "min", "max", "abs", "shr", "bitand", "select", "cast")


def settle_overflow(kernel: ir.Kernel, sizes_fit: bool) -> ir.Kernel:
    if sizes_fit:
        kernel = kernel.replace(requires=(*kernel.requires, *(factor >= 0 for factor in _grid_factors(kernel))))
    else:
        kernel = kernel.with_body(ir.substitute(kernel.body, _with_exact_sizes(kernel.body)))
    settler = _Settler(kernel, sizes_fit)
    body = settler.block(kernel.body)
    return kernel.replace(body=body, requires=(*kernel.requires, *settler.reaches.conditions()))


class _Settler:
    def __init__(self, kernel: ir.Kernel, may_assume: bool) -> None:
        self.may_assume, self.steering = may_assume, _steering(kernel.body)
        self.facts = Facts()  # of what has been settled so far
        self.facts.learn_launch(kernel)
        self.reaches = Reaches(kernel, self.facts)
        self.written: dict[ir.Var, ir.Expr] = {}  # the integers that read no memory, as the user defined them
        self.wide: dict[ir.Var, ir.Var] = {}  # those that are now int64

    def block(self, block: ir.Block) -> ir.Block:
        return tuple(map(self._op, block))

    def _op(self, op: ir.Op) -> ir.Op:
        self.reaches.learn(op)
        if isinstance(op, ir.Let):
            if op.var.dtype.is_integer and not ir.find(op.value, ir.Load):
                self.written[op.var] = op.value
            value = self._value(op.value, op.var in self.steering)
            if value.dtype is not op.var.dtype:
                self.wide[op.var] = ir.Var(op.var.name, ir.i64)
            op = op.replace(var=self.wide.get(op.var, op.var), value=value)
        elif isinstance(op, ir.For):
            op = self._loop(op)
        else:
            own = op.marked(ir.Marker.DEFINES) | op.marked(ir.Marker.BODY)
            op = op.replace(**{name: self._part(part) for name, part in op.parts().items() if name not in own})
        self.facts.learn_op(op)
        return op.map_blocks(self.block)

    def _part(self, part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(self._part, part))
        if isinstance(part, ir.Expr):
            return self._narrow(part, steers=False)
        if isinstance(part, ir.View):
            return self._view(part)
        return self._op(part) if isinstance(part, ir.Op) else part

    def _loop(self, loop: ir.For) -> ir.For:
        """Its counter is an int64 if its ends are, or if the step past the end may overflow."""
        ends = [self._value(end, steers=True) for end in (loop.start, loop.stop, loop.step)]
        fits = all(end.dtype is loop.var.dtype for end in ends)
        if fits and loop.var.dtype is ir.i32:
            fits = self._last_step_fits(loop, *ends[1:])
        if fits:
            return loop.replace(start=ends[0], stop=ends[1], step=ends[2])
        counter = ir.Var(loop.var.name, ir.i64)
        start, stop, step = (ir.cast(end, ir.i64) for end in ends)
        if any(end.dtype is ir.i64 for end in ends):
            self.wide[loop.var] = counter
            return loop.replace(var=counter, start=start, stop=stop, step=step)
        own = ir.Let(loop.var, ir.cast(counter, ir.i32), location=loop.location)
        return loop.replace(var=counter, start=start, stop=stop, step=step, body=(own, *loop.body))

    def _last_step_fits(self, loop: ir.For, stop: ir.Expr, step: ir.Expr) -> bool:
        (low, high), (least, most) = self.facts.bounds(stop), self.facts.bounds(step)
        if ir.i32.limits[0] <= low + 1 + min(least, -1) and high - 1 + max(most, 1) <= ir.i32.limits[1]:
            return True
        reach = self.reaches.of(ir.Call("add", (loop.stop, loop.step), ir.i32))
        return self.may_assume and reach is not None and self.reaches.assume(reach)

    def _narrow(self, expr: ir.Expr, steers: bool) -> ir.Expr:
        value = self._value(expr, steers)
        return value if value.dtype is expr.dtype else ir.cast(value, expr.dtype)

    def _value(self, expr: ir.Expr, steers: bool) -> ir.Expr:
        """The settled expression, which is an int64 if it is made of sizes and may not fit an int32."""
        match expr:
            case ir.Var():
                return self.wide.get(expr, expr)
            case ir.Load(source):
                return expr if (view := self._view(source)) is source else ir.Load(view)
            case ir.Call("select", (ir.Call("lt", (index, ir.Const(0))), ir.Call("add", (first, extent)), last)) if (
                index == first == last and self.facts.bounds(extent)[0] >= 0  # counting from the end
            ):
                index, extent = self._narrow(index, steers), self._narrow(extent, steers)
                return expr.rebuild({"args": (index < 0, index + extent, index)})
            case ir.Call("floordiv") if (tiling := ir.as_ceil_div(expr)) and self.reaches.is_size(tiling[0]):
                return ir.ceil_div(self._value(tiling[0], steers), tiling[1])  # `tc::ceil_div` never overflows
            case ir.Call("wrap", (inner,)) if ir.is_modular(inner):  # a rewrite may have made it fit
                return self._narrow(inner, steers)
            case ir.Call() if ir.is_modular(expr):
                return self._sum(expr, steers)
            case ir.Call(name, args):
                settle = self._value if name in WIDENABLE else self._narrow
                return _rebuilt(expr, [settle(arg, steers or name in ORDERINGS) for arg in args])
        return expr

    def _sum(self, expr: ir.Expr, steers: bool) -> ir.Expr:
        settled = functools.cache(lambda term: self._value(term, steers))
        plain = _over_terms(expr, lambda term: ir.cast(settled(term), term.dtype))
        if self._fits(plain) and not (self.wide and _over_terms(expr, settled).dtype is not expr.dtype):
            return plain
        if expr.dtype is ir.i32 and (reach := self.reaches.of(expr)):
            is_wanted = reach.is_exact or (steers and not reach.is_free) or self.reaches.is_required(reach)
            if self.may_assume and is_wanted and self.reaches.assume(reach):
                return plain
            if reach.is_exact and reach.is_modest:
                return _over_terms(expr, lambda term: ir.cast(settled(term), ir.i64))
        return ir.call("wrap", plain)

    def _fits(self, expr: ir.Expr) -> bool:
        if not ir.is_modular(expr):
            return True
        (low, high), (lowest, highest) = self.facts.bounds(expr), expr.dtype.limits
        is_known = (low, high) != (lowest, highest)
        return is_known and lowest <= low and high <= highest and all(map(self._fits, expr.args))

    def _view(self, view: ir.View) -> ir.View:
        self.facts.ranges.update((axis, (0, extent - 1)) for axis, extent in zip(ir.AXES, view.shape, strict=False))
        indices = tuple(map(functools.partial(self._index, view.buffer), view.indices, view.buffer.shape))
        return view if indices == view.indices else view.replace(indices=indices)

    def _index(self, buffer: ir.Buffer, index: ir.Expr, extent: Any) -> ir.Expr:
        if ir.as_expr(extent).dtype is ir.i64 and index.dtype is ir.i32:
            return self._along_long_axis(index)
        value = (self._value if buffer.scope is ir.Scope.GLOBAL else self._narrow)(index, steers=True)
        if value.dtype is index.dtype and not any(map(ir.is_wrap, Linear.of(self.facts.expand(value)).terms)):
            return value
        whole = Linear.of(self._unwrapped(value))
        steps = self._steps(whole)
        if not (steps.terms or steps.offset):
            return value
        start = (whole - steps).expr()
        return (start if value.dtype is not index.dtype else ir.call("wrap", start)) + steps.expr()

    def _unwrapped(self, expr: ir.Expr) -> ir.Expr:
        """One sum with the same bits, whatever names its parts went by."""
        if isinstance(expr, ir.Var) and expr in self.facts.values:
            known = self.facts.values[expr]
            return self._unwrapped(known) if ir.is_wrap(known) or ir.is_modular(known) else expr
        if ir.is_wrap(expr):
            return self._unwrapped(expr.args[0])
        return _over_terms(expr, self._unwrapped) if ir.is_modular(expr) else expr

    def _steps(self, whole: Linear) -> Linear:
        """As many of the parts that are never negative as fit together, the smallest first."""
        ranges = {term: self.facts.bounds(term) for term, scale in whole.terms.items() if scale > 0}
        sizes = {term: high * whole.terms[term] for term, (low, high) in ranges.items() if low >= 0}
        room, chosen = ir.i32.limits[1], set()
        for term in sorted(sizes, key=sizes.__getitem__):
            if sizes[term] <= room:
                room -= sizes[term]
                chosen.add(term)
        offset = whole.offset if 0 <= whole.offset <= room else 0
        return Linear({term: scale for term, scale in whole.terms.items() if term in chosen}, offset, whole.dtype)

    def _along_long_axis(self, index: ir.Expr) -> ir.Expr:
        """An axis that is too long for int32 has its offsets computed in int64."""
        if isinstance(index, ir.Var) and index in self.written and index not in self.wide:
            return self._along_long_axis(self.written[index])
        if isinstance(index, ir.Call):
            is_offset = index.name in DIVISIONS and self.reaches.of(index.args[0]) is not None
            if is_offset or ir.is_modular(index):
                return ir.call(index.name, *map(self._along_long_axis, index.args))
        return ir.cast(self._value(index, steers=True), ir.i64)


def _rebuilt(expr: ir.Call, args: list[ir.Expr]) -> ir.Expr:
    return expr if all(new is old for new, old in zip(args, expr.args, strict=True)) else expr.rebuild({"args": args})


def _over_terms(expr: ir.Expr, change: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """The same sums and products, of changed terms."""
    return _rebuilt(expr, [_over_terms(arg, change) for arg in expr.args]) if ir.is_modular(expr) else change(expr)


def _grid_factors(kernel: ir.Kernel) -> list[ir.Var]:
    """The extents of a flattened grid, `ceil_div(rows * columns, 256)`, which nothing else shows to be natural."""

    def factors(expr: ir.Expr) -> list[ir.Expr]:
        if isinstance(expr, ir.Call) and expr.name in ("mul", "cast"):
            return [factor for arg in expr.args for factor in factors(arg)]
        return [expr]

    found = (factor for tiling in map(ir.as_ceil_div, kernel.grid) if tiling for factor in factors(tiling[0]))
    return [var for var in dict.fromkeys(found) if isinstance(var, ir.Var) and var not in kernel.sizes]


def _steering(body: ir.Block) -> set[ir.Var]:
    """The variables that indices, loops and masks depend on. It is no use to assume anything of the others."""
    found: set[ir.Var] = set()
    for op in reversed(list(ir.ops_in(body))):
        is_wanted = isinstance(op, ir.For) or (isinstance(op, ir.Let) and op.var in found)
        orderings = (call for call in ir.find(op.operands, ir.Call) if call.name in ORDERINGS)
        found.update(ir.find(op.operands if is_wanted else (*ir.find(op.operands, ir.View), *orderings), ir.Var))
    return found


def _with_exact_sizes(body: ir.Block) -> dict[ir.Buffer, ir.Buffer]:
    """The arrays that have a product such as `m * n` for an extent or a stride, with that in int64."""

    def exact(size: Any) -> Any:
        if ir.constant_of(size) is not None or not any(part.name == "mul" for part in ir.find(size, ir.Call)):
            return size
        return widened(size)

    def widened(size: ir.Expr) -> ir.Expr:
        if isinstance(size, ir.Call) and (ir.is_modular(size) or size.name in (*DIVISIONS, "min", "max")):
            return _rebuilt(size, list(map(widened, size.args)))
        return ir.cast(size, ir.i64)

    arrays = (buffer for buffer in dict.fromkeys(ir.find(body, ir.Buffer)) if buffer.scope is ir.Scope.GLOBAL)
    sizes = {array: (tuple(map(exact, array.shape)), tuple(map(exact, array.strides))) for array in arrays}
    return {
        array: array.replace(shape=shape, strides=strides)
        for array, (shape, strides) in sizes.items()
        if (shape, strides) != (array.shape, array.strides)
    }
