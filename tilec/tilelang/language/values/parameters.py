"""What a parameter's annotation says, and the tensor, pointer or scalar that it declares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from tilec import ir
from tilec.diagnostics import Location
from tilec.frontend import fault
from tilec.tilelang.language.values.scalars import DataType, Symbol, for_user, show_shape
from tilec.tilelang.language.values.tensors import Extent, Tensor


@dataclass(frozen=True)
class TensorType:
    extents: tuple[Extent, ...]
    dtype: DataType
    steps: tuple[Extent, ...] | None = None  # the strides, if they are declared

    def __post_init__(self) -> None:
        if self.steps is not None and len(self.steps) != len(self.extents):
            raise ValueError(f"the shape {show_shape(self.extents)} needs a stride for each axis")

    @property
    def shape(self) -> list[Any]:
        return [for_user(extent) for extent in self.extents]

    def declare(self, name: str, location: Location | None) -> Argument:
        steps = self.steps and [ir.const(step, ir.i64) if isinstance(step, int) else step for step in self.steps]
        return Argument(ir.global_buffer(name, self.dtype.stored, self.extents, steps, location), self)


class Argument(Tensor):
    """A tensor that the caller passes, or gets back."""

    def __init__(self, buffer: ir.Buffer, declared: TensorType) -> None:
        super().__init__(buffer, declared.dtype)
        self.declared = declared


class Pointer(Symbol):
    """A `T.ptr` parameter. Once `T.make_tensor` lays a tensor over it, the program takes that tensor instead."""

    tensor: Argument | None = None


class Undeclared:
    """What an eager function's tensor parameter holds until the body annotates it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def refuse(self, *_: Any) -> NoReturn:
        hint = f"first write `{self._name}: T.Tensor(shape, dtype)`, or pass a compile-time value"
        raise fault(TypeError, f"the parameter `{self._name}` is used before it is declared", hint=hint)

    __getitem__ = __setitem__ = __bool__ = __index__ = refuse

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        self.refuse()


def is_run_time(annotation: Any) -> bool:
    return isinstance(annotation, TensorType | DataType)


def declare(name: str, annotation: TensorType | DataType, location: Location | None) -> Argument | Symbol:
    if isinstance(annotation, TensorType):
        return annotation.declare(name, location)
    return (Pointer if annotation == "ptr" else Symbol)(name, annotation)
