"""The names of one call of a function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilec.frontend.memo import Memo


class _Unbound:
    def __repr__(self) -> str:
        return "UNBOUND"


UNBOUND: Any = _Unbound()  # what a name holds before it is first bound


@dataclass(frozen=True)
class Unavailable:
    """What a name holds once its value has gone out of scope. Reading it is an error, with this text."""

    message: str
    hint: str = ""
    loop: Any = None  # the one in which a jump left it behind


@dataclass(eq=False)
class Scope:
    """A function's or a comprehension's own names, then those of the scopes around it, then Python's namespaces."""

    parent: Scope | None = None
    namespaces: tuple[Mapping[str, Any], ...] = ()
    names: dict[str, Any] = field(default_factory=dict)
    nonlocals: set[str] = field(default_factory=set)
    is_outside: bool = False  # it is Python's, and not one of the kernel's calls

    def chain(self) -> Iterator[Mapping[str, Any]]:
        yield self.names
        yield from self.parent.chain() if self.parent else self.namespaces

    def lookup(self, name: str) -> Any:
        """What an evaluation sees. Outside the kernel, that is what the memo saw first."""
        scope = self
        while not scope.is_outside and scope.parent and name not in scope.names:
            scope = scope.parent
        if not scope.is_outside and name in scope.names:
            return scope.names[name]
        namespace = scope.namespace_of(name)
        value = UNBOUND if namespace is None else namespace[name]
        if scope.is_outside and (memo := Memo.current()):
            value = value if namespace is None else memo.entry(namespace, name, value)
            memo.witness.name(scope, name, value)
        return value

    def is_kernels_own(self, name: str) -> bool:
        """Whether the name is bound inside the kernel, and not by the Python around it."""
        return not self.is_outside and (name in self.names or bool(self.parent and self.parent.is_kernels_own(name)))

    def namespace_of(self, name: str) -> Mapping[str, Any] | None:
        return next((names for names in self.chain() if name in names), None)

    def owner(self, name: str) -> Scope:
        """The scope that an assignment to `name` changes."""
        if name not in self.nonlocals:
            return self
        scope = self.parent
        while scope and name not in scope.names:
            scope = scope.parent
        if scope is None:
            raise NotImplementedError(f"`{name}` belongs to a function outside the kernel, so it can't be assigned")
        return scope
