"""Only `carver.arch.driver`, which describes the device."""

import tilec.tilelang.carver.arch as arch
from tilec.tilelang.internals import refused

__all__ = ["arch"]
__getattr__ = refused("carver").__getattr__
