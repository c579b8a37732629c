"""TileLang's settings. Its variables are read from the environment, and none of them changes what tilec does."""

from __future__ import annotations

import logging
import os
import sys
from typing import Any

from tilec.toolchain import cache

env = sys.modules[__name__]  # in TileLang, an object within this module
logger = logging.getLogger("tilelang")
_is_cache_enabled = True


def set_log_level(level: str | int) -> None:
    logger.setLevel(level.upper() if isinstance(level, str) else level)


def disable_cache() -> None:
    """Only `is_cache_enabled` tells: tilec's cache is keyed on the code that it compiles, so a hit is as a miss."""
    global _is_cache_enabled
    _is_cache_enabled = False


def enable_cache() -> None:
    global _is_cache_enabled
    _is_cache_enabled = True


def is_cache_enabled() -> bool:
    return _is_cache_enabled


def get_default_target() -> str:
    return "auto"


get_default_execution_backend = get_default_target


def __getattr__(name: str) -> Any:
    if name == "TILELANG_CACHE_DIR":
        return str(cache.directory())
    if name.isupper():
        return os.environ.get(name, "")
    raise AttributeError(f"module 'tilelang.env' has no attribute '{name}'")
