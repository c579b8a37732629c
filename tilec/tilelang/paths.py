"""TileLang's import paths that have no file here, and the names that the modules with a file lack.

`tilelang.autotuner.tuner` is a *facade* over `autotuner.py`: it has that module's names. Any other name of a facade
imports too, and is refused when it is used. So is everything in a facade over nothing, such as `tilelang.rocm`.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import tilec.tilelang.tvm.target as target
import tilec.tilelang.utils.device as device
from tilec.frontend.registry import Refused
from tilec.tilelang import autotuner, env, language, layout, profiler, testing, transform, tvm, utils
from tilec.tilelang.host import decorator, gpus, kernel
from tilec.tilelang.tvm import expressions, functions
from tilec.tilelang.utils import buffers

NO_TVM = "tilec is not built on TVM"
NO_EMITTERS = "use T.gemm and T.copy, for which tilec chooses the instructions"

_LANGUAGE_PARTS = """
    allocate annotations atomic builtin common copy_op customize dtypes eager experimental fill_op frame gemm_op kernel
    logical loop math_intrinsics meta overrides proxy reduce_op scan_op symbolics tile_schedule tir utils
    warp_specialize
"""
_CUDA_LANGUAGE_PARTS = """
    atomic cluster copy_op gemm_op intrinsics kernel loop math pdl prefetch print random reduce_op tir warpgroup
"""
_LAYOUT_PARTS = "ascend cute fragment gemm_sp layout partial_fragment swizzle swizzle_mode"
_TRANSFORM_PARTS = "add_bufstore_wrapper decouple_type_cast hoist_broadcast_values pass_config simplify"

# A parent, its children, the modules whose names they have, and what to tell the user of any other name.
FACADES: list[tuple[str, str, Sequence[ModuleType], str]] = [
    ("", "analysis autodd carver errors instrumentation ir libinfo tools", (), NO_TVM),
    ("", "ascend cpu metal rocm webgpu", (), "tilec compiles for CUDA"),
    ("", "backend contrib cuda", (), NO_TVM),
    ("", "cache", [env], NO_TVM),
    ("", "dtypes tileop", [language], NO_TVM),
    ("", "engine", [profiler, functions], "for the CUDA source, use tilelang.compile(func).get_kernel_source()"),
    ("", "intrinsics quantize", [language, layout], NO_EMITTERS),
    ("", "jit", [decorator, kernel], NO_TVM),
    ("autotuner", "capture grouped_compile param report tuner", [autotuner], NO_TVM),
    ("backend", "target", [gpus], NO_TVM),
    ("carver", "arch", (), "ask tilelang.carver.arch.driver, or torch.cuda.get_device_properties()"),
    ("carver.arch", "driver", [device], "ask torch.cuda.get_device_properties()"),
    ("contrib", "nvcc", [gpus], "tilec compiles with NVRTC, and needs no CUDA toolkit"),
    ("cuda", "intrinsics", [language, layout], NO_EMITTERS),
    ("cuda", "target", [gpus], NO_TVM),
    ("language", _LANGUAGE_PARTS, [language, buffers], NO_TVM),
    ("cuda.language", _CUDA_LANGUAGE_PARTS, [language], NO_TVM),
    ("layout", _LAYOUT_PARTS, [layout], NO_TVM),
    ("profiler", "bench msprof torch_bench wall", [profiler, device], "use tilelang.profiler.do_bench"),
    ("testing", "ir perf_regression", [testing], NO_TVM),
    ("transform", _TRANSFORM_PARTS, [transform], NO_TVM),
    ("utils", "deprecated pass_diff pass_diff_hook version", [utils], NO_TVM),
    ("utils", "language", [buffers], NO_TVM),
    ("utils", "target", [gpus], NO_TVM),
    ("tvm", "arith base contrib driver error relax rpc s_tir script support te topi transform", (), NO_TVM),
    ("tvm", "ffi", [functions], NO_TVM),
    ("tvm", "ir runtime tir tirx", [expressions, language, tvm], NO_TVM),
    ("tvm.tirx", "expr op stmt stmt_functor transform", [expressions, language], NO_TVM),
    ("tvm.ir", "expr op transform type", [expressions, language], NO_TVM),
    ("tvm", "testing", [testing], NO_TVM),
    ("tvm.target", "codegen datatype tag tag_registry target virtual_device x86", [target], NO_TVM),
]

# By module: the names that it has in TileLang, and that are refused here.
LACKING = {
    "": "get_runtime_library_dirs lower prepend_dll_search_path register_c_postproc register_hip_postproc",
    "env": """
        CacheState Environment EnvVar get_cache_read_dirs get_cache_write_dir get_compile_timeout_seconds
        get_cuda_dll_search_dirs get_runtime_library_dirs parse_int_level parse_pass_profile_threshold_ms
        prepend_dll_search_path prepend_pythonpath resolve_pass_profile_threshold_ms
    """,
    "layout": "FractalLayoutInfo PartialFragment SwizzleMode try_extract_fractal_layout",
    "transform": """
        AddWrapperForSingleBufStore AnnotateDeviceRegions AnnotateReadOnlyParams CanonicalizeLegacyReducer
        ConfigIndexBitwidth DecoupleTypeCast FlattenBuffer HoistBroadcastValues HoistGlobalBufferAllocations
        HoistNonRestrictParams IfStmtBinding InjectAssumes InjectSoftwarePipeline LayoutInference LegalizeNegativeIndex
        LegalizeSafeMemoryAccess LegalizeVectorizedLoop LetInline LoopUnswitching LowerAccessPtr LowerDeviceKernelLaunch
        LowerIntrin LowerOpaqueBlock LowerThreadAllreduce LowerTileOp MakePackedAPI MaterializeKernelLaunch MergeIfStmt
        MergeSharedMemoryAllocations PassContext PipelinePlanning PlanAndUpdateBufferAllocationLocation
        ReducerPlanAndMaterialize Simplify SplitHostDevice StorageRewrite ThreadSync UnrollLoop VectorizeLoop
        VerifyBufferInit VerifyParallelLoop VerifyReducerConsumed VerifyReducerEpoch get_pass_context
    """,
    "utils": "get_buffer_region_from_load retrive_ptr_from_buffer_region side_effect to_buffer_region",
    "tvm": """
        IRModule Object build compile cpu cuda device ext_dev hexagon instrument libinfo metal opencl register_object
        rocm tvm_wrap_excepthook vpi vulkan
    """,
    "tvm.target": "TargetKind VirtualDevice list_tags register_tag",
}


class Facade(ModuleType):
    def __init__(self, name: str, sources: Sequence[ModuleType], hint: str) -> None:
        super().__init__(name)
        vars(self).update(_sources=sources, _hint=hint, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for source in self._sources for each in getattr(source, "__all__", ())]
        for source in self._sources:
            if not name.endswith("__") and hasattr(source, name):
                return getattr(source, name)
        if name.startswith("_"):
            raise AttributeError(f"module '{_public(self.__name__)}' has no attribute '{name}'")
        return Refused(f"{_public(self.__name__)}.{name}", self._hint)


class _Children:
    """Finds every module under a facade, as a facade over the same modules."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_ours = isinstance(sys.modules.get(name.rpartition(".")[0]), Facade) and name.startswith(f"{__package__}.")
        return ModuleSpec(name, cls, is_package=True) if is_ours else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> Facade:
        parent = sys.modules[spec.name.rpartition(".")[0]]
        return Facade(spec.name, parent._sources, parent._hint)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        pass


def _public(name: str) -> str:
    return name.removeprefix("tilec.").replace("tilelang.tvm", "tvm")


def _module(path: str) -> ModuleType:
    return sys.modules[f"{__package__}.{path}".rstrip(".")]


def _enter(parent: str, child: str, module: ModuleType) -> None:
    """What the parent has under that name stays: `tilelang.jit` is a module to import from, but also the decorator."""
    sys.modules[f"{__package__}.{parent}".rstrip(".") + f".{child}"] = module
    vars(_module(parent)).setdefault("__path__", [])
    vars(_module(parent)).setdefault(child, module)


def install() -> None:
    for parent, children, sources, hint in FACADES:
        if parent == "cuda.language":
            _enter("cuda", "language", language)
        for child in children.split():
            _enter(parent, child, Facade(f"{__package__}.{parent}".rstrip(".") + f".{child}", sources, hint))
    for path, names in LACKING.items():
        for name in names.split():
            vars(_module(path)).setdefault(name, Refused(f"{_public(_module(path).__name__)}.{name}", NO_TVM))
    sys.meta_path.append(_Children)
