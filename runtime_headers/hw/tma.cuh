// sm_90. TMA copies a box between a tensor and shared memory; one thread issues each copy.
// Coordinates are in elements, innermost first, and the innermost must be a multiple of 16 bytes.
// The shared address must be a multiple of 128. There, rows that are narrower than the swizzle's span lie a span apart.
#pragma once

namespace tc::hw {

TC_DEVICE void tma_prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Every rank passes five coordinates to the asm statement, and its text names those that it has.
#define TC_BY_RANK(issue)                                                 \
  constexpr int RANK = sizeof...(Coordinates);                            \
  static_assert(1 <= RANK && RANK <= 5, "a tensor map has 1 to 5 axes");  \
  const int at[5] = {int(coordinates)...};                                \
  if constexpr (RANK == 1) issue("1d", "{%0}");                           \
  if constexpr (RANK == 2) issue("2d", "{%0, %1}");                       \
  if constexpr (RANK == 3) issue("3d", "{%0, %1, %2}");                   \
  if constexpr (RANK == 4) issue("4d", "{%0, %1, %2, %3}");               \
  if constexpr (RANK == 5) issue("5d", "{%0, %1, %2, %3, %4}");
#define TC_COORDINATES "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])

// Elements outside the tensor arrive as zeros, and count towards the barrier's bytes like the rest.
template <class... Coordinates>
TC_DEVICE void tma_load(u32 dst, const TensorMap& map, u32 bar, Coordinates... coordinates) {
#define TC_LOAD(rank, list)                                                                               \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes"        \
               " [%5], [%6, " list "], [%7];" ::TC_COORDINATES, "r"(dst), "l"(&map), "r"(bar) : "memory")
  TC_BY_RANK(TC_LOAD)
#undef TC_LOAD
}

// The box lands at this address, and counts towards this barrier, in both blocks of a cluster of two.
template <class... Coordinates>
TC_DEVICE void tma_multicast(u32 dst, const TensorMap& map, u32 bar, Coordinates... coordinates) {
#define TC_MULTICAST(rank, list)                                                                          \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes"        \
               ".multicast::cluster [%5], [%6, " list "], [%7], %8;"                                      \
               ::TC_COORDINATES, "r"(dst), "l"(&map), "r"(bar), "h"(u16(0b11)) : "memory")
  TC_BY_RANK(TC_MULTICAST)
#undef TC_MULTICAST
}

// Elements outside the tensor are dropped, except that a row is written up to a multiple of 16 bytes.
// No coordinate may be negative. With `Adds`, each element is added atomically, as the float type that the map names.
template <bool Adds = false, class... Coordinates>
TC_DEVICE void tma_store(const TensorMap& map, u32 src, Coordinates... coordinates) {
#define TC_WRITE(instruction, list) \
  asm volatile(instruction ".bulk_group [%6, " list "], [%5];" ::TC_COORDINATES, "r"(src), "l"(&map) : "memory")
#define TC_STORE(rank, list) TC_WRITE("cp.async.bulk.tensor." rank ".global.shared::cta", list)
#define TC_ADD(rank, list) TC_WRITE("cp.reduce.async.bulk.tensor." rank ".global.shared::cta.add", list)
  if constexpr (Adds) {
    TC_BY_RANK(TC_ADD)
  } else {
    TC_BY_RANK(TC_STORE)
  }
#undef TC_ADD
#undef TC_STORE
#undef TC_WRITE
}

// Brings the box into L2. That cache is coherent, so this may come before the writes that a later load must see.
template <class... Coordinates>
TC_DEVICE void tma_prefetch(const TensorMap& map, Coordinates... coordinates) {
#define TC_PREFETCH(rank, list)                                                   \
  asm volatile("cp.async.bulk.prefetch.tensor." rank ".L2.global [%5, " list "];" \
               ::TC_COORDINATES, "l"(&map) : "memory")
  TC_BY_RANK(TC_PREFETCH)
#undef TC_PREFETCH
}
#undef TC_BY_RANK
#undef TC_COORDINATES

TC_DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's newest Pending groups have read their source. A block must not end before that.
template <int Pending>
TC_DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Waits until all of this thread's groups have written their destination too.
TC_DEVICE void tma_store_finish() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

}  // namespace tc::hw
