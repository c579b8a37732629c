"""What a kernel may call, and what stands in for Python's own functions there."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tilec import ir
from tilec.frontend import current, fault
from tilec.warp.language.builtins import BUILTINS
from tilec.warp.language.builtins.rotations import quaternion
from tilec.warp.language.builtins.transforms import transformation
from tilec.warp.language.builtins.vectors import matrix, vector
from tilec.warp.language.syntax.static import Range
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.arrays.addressed import array_at
from tilec.warp.language.values.arrays.chosen import ChosenArray, ChosenPlace, branch
from tilec.warp.language.values.arrays.local import zeros
from tilec.warp.language.values.composites import matrix_type, vector_type
from tilec.warp.language.values.elements import Element, is_element_type
from tilec.warp.language.values.rotations import quaternion_type, transform_type
from tilec.warp.language.values.scalars import PYTHON_TYPES
from tilec.warp.language.values.tiles import Tile

STAND_INS: dict[Any, Any] = {
    **PYTHON_TYPES,
    **{function: BUILTINS.entries[function.__name__].value for function in (abs, len, max, min, pow, print, round)},
    range: Range.of,
    **{vector_type: vector, matrix_type: matrix, quaternion_type: quaternion, transform_type: transformation},
}
HOST_STAND_INS: dict[str, Any] = {"zeros": zeros, "empty": zeros, "array": array_at}
CONTAINER_FUNCTIONS = (tuple, list, dict, slice, zip, enumerate, reversed, isinstance, type)


class _BareNames(Mapping[str, Any]):
    """The builtins and types that a kernel may name without `wp.`: all that Python has no meaning for."""

    def __getitem__(self, name: str) -> Any:
        found = None if name in vars(builtins) else getattr(sys.modules["tilec.warp"], name, None)
        if not (is_builtin(found) or is_element_type(found)):
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return (name for name in dir(sys.modules["tilec.warp"]) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


BARE_NAMES = _BareNames()


def stand_in(callee: Any) -> Any:
    if _is_for_host(callee):
        return HOST_STAND_INS.get(getattr(callee, "__name__", ""), callee)
    return STAND_INS.get(callee, callee)


def _is_for_host(callee: Any) -> bool:
    return str(getattr(callee, "__module__", "")).startswith("tilec.warp.host")


def for_each_choice(call: Callable[..., Any], callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Where an argument is an array that is chosen at run time, or an element of one, make the call on each."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    key = next((key for key, value in given.items() if isinstance(value, ChosenArray | ChosenPlace)), None)
    if key is None:
        return call(callee, args, kwargs)
    stage, storage = current(), list[Any]()
    outside = stage.build.blocks[-1]

    def call_on(option: Any) -> None:
        others = given | {key: option}
        result = for_each_choice(call, callee, [others.pop(at) for at in range(len(args))], others)
        if result is not None:
            with stage.emitting_into(outside):
                storage.extend([] if storage else [stage.frame.allocate("", result)])
            stage.frame.store(storage[0], result)

    branch(given[key].all_cases if isinstance(given[key], ChosenArray) else given[key].cases, call_on)
    return stage.frame.load(storage[0]) if storage else None


def is_builtin(callee: Any) -> bool:
    entry = BUILTINS.entries.get(getattr(callee, "__name__", ""))
    return entry is not None and entry.value is callee


def check_callable_here(callee: Any, arguments: list[Any]) -> None:
    """Plain Python runs while the kernel is compiled, so it can be given only what is known by then."""
    module, name = getattr(callee, "__module__", None) or "", getattr(callee, "__name__", "this")
    if _is_for_host(callee):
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
