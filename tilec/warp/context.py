"""Where older releases of Warp keep the classes that annotations name."""

# ruff: noqa: F403

from tilec.warp._src.context import *

Devicelike = Device | str | None  # noqa: F405
