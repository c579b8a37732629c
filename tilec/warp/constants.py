"""The enumerations and flags that Warp's host functions take."""

from __future__ import annotations

from enum import IntEnum

LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR = 10, 20, 30, 40
TIMING_KERNEL, TIMING_KERNEL_BUILTIN, TIMING_MEMCPY, TIMING_MEMSET, TIMING_GRAPH, TIMING_ALL = 1, 2, 4, 8, 16, 2**32 - 1

CaptureMode = IntEnum("CaptureMode", "GLOBAL THREAD_LOCAL RELAXED", start=0)
MemoryKind = IntEnum("MemoryKind", "UNKNOWN HOST PINNED CUDA_DEVICE CUDA_MEMPOOL CUDA_MANAGED", start=0)

# Only functions that tilec refuses take these, but files name them as they are imported.
JaxCallableGraphMode = IntEnum("JaxCallableGraphMode", "NONE JAX WARP WARP_STAGED WARP_STAGED_EX", start=0)
JaxModulePreloadMode = IntEnum("JaxModulePreloadMode", "NONE CURRENT_DEVICE ALL_DEVICES", start=0)
TextureAddressMode = IntEnum("TextureAddressMode", "WRAP CLAMP MIRROR BORDER", start=0)
TextureFilterMode = IntEnum("TextureFilterMode", "CLOSEST LINEAR", start=0)
TextureResourceFlags = IntEnum(
    "TextureResourceFlags", {"NONE": 0, "READ_ONLY": 1, "WRITE_DISCARD": 2, "SURFACE_LDST": 4, "TEXTURE_GATHER": 8}
)
