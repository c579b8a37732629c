"""The tree that expressions, views, ops and kernels all are, with one way to walk it and one to rewrite it.

A node is a frozen dataclass. Its children are the nodes in its fields, directly or within tuples, so a new kind of node
needs no traversal code. Variables and buffers are leaves, and are compared by identity.

Passes ask the same questions of the same ops many times, and change few of them. Nodes never change, so each remembers
its children and everything below it, and an op also remembers what was found there.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar, get_args

T = TypeVar("T")
N = TypeVar("N", bound="Node")
_class_numbers = itertools.count(1)


class cached_property(Generic[T]):
    """As that of `functools`, which before Python 3.12 takes a lock that costs more than most of these values."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, node: Any, kind: Any = None) -> T:
        if node is None:
            return self  # type: ignore[return-value]
        value = node.__dict__[self._name] = self._compute(node)
        return value


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


class Node:
    is_landmark: ClassVar[bool] = False  # it remembers which nodes of each kind lie below it
    _bit: ClassVar[int] = 1  # of its class
    _bits: ClassVar[int] = 1  # of its class and their bases

    def __init_subclass__(cls) -> None:
        cls._bit = 1 << next(_class_numbers)
        cls._bits = sum(base._bit for base in cls.__mro__ if issubclass(base, Node))

    def __post_init__(self) -> None:
        pass

    def replace(self: N, **changes: Any) -> N:
        kind: Any = type(self)
        copy, values, names = object.__new__(kind), self.__dict__, _field_names(kind)
        fields = copy.__dict__
        for name in names:
            fields[name] = values[name]
        fields.update(changes)
        if len(fields) > len(names):
            raise TypeError(f"{kind.__name__} has no field `{min(changes.keys() - set(names))}`")
        copy.__post_init__()
        return copy  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        """What it remembers holds only in this process."""
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_")}

    def parts(self) -> dict[str, Any]:
        """The fields that hold nodes or tuples."""
        return self._parts

    @cached_property
    def _parts(self) -> dict[str, Any]:
        kind: Any = type(self)
        values, parts = self.__dict__, {}
        for name in _field_names(kind):
            if isinstance(value := values[name], _BRANCHES):
                parts[name] = value
        return parts

    @cached_property
    def _below(self) -> list[Node]:
        nodes: list[Node] = []
        _collect(self._parts.values(), nodes)
        return nodes

    @cached_property
    def _kinds(self) -> int:
        """The bits of every class that is here or below, so that a search passes by what it can't be in."""
        return self._bits | _kinds_in(self._parts.values())

    @cached_property
    def _found(self) -> dict[Any, list[Any]]:
        return {}

    @cached_property
    def _leaves(self) -> set[Leaf]:
        return set(find(self, Leaf))

    def rebuild(self, changes: dict[str, Any]) -> Node:
        """This node with new children. Calls override it to fold constants."""
        return self.replace(**changes)


class Leaf(Node):
    """A node that stands for itself, whatever its fields hold."""

    _parts: Any = {}  # noqa: RUF012


_BRANCHES = (Node, tuple)


def _kinds_in(items: Iterable[Any]) -> int:
    kinds = 0
    for item in items:
        if isinstance(item, Node):
            kinds |= item._kinds
        elif isinstance(item, tuple):
            kinds |= _kinds_in(item)
    return kinds


def _collect(items: Iterable[Any], nodes: list[Node]) -> None:
    for item in items:
        if isinstance(item, Node):
            nodes.append(item)
            if item._parts:
                nodes += item._below
        elif isinstance(item, tuple):
            _collect(item, nodes)


def walk(tree: Any) -> Iterator[Node]:
    """Every node in a node or a tuple, parents first, in program order."""
    nodes: list[Node] = []
    _collect((tree,), nodes)
    return iter(nodes)


def find(tree: Any, kind: type[T]) -> list[T]:
    """The nodes of one kind, in the order of `walk`."""
    nodes: list[Any] = []
    _gather((tree,), _bits_of(kind), nodes)  # type: ignore[arg-type]
    return nodes


@cache
def _bits_of(kind: Any) -> int:
    """A class, or a union of them."""
    return sum(part._bit for part in set(get_args(kind) or (kind,)))


def _gather(items: Iterable[Any], bits: int, nodes: list[Node]) -> None:
    for item in items:
        if isinstance(item, Node):
            if not item._kinds & bits:
                continue
            if item._bits & bits:
                nodes.append(item)
            if not item.is_landmark:
                if parts := item._parts:
                    _gather(parts.values(), bits, nodes)
                continue
            if (found := item._found.get(bits)) is None:
                _gather(item._parts.values(), bits, found := [])
                item._found[bits] = found
            nodes += found
        elif isinstance(item, tuple):
            _gather(item, bits, nodes)


def rewrite(tree: T, rule: Callable[[Any], Any], kind: Any = Node) -> T:
    """Apply `rule` to every node, children first. It returns the node or a replacement.

    Within a tuple the replacement may be a list, which is spliced in: that is how an op becomes several, or none.
    If the rule changes only nodes of one `kind`, the parts that hold none are not visited.
    """
    bits = _bits_of(kind)

    def visit(item: Any) -> Any:
        if not isinstance(item, Node):
            return each(item, visit) if isinstance(item, tuple) else item
        if not item._kinds & bits:
            return item
        changes: dict[str, Any] = {}
        for name, old in item._parts.items():
            if (new := each(old, visit) if isinstance(old, tuple) else visit(old)) is not old:
                changes[name] = new
        return rule(item.rebuild(changes) if changes else item)

    result: T = visit(tree)
    return result


def substitute(tree: T, replacements: Mapping[Any, Any]) -> T:
    """Replace variables and buffers, all at once."""

    def visit(item: Any) -> Any:
        if isinstance(item, Leaf):
            return replacements.get(item, item)
        if isinstance(item, tuple):
            return each(item, visit)
        if not isinstance(item, Node) or (item.is_landmark and replacements.keys().isdisjoint(item._leaves)):
            return item
        changes: dict[str, Any] = {}
        for name, old in item._parts.items():
            if (new := each(old, visit) if isinstance(old, tuple) else visit(old)) is not old:
                changes[name] = new
        return item.rebuild(changes) if changes else item

    result: T = visit(tree) if replacements else tree
    return result


def each(items: tuple[Any, ...], visit: Callable[[Any], Any]) -> tuple[Any, ...]:
    """The same tuple if `visit` changes nothing in it."""
    results: list[Any] = []
    changed = False
    for item in items:
        if (result := visit(item)) is item:
            results.append(item)
        else:
            changed = True
            results += result if isinstance(result, list) else (result,)
    return tuple(results) if changed else items
