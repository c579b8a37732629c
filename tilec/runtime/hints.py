"""The types in a loader's signatures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias


class HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class HasCudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


class HasArrayInterface(Protocol):
    @property
    def __array_interface__(self) -> Any: ...


ArrayLike: TypeAlias = HasDLPack | HasCudaArrayInterface | HasArrayInterface
Components: TypeAlias = Sequence[Any] | HasArrayInterface  # a vector, or a matrix as its rows
Dim: TypeAlias = int | Sequence[int]
Gradients: TypeAlias = Mapping[str, ArrayLike | None] | Sequence[ArrayLike | None]
Output: TypeAlias = Any  # a torch tensor once torch is imported, and an Array otherwise
