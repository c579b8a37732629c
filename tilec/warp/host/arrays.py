"""`wp.array`: a strided view of a device's memory, and perhaps a gradient. It also spells the types of parameters."""

from __future__ import annotations

from typing import Any, ClassVar

from tilec.warp.host.base_arrays import BaseArray, checked_rank
from tilec.warp.host.conversion import element_bytes
from tilec.warp.host.copying import copy, copy_by_kernel
from tilec.warp.host.devices import get_device
from tilec.warp.language.values.annotations import MAX_RANK, ArrayType, open_element_type


class array(BaseArray):
    """An array of 1 to 4 dimensions: a copy of `data`, uninitialised memory of a `shape`, or the memory at `ptr`.

    With none of those, `wp.array(dtype=T, ndim=n)` is a type, as are `wp.array[T]` and `wp.array2d[T]`.
    With `copy=False` it shares the memory of `data`, where that is on its device and has its type.
    """

    _rank: ClassVar[int | None] = None

    def __new__(cls, data: Any = None, dtype: Any = Any, shape: Any = None, *rest: Any, **options: Any) -> array:
        if data is None and shape is None:
            return cls.__class_getitem__((dtype, cls._rank or options.get("ndim") or 1))  # type: ignore[return-value]
        return super().__new__(array) if cls is array else array(data, dtype, shape, *rest, **options)

    def __class_getitem__(cls, arguments: Any) -> ArrayType:
        dtype, rank = arguments if isinstance(arguments, tuple) else (arguments, cls._rank or 1)
        return ArrayType(open_element_type(dtype), checked_rank(getattr(rank, "__args__", [rank])[0]))

    def zero_(self) -> None:
        self._fill(bytes(self.dtype._layout_.itemsize))

    def fill_(self, value: Any) -> None:
        self._fill(element_bytes(value, self.dtype))

    def assign(self, src: Any) -> None:
        """Copy in the elements of another array, or of host data."""
        copy(self, src if isinstance(src, array) else array(src, self.dtype, self.shape, device=self.device))

    def to(self, device: Any, requires_grad: bool | None = None) -> array:
        """This array if it is on that device, and otherwise a copy there."""
        if get_device(device) == self.device:
            return self
        wants_gradient = self.requires_grad if requires_grad is None else requires_grad
        moved = array(dtype=self.dtype, shape=self.shape, device=device, requires_grad=wants_gradient)
        moved.assign(self)
        return moved

    def contiguous(self) -> array:
        if self.is_contiguous:
            return self
        dense = array(dtype=self.dtype, shape=self.shape, device=self.device, requires_grad=self.requires_grad)
        dense.assign(self)
        return dense

    def _fill(self, pattern: bytes) -> None:
        if self.is_contiguous:
            return self._fill_dense(pattern)
        self.device.native.keep(self)
        one = array(dtype=self.dtype, shape=1, device=self.device)
        one._fill_dense(pattern)
        copy_by_kernel(self, one._alias(self.shape, (0,) * self.ndim), clears=not any(pattern))


array1d, array2d, array3d, array4d = (
    type(f"array{rank}d", (array,), {"_rank": rank, "__doc__": f"`wp.array` with {rank} dimension(s)."})
    for rank in range(1, MAX_RANK + 1)
)
