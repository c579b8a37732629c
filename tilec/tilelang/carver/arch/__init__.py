"""The device."""

import tilec.tilelang.carver.arch.driver as driver
from tilec.tilelang.internals import refused

__all__ = ["driver"]
__getattr__ = refused("carver.arch").__getattr__
