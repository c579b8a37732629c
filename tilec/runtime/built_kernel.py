"""What a package's loader exports for each kernel."""

from __future__ import annotations

import functools
from typing import Any, Self

from . import traced
from .calls.kernel import Kernel


class BuiltKernel(functools.partial[Any]):
    """The base of a loader's callables, each of which adds its own signature and documentation.

    Their methods are static and take the kernel's name, so that Python's own complaint about a call is a true one:
    "row_sum() takes 2 positional arguments but 3 were given".

    torch.compile can't follow a static `__call__`. Of a partial it follows the function, which nothing else calls here.
    """

    def __new__(cls, kernel: Kernel) -> Self:
        return super().__new__(cls, traced.launch, kernel.trace_key)

    def __init__(self, kernel: Kernel) -> None:
        self.__name__, self._kernel = kernel.name, kernel
        methods = vars(type(self))
        self.__wrapped__ = methods["__call__"].__func__  # where `inspect.signature` looks
        self.__wrapped__.__qualname__ = kernel.name
        if "backward" in methods:
            methods["backward"].__func__.__qualname__ = f"{kernel.name}.backward"

    def backward(self, *arguments: Any, **keywords: Any) -> None:
        """With no derived backward pass, this says what to do instead."""
        self._kernel.backward(*arguments, **{"grads": {}, **keywords})

    def __get__(self, instance: object, owner: object = None) -> Self:
        """From Python 3.14, a partial in a class would become a method."""
        return self

    def __reduce__(self) -> str:
        """It pickles by name, as a function does."""
        return self.__name__

    def __repr__(self) -> str:
        return f"<kernel {self.__module__}.{self.__name__}>"
