"""Settings, read when a kernel is first compiled. A module's options take precedence."""

from __future__ import annotations

from enum import IntEnum


class DeterministicMode(IntEnum):
    NOT_GUARANTEED = 0
    RUN_TO_RUN = 1
    GPU_TO_GPU = 2


class LaunchArrayAccessMode(IntEnum):
    RELAXED = 0
    CHECKED = 1
    STRICT = 2


version = "1.20.1"  # the newest release of Warp whose dialect this is

enable_backward = True
max_unroll = 16
mode = "release"  # under "debug", kernels check their `assert` statements

verify_fp = False  # kernels print a report when they write an infinity or a NaN to an array
deterministic = DeterministicMode.NOT_GUARANTEED  # anything else warns of each kernel that adds floats atomically

log_level = 20

# Accepted so that existing programs run. They change nothing: they steer Warp's own compilers, caches and reports.
quiet = verbose = verbose_warnings = print_launches = track_memory = compile_time_trace = lineinfo = False
verify_cuda = verify_autograd_array_access = deterministic_debug = False
llvm_cuda = legacy_cpu_linker = legacy_scalar_return_types = False
enable_array_function_overrides = enable_vector_component_overwrites = False
cache_kernels = line_directives = use_precompiled_headers = default_grid_stride = True
enable_cpu_blocks = enable_tiles_in_stack_memory = enable_wide_array_access = True
enable_mathdx_fft = enable_mathdx_gemm = enable_mathdx_solver = True
enable_graph_capture_module_load_by_default = enable_mempools_at_init = True
cuda_arch_suffix = cuda_output = ptx_target_arch = optimization_level = cpu_compiler_flags = kernel_cache_dir = None
deterministic_max_records = load_module_max_workers = 0
launch_array_access_mode = LaunchArrayAccessMode.RELAXED
