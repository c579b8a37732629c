"""What the text of a function says about its names: which a statement changes, and which are still needed after it.

total = 0.0
for i in range(n):        the loop assigns `i`, `square` and `total`,
    square = x[i] * x[i]  but only `total` is live at its head,
    total += square       so only `total` needs storage that outlasts an iteration
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias
from weakref import WeakKeyDictionary

Names: TypeAlias = frozenset[str]
SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_STORES: WeakKeyDictionary[ast.AST, list[tuple[str, bool]]] = WeakKeyDictionary()


def assigned_in(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that these statements bind, in the order of the text."""
    return list(dict.fromkeys(name for node in nodes for name, is_bound in _stores(node) if is_bound))


def bindings_of(name: str, *nodes: ast.AST) -> list[ast.AST]:
    """Each place at which these statements bind a name."""
    binders = (node for node in _walk(nodes, SCOPES) if isinstance(node, ast.Name | ast.FunctionDef))
    return [node for node in binders if (name, True) in _stores(node)]


def mutated_in(nodes: Iterable[ast.AST]) -> list[str]:
    """The names through which these statements store: `v` for `v[0] = x` or `v.a.b += x`."""
    return list(dict.fromkeys(name for node in nodes for name, is_bound in _stores(node) if not is_bound))


@lru_cache(maxsize=1024)
def changed_in(*statements: ast.AST) -> dict[str, bool]:
    """The names that these statements bind (True), or only store through (False)."""
    assigned = assigned_in(statements)
    return {name: name in assigned for name in assigned + mutated_in(statements)}


def _stores(node: ast.AST) -> list[tuple[str, bool]]:
    """Each name that is stored to or through, and whether it is bound. A chain of `elif` asks again at each link."""
    if node not in _STORES:
        found = []
        if isinstance(node, ast.Name | ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            base: ast.expr = node
            while isinstance(base, ast.Subscript | ast.Attribute):
                base = base.value
            found += [(base.id, base is node)] if isinstance(base, ast.Name) else []
        if isinstance(node, ast.FunctionDef):
            found.append((node.name, True))
        for child in () if isinstance(node, SCOPES) else ast.iter_child_nodes(node):
            found += _stores(child)
        _STORES[node] = list(dict.fromkeys(found))
    return _STORES[node]


def read_in(*nodes: ast.AST | None) -> Names:
    parts = _walk(node for node in nodes if node)
    return frozenset(part.id for part in parts if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Store))


def has_jump(body: Sequence[ast.stmt], kinds: tuple[type[ast.stmt], ...] = (ast.Break, ast.Continue)) -> bool:
    """Whether the body of a loop holds a `break` or a `continue` of its own."""
    return any(isinstance(node, kinds) for node in _walk(body, (*SCOPES, ast.For, ast.While)))


class Liveness:
    """The names that may be read before they are next bound: after each statement, and at the head of each loop."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self._needed: dict[ast.stmt, Names] = {}  # by each loop's body, whatever follows it
        # An inner function may be called at any time, so what it reads is always live.
        self._captured = read_in(*(node for node in _walk(body) if isinstance(node, ast.FunctionDef | ast.Lambda)))
        self._block(body, frozenset(), frozenset())

    def _block(self, body: Sequence[ast.stmt], live: Names, at_jump: Names) -> Names:
        for statement in reversed(body):
            self.after[statement] = live | self._captured
            live = self._before(statement, live, at_jump)
        return live

    def _before(self, node: ast.stmt, live: Names, at_jump: Names) -> Names:
        match node:
            case ast.If():
                return read_in(node.test).union(*(self._block(arm, live, at_jump) for arm in (node.body, node.orelse)))
            case ast.For() | ast.While():
                return self._before_loop(node, live | self._block(node.orelse, live, at_jump))
            case ast.With():
                # Its body may be conditional, and so may any jump there.
                needed = self._block(node.body, live, at_jump) | (live if has_jump(node.body) else frozenset())
                return read_in(*node.items) | needed.difference(assigned_in(node.items))
            case ast.Break() | ast.Continue():
                return at_jump
            case ast.Return():
                return read_in(node)
            case ast.Assign():
                return read_in(node) | live.difference(assigned_in(node.targets))
            case ast.AugAssign() | ast.AnnAssign():
                return read_in(node) | live.union(assigned_in([node.target]))
        return read_in(node) | live

    def _before_loop(self, node: ast.For | ast.While, live: Names) -> Names:
        targets = assigned_in([node.target]) if isinstance(node, ast.For) else []
        head = live if isinstance(node, ast.For) else live | read_in(node.test)
        if node not in self._needed:
            self._needed[node] = self._block(node.body, frozenset(), frozenset()).difference(targets)
        head |= self._needed[node]
        self._block(node.body, head, head)
        self.at_head[node] = head | self._captured
        return head | read_in(node.iter) if isinstance(node, ast.For) else head


def _walk(nodes: Iterable[ast.AST], opaque: tuple[type[ast.AST], ...] = ()) -> Iterator[ast.AST]:
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, opaque):
            pending += list(ast.iter_child_nodes(node))[::-1]
