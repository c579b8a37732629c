"""The Python state that some code can reach, so that a change to it can be noticed.

    GAINS = [1.0, 2.0]
    def gain(settings):                      The snapshot of `gain` and `settings` has three places: the global
        return GAINS[0] * settings.boost     `GAINS`, the items of that list, and the attribute `boost`.

It follows names, items, closures and helper functions. Of an object's attributes it takes only those that the code
spells, so a counter that is kept beside the settings is no part of it. It does not look into libraries, but for their
random generators.
"""

from __future__ import annotations

import array
import gc
import inspect
import operator
import os
import pickle
import random
import sys
import threading
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableSequence, Set, ValuesView
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from types import BuiltinMethodType, CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilec import ir
from tilec.frontend.function import Function
from tilec.frontend.scope import UNBOUND
from tilec.frontend.values import Value, known
from tilec.frontend.vocabulary import Vocabulary, vocabulary_of, vocabulary_of_function

LIBRARIES = {"tilec", "numpy", "torch", "triton", "jax", "cupy", "_pytest", *sys.stdlib_module_names} - {"__main__"}
# Python calls an object's other special methods unasked. These read every field, so they count only where it shows.
OF_THE_WHOLE = {"__eq__", "__ne__", "__hash__", "__repr__", "__str__", "__getstate__", "__setattr__", "__delattr__"}
DEFAULT_GENERATORS = {  # from each module
    "random": "random.__self__", "numpy": "random.rand.__self__", "numpy.random": "rand.__self__",
    "torch": "default_generator",
}  # fmt: skip
_ATOMS = (int, float, complex, str, bytes, type(None), np.generic, Value, ir.Node)
OfTensor: TypeAlias = Callable[[Any], Any]


def same(a: Any, b: Any) -> bool:
    """Whether one can stand for the other: they are one object, or immutable and alike. 1, 1.0 and True all differ."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, Value):
        return isinstance(a.expr, ir.Const | ir.Var) and bool(a.expr == b.expr)
    if isinstance(a, float | complex | np.generic):
        return repr(a) == repr(b)
    return isinstance(a, int | str | bytes | range) and a == b


class Place(NamedTuple):
    read: Callable[[], Any]
    seen: Any
    name: str  # by which the code reaches it
    is_a_helpers: bool  # it was reached through the globals or the closure of a plain function

    @staticmethod
    def of_file(path: os.PathLike[str]) -> Place:
        return Place(partial(_version, name := os.fspath(path)), _version(name), name, False)

    def is_first_filled(self) -> bool:
        """Whether it has only got a constant where it had none, or more keys: what a helper does to its own cache."""
        if isinstance(now := self.read(), _Entries):
            was_empty, added = same(tuple(self.seen), now[: len(self.seen)]), now[len(self.seen) :]
        else:
            was_empty, added = self.seen is None or self.seen is UNBOUND, (now,)
        return was_empty and not any(isinstance(each, Value) and known(each) is None for each in added)


class _Entries(tuple[Any, ...]):
    """Each key of a mapping, and then its value."""

    @staticmethod
    def of(mapping: Mapping[Any, Any]) -> _Entries:
        return _Entries(part for entry in mapping.items() for part in entry)


class Snapshot:
    """`words` is the text that uses the roots. `of_tensor` gives what counts of a tensor, whose values are far away.

    With `draws`, drawing a random number is a change too, and what a helper keeps for its thread is none.
    """

    def __init__(
        self, roots: Mapping[str, Any], of_tensor: OfTensor, words: Vocabulary | None = None, draws: bool = False
    ) -> None:
        walk = _Walk(roots, of_tensor, words or vocabulary_of(), draws)
        self.places: dict[Hashable, Place] = walk.places
        self.mentions = walk.mentions

    def is_current(self) -> bool:
        for read, seen, _, _ in self.places.values():
            if (now := read()) is not seen and not same(now, seen):
                return False
        return True

    def excuse(self, key: Hashable, change: Place) -> None:
        """Take the present value of a place as seen, if this change alone has altered it."""
        if (place := self.places.get(key)) and same(place.seen, change.seen):
            self.places[key] = place._replace(seen=place.read())

    def changes(self) -> Iterator[tuple[Hashable, Place]]:
        return ((key, place) for key, place in self.places.items() if not same(place.read(), place.seen))


class _Walk:
    def __init__(self, roots: Mapping[str, Any], of_tensor: OfTensor, words: Vocabulary, draws: bool) -> None:
        self.places: dict[Hashable, Place] = {}
        self.mentions = Counter[str]()  # how many of the functions spell each name
        self._of_tensor, self._draws = of_tensor, draws
        self._attributes, self._optional, self._whole = words.attributes, words.optional, words.whole
        self._any_attribute = words.any_attribute
        self._pending = deque((value, name, False) for name, value in roots.items())
        self._owners: list[tuple[Any, str, bool]] = []
        self._present: dict[int, Set[str]] = {}  # the attributes of each owner
        visited: dict[int, Any] = {}
        while self._pending:
            while self._pending:
                value, self._name, self._is_a_helpers = self._pending.popleft()
                if id(value) not in visited and not isinstance(value, _ATOMS):
                    visited[id(value)] = value
                    self._visit(value)
            for entry in self._owners:  # more code may have spelt more attributes
                owner, self._name, self._is_a_helpers = entry
                self._watch_attributes(owner)
        for entry in self._owners if self._optional else ():
            owner, self._name, self._is_a_helpers = entry
            self._watch(owner, ..., partial(_optional_entries, owner, self._optional, self._present[id(owner)]))

    def _follow(self, values: Iterable[Any]) -> None:
        self._pending += [(value, self._name, self._is_a_helpers) for value in values if value is not None]

    def _watch(self, holder: Any, key: Hashable, read: Callable[[], Any]) -> Any:
        if (id(holder), key) in self.places:
            return None
        self.places[id(holder), key] = Place(read, seen := read(), self._name, self._is_a_helpers)
        return seen

    def _watch_key(self, namespace: Mapping[str, Any], key: str, holder: Any = None) -> None:
        self._follow([self._watch(namespace if holder is None else holder, key, partial(namespace.get, key, UNBOUND))])

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, Function):
            self._learn(words := vocabulary_of(value.node))
            self._follow(parameter.default for parameter in value.signature.parameters.values())
            if value.python:
                self._visit_function(value.python)
            else:
                self._follow(map(value.enclosing.lookup, words.names))
        elif kind is FunctionType:
            self._is_a_helpers = True
            self._visit_function(value)
        elif kind in (MethodType, BuiltinMethodType, partial, property, cached_property, staticmethod, classmethod):
            parts = ("__self__", "__func__", "func", "args", "keywords", "fget")
            self._follow(getattr(value, part, None) for part in parts)
        elif isinstance(value, np.ndarray):
            self._watch(value, None, lambda: (value.shape, value.tobytes()))
            self._follow(value.flat if value.dtype == object else ())
        elif hasattr(kind, "is_cuda"):
            self._watch(value, None, partial(self._of_tensor, value))
        elif self._draws and (state := _state_reader(value)):
            self._watch(value, None, state)
        elif isinstance(value, ModuleType | type):
            if not _is_library(value.__name__ if isinstance(value, ModuleType) else value.__module__):
                self._owners.append((value, self._name, self._is_a_helpers))
                self._follow(value.__bases__ if isinstance(value, type) else ())
            elif self._draws and isinstance(value, ModuleType) and value.__name__ in DEFAULT_GENERATORS:
                self._follow([operator.attrgetter(DEFAULT_GENERATORS[value.__name__])(value)])
        elif kind.__module__.partition(".")[0] == "tilec":  # a macro or a jit function holds the user's code
            self._follow(part for part in getattr(value, "__dict__", {}).values() if isinstance(part, Function))
        else:
            self._visit_object(value)

    def _visit_object(self, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self._follow(value)
        elif isinstance(value, list | Set | deque | bytearray | array.array | ValuesView):
            self._follow(self._watch(value, None, partial(tuple, value)))
        elif isinstance(value, dict | type(type.__dict__)):
            self._follow(self._watch(value, None, partial(_Entries.of, value)))
        elif isinstance(value, Mapping | MutableSequence):  # a wrapper, such as a UserDict
            self._follow(part for part in _namespace(value).values() if isinstance(part, dict | list))
        elif isinstance(value, weakref.ref):
            self._follow([value()])
        elif self._draws and self._is_a_helpers and isinstance(value, ContextVar | threading.local):
            return  # where a library keeps its notes on the kernel that is being made
        elif isinstance(value, ContextVar):
            self._follow([self._watch(value, None, partial(value.get, UNBOUND))])
        elif isinstance(value, threading.local):
            self._follow(self._watch(value, None, lambda: _Entries.of(vars(value))))
        elif isinstance(value, Iterator) and not hasattr(value, "__dict__"):
            self._follow(self._watch(value, None, partial(_progress, value)))
        if hasattr(type(value), "__slots__") or type(value).__dictoffset__:
            self._owners.append((value, self._name, self._is_a_helpers))
            self._follow([type(value), _namespace(value).get("__wrapped__")])

    def _visit_function(self, function: FunctionType) -> None:
        self._follow([vars(function).get("__wrapped__")])
        if _is_library(function.__globals__.get("__name__")):
            return
        self._owners.append((function, self._name, self._is_a_helpers))
        self._learn(words := vocabulary_of_function(function))
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, part):
                self._follow([self._watch(function, part, partial(getattr, function, part))])
        self._follow(map(sys.modules.get, words.modules(function.__globals__.get("__package__"))))
        for self._name in words.names | words.strings if "globals" in words.names else words.names:
            self._watch_key(function.__globals__, self._name)
        for self._name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._follow([self._watch(cell, None, partial(_contents, cell))])
        if words.reads_environment:
            self._pending.append((os.environ, "os.environ", self._is_a_helpers))

    def _learn(self, words: Vocabulary) -> None:
        self.mentions.update(words.names)
        self._attributes |= words.attributes
        self._optional |= words.optional
        self._whole |= words.whole
        self._any_attribute |= words.any_attribute

    def _watch_attributes(self, owner: Any) -> None:
        own = _namespace(owner)
        kinds = (owner if isinstance(owner, type) else type(owner)).__mro__[:-1]
        inherited = {name: value for kind in reversed(kinds) for name, value in vars(kind).items()}
        present = own.keys() | inherited.keys()
        is_open = self._any_attribute or (self._name in self._whole and not isinstance(owner, type | ModuleType))
        everything = {name for name in present if isinstance(name, str) and not name.startswith("__")}
        special = {name for name, value in own.items() if type(value) is FunctionType} - everything - OF_THE_WHOLE
        for name in (present & self._attributes) | special | (everything if is_open else set()):
            kind = type(inherited.get(name))
            if kind is MemberDescriptorType and not isinstance(owner, type | ModuleType | FunctionType):
                self._follow([self._watch(owner, name, partial(getattr, owner, name, UNBOUND))])
            elif name in own or (kind is not cached_property and not name.startswith("__")):
                self._watch_key(own, name, owner)
        if is_open and not isinstance(owner, ModuleType):
            cached = {name for name, value in inherited.items() if type(value) is cached_property}
            self._watch(owner, "__dict__", lambda: _Entries(name for name in own if name not in cached))
        self._present[id(owner)] = present
        if "__getattr__" in inherited and not isinstance(owner, type):  # such objects keep attributes in a dict
            for kept in (value for value in own.values() if isinstance(value, dict)):
                for name in kept.keys() & self._attributes:
                    self._watch_key(kept, name)


def _is_library(module: Any) -> bool:
    """By its name and its file, as a user's own module may be called `code` or `constants`."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in LIBRARIES
    file = _namespace(sys.modules.get(package)).get("__file__")
    return package in LIBRARIES and (not file or file.startswith(os.path.dirname(inspect.__file__)))


def _namespace(owner: Any) -> Mapping[str, Any]:
    with suppress(AttributeError):
        return vars(owner) if isinstance(owner, type) else object.__getattribute__(owner, "__dict__")
    return {}


def _optional_entries(owner: Any, optional: Set[str], watched: Set[str]) -> _Entries:
    """One place for all that an object may come to have: a large library spells thousands of such attributes."""
    own = _namespace(owner)
    return _Entries.of({name: name in watched or own[name] for name in own if name in optional})


def _version(file: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return UNBOUND


def _state_reader(value: Any) -> Callable[[], Any] | None:
    """If it is a random generator."""
    if isinstance(value, random.Random):
        return lambda: hash(random.Random.getstate(value))
    if "numpy.random" in sys.modules and isinstance(value, np.random.Generator | np.random.RandomState):
        return partial(pickle.dumps, value)
    if (torch := sys.modules.get("torch")) and type(value) is getattr(torch, "Generator", None):
        return lambda: value.get_state().numpy().tobytes()
    return None


def _progress(iterator: Any) -> tuple[Any, ...]:
    """What changes when an iterator is advanced: its own count or place, and the objects that it holds."""
    position: Any = None
    with suppress(TypeError), warnings.catch_warnings(action="ignore"):
        position = tuple(part for parts in iterator.__reduce__()[1:] for part in _flat(parts) if type(part) is int)
    frame = getattr(iterator, "gi_frame", None)
    return operator.length_hint(iterator), position, frame and frame.f_lasti, *gc.get_referents(iterator)


def _flat(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
