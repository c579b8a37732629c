"""Expressions that make Python objects while compiling: containers, comprehensions, text and inner functions."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilec.frontend.context import active
from tilec.frontend.evaluator.expressions import Expressions, Thunk
from tilec.frontend.function import Function
from tilec.frontend.scope import Scope
from tilec.frontend.source import Definition


class Closure(Function):
    """A function that a kernel defines. Calling it inlines it, even from plain Python."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return active().inline(self, self.arguments(*args, **kwargs))


class Displays(Expressions):
    """The part of a frame that evaluates them."""

    def _tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.items(node.elts))

    def _list(self, node: ast.List) -> list[Any]:
        return self.items(node.elts)

    def _set(self, node: ast.Set) -> set[Any]:
        return set(self.items(node.elts))

    def _dict(self, node: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result |= {self.evaluate(key): self.evaluate(value)} if key else {**self.evaluate(value)}
        return result

    def _joinedstr(self, node: ast.JoinedStr) -> str:
        return "".join(self.items(node.values))

    def _formattedvalue(self, node: ast.FormattedValue) -> str:
        conversions: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
        value = self.evaluate(node.value)
        value = conversions[node.conversion](value) if node.conversion in conversions else value
        return format(value, self.evaluate(node.format_spec) if node.format_spec else "")

    def _generatorexp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Iterator[Any]:
        return self._comprehend(node.generators, lambda: self.evaluate(node.elt), self.scope)

    def _listcomp(self, node: ast.ListComp) -> list[Any]:
        return list(self._generatorexp(node))

    def _setcomp(self, node: ast.SetComp) -> set[Any]:
        return set(self._generatorexp(node))

    def _dictcomp(self, node: ast.DictComp) -> dict[Any, Any]:
        def entry() -> tuple[Any, Any]:
            return self.evaluate(node.key), self.evaluate(node.value)

        return dict(self._comprehend(node.generators, entry, self.scope))

    def _comprehend(self, clauses: Sequence[ast.comprehension], element: Thunk, outer: Scope) -> Iterator[Any]:
        """As in Python, only the first iterable is evaluated now, and each element when it is asked for."""
        (clause, *others), scope = clauses, Scope(outer)
        self.note_decision(clause)
        with self._within(outer):
            items = iter(self.evaluate(clause.iter))

        def generate() -> Iterator[Any]:
            for item in items:
                with self._within(scope):
                    self.context.step()
                    self.assign(clause.target, item, afresh=True)
                    if not all(self.evaluate(test) for test in clause.ifs):
                        continue
                    results = self._comprehend(others, element, scope) if others else [element()]
                yield from results

        return generate()

    @contextmanager
    def _within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def _lambda(self, node: Definition) -> Closure:
        kind, arguments = inspect.Parameter, node.args
        positional = [(arg, kind.POSITIONAL_ONLY) for arg in arguments.posonlyargs]
        declared: list[tuple[ast.arg | None, Any]] = [*positional]
        declared += [(arg, kind.POSITIONAL_OR_KEYWORD) for arg in arguments.args]
        defaults = [None] * (len(declared) - len(arguments.defaults)) + [*arguments.defaults, None]
        defaults += [*arguments.kw_defaults, None]
        declared += [(arguments.vararg, kind.VAR_POSITIONAL)]
        declared += [*((arg, kind.KEYWORD_ONLY) for arg in arguments.kwonlyargs), (arguments.kwarg, kind.VAR_KEYWORD)]
        parameters = [
            inspect.Parameter(arg.arg, how, default=self.evaluate(default) if default else kind.empty)
            for (arg, how), default in zip(declared, defaults, strict=True)
            if arg
        ]
        annotations = {arg.arg: self.evaluate(arg.annotation) for arg, _ in declared if arg and arg.annotation}
        return Closure(node, self.function.file, inspect.Signature(parameters), self.scope, annotations)
