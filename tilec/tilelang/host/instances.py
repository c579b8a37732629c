"""What tells one instance of a jit function from another: its constants, and the Python state that its code reads."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tilec.frontend.foreign import noting_headers
from tilec.frontend.snapshot import Snapshot
from tilec.runtime import traced, view_of
from tilec.tilelang.language.values.scalars import Scalar

T = TypeVar("T")
ARRAY_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__", "__tilec_view__")
# The methods of a torch tensor that tell nothing of its values. `__get__` reads `shape`, `dtype` and the like.
OF_LAYOUT = {"__get__", "__len__", "size", "stride", "dim", "numel", "element_size", "is_contiguous", "get_device"}


def is_array(value: Any) -> bool:
    return any(hasattr(type(value), protocol) for protocol in ARRAY_PROTOCOLS)


def layout_of(array: Any) -> Hashable:
    return (array.dtype, array.shape, array.stride()) if hasattr(array, "is_cuda") else view_of(array).layout


def contents_of(array: Any) -> Hashable:
    if isinstance(array, np.ndarray):
        return array.dtype, array.shape, array.strides, array.tobytes()
    readable = array if hasattr(array, "tolist") else array.numpy() if hasattr(array, "numpy") else None
    return layout_of(array), None if readable is None else repr(readable.tolist())


class Instance(NamedTuple, Generic[T]):
    value: T
    state: Snapshot


class Instances(Generic[T]):
    """A cache of what some code makes of its constants. An entry lasts until the state that the code reads changes."""

    def __init__(self, code: Mapping[str, Any]) -> None:
        self._code = code
        self._made: dict[Hashable, Instance[T]] = {}
        self._of_tensor = layout_of  # until the code is seen to read a torch tensor's values, which may need a copy

    def key(self, value: Any, at_run_time: bool = False) -> Hashable:
        """Equal only for values that give the same program: 1, 1.0 and True all differ.

        With `at_run_time`, an array is an argument of the kernel, so its contents don't count.
        """
        kind: Any = type(value)
        if kind in (int, bool, str) or value is None:
            return kind, value
        if hasattr(kind, "is_cuda"):
            return (value.dtype, value.shape, value.stride()) if at_run_time else self._of_tensor(value)
        if isinstance(value, float):
            return kind, value.hex()
        if isinstance(value, complex | np.generic):
            return kind, repr(value)
        if isinstance(value, list | tuple):
            return kind, tuple(map(self.key, value))
        if isinstance(value, frozenset):
            return kind, frozenset(map(self.key, value))
        if isinstance(value, dict):
            return kind, tuple((self.key(name), self.key(item)) for name, item in value.items())
        if isinstance(value, Scalar):
            return Scalar, value.expr
        if is_array(value):
            return layout_of(value) if at_run_time else contents_of(value)
        if not isinstance(value, Hashable):
            raise TypeError(f"a compile-time argument must be hashable, but a {kind.__name__} is not")
        if hasattr(kind, "__dataclass_fields__") and kind.__eq__ is not object.__eq__:  # which takes 1 for 1.0
            fields = (getattr(value, field.name, None) for field in dataclasses.fields(kind))
            return kind, value, tuple(self.key(field) for field in fields if isinstance(field, int | float | str))
        return kind, value

    def get(self, key: Hashable, make: Callable[[], T]) -> Instance[T]:
        if (instance := self._made.get(key)) is not None and instance.state.is_current():
            return instance
        return traced.unwatched(lambda: self._make(key, make))

    def _make(self, key: Hashable, make: Callable[[], T]) -> Instance[T]:
        roots = {**self._code, "its arguments": key}  # which holds the objects that it does not take apart
        before = Snapshot(roots, layout_of)
        with noting_headers() as headers:
            value = make()
        for change in before.changes():  # the code's own bookkeeping, such as a count of its calls
            for other in list(self._made.values()):
                other.state.excuse(*change)
        instance = self._made[key] = Instance(value, Snapshot(roots, self._of_tensor))
        instance.state.places.update(headers.items())
        return instance

    @contextmanager
    def noticing_tensors(self) -> Iterator[None]:
        """If the code in this context reads a torch tensor's values, they count from then on."""
        if (torch := sys.modules.get("torch")) is None:
            yield
            return

        def notice(_: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            given = (*args, *(kwargs or {}).values())
            if function.__name__ not in OF_LAYOUT and any(isinstance(arg, torch.Tensor | list) for arg in given):
                self._of_tensor = contents_of
            return function(*args, **(kwargs or {}))

        with type("Noticing", (torch.overrides.TorchFunctionMode,), {"__torch_function__": notice})():
            yield
