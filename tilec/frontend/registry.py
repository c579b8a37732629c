"""A dialect's table of builtins, from which its page of the manual can be generated."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from tilec.diagnostics import UnsupportedError

T = TypeVar("T")


@dataclass(frozen=True)
class Entry:
    name: str
    value: Any
    group: str
    doc: str
    supported: bool = True
    alias_of: str = ""


class Registry:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix  # as users write it: "T" or "wp"
        self.entries: dict[str, Entry] = {}

    def add(
        self, name: str, value: T, group: str, doc: str = "", aliases: tuple[str, ...] = (), supported: bool = True
    ) -> T:
        doc = doc or inspect.getdoc(value) or ""
        self.entries[name] = Entry(name, value, group, doc, supported)
        self.entries |= {alias: Entry(alias, value, group, doc, alias_of=name) for alias in aliases}
        return value

    def builtin(self, group: str, *aliases: str, name: str = "") -> Callable[[T], T]:
        """Register the decorated function or class under its own name, or under `name`."""

        def register(value: Any) -> Any:
            value.__name__ = value.__qualname__ = name or value.__name__
            return self.add(value.__name__, value, group, aliases=aliases)

        return register

    def refuse(self, group: str, names: str, hint: str = "") -> None:
        """Register names, separated by spaces, that exist but raise `UnsupportedError` when they are used."""
        for name in names.split():
            self.entries[name] = Entry(name, Refused(f"{self.prefix}.{name}", hint), group, hint, supported=False)

    def load(self, package: str) -> None:
        """Import every file under `package`, so that each registers its names."""
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)

    def namespace(self) -> dict[str, Any]:
        return {name: entry.value for name, entry in self.entries.items()}


class Refused:
    """An unsupported name. It may be named, derived from or patched, and raises when it is used."""

    def __init__(self, name: str, hint: str = "") -> None:
        self._name, self._hint = name, hint

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"`{self._name}` is not supported by tilec", hint=self._hint)

    __getitem__ = __instancecheck__ = __call__

    def __or__(self, other: Any) -> Refused:
        return self  # in an annotation

    __ror__ = __or__

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (type(self._name, (), {"__new__": self}),)

    def __getattr__(self, attribute: str) -> Refused:
        if attribute.startswith("__") or attribute in ("_name", "_hint"):
            raise AttributeError(attribute)
        return Refused(f"{self._name}.{attribute}", self._hint)

    def __repr__(self) -> str:
        return self._name


def refuse_module(name: str, refused: Refused, **supported: Any) -> None:
    """Let a file import the module `name`, and any name from it. Only those that are `supported` can be used."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(supported, __spec__=ModuleSpec(name, None), __getattr__=refused.__getattr__)
