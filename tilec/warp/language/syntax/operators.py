"""A user's own operators. Where a `@wp.func` called `mul` can be seen, and takes `a` and `b`, it is `a * b`."""

from __future__ import annotations

import ast
from typing import Any

from tilec import ir
from tilec.frontend import Function, current
from tilec.frontend.evaluator.expressions import OPERATORS

NAMES = {
    **{name: name for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "lshift", "rshift")},
    **{"truediv": "div", "matmul": "mul", "and": "bit_and", "or": "bit_or", "xor": "bit_xor"},
}


def users_operator(name: str, operands: tuple[Any, ...]) -> Any:
    """The function, if there is one. Within its own body the operator has its usual meaning."""
    if name not in NAMES or not (frames := current().frames):
        return None
    function = frames[-1].function.enclosing.lookup(NAMES[name])
    if not hasattr(type(function), "fitting"):
        return None
    frames[-1].witness.use(function)
    if all(isinstance(operand, int | float) for operand in operands):  # `7 / 2` is not for a `div` of floats
        operands = tuple(map(ir.as_expr, operands))
    if (overload := function.fitting(operands, {})) is None or _is_the_operator(overload.function, name):
        return None
    return None if any(frame.function is overload.function for frame in frames) else function


def _is_the_operator(function: Function, name: str) -> bool:
    """Whether it only gives the usual operator a name, as for `wp.tile_reduce(add, t)`."""
    match function.body[bool(function.doc) :]:
        case [ast.Return(ast.BinOp(ast.Name(left), operator, ast.Name(right)))]:
            return OPERATORS[type(operator)] == name and [left, right] == list(function.signature.parameters)
    return False
