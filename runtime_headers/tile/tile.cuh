// What emitted kernels are written in: shared tiles, registers, vectors, pipelines and the epilogue.
#pragma once

#include "lanes.cuh"
#include "shared.cuh"
#include "registers.cuh"
#include "reductions.cuh"
#include "vectors.cuh"
#include "pipeline.cuh"
#include "scheduler.cuh"
#include "role_pipeline.cuh"
#include "inbox.cuh"
#include "epilogue.cuh"
#include "random.cuh"

// A kernel's first statement. nvcc also compiles for targets that nobody asked for, which may lack the kernel's
// instructions; for those this leaves only a trap. sm_90a is `-gencode arch=compute_90a,code=sm_90a`.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define TC_HAS_sm_80 false
#else
#define TC_HAS_sm_80 true
#endif
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define TC_HAS_sm_90a false
#else
#define TC_HAS_sm_90a true
#endif
#define TC_BUILT_FOR(arch) \
  if (!TC_HAS_##arch) return tc::print("this kernel must be compiled for " #arch "\n"), tc::trap()

namespace tc {

// How many tiles cover a length. `tile` is positive.
template <class T>
TC_DEVICE T ceil_div(T length, T tile) {
  return length > 0 ? (length - 1) / tile + 1 : length / tile;
}

}  // namespace tc
