"""Random states. A draw stores to its argument, so a name that is drawn from must hold memory and not a value."""

from __future__ import annotations

import ast
import copy
from typing import Any
from weakref import WeakKeyDictionary

from tilec import ir
from tilec.frontend import Function
from tilec.frontend.scope import UNBOUND
from tilec.warp.language.builtins.random import DRAWS
from tilec.warp.language.syntax.callees import BARE_NAMES
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import uint32
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.trace import settled, trace

STATE = "state"  # the first parameter of every draw
_drawn: WeakKeyDictionary[Function, set[str]] = WeakKeyDictionary()


def is_draw(callee: Any) -> bool:
    return any(callee is draw for draw in DRAWS)


def as_state(argument: Any) -> Any:
    """A draw advances a state that it is given as a load."""
    if not isinstance(argument, Place):
        return argument
    return argument.views[0].load() if argument.element is uint32 else argument.read()


def may_be_drawn_from(name: str, value: Any, function: Function) -> bool:
    """Whether `value` has a state in it, and the function may say `wp.randf(name)` or `wp.randf(name.states[0])`."""
    if not has_state(value):
        return False
    if function not in _drawn:
        calls = [node for node in ast.walk(function.node) if isinstance(node, ast.Call)]
        draws = [call for call in calls if (callee := callee_of(call, function)) is Any or is_draw(callee)]
        roots = [root_of(state) for call in draws for state in states_given(call)]
        _drawn[function] = {root.id for root in roots if isinstance(root, ast.Name)}
    return name in _drawn[function]


def with_own_states(value: Any, is_drawn: bool) -> Any:
    """For what can't move into memory as a whole, as a struct of arrays can't: a copy whose states alone do."""
    if isinstance(value, ir.Expr):
        if is_drawn and value.dtype is ir.u32:
            return trace().build.variable(STATE, value).load()
        return settled(value)
    if type(value) is tuple:
        return tuple(with_own_states(item, is_drawn) for item in value)
    if isinstance(value, Composite) and has_state(value):
        return value._assemble_(with_own_states(ir.as_expr(item), is_drawn) for item in value.scalars())
    if isinstance(value, Struct) and has_state(value):
        value = copy.copy(value)
        vars(value).update({name: with_own_states(field, is_drawn) for name, field in vars(value).items()})
    return value


def has_state(value: Any) -> bool:
    if isinstance(value, tuple | Struct):
        return any(map(has_state, value if isinstance(value, tuple) else vars(value).values()))
    return value._dtype_ is ir.u32 if isinstance(value, Composite) else getattr(value, "dtype", None) is ir.u32


def root_of(node: ast.expr) -> ast.expr:
    return root_of(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else node


def states_given(draw: ast.Call) -> list[ast.expr]:
    return [*draw.args[:1], *(keyword.value for keyword in draw.keywords if keyword.arg == STATE)]


def callee_of(call: ast.Call, function: Function) -> Any:
    """What a dotted name from outside the function stands for. Any other callee may turn out to be `Any`."""
    callee, path = call.func, list[str]()
    while isinstance(callee, ast.Attribute):
        path.insert(0, callee.attr)
        callee = callee.value
    if not isinstance(callee, ast.Name) or callee.id in function.own_names:
        return Any
    if (found := function.enclosing.lookup(callee.id)) is UNBOUND:
        found = BARE_NAMES.get(callee.id)
    for attribute in path:
        found = getattr(found, attribute, None)
    return found
