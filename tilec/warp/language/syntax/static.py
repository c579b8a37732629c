"""What is decided while compiling: `wp.static`, the names that a function captures, and which loops are unrolled."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from tilec import frontend, ir
from tilec.frontend import Function
from tilec.frontend.memo import is_ours
from tilec.frontend.names import assigned_in, has_jump, read_in
from tilec.frontend.scope import Scope
from tilec.frontend.vocabulary import local_names, spelt_names
from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.syntax.procedures import alike_each_time
from tilec.warp.language.values import indexing, literals
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.scalars import known_integer
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.trace import trace

T = TypeVar("T")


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
    """Closures, and what `wp.static` reads, are fixed by the decorator. Other globals are read when first compiled."""
    function = Function.of(python_function)
    code = getattr(python_function, "__code__", None)
    may_have_statics = not function.python or "static" in spelt_names(function.python.__code__)
    statics = list(calls_in(function.body, ["static"])) if may_have_statics else []
    fixed = {*(code.co_freevars if code else ()), *read_in(*statics)}
    names = function.snapshot(fixed).enclosing.names
    own = local_names(function.python.__code__) if statics and function.python else frozenset(fixed)
    decided = {arg: value for call in statics for arg in call.args for value in _evaluated(arg, names, own)}
    return replace(function, enclosing=Scope(function.enclosing, names=names, is_outside=True), decided=decided)


def _evaluated(node: ast.expr, names: Mapping[str, Any], own: Collection[str]) -> Iterator[Any]:
    """The number or text that an expression gives now, if it is plain Python and needs nothing of the kernel's."""
    used = read_in(node)
    if used.isdisjoint(own) and not any(is_ours(names.get(name)) for name in used):
        with suppress(Exception):  # it may be in a branch that is pruned; if not, compiling it reports the error
            value = eval(compile(ast.Expression(node), "<static>", "eval"), dict(names))
            if type(value) in (bool, int, float, str):
                yield value


def copy_constant(value: Any) -> Any:
    """A copy of a host's vector, matrix or struct, whose components can be assigned; else None."""
    if not isinstance(value, Composite | Struct) or any(isinstance(each, ir.Expr | Array) for each in _leaves(value)):
        return None
    return copy.deepcopy(value, {id(leaf): leaf for leaf in _leaves(value)})


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Struct):
        return [leaf for field in vars(value).values() for leaf in _leaves(field)]
    return value.components if isinstance(value, Composite) else [value]


class Range(frontend.Range):
    @staticmethod
    def of(*arguments: Any) -> Range:
        if not 1 <= len(arguments) <= 3:
            raise TypeError(f"range() takes 1 to 3 arguments, but got {len(arguments)}")
        what = "the bounds of a range"
        bounds = [
            int(bound) if literals.is_plain(bound) or type(bound) is bool else indexing.integer(bound, what)
            for bound in arguments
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
        """Its counter's values, if its bounds are plain constants and it is short, or holds a `wp.static`."""
        if not (isinstance(self.start, int) and isinstance(self.stop, int) and isinstance(self.step, int)):
            return None
        counts = range(self.start, self.stop, self.step)
        is_short = len(counts) <= max_unroll and not has_jump(loop.body, (ast.Break,))
        return counts if is_short or any(calls_in(loop.body, ["static"])) else None

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        with super().open(names) as var:
            if all(trace().is_natural(ir.as_expr(bound)) for bound in (self.start, self.step)):
                trace().naturals.add(var)
            yield var


class Search(Range):
    """A loop with a `break` that Warp unrolls only because it holds a `wp.static`, which is the same in each iteration.

    A solver's fifty iterations need not be compiled fifty times. Its tiles are still declared that often.
    """

    @staticmethod
    def of_loop(loop: ast.For, counts: range, function: Function) -> Search | None:
        changing = assigned_in([loop])
        arguments = (arg for call in calls_in(loop.body, ["static"]) for arg in (*call.args, *call.keywords))
        parts = [part for arg in arguments if arg not in function.decided for part in ast.walk(arg)]
        may_vary = any(isinstance(part, ast.Call) or getattr(part, "id", None) in changing for part in parts)
        is_search = len(counts) > 1 and has_jump(loop.body, (ast.Break,)) and not may_vary
        return Search(counts.start, counts.stop, counts.step) if is_search else None

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        first = len(tiles := trace().frame.tiles)
        with super().open(names) as var, alike_each_time():
            yield var
        tiles += tiles[first:] * (len(list(self)) - 1)
