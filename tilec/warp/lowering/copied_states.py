"""A function gets a copy of a random state, so its draws leave the caller's as it was. Drawing again is refused.

    x = jitter(state)      `state` is now spent
    y = jitter(state)      an error: Warp would repeat x, where a generator of Python's would go on

An assignment makes the name fresh again, as in `x, state = jitter(state)`. States are told apart by their spelling.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tilec.frontend import Function, fault
from tilec.frontend.names import changed_in, read_in
from tilec.warp.language.syntax.states import callee_of, is_draw, root_of, states_given

Spent = dict[str, ast.expr]  # the argument that each was copied from


class _Draw(NamedTuple):
    argument: ast.expr
    fields: str  # that lead from it to the state, as in ".walker.state"
    is_copy: bool

    @property
    def state(self) -> str:
        return ast.unparse(self.argument) + self.fields


_drawn: WeakKeyDictionary[Function, list[tuple[str, str]]] = WeakKeyDictionary()


def drawn_parameters(function: Function) -> list[tuple[str, str]]:
    """Those that it draws from as they were given, each with the fields that lead to the state."""
    if function not in _drawn:
        _drawn[function] = []  # for a function that names itself
        states = [draw.state for node in ast.walk(function.node) for draw in _draws(node, function)]
        kept = function.signature.parameters.keys() - changed_in(*function.body).keys()
        paths = (state.partition(".") for state in states if "[" not in state)  # an array is not copied
        _drawn[function] = [(name, dot + fields) for name, dot, fields in paths if name in kept]
    return _drawn[function]


def refuse_repeated_draws(function: Function) -> None:
    def after_all(nodes: Iterable[ast.AST], spent: Spent, jumps: Spent) -> Spent:
        for node in nodes:
            spent = after(node, spent, jumps)
        return spent

    def after(node: ast.AST, spent: Spent, jumps: Spent) -> Spent:
        """`jumps` gathers what is spent at each `break` and `continue`."""
        match node:
            case ast.If(test, body, orelse):
                spent = after(test, spent, jumps)
                return after_all(body, spent, jumps) | after_all(orelse, spent, jumps)
            case ast.IfExp(test, body, orelse):
                spent = after(test, spent, jumps)
                return after(body, spent, jumps) | after(orelse, spent, jumps)
            case ast.For(head, _, body) | ast.While(head, body):
                leaving: Spent = {}
                for _ in range(2):
                    spent = spent | after_all((head, *body), spent, leaving)
                return spent | leaving
            case ast.Assign(value=value) | ast.AugAssign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                spent = after(value, spent, jumps)
            case _:
                spent = after_all(ast.iter_child_nodes(node), spent, jumps)
        if isinstance(node, ast.Break | ast.Continue):
            jumps |= spent
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            return {}
        draws = list(_draws(node, function))
        for draw in draws:
            if draw.state in spent:
                raise _repeated(draw, spent[draw.state], function)
        changed = changed_in(node)
        fresh = {state: argument for state, argument in spent.items() if read_in(argument).isdisjoint(changed)}
        return fresh | {draw.state: draw.argument for draw in draws if draw.is_copy}

    after_all(function.body, {}, {})


def _draws(node: ast.AST, function: Function) -> Iterator[_Draw]:
    if not isinstance(node, ast.Call):
        return
    callee = callee_of(node, function)
    found = [_Draw(argument, "", is_copy=False) for argument in states_given(node) if is_draw(callee)]
    for overload in getattr(callee, "overloads", ()) if callable(callee) else ():
        given: dict[str | None, ast.expr] = dict(zip(overload.function.signature.parameters, node.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in node.keywords}
        drawn = drawn_parameters(overload.function)
        found += [_Draw(given[name], fields, is_copy=True) for name, fields in drawn if name in given]
    yield from (draw for draw in found if isinstance(root_of(draw.argument), ast.Name))


def _repeated(draw: _Draw, earlier: ast.expr, function: Function) -> Exception:
    message = f"the call at line {earlier.lineno} drew from a copy of `{draw.state}`, so this would repeat its numbers"
    hint = (
        "to go on with the stream, have that function return the state, and assign it; "
        "to repeat the numbers, give each call a copy of its own, as in `same = state`"
    )
    return fault(ValueError, message, hint=hint, location=function.locate(draw.argument))
