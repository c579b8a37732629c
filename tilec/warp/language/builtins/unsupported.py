"""Names that exist, so that a file which mentions them can be imported, but raise when they are used."""

from __future__ import annotations

from tilec.warp.language.builtins.registry import BUILTINS

BUILTINS.refuse(
    "Spatial queries",
    """Mesh Bvh Volume HashGrid MarchingCubes
    tile_bvh_query_aabb tile_bvh_query_ray tile_bvh_query_next tile_mesh_query_aabb tile_mesh_query_aabb_next
    tile_query_valid bvh_query_aabb bvh_query_ray bvh_query_next mesh_get mesh_query_aabb mesh_query_aabb_next
    mesh_query_point mesh_query_point_no_sign mesh_query_point_sign_normal mesh_query_ray mesh_eval_position
    hash_grid_query hash_grid_query_next hash_grid_point_id volume_sample volume_sample_f volume_lookup_f""",
    "tilec compiles tile kernels, and has none of Warp's geometric structures",
)
BUILTINS.refuse("Textures", "Texture1D Texture2D Texture3D texture_sample", "read the image from an array")
LIBRARIES = ("fem", "sparse", "optim", "render", "jax_experimental")  # these can be imported too
BUILTINS.refuse("Libraries", " ".join([*LIBRARIES, "from_jax", "to_jax"]), "share arrays with others through DLPack")
BUILTINS.refuse("Native code", "func_native func_replay", "write the function in Python, with @wp.func")
