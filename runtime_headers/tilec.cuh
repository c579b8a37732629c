// The one header that an emitted kernel includes. It needs nothing from outside this folder.
//
//   hw/        every PTX instruction, for NVRTC and nvcc
//   emulator/  the same functions for the host's C++ compiler
//   the rest   written once, over either of the two
#pragma once

#include "types.cuh"

#ifdef __CUDACC__
#include "hw/hw.cuh"
#define TC_FUNCTION static __device__  // a kernel's own, which the compiler may inline
#else
#include "emulator/hw.h"
#define TC_FUNCTION static __attribute__((flatten, noinline))  // so that it is compiled once, and keeps its lines
#endif

#include "cast.cuh"
#include "math.cuh"
#include "atomic.cuh"
#include "debug.cuh"
#include "tile/tile.cuh"
