"""What Warp's own values consist of, so that a warm start can tell whether a kernel would read the same again."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from tilec.frontend.reads import state_of
from tilec.warp.language.syntax.callees import is_builtin, stand_in
from tilec.warp.language.syntax.functions import Overload
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.elements import is_element_type
from tilec.warp.language.values.structs import Struct

LANGUAGE = "tilec.warp.language."  # what the host's functions and objects give depends on devices and memory
_DERIVED = {"_fields_", "_arrays_", "_layout_", "_parts_", "vars", "numpy_dtype"}  # from a struct's fields
_DERIVED |= {"__annotations__", "__dict__", "__weakref__"}


def parts_of(value: Any) -> Any:
    if isinstance(value, ArrayType):
        return "array", value.dtype, value.ndim, value.is_indexed, getattr(value, "shape", None)
    if isinstance(value, type) and issubclass(value, Struct) and value is not Struct:
        return value.__name__, value._fields_, value._arrays_, _members_of(value, Struct)
    if isinstance(value, type) and issubclass(value, Composite) and is_element_type(value):
        return value.__name__, value._family_, value._shape_, value._dtype_, _members_of(value, value._declared_)
    if isinstance(value, Composite):
        return type(value), value.components, dict(vars(value))
    if isinstance(value, FunctionType | type) and stand_in(value) is not value:  # as for `wp.zeros`
        return "in a kernel", value.__name__
    kinds = (value,) if isinstance(value, FunctionType) else (value if isinstance(value, type) else type(value)).__mro__
    own = [kind.__module__ for kind in kinds if kind.__module__.startswith("tilec.")]
    if not own or not all(module.startswith(LANGUAGE) for module in own):
        return None
    if isinstance(value, FunctionType) and is_builtin(value):
        return value.__name__
    # A function's Python runs only outside a trace, which `UserFunction` reports as a lapse.
    return state_of(value, without=("python",) if isinstance(value, Overload) else ())


def _members_of(element: type, base: type) -> list[tuple[str, Any]]:
    """What the user has put in its classes."""
    classes = (kind for kind in element.__mro__ if kind not in base.__mro__)
    return [member for kind in classes for member in vars(kind).items() if member[0] not in _DERIVED]
