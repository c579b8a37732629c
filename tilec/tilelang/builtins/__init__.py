"""The functions of `tilelang.language`, a file for each group. Each registers itself when it is imported."""

import importlib
import pkgutil
from typing import Any

from tilec.frontend.registry import Refused, Registry
from tilec.tilelang.builtins.refused import PREFIXES
from tilec.tilelang.registry import LANGUAGE


def load() -> Registry:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return LANGUAGE


def missing(name: str) -> Any:
    if name.startswith(PREFIXES):
        return Refused(f"T.{name}")
    raise AttributeError(f"`T.{name}` is not a name that tilec knows")
