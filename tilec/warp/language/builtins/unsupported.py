"""Names that exist, so that a file which mentions them can be imported, but raise when they are used."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.warp.language.builtins.registry import BUILTINS
from tilec.warp.language.values.elements import Element, Part


class Absent(type):
    """A name that tilec lacks. It is a type, so it can stand in an annotation, a union, a struct or a list of bases."""

    _hint_: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refused = next(base for base in cls.__mro__ if "_hint_" in vars(base))
        raise UnsupportedError(f"`{refused.__name__}` is not supported by tilec", hint=cls._hint_)

    def __getitem__(cls, arguments: Any) -> Absent:
        return cls

    def __getattr__(cls, name: str) -> Absent:
        if name.startswith("_") or "_hint_" not in vars(cls):
            raise AttributeError(name)
        return absent(f"{cls.__name__}.{name}", cls._hint_)


class _Handle(Element):
    """It has a size, so that arrays and structs can be declared to hold it, but no value."""

    _parts_, _layout_ = (Part("", ir.u64, (), 0, summed=False),), ir.u64.numpy

    @classmethod
    def _assemble_(cls, scalars: Iterator[Any]) -> Any:
        return cls()


@functools.cache
def absent(name: str, hint: str) -> Absent:
    return Absent(name, (_Handle,), {"_hint_": hint})


def absent_decorator(name: str, hint: str) -> Callable[..., Any]:
    """Files apply it, with options or without, as they are imported. So it is what it makes that is refused."""

    def decorate(*args: Any, **options: Any) -> Any:
        return absent(name, hint) if args and callable(args[0]) else decorate

    return decorate


def refuse(group: str, names: str, hint: str, make: Callable[[str, str], Any] = absent) -> None:
    for name in names.split():
        BUILTINS.add(name, make(f"wp.{name}", hint), group, hint, supported=False)


NO_GEOMETRY = "tilec compiles tile kernels, and has none of Warp's geometric structures"
USE_DLPACK = "share arrays with others through DLPack"

refuse(
    "Spatial queries",
    """Bvh BvhQuery BvhQueryTiled HashGrid HashGridQuery MarchingCubes Mesh MeshQuery MeshQueryAABB MeshQueryAABBTiled
    MeshQueryPoint MeshQueryRay Volume
    tile_bvh_query_aabb tile_bvh_query_ray tile_bvh_query_next tile_mesh_query_aabb tile_mesh_query_aabb_next
    tile_query_valid bvh_get_group_root bvh_query_aabb bvh_query_aabb_tiled bvh_query_capsule bvh_query_next
    bvh_query_next_tiled bvh_query_ray bvh_query_ray_tiled bvh_query_sphere
    hash_grid_point_id hash_grid_query hash_grid_query_next
    mesh_eval_face_normal mesh_eval_position mesh_eval_velocity mesh_get mesh_get_bvh mesh_get_group_root mesh_get_index
    mesh_get_point mesh_get_velocity mesh_query_aabb mesh_query_aabb_next mesh_query_aabb_next_tiled
    mesh_query_aabb_tiled mesh_query_furthest_point_no_sign mesh_query_next mesh_query_point mesh_query_point_no_sign
    mesh_query_point_sign_normal mesh_query_point_sign_parity mesh_query_point_sign_winding_number mesh_query_ray
    mesh_query_ray_anyhit mesh_query_ray_count_intersections mesh_query_sphere
    volume_index_to_world volume_index_to_world_dir volume_lookup volume_lookup_f volume_lookup_i volume_lookup_index
    volume_lookup_v volume_sample volume_sample_f volume_sample_grad volume_sample_grad_f volume_sample_grad_index
    volume_sample_i volume_sample_index volume_sample_v volume_store volume_store_f volume_store_i volume_store_v
    volume_voxel_count volume_world_to_index volume_world_to_index_dir""",
    NO_GEOMETRY,
)
refuse(
    "Textures",
    "Texture Texture1D Texture2D Texture3D texture_sample GLTextureResource RegisteredGLBuffer",
    "read the image from an array",
)
refuse(
    "Other frameworks",
    """from_jax to_jax device_from_jax device_to_jax dtype_from_jax dtype_to_jax clear_jax_callable_graph_cache
    from_paddle to_paddle device_from_paddle device_to_paddle dtype_from_paddle dtype_to_paddle stream_from_paddle
    fabricarray fabricarrayarray indexedfabricarray indexedfabricarrayarray
    from_ipc_handle event_from_ipc_handle map_cuda_device unmap_cuda_device""",
    USE_DLPACK,
)
refuse("Other frameworks", "jax_callable jax_kernel", USE_DLPACK, absent_decorator)
refuse(
    "Saved modules and graphs",
    "load_aot_module capture_save capture_load capture_load_from_bytes get_cpu_kernel_cache_key ModuleBuildOptions",
    "ship kernels with `tilec build`",
)
refuse(
    "Allocators",
    """Allocator CudaManagedAllocator ScopedAllocator get_device_allocator set_cuda_allocator set_device_allocator
    ScopedMemoryTracker print_memory_report""",
    "wrap memory of your own with wp.array(ptr=...)",
)
refuse(
    "Profiling",
    "timing_begin timing_end timing_print TimingResult ScopedCudaProfiler cuda_profiler_start cuda_profiler_stop",
    "time work with wp.Event or wp.ScopedTimer",
)
refuse(
    "Profiling",
    "get_cuda_kernel_properties get_cuda_max_cluster_dim capture_debug_dot_print",
    "`tilec report` gives a kernel's registers, shared memory and clusters",
)
refuse(
    "Warp's internals",
    """address load store view index indexref array_store breakpoint extract assign assign_copy assign_inplace iter_next
    add_inplace sub_inplace bit_and_inplace bit_or_inplace bit_xor_inplace transform_add_inplace transform_sub_inplace
    tile_add_inplace tile_sub_inplace tile_bit_and_inplace tile_bit_or_inplace tile_bit_xor_inplace
    transform_set_translation_copy transform_set_rotation_copy
    dense_chol dense_chol_batched dense_gemm dense_gemm_batched dense_solve dense_solve_batched dense_subs""",
    "use subscripts, and tiles for dense algebra",
)
