"""Expressions that make Python objects while compiling: containers, comprehensions, text and inner functions."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilec.frontend.expressions import Expressions, Thunk
from tilec.frontend.function import Function
from tilec.frontend.scope import Scope
from tilec.frontend.source import Definition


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

    def _listcomp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> list[Any]:
        return self._comprehend(node.generators, lambda: self.evaluate(node.elt))

    def _setcomp(self, node: ast.SetComp) -> set[Any]:
        return set(self._listcomp(node))

    def _generatorexp(self, node: ast.GeneratorExp) -> Iterator[Any]:
        return iter(self._listcomp(node))

    def _dictcomp(self, node: ast.DictComp) -> dict[Any, Any]:
        return dict(self._comprehend(node.generators, lambda: (self.evaluate(node.key), self.evaluate(node.value))))

    def _comprehend(self, clauses: Sequence[ast.comprehension], element: Thunk) -> list[Any]:
        if not clauses:
            return [element()]
        results, iterable, outer = [], self.evaluate(clauses[0].iter), self.scope
        self.scope = Scope(outer)
        for item in iterable:
            self.stage.step()
            self.assign(clauses[0].target, item, afresh=True)
            if all(self.evaluate(test) for test in clauses[0].ifs):
                results += self._comprehend(clauses[1:], element)
        self.scope = outer
        return results

    def _lambda(self, node: Definition) -> Function:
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
        return Function(node, self.function.file, inspect.Signature(parameters), self.scope, annotations)
