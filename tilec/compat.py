"""Lets files written for Warp or TileLang run unchanged."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

DIALECTS = {"warp": "tilec.warp", "tilelang": "tilec.tilelang", "tvm": "tilec.tilelang.tvm"}  # TileLang brings a `tvm`
_ALIASES = DIALECTS | {"tvm_ffi": "tilec.tilelang.tvm.ffi"}


def _real_name(name: str) -> str:
    root, dot, rest = name.partition(".")
    return _ALIASES[root] + dot + rest


class _DialectAliases:
    """Finds `warp.x` as `tilec.warp.x`: the same module object, and not a second run of its code."""

    @staticmethod
    def serves(root: str) -> bool:
        return root in DIALECTS

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not cls.serves(name.partition(".")[0]):
            return None
        if "." in name and _real_name(name) not in sys.modules and importlib.util.find_spec(_real_name(name)) is None:
            return None
        return ModuleSpec(name, cls)  # type: ignore[arg-type]  # the class has a loader's methods

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """An import yields whatever is in sys.modules afterwards, so the real module keeps its own name and spec."""
        real_name = _real_name(module.__name__)
        importlib.import_module(real_name)
        # Its loaded submodules too: importing `tilelang.jit` anew would put that module in place of the function.
        for name, real in list(sys.modules.items()):
            if f"{name}.".startswith(f"{real_name}."):
                sys.modules[module.__name__ + name.removeprefix(real_name)] = real


class _LastResort(_DialectAliases):
    """TileLang depends on `tvm_ffi`, so its users count on that. But others use it too, so a real one comes first."""

    @staticmethod
    def serves(root: str) -> bool:
        ours = sys.modules.get(_ALIASES["tvm_ffi"])  # there once the dialect has been imported
        return root == "tvm_ffi" and ours is not None and sys.modules.get(root, ours) is ours


def install() -> None:
    """Make `import warp`, `import tilelang` and `import tvm`, with their submodules, give tilec's own from now on."""
    if _DialectAliases in sys.meta_path:
        return
    for name in list(sys.modules):
        if name.partition(".")[0] in DIALECTS:
            del sys.modules[name]
    sys.meta_path.insert(0, _DialectAliases)
    sys.meta_path.append(_LastResort)
