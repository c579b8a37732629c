// The names that C++ written for TileLang takes from its headers.
#pragma once

#include "cuda.cuh"

#define TL_DEVICE __forceinline__ __device__
#define TL_DEVICE_NOINLINE __noinline__ __device__

using half_t = __half;
using bfloat16_t = __nv_bfloat16;
using fp8_e4_t = __nv_fp8_e4m3;
using fp8_e5_t = __nv_fp8_e5m2;

namespace cutlass {
using ::half_t, ::bfloat16_t;
using float_e4m3_t = fp8_e4_t;
using float_e5m2_t = fp8_e5_t;
}  // namespace cutlass

TC_DEVICE unsigned __pack_half2(half_t low, half_t high) { return __half2(low, high).bits(); }
TC_DEVICE unsigned __pack_half2(bfloat16_t low, bfloat16_t high) { return __nv_bfloat162(low, high).bits(); }
TC_DEVICE unsigned __pack_nv_bfloat162(bfloat16_t low, bfloat16_t high) { return __pack_half2(low, high); }
