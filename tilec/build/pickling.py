"""The dialects' kernels pickle as functions do: as a name that the other process imports."""

from __future__ import annotations

import importlib
import pickle
import sys
from typing import Any, Self


class PicklesByName:
    """A factory may have made the kernel far from where it is named, so every module is searched for it."""

    def __reduce__(self) -> tuple[Any, ...]:
        for module_name, module in reversed(list(sys.modules.items())):
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if value is self:
                    return _imported, (module_name, name)
        raise pickle.PicklingError("a kernel pickles by name, so this one must be bound to a module-level name")

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _imported(module_name: str, name: str) -> Any:
    return getattr(importlib.import_module(module_name), name)
