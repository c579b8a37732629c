"""TileLang's dialect: `import tilec.tilelang as tilelang`, and `import tilec.tilelang.language as T`.

language/    `T`: values, builtins, and what Python's syntax means in a kernel
lowering/    from a function to IR
host/        `compile` and `jit`

The other modules are TileLang's own, under the names by which users import them.
"""

# ruff: noqa: F401

from tilec.tilelang import language  # isort: skip  (first: importing any part of it loads all of its builtins)
from tilec.tilelang import autotuner, carver, internals, layout, math, profiler, testing, transform, utils
from tilec.tilelang.autotuner import autotune
from tilec.tilelang.host.decorator import jit
from tilec.tilelang.host.kernel import JITKernel, compile, par_compile
from tilec.tilelang.layout import Layout
from tilec.tilelang.math import cdiv, next_power_of_2
from tilec.tilelang.profiler import Profiler, TensorSupplyType
from tilec.tilelang.transform import PassConfigKey

__version__ = "0.1.16"  # of the dialect

tvm, lower, engine = (internals.refused(name) for name in ("tvm", "lower", "engine"))


def disable_cache() -> None:
    """Has no effect: tilec's cache is keyed on the code that it compiles, so a hit can't be told from a miss."""


enable_cache = disable_cache
