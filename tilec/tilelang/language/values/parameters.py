"""What a parameter's annotation says, and the tensor, pointer or scalar that it declares."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NoReturn, TypeAlias

from tilec import ir
from tilec.diagnostics import Location
from tilec.frontend import fault
from tilec.tilelang.language.values.scalars import DataType, Symbol, for_user, show_shape
from tilec.tilelang.language.values.tensors import Extent, Tensor, in_lanes

Sizes: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class TensorType:
    extents: tuple[Extent, ...]
    dtype: DataType
    steps: tuple[Extent, ...] | None = None  # the strides, if they are declared

    def __post_init__(self) -> None:
        if self.steps is not None and len(self.steps) != len(self.extents):
            raise ValueError(f"the shape {show_shape(self.extents)} needs a stride for each axis")
        if self.dtype.lanes > 1 or self.dtype.bits < 8:
            self._check_rows()

    def _check_rows(self) -> None:
        """Lanes, and halves of bytes, are neighbours along the last axis."""
        if not self.extents or (self.steps and self.steps[-1] != 1):
            raise ValueError(f"a tensor of {self.dtype} needs a last axis, with a stride of 1")
        sizes = (self.extents[-1], *(self.steps or ())[:-1])
        if any(isinstance(size, int) and (size * self._ratio).denominator > 1 for size in sizes):
            raise ValueError(f"two {self.dtype} share a byte, so the last extent and the other strides must be even")

    @property
    def _ratio(self) -> Fraction:
        """How many elements of the array that is passed make one of the tensor."""
        return Fraction(self.dtype.lanes, 2 if self.dtype.bits == 4 else 1)

    def as_array(self, shape: Sizes, strides: Sizes) -> tuple[str, Sizes, Sizes]:
        """The dtype, shape and strides of the array that is passed for a tensor of these."""
        element = self.dtype.with_lanes(1).stored
        return element.name if element.bits >= 8 else "uint8", *_scaled(shape, strides, self._ratio)

    def from_array(self, shape: Sizes, strides: Sizes) -> tuple[Sizes, Sizes]:
        return _scaled(shape, strides, 1 / self._ratio)

    @property
    def shape(self) -> list[Any]:
        return [for_user(extent) for extent in self.extents]

    def declare(self, name: str, location: Location | None) -> Argument:
        steps = self.steps and in_lanes(self.dtype, self.extents, self.steps)[1]
        strides = steps and [ir.const(step, ir.i64) if isinstance(step, int) else step for step in steps]
        extents, element = in_lanes(self.dtype, self.extents)[0], self.dtype.with_lanes(1).stored
        return Argument(ir.global_buffer(name, element, extents, strides, location), self)


def _scaled(shape: Sizes, strides: Sizes, ratio: Fraction) -> tuple[Sizes, Sizes]:
    columns, pitches = ([int(size * ratio) for size in sizes] for sizes in (shape[-1:], strides[:-1]))
    return (*shape[:-1], *columns), (*pitches, *strides[-1:])


class Argument(Tensor):
    """A tensor that the caller passes, or gets back."""

    def __init__(self, buffer: ir.Buffer, declared: TensorType) -> None:
        super().__init__(buffer, declared.dtype, declared.extents if declared.dtype.lanes > 1 else None)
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
