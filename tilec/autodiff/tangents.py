"""Forward derivatives of one thread's code, to the first or second order.

A value that depends on the seeds gets a *tangent*: its derivative along each direction, and at the second order one
more for each pair of them. With the directions 0 and 1:

    y = sin(x)    =>    y = sin(x)
                        y_0 = cos(x) * x_0                            and y_1
                        y_01 = cos(x) * x_01 - sin(x) * x_0 * x_1     and y_00, y_11
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence

from tilec import ir
from tilec.diagnostics import UnsupportedError

Tangent = Sequence[ir.Expr]


def terms(width: int, order: int) -> list[tuple[int, ...]]:
    """The directions of each entry of a tangent."""
    return [term for n in range(order) for term in itertools.combinations_with_replacement(range(width), n + 1)]


class Tangents:
    """Emits code again, with its tangents. `known` starts with those of the seeds."""

    def __init__(self, build: ir.Builder, width: int, order: int) -> None:
        self.build, self.terms = build, terms(width, order)
        self.known: dict[ir.Node, Tangent] = {}
        self._twins: dict[ir.Buffer, list[ir.Buffer]] = {}

    def emit(self, block: Iterable[ir.Op]) -> None:
        for op in block:
            match op:
                case ir.Let(var, value) if (found := self.of(value))[1] and not op.no_gradient:
                    self.build.emit(op.replace(value=found[0]))
                    self.known[var] = found[1]
                case ir.Alloc(buffer) if buffer.dtype.is_float and buffer.scope is ir.Scope.LOCAL:
                    self._twins[buffer] = [buffer.replace() for _ in self.terms]
                    self.build.emit(op, *map(ir.Alloc, self._twins[buffer]))
                case ir.Store(target, value) if target.buffer in self._twins:
                    value, tangent = (value, None) if op.no_gradient else self.of(value)
                    for twin, entry in zip(self._twins[target.buffer], tangent or self.zeros(value), strict=True):
                        self.build.store(target.replace(buffer=twin), entry)
                    self.build.emit(op.replace(value=value))
                case ir.If():
                    self.build.emit(op.replace(then=self._block(op.then), otherwise=self._block(op.otherwise)))
                case ir.For() | ir.While():
                    self.build.emit(op.replace(body=self._block(op.body)))
                case _ if isinstance(op, ir.Let | ir.Print) or not self._is_reached(op):
                    self.build.emit(op)
                case _:
                    raise UnsupportedError("this function has no forward derivative", op.location)

    def zeros(self, value: ir.Expr) -> Tangent:
        return [ir.const(0, value.dtype)] * len(self.terms)

    def _block(self, block: ir.Block) -> ir.Block:
        with self.build.collect() as ops:
            self.emit(block)
        return tuple(ops)

    def _is_reached(self, tree: ir.Node) -> bool:
        return any(leaf in self.known or leaf in self._twins for leaf in ir.find(tree, ir.Leaf))

    def of(self, value: ir.Expr) -> tuple[ir.Expr, Tangent | None]:
        """The value, evaluated now if it has a tangent, and that."""
        let = self.build.let
        if not value.dtype.is_float or not self._is_reached(value):
            return value, None
        match value:
            case ir.Load(source) if source.buffer in self._twins:
                return let(value), [let(source.replace(buffer=twin).load()) for twin in self._twins[source.buffer]]
            case ir.Call("select", (test, *choices)):
                test, ((first, own), (second, other)) = let(test), map(self.of, choices)
                pairs = zip(own or self.zeros(value), other or self.zeros(value), strict=True)
                return let(ir.select(test, first, second)), [let(ir.select(test, *pair)) for pair in pairs]
            case ir.Call("cast", (operand,)):
                operand, tangent = self.of(operand)
                return let(ir.cast(operand, value.dtype)), tangent and [let(ir.cast(t, value.dtype)) for t in tangent]
            case ir.Call() if value.name in ir.PRIMITIVES:
                return self._of_primitive(value)
        return value, self.known.get(value)

    def _of_primitive(self, call: ir.Call) -> tuple[ir.Expr, Tangent | None]:
        found = [self.of(arg) for arg in call.args]
        # New variables, so that the two operands of `x * x` can be told apart.
        args = [self._variable(arg) if tangent else self.build.let(arg) for arg, tangent in found]
        result = self._variable(call.replace(args=tuple(args)))
        moving = {arg: tangent for arg, (_, tangent) in zip(args, found, strict=True) if tangent}
        partials = dict(zip(args, _partials(call.name, args, result), strict=True))
        slopes = {arg: self.build.let(partials[arg]) for arg in moving}
        bends = {
            (a, b): self.build.let(_slope(partials[a], {b: ir.const(1, b.dtype), result: slopes[b]}))
            for a, b in itertools.product(moving, repeat=2)
            if len(self.terms[-1]) == 2
        }
        tangent = []
        for index, term in enumerate(self.terms):
            products: list[Sequence[ir.Expr]] = [(slopes[arg], moving[arg][index]) for arg in moving]
            if len(term) == 2:
                products += [(bend, moving[a][term[0]], moving[b][term[1]]) for (a, b), bend in bends.items()]
            tangent.append(self.build.let(_sum_of_products(products, call.dtype)))
        return result, tangent

    def _variable(self, value: ir.Expr) -> ir.Expr:
        self.build.emit(ir.Let(var := ir.Var("", value.dtype), value))
        return var


def _partials(name: str, args: Sequence[ir.Expr], result: ir.Expr) -> list[ir.Expr]:
    if (partials := ir.PRIMITIVES[name].partials) is None:
        raise UnsupportedError(f"`{name}` has no derivative")
    return [ir.cast(partial, result.dtype) for partial in partials(*args, result)]


def _slope(value: ir.Expr, seeds: Mapping[ir.Expr, ir.Expr]) -> ir.Expr:
    """The derivative of a small expression, given those of its variables."""
    match value:
        case ir.Call("select", (test, first, second)):
            return ir.select(test, _slope(first, seeds), _slope(second, seeds))
        case ir.Call("cast", (operand,)) if operand.dtype.is_float:
            return ir.cast(_slope(operand, seeds), value.dtype)
        case ir.Call(name, args) if name != "cast":
            slopes = (_slope(arg, seeds) for arg in args)
            return _sum_of_products(zip(_partials(name, args, value), slopes, strict=True), value.dtype)
    return seeds.get(value, ir.const(0, value.dtype))


def _sum_of_products(products: Iterable[Sequence[ir.Expr]], dtype: ir.DType) -> ir.Expr:
    """A factor that is known to be zero drops its product, even if another is infinite."""
    kept = [
        functools.reduce(operator.mul, [factor for factor in factors if ir.constant_of(factor) != 1] or factors[:1])
        for factors in products
        if all(ir.constant_of(factor) != 0 for factor in factors)
    ]
    return functools.reduce(operator.add, kept) if kept else ir.const(0, dtype)
