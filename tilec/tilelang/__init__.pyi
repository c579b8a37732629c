# Written by `make docs`.
"""TileLang's dialect: `import tilec.tilelang as tilelang`, and `import tilec.tilelang.language as T`."""

from . import autotuner as autotuner
from . import env as env
from . import language as language
from . import layout as layout
from . import math as math
from . import profiler as profiler
from . import testing as testing
from . import transform as transform
from . import tvm as tvm
from . import utils as utils
from enum import StrEnum
from typing import Any
from tilec.tilelang.autotuner import autotune as autotune
from tilec.tilelang.env import disable_cache as disable_cache
from tilec.tilelang.env import enable_cache as enable_cache
from tilec.tilelang.env import is_cache_enabled as is_cache_enabled
from tilec.tilelang.env import set_log_level as set_log_level
from tilec.tilelang.host.decorator import jit as jit
from tilec.tilelang.host.kernel import JITKernel as JITKernel
from tilec.tilelang.host.kernel import par_compile as par_compile
from tilec.tilelang.language.values.layouts import Fragment as Fragment
from tilec.tilelang.language.values.layouts import Layout as Layout
from tilec.tilelang.language.values.scalars import DataType as DataType
from tilec.tilelang.math import cdiv as cdiv
from tilec.tilelang.math import next_power_of_2 as next_power_of_2
from tilec.tilelang.profiler import Profiler as Profiler
from tilec.tilelang.tvm.functions import register_cuda_postproc as register_cuda_postproc
from tilec.tilelang.utils import build_date as build_date
from tilec.tilelang.utils import deprecated as deprecated
from tilec.tilelang.utils.tensor import TensorSupplyType as TensorSupplyType

__all__ = [
    "DataType", "Fragment", "JITKernel", "Layout", "PassConfigKey", "Profiler", "TensorSupplyType", "analysis",
    "ascend", "autodd", "autotune", "autotuner", "backend", "build_date", "cache", "carver", "cdiv", "compile",
    "contrib", "cpu", "cuda", "deprecated", "disable_cache", "dtypes", "enable_cache", "engine", "env", "errors",
    "get_runtime_library_dirs", "instrumentation", "intrinsics", "ir", "is_cache_enabled", "jit", "language", "layout",
    "libinfo", "logger", "lower", "math", "metal", "next_power_of_2", "par_compile", "prepend_dll_search_path",
    "profiler", "quantize", "register_c_postproc", "register_cuda_postproc", "register_hip_postproc", "rocm",
    "set_log_level", "testing", "tileop", "tools", "transform", "tvm", "utils", "webgpu"
]

__version__: str

class PassConfigKey(StrEnum):
    TL_DISABLE_TMA_LOWER = 'tl.disable_tma_lower'
    TL_DISABLE_WARP_SPECIALIZED = 'tl.disable_warp_specialized'
    TL_DISABLE_WGMMA = 'tl.disable_wgmma'
    TL_ENABLE_FAST_MATH = 'tl.enable_fast_math'
    TL_DISABLE_FAST_MATH = 'tl.disable_fast_math'
    TL_DISABLE_THREAD_STORAGE_SYNC = 'tl.disable_thread_storage_sync'
    TL_CONFIG_INDEX_BITWIDTH = 'tl.config_index_bitwidth'
    TL_DISABLE_VECTORIZE_256 = 'tl.disable_vectorize_256'
    TL_ENABLE_ASYNC_COPY = 'tl.enable_async_copy'
    TL_ENABLE_VECTORIZE_PLANNER_VERBOSE = 'tl.enable_vectorize_planner_verbose'
    TL_REDUCER_FORCE_BASELINE = 'tl.reducer_force_baseline'
    TL_DISABLE_BUFFER_INIT_CHECK = 'tl.disable_buffer_init_check'
    TL_SIMPLIFY = 'tl.simplify'
    TL_SIMPLIFY_ENABLE_LET_INLINE = 'tl.simplify_enable_let_inline'
    TL_DISABLE_SAFE_MEMORY_ACCESS = 'tl.disable_safe_memory_access'
    TL_DEVICE_COMPILE_FLAGS = 'tl.device_compile_flags'

analysis: Any

ascend: Any

autodd: Any

backend: Any

cache: Any

carver: Any

compile: Any

contrib: Any

cpu: Any

cuda: Any

dtypes: Any

engine: Any

errors: Any

get_runtime_library_dirs: Any

instrumentation: Any

intrinsics: Any

ir: Any

libinfo: Any

logger: Any

lower: Any

metal: Any

prepend_dll_search_path: Any

quantize: Any

register_c_postproc: Any

register_hip_postproc: Any

rocm: Any

tileop: Any

tools: Any

webgpu: Any
