"""What is decided while compiling: `wp.static`, the names that a function captures, and which loops are unrolled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from tilec import frontend, ir
from tilec.frontend import Function
from tilec.frontend.names import has_jump, read_in
from tilec.frontend.scope import Scope
from tilec.warp.builtins.registry import builtin
from tilec.warp.values import indexing
from tilec.warp.values.scalars import known_integer
from tilec.warp.values.trace import trace

T = TypeVar("T")


class Computed(int):
    """An integer that a kernel worked out from constants. It may be a shape, but a loop up to it stays rolled."""


@builtin("Compile time", gradient=False)
def static(expr: T) -> T:
    """Evaluate an expression while compiling, by Python's rules. It may choose a function, or prune an `if`."""
    if isinstance(expr, ir.Expr):
        raise ValueError("the expression in wp.static() depends on a value that is known only at run time")
    return expr


@builtin("Compile time", gradient=False)
def constant(x: T) -> T:
    """Returns its argument. Any number that a kernel captures is a constant, with or without this."""
    return x


def calls_in(nodes: Iterable[ast.AST], names: Sequence[str]) -> Iterator[ast.Call]:
    """The calls of a function with one of these names, whatever its module is called."""
    for node in (part for root in nodes for part in ast.walk(root)):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in names:
            yield node


def captured(python_function: Callable[..., Any]) -> Function:
    """Closures, and what `wp.static` reads, are fixed by the decorator. Other globals are read when it is compiled."""
    function = Function.of(python_function)
    code = getattr(python_function, "__code__", None)
    fixed = {*(code.co_freevars if code else ()), *read_in(*calls_in(function.body, ["static"]))}
    names = {name: value for name, value in function.snapshot().enclosing.names.items() if name in fixed}
    return replace(function, enclosing=Scope(function.enclosing, names=names))


class Range(frontend.Range):
    @staticmethod
    def of(*arguments: Any) -> Range:
        if not 1 <= len(arguments) <= 3:
            raise TypeError(f"range() takes 1 to 3 arguments, but got {len(arguments)}")
        bounds = [
            bound if type(bound) is int else indexing.integer(bound, "the bounds of a range") for bound in arguments
        ]
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if ir.constant_of(step) == 0:
            raise ValueError("the step of a range cannot be zero")
        return Range(start, stop, step)

    def __iter__(self) -> Iterator[int]:
        """For a comprehension, which is always unrolled."""
        return iter(range(*(known_integer(bound, "a bound here") for bound in (self.start, self.stop, self.step))))

    def __reversed__(self) -> Range:
        last: ir.Operand = self.start + (-((self.start - self.stop) // self.step) - 1) * self.step
        return Range(last, self.start - self.step, -self.step)

    def unrolled(self, loop: ast.For, max_unroll: int) -> range | None:
        """Its passes, if its bounds are plain constants and it is short, or holds a `wp.static`."""
        if not (isinstance(self.start, int) and isinstance(self.stop, int) and isinstance(self.step, int)):
            return None
        passes = range(self.start, self.stop, self.step)
        is_short = len(passes) <= max_unroll and not has_jump(loop.body, (ast.Break,))
        return passes if is_short or any(calls_in(loop.body, ["static"])) else None

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        with super().open(names) as var:
            if all(trace().is_natural(ir.as_expr(bound)) for bound in (self.start, self.step)):
                trace().naturals.add(var)
            yield var
