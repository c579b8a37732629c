"""The words by which a piece of code may reach state outside itself."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType, FunctionType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tilec.diagnostics import CompileError
from tilec.frontend.names import Names
from tilec.frontend.source import Text

REFLECTIVE = {"getattr", "hasattr", "setattr", "vars", "__dict__", "asdict", "astuple", "replace", "attrgetter"}
ENVIRONMENT = {"environ", "getenv"}
_OF_CODE: WeakKeyDictionary[CodeType, Vocabulary] = WeakKeyDictionary()


class Vocabulary(NamedTuple):
    names: Names
    attributes: Names
    imports: Names = frozenset()
    strings: Names = frozenset()
    optional: Names = frozenset()  # the attributes that it may add, or do without
    whole: Names = frozenset()  # the names whose objects it compares or formats

    @property
    def any_attribute(self) -> bool:
        """Whether it may read attributes that it does not spell."""
        return not REFLECTIVE.isdisjoint(self.names | self.attributes)

    @property
    def reads_environment(self) -> bool:
        return not ENVIRONMENT.isdisjoint(self.names | self.attributes)

    def modules(self, package: str | None) -> Iterator[str]:
        """The full names of those that it imports."""
        for name in self.imports:
            with suppress(ImportError):
                yield resolve_name(name, package)


@lru_cache(maxsize=1024)
def vocabulary_of(*roots: ast.AST) -> Vocabulary:
    names, attributes, imports, strings, added, whole = (set[str]() for _ in range(6))
    for node in (node for root in roots for node in ast.walk(root)):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            (added if isinstance(node.ctx, ast.Store) else attributes).add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
            strings.add(node.value)
        elif isinstance(node, ast.Compare | ast.FormattedValue):
            if not any(isinstance(part, ast.Is | ast.IsNot) for part in ast.iter_child_nodes(node)):
                whole.update(part.id for part in ast.iter_child_nodes(node) if isinstance(part, ast.Name))
        elif isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imports.add("." * node.level + (node.module or ""))
            attributes.update(alias.name for alias in node.names)
    words = Vocabulary(frozenset(names), frozenset(attributes), frozenset(imports), frozenset(strings))
    optional = frozenset(added | strings if words.any_attribute else added)
    return words._replace(attributes=words.attributes | optional, optional=optional, whole=frozenset(whole))


def vocabulary_of_function(function: FunctionType) -> Vocabulary:
    """Its `names` are its globals. They come from its text if it has any, as bytecode leaves out annotations."""
    if (code := function.__code__) not in _OF_CODE:
        used = frozenset(name for each in _nested(code) for name in each.co_names)
        own = local_names(code).union(code.co_freevars)
        try:
            node = Text(function).node
            words = vocabulary_of(*(node.body if isinstance(node, ast.FunctionDef) else [node.body]))
            if code.co_name == "__init__":  # what it sets is no reason to watch the objects that exist already
                words = words._replace(attributes=words.attributes - words.optional, optional=frozenset())
        except CompileError:
            words = Vocabulary(used, used)
        _OF_CODE[code] = words._replace(names=words.names - (own - used))
    return _OF_CODE[code]


def local_names(code: CodeType) -> Names:
    """Those that a function binds, or any function or comprehension within it."""
    return frozenset(name for each in _nested(code) for name in (*each.co_varnames, *each.co_cellvars))


def spelt_names(code: CodeType) -> Names:
    """Its globals, attributes and closure, which is far quicker to tell than from its text."""
    return frozenset(name for each in _nested(code) for name in (*each.co_names, *each.co_freevars))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
