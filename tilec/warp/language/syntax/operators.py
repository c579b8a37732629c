"""A user's own operators. Where a `@wp.func` called `mul` can be seen, and takes `a` and `b`, it is `a * b`."""

from __future__ import annotations

from typing import Any

from tilec.frontend import current

NAMES = {
    **{name: name for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "lshift", "rshift")},
    **{"truediv": "div", "matmul": "mul", "and": "bit_and", "or": "bit_or", "xor": "bit_xor"},
}


def users_operator(name: str, operands: tuple[Any, ...]) -> Any:
    """The function, if there is one. Within its own body the operator has its usual meaning."""
    if name not in NAMES or not (frames := current().frames):
        return None
    function = frames[-1].lookup(NAMES[name])
    is_fitting = getattr(type(function), "is_operator_for", None)
    return function if is_fitting and is_fitting(function, operands, [frame.function for frame in frames]) else None
