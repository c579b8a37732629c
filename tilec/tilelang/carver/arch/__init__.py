"""The device."""

from tilec.tilelang.carver.arch import driver

__all__ = ["driver"]
