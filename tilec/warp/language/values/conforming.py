"""Whether a value may stand where an element type is wanted. Nothing converts implicitly, except a literal."""

from __future__ import annotations

from typing import Any

from tilec.frontend import fault
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.scalars import Scalar, converted, describe, fits, is_scalar, literal


def conforms(value: Any, element: ElementType) -> bool:
    return fits(value, element._dtype_) if issubclass(element, Scalar) else isinstance(value, element)


def conform(value: Any, element: ElementType) -> Any:
    """`value`, which must be of that type already unless it is a literal."""
    if not conforms(value, element):
        hint = f"convert it with wp.{element.__name__}(...)" if is_scalar(value) else ""
        message = f"a value of type {describe(value)} does not match the type {element.__name__}"
        raise fault(TypeError, message, hint=hint)
    return converted(literal(value, element._dtype_), element._dtype_) if issubclass(element, Scalar) else value
