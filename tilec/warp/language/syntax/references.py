"""Arguments that a call stores to: a `wp.ref` parameter, a builtin's output, or the state of a draw.

Such an argument is evaluated to a `Place`. So a name that is given as one must hold memory from the start, and not a
value, and the text of its function tells which those are.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from tilec import ir
from tilec.diagnostics import TilecError
from tilec.frontend import Function
from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.syntax.states import STATE, callee_of, is_draw, root_of
from tilec.warp.language.values.annotations import open_element_type, type_name
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.arrays.array import address_in
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.structs import Struct


@dataclass(frozen=True)
class ref:
    """`wp.ref[float]`: a parameter of a `@wp.func` that is the caller's own variable, field or element."""

    dtype: Any

    def __class_getitem__(cls, dtype: Any) -> ref:
        return cls(open_element_type(dtype))

    def __str__(self) -> str:
        return f"a variable, field or element of type {type_name(self.dtype)}"


@builtin("Threads", gradient=False)
def address_of(x: Any) -> ir.Expr:
    """The address of an element of an array, or of a field or component of one."""
    if not isinstance(x, Place):
        raise TypeError("address_of() takes an element of an array, or a field or component of one")
    if not x.views or x.views[0].buffer.scope is not ir.Scope.GLOBAL:
        raise NotImplementedError("a variable or a tile's element has no address; take it as a wp.ref parameter")
    return address_in(x.views)


address_of.changes = {0: "x"}  # type: ignore[attr-defined]


def changed_parameters(callee: Any) -> set[int | str]:
    """By position and by name. A function has them in `changes`, as in {0: "state"}."""
    return {0, STATE} if is_draw(callee) else _outputs(callee)


def _outputs(callee: Any) -> set[int | str]:
    if not str(getattr(callee, "__module__", "")).startswith("tilec.") or isinstance(callee, type):
        return set()
    changes: Any = {}
    with suppress(TilecError):  # a function whose annotations are at fault says so if it is called
        changes = getattr(callee, "changes", {})
    return {key for pair in (changes.items() if isinstance(changes, dict) else changes) for key in pair}


@dataclass
class _Targets:
    """By the name that each starts from."""

    stored: dict[str, list[ast.expr]]  # as `v[0]` is in `v[0] = x`
    lent: dict[str, list[ast.expr]]  # to a call


_targets: WeakKeyDictionary[Function, _Targets] = WeakKeyDictionary()


def _targets_in(function: Function) -> _Targets:
    if function not in _targets:
        found = _Targets(defaultdict(list), defaultdict(list))
        for node in ast.walk(function.node):
            if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
                found.stored[getattr(root_of(node), "id", "")].append(node)
            elif isinstance(node, ast.Call) and (changed := _outputs(callee_of(node, function))):
                for key, argument in (*enumerate(node.args), *((word.arg, word.value) for word in node.keywords)):
                    found.lent[getattr(root_of(argument), "id", "")] += [argument] * (key in changed)
        _targets[function] = found
    return _targets[function]


def is_changed_in_part(name: str, value: Any, function: Function) -> bool:
    """Whether a name that holds this value changes with no assignment of its own."""
    return bool(name) and any(_is_within(target, value) for target in _targets_in(function).stored.get(name, ()))


def is_lent(name: str, value: Any, function: Function) -> bool:
    return bool(name) and any(_is_within(target, value) for target in _targets_in(function).lent.get(name, ()))


def _is_within(target: ast.expr, value: Any) -> bool:
    """Whether a target is part of the value itself. `s.mass` is; `s.points[i]` is in an array that `s` only names."""
    steps: list[str] = []
    while isinstance(target, ast.Subscript | ast.Attribute):
        steps.append(getattr(target, "attr", ""))
        target = target.value
    while steps and isinstance(value, Struct):
        value = getattr(value, steps.pop(), None)
    return not (steps and isinstance(value, Array))
