"""Python values in the cache on disk. Each belongs to the version of tilec that made it."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from tilec.runtime.selection import setting
from tilec.toolchain import cache, own_code


def is_open() -> bool:
    return setting("TILEC_WARM", "0", "1") != "0" and own_code.digest() is not None


def load(kind: str, key: Sequence[str]) -> Any:
    """None if there is none. Only this user can have written it: see `cache`."""
    stored = cache.look_up(kind, [str(own_code.digest()), *key])
    return stored and pickle.loads(stored)


def save(kind: str, key: Sequence[str], value: Any) -> None:
    cache.keep(kind, [str(own_code.digest()), *key], pickle.dumps(value))
