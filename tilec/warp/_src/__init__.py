"""The few private names of Warp that published libraries import."""

from tilec.warp._src import context, types

__all__ = ["context", "types"]
