"""Warp's libraries that tilec lacks. Each can be imported, as can any name from it, and raises when that is used."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from tilec.warp.language.builtins.registry import BUILTINS
from tilec.warp.language.builtins.unsupported import NO_GEOMETRY, USE_DLPACK, absent, absent_decorator

_HINTS = {
    """fem fem.cache fem.field fem.geometry fem.linalg fem.polynomial fem.space fem.space.shape fem.utils
    geometry render""": NO_GEOMETRY,
    "sparse": "keep the rows, columns and values in arrays, and write the kernels",
    "examples": "give the path of the asset",
    "autograd": "compare a tape's gradients with finite differences",
    "jax_experimental jax_experimental.ffi jax_experimental.custom_call": USE_DLPACK,
    "experimental experimental.build experimental.cutile build_experimental": "use @wp.func_native",
}
_DECORATORS = ("integrand", "dynamic_func", "dynamic_kernel", "jax_callable", "jax_kernel")


def absent_module(path: str, hint: str) -> ModuleType:
    """Enter `wp.path` among the imported modules."""
    name = f"{__package__}.{path}"
    module = sys.modules[name] = ModuleType(name)
    spec = ModuleSpec(name, None, is_package=True)
    vars(module).update({each: absent_decorator(f"wp.{path}.{each}", hint) for each in _DECORATORS})
    vars(module).update(__spec__=spec, __path__=[], __getattr__=lambda each: getattr(absent(f"wp.{path}", hint), each))
    return module


def install() -> None:
    for paths, hint in _HINTS.items():
        for path in paths.split():
            module, (parent, _, name) = absent_module(path, hint), path.rpartition(".")
            if parent:
                setattr(sys.modules[f"{__package__}.{parent}"], name, module)
            else:
                BUILTINS.add(name, module, "Libraries", hint, supported=False)
