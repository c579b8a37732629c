"""The tree that expressions, views, ops and kernels all are, with one way to walk it and one to rewrite it.

A node is a frozen dataclass. Its children are the nodes in its fields, directly or within tuples, so a new kind of node
needs no traversal code. Variables and buffers are leaves, and are compared by identity.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")
N = TypeVar("N", bound="Node")


class Node:
    def replace(self: N, **changes: Any) -> N:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def parts(self) -> dict[str, Any]:
        """The fields that hold nodes or tuples."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Node | tuple)}

    def rebuild(self, changes: dict[str, Any]) -> Node:
        """This node with new children. Calls override it to fold constants."""
        return self.replace(**changes)

    def __str__(self) -> str:
        from tilec.ir.printer import show

        return show(self)


class Leaf(Node):
    """A node that stands for itself, whatever its fields hold."""

    def parts(self) -> dict[str, Any]:
        return {}


def walk(tree: Any) -> Iterator[Node]:
    """Every node in a node or a tuple, parents first, in program order."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending.extend(reversed(item))
        elif isinstance(item, Node):
            yield item
            pending.extend(reversed(item.parts().values()))


def find(tree: Any, kind: type[T]) -> list[T]:
    return [node for node in walk(tree) if isinstance(node, kind)]


def rewrite(tree: T, rule: Callable[[Any], Any]) -> T:
    """Apply `rule` to every node, children first. It returns the node or a replacement.

    Within a tuple the replacement may be a list, which is spliced in: that is how an op becomes several, or none.
    """

    def visit(item: Any) -> Any:
        if isinstance(item, tuple):
            results: list[Any] = []
            for result in map(visit, item):
                results.extend(result) if isinstance(result, list) else results.append(result)
            unchanged = len(results) == len(item) and all(new is old for new, old in zip(results, item, strict=True))
            return item if unchanged else tuple(results)
        if not isinstance(item, Node):
            return item
        changes = {name: new for name, old in item.parts().items() if (new := visit(old)) is not old}
        return rule(item.rebuild(changes) if changes else item)

    result: T = visit(tree)
    return result


def substitute(tree: T, replacements: Mapping[Any, Any]) -> T:
    """Replace variables and buffers, all at once."""
    if not replacements:
        return tree
    return rewrite(tree, lambda node: replacements.get(node, node) if isinstance(node, Leaf) else node)
