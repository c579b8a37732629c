"""`and`, `or`, chained comparisons and conditionals: the expressions whose operands only some runs evaluate.

An operand that is pure stays an expression. One that emits ops goes under a branch, and its value into a variable.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tilec import ir
from tilec.frontend.evaluator.displays import Displays
from tilec.frontend.evaluator.expressions import OPERATORS, Thunk
from tilec.frontend.values import is_scalar


def as_expression(ops: Sequence[ir.Op], result: ir.Expr) -> ir.Expr | None:
    """`result` with no need of `ops`, if all they do is define temporaries."""
    values: dict[ir.Var, ir.Expr] = {}
    for op in ops:
        if not isinstance(op, ir.Let) or op.var.name:
            return None
        values[op.var] = ir.substitute(op.value, values)
    return ir.substitute(result, values)


class Choices(Displays):
    """The part of a frame that evaluates them."""

    def _compare(self, node: ast.Compare) -> Any:
        operands = [self.evaluate(node.left)]

        def link(operator: ast.cmpop, right: ast.expr) -> Any:
            operands.append(self.evaluate(right))
            self.at(node)
            return self._compare_two(operator, *operands[-2:])

        links = [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._short_circuit(node, links)

    def _compare_two(self, operator: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(operator, ast.Is | ast.IsNot):
            return self.dialect.is_same(left, right) == isinstance(operator, ast.Is)
        if not isinstance(operator, ast.In | ast.NotIn):
            return self.dialect.operate(OPERATORS[type(operator)], left, right)
        if isinstance(right, tuple | list | set | frozenset) and right:
            tests = [self.dialect.condition(item is left or self.dialect.operate("eq", left, item)) for item in right]
            absent = ir.all_of(ir.call("not", test) for test in tests)
            found = self.negate(bool(absent.value) if isinstance(absent, ir.Const) else absent)
        else:
            found = left in right
        return found if isinstance(operator, ast.In) else self.negate(self.dialect.condition(found))

    @contextmanager
    def _operand(self) -> Iterator[list[ir.Op]]:
        outer, self.in_operand = self.in_operand, True
        with self.build.collect() as ops:
            yield ops
        self.in_operand = outer

    def condition(self, node: ast.expr) -> bool | ir.Expr:
        if not isinstance(node, ast.BoolOp):
            return super().condition(node)
        tests = [partial(self._truth, value) for value in node.values]
        return self.dialect.condition(self._short_circuit(node, tests))

    def _truth(self, node: ast.expr) -> Any:
        test = self.condition(node)
        return test if isinstance(test, bool) else self.dialect.wrap(test)

    def _boolop(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node, [partial(self.evaluate, value) for value in node.values])

    def _short_circuit(self, node: ast.BoolOp | ast.Compare, operands: Sequence[Thunk]) -> Any:
        kind = "or" if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) else "and"
        first = operands[0]()
        if len(operands) == 1:
            return first
        test = self.dialect.condition(first)
        if isinstance(test, bool):
            self.note_decision(node)
            return self._short_circuit(node, operands[1:]) if test == (kind == "and") else first
        with self.dialect.controlling(node), self._operand() as ops:
            second = self._short_circuit(node, operands[1:])
            picks = self.dialect.logic_picks_operands and not (self._is_truth(first) and self._is_truth(second))
            rest = test if picks else ir.as_expr(self.dialect.condition(second))
        if picks:
            ways: list[tuple[list[ir.Op], Any]] = [([], first), (ops, second)]
            return self._choose(test, *(ways if kind == "or" else reversed(ways)))
        if (pure := as_expression(ops, rest)) is not None:
            return self.dialect.wrap(ir.call(kind, test, pure))
        result = self.build.variable("", test)
        with self.build.when(result.load() if kind == "and" else ir.call("not", result.load())):
            self.build.emit(*ops)
            self.build.store(result, rest)
        return self.dialect.wrap(result.load())

    def _is_truth(self, value: Any) -> bool:
        return value is None or (is_scalar(value) and self.dialect.expr(value).dtype is ir.boolean)

    def _ifexp(self, node: ast.IfExp) -> Any:
        test = self.condition(node.test)
        if isinstance(test, bool):
            return self.evaluate(node.body if test else node.orelse)
        with self.dialect.controlling(node):
            with self._operand() as then:
                if_true = self.evaluate(node.body)
            with self._operand() as otherwise:
                if_false = self.evaluate(node.orelse)
        self.at(node)
        return self._choose(test, (then, if_true), (otherwise, if_false))

    def _choose(self, test: ir.Expr, first: tuple[list[ir.Op], Any], second: tuple[list[ir.Op], Any]) -> Any:
        """One of two values, each of which needs its ops."""
        (then, if_true), (otherwise, if_false) = first, second
        if not then and not otherwise:
            return self.dialect.select(test, if_true, if_false)
        with self.build.collect():  # only to learn the type of the result
            like = self.dialect.select(test, if_true, if_false)
        result = self.allocate("", like)
        for ops, value in ((then, if_true), (otherwise, if_false)):
            with self.context.emitting_into(ops):
                self.store(result, value)
        self.build.emit(ir.If(test, tuple(then), tuple(otherwise)))
        return self.load(result)

    def allocate(self, name: str, like: Any) -> Any:
        """Storage for a result that run-time control flow picks; for a tuple, a tuple of them."""
        if isinstance(like, tuple):
            return tuple(self.allocate(name, item) for item in like)
        if (storage := self.dialect.storage(name, like)) is None:
            raise TypeError(f"{self.dialect.describe(like)} can't be chosen at run time")
        return storage

    def store(self, storage: Any, value: Any) -> None:
        if not isinstance(storage, tuple):
            storage.store(value)
        elif isinstance(value, tuple) and len(value) == len(storage):
            for pair in zip(storage, value, strict=True):
                self.store(*pair)
        else:
            raise TypeError(f"another path gives {len(storage)} values here")

    def load(self, storage: Any) -> Any:
        return tuple(map(self.load, storage)) if isinstance(storage, tuple) else self.dialect.read(storage)
