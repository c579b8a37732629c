"""Which tilec this process runs, so that what one version has stored is never taken for another's."""

from __future__ import annotations

import functools
import importlib
import sys
import time
from pathlib import Path

from tilec.toolchain import cache
from tilec.toolchain.paths import TEMPLATES

_IMPORTED_AT = time.time() - 0.05  # before any other module of tilec was; a file's clock may be a tick behind
NUMERICS = ("numpy", "ml_dtypes")  # they fold constants


@functools.cache
def digest() -> str | None:
    """Of its sources, and of the versions of the libraries that its results depend on."""
    versions = [importlib.import_module(name).__version__ for name in NUMERICS]
    return (sources := sources_digest()) and cache.digest([*versions, sources])


def sources_digest() -> str | None:
    """Of its sources and templates. There is none if a file may have changed since this process read it."""
    package = Path(__file__).parent.parent
    files = [*sorted(package.rglob("*.py")), *sorted(TEMPLATES.iterdir())]
    try:
        contents = [path.read_bytes() for path in files if path.is_file()]
        is_settled = all(path.stat().st_ctime < _IMPORTED_AT for path in files)
    except OSError:
        return None
    return cache.digest([sys.version, *contents]) if is_settled and Path(__file__) in files else None
