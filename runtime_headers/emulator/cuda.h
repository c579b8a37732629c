// CUDA's own types and functions for the host's compiler, as a user's C++ calls them. NVRTC has these built in.
#pragma once

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;

#define __CUDA_ARCH__ TC_FOREIGN_ARCH
#define __constant__
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition)
#define assert(condition) ((condition) ? void() : (printf("the assertion `%s` failed\n", #condition), __trap()))
constexpr int warpSize = 32;

// ---- Vectors

#define TC_VECTORS(name, T)                                                     \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##1 make_##name##1(T x) { return {x}; }                            \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
TC_VECTORS(char, int8_t) TC_VECTORS(uchar, uint8_t) TC_VECTORS(short, short) TC_VECTORS(ushort, ushort)
TC_VECTORS(int, int) TC_VECTORS(uint, uint) TC_VECTORS(longlong, int64_t) TC_VECTORS(ulonglong, uint64_t)
TC_VECTORS(float, float) TC_VECTORS(double, double)
#undef TC_VECTORS
using dim3 = uint3;

// ---- Memory. The sanitizer would not see what the C library's copies do.

inline void* tc_memcpy(void* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  return to;
}
inline void* tc_memset(void* to, int byte, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = byte;
  return to;
}
#define memcpy tc_memcpy
#define memset tc_memset
#define __builtin_memcpy tc_memcpy
#define __builtin_memset tc_memset

template <class T>
T* tc_aligned(T* p) {
  if (uintptr_t(p) % alignof(T)) tc::emulator::misaligned(p, alignof(T));
  return p;
}
#define TC_LOAD(name) template <class T> T name(const T* p) { return *tc_aligned(p); }
#define TC_STORE(name) template <class T> void name(T* p, tc::Operand<T> value) { *tc_aligned(p) = value; }
TC_LOAD(__ldg) TC_LOAD(__ldca) TC_LOAD(__ldcg) TC_LOAD(__ldcs) TC_LOAD(__ldlu) TC_LOAD(__ldcv)
TC_STORE(__stwb) TC_STORE(__stcg) TC_STORE(__stcs) TC_STORE(__stwt)
#undef TC_LOAD
#undef TC_STORE

inline size_t __cvta_generic_to_shared(const void* p) { return tc::hw::shared_address(p); }
inline void* __cvta_shared_to_generic(size_t address) { return tc::hw::shared_pointer(address); }
inline size_t __cvta_generic_to_global(const void* p) { return size_t(p); }
inline void* __cvta_global_to_generic(size_t address) { return reinterpret_cast<void*>(address); }

// What `__shared__ float a[8], b;` is rewritten to use. `Variables` is a struct that has those as its members.
template <class Variables>
Variables& tc_shared(const char* name) {
  static const char key = 0;
  return *static_cast<Variables*>(tc::emulator::static_shared(&key, name, sizeof(Variables), alignof(Variables)));
}

// None is a template, so that whatever converts to a pointer will do.
#define TC_ATOMIC(name, T, result)                        \
  inline T name(T* p, T v) { return result; }             \
  inline T name##_block(T* p, T v) { return name(p, v); } \
  inline T name##_system(T* p, T v) { return name(p, v); }
#define TC_ATOMICS(T)                                                                               \
  TC_ATOMIC(atomicAdd, T, tc::atomic_add(p, v)) TC_ATOMIC(atomicExch, T, tc::atomic_exchange(p, v)) \
  TC_ATOMIC(atomicMin, T, tc::atomic_min(p, v)) TC_ATOMIC(atomicMax, T, tc::atomic_max(p, v))       \
  TC_ATOMIC(atomicAnd, T, tc::atomic_and(p, v)) TC_ATOMIC(atomicOr, T, tc::atomic_or(p, v))         \
  TC_ATOMIC(atomicXor, T, tc::atomic_xor(p, v)) TC_ATOMIC(atomicSub, T, tc::atomic_add(p, -v))      \
  inline T atomicCAS(T* p, T expected, T v) { return tc::atomic_cas(p, expected, v); }
TC_ATOMICS(int) TC_ATOMICS(uint) TC_ATOMICS(uint64_t)
TC_ATOMIC(atomicMin, int64_t, tc::atomic_min(p, v)) TC_ATOMIC(atomicMax, int64_t, tc::atomic_max(p, v))
TC_ATOMIC(atomicAdd, float, tc::atomic_add(p, v)) TC_ATOMIC(atomicAdd, double, tc::atomic_add(p, v))
TC_ATOMIC(atomicExch, float, tc::atomic_exchange(p, v))
TC_ATOMIC(atomicInc, uint, tc::hw::atomic_update(p, [=](uint old) { return old >= v ? 0 : old + 1; }))
TC_ATOMIC(atomicDec, uint, tc::hw::atomic_update(p, [=](uint old) { return old == 0 || old > v ? v : old - 1; }))
#undef TC_ATOMICS
#undef TC_ATOMIC
inline ushort atomicCAS(ushort* p, ushort expected, ushort v) { return tc::atomic_cas(p, expected, v); }

inline void __threadfence() { tc::thread_fence(); }
inline void __threadfence_block() { tc::thread_fence(); }
inline void __threadfence_system() { tc::thread_fence(); }

// ---- Threads

inline void __syncthreads() { tc::hw::sync_block(); }
inline int __syncthreads_count(int vote) { return tc::hw::sync_block_count(vote); }
inline int __syncthreads_or(int vote) { return tc::hw::sync_block_or(vote); }
inline int __syncthreads_and(int vote) { return !tc::hw::sync_block_or(!vote); }
inline void __syncwarp(uint mask = ~0u) { tc::hw::sync_warp(mask); }
inline uint __activemask() { return tc::hw::active_lanes(); }
inline uint __ballot_sync(uint mask, int vote) { return tc::hw::ballot(vote, mask); }
inline int __any_sync(uint mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(uint mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

#define TC_SHUFFLE(name, function) \
  template <class T>               \
  auto name(uint mask, T value, int lane, int width = 32) { return tc::hw::function(+value, lane, width, mask); }
TC_SHUFFLE(__shfl_sync, shuffle) TC_SHUFFLE(__shfl_xor_sync, shuffle_xor)
TC_SHUFFLE(__shfl_up_sync, shuffle_up) TC_SHUFFLE(__shfl_down_sync, shuffle_down)
#undef TC_SHUFFLE

// Folds `step(total, lane, that lane's value)` over the lanes of the mask that are running.
template <class Total, class T, class Step>
Total tc_over_lanes(uint mask, T value, Total total, Step step) {
  const uint running = __ballot_sync(mask, true);
  for (int lane = 0; lane < 32; ++lane) {
    if (running >> lane & 1) total = step(total, lane, tc::hw::shuffle(value, lane, 32, mask));
  }
  return total;
}
template <class T>
uint __match_any_sync(uint mask, T value) {
  const auto bits = tc::hw::bits_of(value);
  const auto mark = [=](uint same, int lane, auto other) { return same | uint(other == bits) << lane; };
  return tc_over_lanes(mask, bits, 0u, mark);
}
template <class T>
uint __match_all_sync(uint mask, T value, int* agree) {
  const uint same = __match_any_sync(mask, value);
  return (*agree = same == __ballot_sync(mask, true)) ? mask : 0;
}
#define TC_REDUCTION(name, T, start, result)                                              \
  inline T __reduce_##name##_sync(uint mask, T value) {                                   \
    return tc_over_lanes(mask, value, T(start), [](T a, int, T b) { return T(result); }); \
  }
#define TC_REDUCTIONS(T) \
  TC_REDUCTION(add, T, 0, a + b) TC_REDUCTION(min, T, value, a < b ? a : b) TC_REDUCTION(max, T, value, a > b ? a : b)
TC_REDUCTIONS(int) TC_REDUCTIONS(uint)
TC_REDUCTION(and, uint, value, a & b) TC_REDUCTION(or, uint, 0, a | b) TC_REDUCTION(xor, uint, 0, a ^ b)
#undef TC_REDUCTIONS
#undef TC_REDUCTION

template <class... Arguments>
int printf(const char* format, Arguments... arguments) {
  return tc::emulator::print(format, arguments...), sizeof...(Arguments);
}
inline void __trap() { tc::trap(); }
inline void __nanosleep(uint) { tc::emulator::give_way(); }
inline int64_t clock64() { return tc::emulator::give_way(); }

#include "cuda_numbers.h"
