"""TileLang's dialect: `import tilec.tilelang as tilelang`, and `import tilec.tilelang.language as T`.

language/    `T`: values, builtins, and what Python's syntax means in a kernel
lowering/    from a function to IR
host/        `compile` and `jit`

The other modules are TileLang's own, under the names by which users import them. `paths.py` adds those with no file.
"""

# ruff: noqa: F401

from tilec.tilelang import language  # isort: skip  (first: importing any part of it loads all of its builtins)
from tilec.tilelang import autotuner, env, layout, math, profiler, testing, transform, tvm, utils
from tilec.tilelang import paths as _paths
from tilec.tilelang.autotuner import autotune
from tilec.tilelang.env import disable_cache, enable_cache, is_cache_enabled, logger, set_log_level
from tilec.tilelang.host.decorator import jit
from tilec.tilelang.host.kernel import JITKernel, compile, par_compile
from tilec.tilelang.language.values.scalars import DataType
from tilec.tilelang.layout import Layout
from tilec.tilelang.math import cdiv, next_power_of_2
from tilec.tilelang.profiler import Profiler, TensorSupplyType
from tilec.tilelang.transform import PassConfigKey
from tilec.tilelang.tvm.functions import register_cuda_postproc
from tilec.tilelang.utils import build_date, deprecated

__version__ = "0.1.16"  # of the dialect

Fragment = vars(language)["Fragment"]
_paths.install()
