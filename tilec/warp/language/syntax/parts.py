"""What Warp's own values consist of, so that a warm start can tell whether a kernel would read the same again."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from tilec.frontend.reads import state_of
from tilec.warp.language.syntax.callees import is_builtin
from tilec.warp.language.syntax.functions import Overload
from tilec.warp.language.values.annotations import ArrayType

LANGUAGE = "tilec.warp.language."  # what the host's functions and objects give depends on devices and memory


def parts_of(value: Any) -> Any:
    if isinstance(value, ArrayType):
        return "array", value.dtype, value.ndim, value.is_indexed, getattr(value, "shape", None)
    kinds = (value,) if isinstance(value, FunctionType) else (value if isinstance(value, type) else type(value)).__mro__
    own = [kind.__module__ for kind in kinds if kind.__module__.startswith("tilec.")]
    if not own or not all(module.startswith(LANGUAGE) for module in own):
        return None
    if isinstance(value, FunctionType) and is_builtin(value):
        return value.__name__
    # A function's Python runs only outside a trace, which `UserFunction` reports as a lapse.
    return state_of(value, without=("python",) if isinstance(value, Overload) else ())
