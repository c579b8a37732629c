"""The program for a call that passes None for some tensors or pointers. It lacks them, so it can't reach through one.

    if use_bias != 0:                   A *demand*: the call is refused if `use_bias != 0`.
        y[i] += bias[i]
    if x[i] > 0:                        if x[i] > 0:
        y[i] += bias[i]         =>          trap

A trap costs a GPU its context, so it is left only where the scalar arguments don't tell whether the access happens.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from tilec import ir
from tilec.diagnostics import Location
from tilec.frontend import fault
from tilec.tilelang.lowering.threads.waits import at_once


class Demand(NamedTuple):
    """If the scalar arguments meet the condition, the kernel uses the parameter."""

    name: str
    condition: ir.Expr
    location: Location | None


def without(program: ir.Program, names: Collection[str], tests_floats: bool) -> tuple[ir.Program, list[Demand]]:
    """A size that only these parameters had is 0. A manifest's conditions can't test floats."""
    kept = tuple(param for param in program.params if param.name not in names)
    gone = [param for param in program.params if param.name in names]
    scalars = {symbol for param in kept if isinstance(param, ir.ScalarParam) for symbol in param.symbols}
    scalars = {symbol for symbol in scalars if tests_floats or not symbol.dtype.is_float}
    given = _symbols(param for param in kept if not getattr(param, "output", False))
    zeros: dict[Any, ir.Expr] = {symbol: ir.const(0, symbol.dtype) for symbol in _symbols(gone) - given}
    kernels, demands = program.kernels, list[Demand]()
    for param in gone:
        removal = _Removal(param, scalars, zeros)
        kernels = tuple(kernel.with_body(removal.from_block(kernel.body, ir.TRUE)) for kernel in kernels)
        demands += removal.demands
    kernels = tuple(kernel.replace(sizes=tuple(size for size in kernel.sizes if size in given)) for kernel in kernels)
    buffers = [*(param.buffer for param in kept if isinstance(param, ir.ArrayParam)), *program.workspaces]
    resized = {
        b: b.replace(shape=ir.substitute(b.shape, zeros), strides=ir.substitute(b.strides, zeros)) for b in buffers
    }
    return ir.substitute(program.replace(params=kept, kernels=kernels), zeros | resized), demands


def requiring_none_of(program: ir.Program, demands: Collection[Demand]) -> ir.Program:
    """For a built package, whose launcher checks the demands."""
    for name, condition, location in demands:
        if condition == ir.TRUE:
            raise fault(TypeError, f"{program.name}: `{name}` is None, but the kernel uses it", location=location)
    tests = [ir.call("not", demand.condition) for demand in demands if demand.condition != ir.FALSE]
    return program.replace(kernels=tuple(k.replace(requires=(*k.requires, *tests)) for k in program.kernels))


def _symbols(params: Iterable[ir.ArrayParam | ir.ScalarParam]) -> set[ir.Var]:
    parts = (p.symbols if isinstance(p, ir.ScalarParam) else (p.buffer.shape, p.buffer.strides) for p in params)
    return set(ir.find(tuple(parts), ir.Var))


def _any_of(conditions: Iterable[ir.Expr]) -> ir.Expr:
    return functools.reduce(functools.partial(ir.call, "or"), conditions, ir.as_expr(False))


class _Removal:
    def __init__(self, param: ir.ArrayParam | ir.ScalarParam, scalars: set[ir.Var], known: dict[Any, ir.Expr]) -> None:
        self.demands: list[Demand] = []
        self._name, self._scalars, self._known = param.name, scalars, dict(known)
        self._buffer = param.buffer if isinstance(param, ir.ArrayParam) else None
        self._addresses = set(param.symbols if isinstance(param, ir.ScalarParam) else ())  # and all that follow from it

    def from_block(self, block: ir.Block, reached: ir.Expr | None) -> ir.Block:
        """`reached` says, from the scalar arguments, whether the block runs. It is None if they don't tell."""
        return tuple(new for op in block for new in self._from_op(op, reached))

    def _from_op(self, op: ir.Op, reached: ir.Expr | None) -> list[ir.Op]:
        if isinstance(op, ir.AsyncCopy) and self._is_absent(op.src):  # it reads only if it is wanted
            return list(self.from_block(tuple(at_once(op)), reached))
        checks = self._checks(self._uses(op.operands), reached, op.location)
        if checks is not None:
            blocks = op.marked(ir.ops.Marker.BODY)
            op = ir.rewrite(op.replace(**dict.fromkeys(blocks, ())), self._as_zero).replace(**blocks)
            if self._uses(op.operands) != ir.FALSE:
                results = (var for var in op.defined if isinstance(var, ir.Var))
                return [*checks, *(ir.Let(var, ir.cast(0, var.dtype)) for var in results)]
        match op:
            case ir.Let(var, value):
                if (early := self._at_launch(value)) is not None:
                    self._known[var] = early
                is_chosen = any(call.name == "select" for call in ir.find(value, ir.Call))
                if not is_chosen and self._addresses.intersection(ir.find(value, ir.Var)):
                    self._addresses.add(var)
            case ir.If(condition, then, otherwise):
                then = self.from_block(then, self._within(reached, condition))
                otherwise = self.from_block(otherwise, self._within(reached, ir.call("not", condition)))
                op = op.replace(then=then, otherwise=otherwise)
            case ir.For(_, start, stop, step, body):
                runs = ir.select(step > 0, start < stop, start > stop)
                op = op.replace(body=self.from_block(body, self._within(reached, runs)))
            case ir.While(_, body):
                op = op.replace(body=(*self.from_block(body, None), *ir.clone(tuple(checks or ()))))
            case _:
                op = op.map_blocks(lambda inner: self.from_block(inner, reached))
        return [*(checks or ()), op]

    def _is_absent(self, view: ir.View) -> bool:
        if view.buffer.absolute:
            return not self._addresses.isdisjoint(ir.find(view.indices, ir.Var))
        return view.buffer is self._buffer

    def _as_zero(self, node: ir.Node) -> ir.Node:
        return ir.cast(0, node.dtype) if isinstance(node, ir.Load) and self._is_absent(node.source) else node

    def _uses(self, tree: Any) -> ir.Expr:
        """Whether evaluating it reaches the parameter. A choice evaluates only the side that it takes."""
        if not any(map(self._is_absent, ir.find(tree, ir.View))):
            return ir.FALSE
        match tree:
            case ir.View() if self._is_absent(tree):
                return ir.TRUE
            case ir.Call("select", (test, first, second)):
                sides = [(test, first), (ir.call("not", test), second)]
            case ir.Call("and" | "or" as name, (test, second)):
                sides = [(test if name == "and" else ir.call("not", test), second)]
            case _:
                return _any_of(map(self._uses, tree if isinstance(tree, tuple) else tree.parts().values()))
        taken = (ir.call("and", ir.rewrite(when, self._as_zero), self._uses(side)) for when, side in sides)
        return _any_of([self._uses(test), *taken])

    def _at_launch(self, expr: ir.Expr) -> ir.Expr | None:
        """The same value from the scalar arguments alone, if they give it."""
        spelt_out = ir.substitute(expr, self._known)
        is_early = not ir.find(spelt_out, ir.Load) and self._scalars.issuperset(ir.find(spelt_out, ir.Var))
        return spelt_out if is_early and spelt_out.length < 100 else None

    def _within(self, reached: ir.Expr | None, condition: ir.Expr) -> ir.Expr | None:
        early = self._at_launch(condition)
        return None if reached is None or early is None else ir.call("and", reached, early)

    def _checks(self, uses: ir.Expr, reached: ir.Expr | None, location: Location | None) -> list[ir.Op] | None:
        if uses == ir.FALSE:
            return None
        if (condition := self._within(reached, uses)) is not None:
            self.demands.append(Demand(self._name, condition, location))
            return []
        build, where = ir.Builder(location), f"{location.file.rpartition('/')[2]}:{location.line}: " if location else ""
        with build.when(uses):
            build.emit(ir.Print(f"{where}`{self._name}` is None, but the kernel uses it\n".replace("%", "%%")))
            build.intrinsic("tc::trap")
        return list(build.finish())
