"""What a kernel may call, and what stands in for Python's own functions there."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.frontend import fault
from tilec.warp.language.builtins import BUILTINS
from tilec.warp.language.syntax.static import Range
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.elements import Element, is_element_type
from tilec.warp.language.values.scalars import PYTHON_TYPES
from tilec.warp.language.values.tiles import Tile

STAND_INS: dict[Any, Any] = {
    **PYTHON_TYPES,
    **{function: BUILTINS.entries[function.__name__].value for function in (abs, len, max, min, pow, print, round)},
    range: Range.of,
}


CONTAINER_FUNCTIONS = (tuple, list, dict, slice, zip, enumerate, reversed, isinstance, type)


def is_builtin(callee: Any) -> bool:
    entry = BUILTINS.entries.get(getattr(callee, "__name__", ""))
    return entry is not None and entry.value is callee


def check_callable_here(callee: Any, arguments: list[Any]) -> None:
    """Plain Python runs while the kernel is compiled, so it can be given only what is known by then."""
    module, name = getattr(callee, "__module__", None) or "", getattr(callee, "__name__", "this")
    if module.startswith("tilec.warp.host"):
        hint = "pass its result as an argument"
        raise fault(TypeError, f"wp.{name}() is for the host, and a kernel cannot call it", hint=hint)
    is_ours = module.startswith("tilec.") or is_element_type(callee) or callee in CONTAINER_FUNCTIONS
    if not (is_ours or is_builtin(callee)) and _depends_on_run_time(arguments):
        hint = "use a function of wp, or decorate your own with @wp.func"
        raise fault(TypeError, f"`{name}` is plain Python, so it cannot take run-time values", hint=hint)


def _depends_on_run_time(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_depends_on_run_time, value))
    return isinstance(value, ir.Expr | Tile | Array | Element) and not isinstance(value, int | float)
