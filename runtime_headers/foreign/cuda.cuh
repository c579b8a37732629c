// What a user's C++ expects of CUDA and of the standard headers, which NVRTC comes without. It follows the kernel in
// its .cu, so none of these names can meet one of the kernel's. TC_BLOCK_DIM is the block's shape, as written.
#pragma once

using int8_t = tc::i8;
using uint8_t = tc::u8;
using int16_t = tc::i16;
using uint16_t = tc::u16;
using int32_t = int;
using uint32_t = tc::u32;
using int64_t = tc::i64;
using uint64_t = tc::u64;
using intptr_t = tc::i64;
using uintptr_t = tc::u64;
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;

#ifdef __CUDACC__
#define __builtin_memcpy memcpy
#define __builtin_memset memset
#else
#include "../emulator/cuda.h"
#endif
#include "standard.cuh"
#include "narrow.cuh"

namespace tc::foreign {

// Every block is launched along x, and may have more threads than its author knows of.
template <u32 X, u32 Y = 1, u32 Z = 1>
struct Block {
  static TC_DEVICE uint3 shape() { return {X, Y, Z}; }
  static TC_DEVICE uint3 thread() {
    const u32 flat = threadIdx.x;
    return {Y * Z == 1 ? flat : flat % X, Y == 1 ? 0 : flat / X % Y, Z == 1 ? 0 : flat / (X * Y)};
  }
};

// The grid as one row of blocks.
TC_DEVICE uint3 flat_block() { return {(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, 0, 0}; }
TC_DEVICE uint3 flat_grid() { return {gridDim.x * gridDim.y * gridDim.z, 1, 1}; }

template <class T> struct Named { using Type = T; };
template <> struct Named<f16> { using Type = Narrow<f16>; };
template <> struct Named<bf16> { using Type = Narrow<bf16>; };
template <> struct Named<e4m3> { using Type = Narrow<e4m3>; };
template <> struct Named<e5m2> { using Type = Narrow<e5m2>; };

// A kernel's value, or its pointer, in the type that CUDA has for it.
template <class T>
TC_DEVICE typename Named<T>::Type theirs(T value) {
  return bit_cast<typename Named<T>::Type>(value);
}
template <class T, class From>
TC_DEVICE typename Named<T>::Type* pointer_to(From address) {
  return (typename Named<T>::Type*)address;
}

// A function's result, in the type that the kernel expects.
template <class To, class From>
TC_DEVICE To ours(From value) {
  return cast<To>(value);
}
template <class To, class From>
TC_DEVICE To ours(Narrow<From> value) {
  return cast<To>(value.plain());
}
template <class To, class From>
TC_DEVICE To ours(From* pointer) {
  static_assert(sizeof(To) == 8, "a pointer needs a handle or a 64-bit integer");
  return To(u64(pointer));
}

}  // namespace tc::foreign

#undef threadIdx
#undef blockDim
#define threadIdx (tc::foreign::Block<TC_BLOCK_DIM>::thread())
#define blockDim (tc::foreign::Block<TC_BLOCK_DIM>::shape())
