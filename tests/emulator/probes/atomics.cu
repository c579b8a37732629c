// Every atomic on every type, in global and shared memory. Row r of `cells` is 8 bytes for each operation on type r.
#include "tilec.cuh"
using namespace tc;

constexpr int OPERATIONS = 12, TYPES = 13;

template <class T>
TC_DEVICE void hammer(u64* row, int seed) {
  const auto cell = [&](int i) { return reinterpret_cast<T*>(row + i) + (sizeof(T) < 8); };
  const T v = cast<T>(seed);
  if (threadIdx.x < 7) atomic_add(cell(0), cast<T>(1));
  atomic_min(cell(1), v);
  atomic_max(cell(2), v);
  if constexpr (!is_float<T>) atomic_and(cell(3), T(v | 0x35)), atomic_or(cell(4), T(v & 0x53)), atomic_xor(cell(5), v);
  if (threadIdx.x == 5) {
    atomic_exchange(cell(6), v);
    *cell(7) = atomic_add(cell(6), cast<T>(2));
    *cell(8) = atomic_cas(cell(6), v, cast<T>(1));
    *cell(9) = atomic_cas(cell(6), atomic_load(cell(6)), cast<T>(3));
    *cell(10) = atomic_max(cell(6), cast<T>(4));
    *cell(11) = atomic_exchange(cell(6), cast<T>(6));
  }
}

template <class... Types>
TC_DEVICE void each(u64* cells, int seed) {
  ((hammer<Types>(cells, seed), cells += OPERATIONS), ...);
}

extern "C" __global__ void atomics(const int* in, u64* cells) {
  u64* const shared = reinterpret_cast<u64*>(hw::shared_base());
  for (int i = threadIdx.x; i < OPERATIONS * TYPES; i += 64) shared[i] = cells[i];
  hw::sync_block();
  each<i8, u8, i16, u16, int, u32, i64, u64, e4m3, f16, bf16, float, double>(cells, in[threadIdx.x]);
  each<i8, u8, i16, u16, int, u32, i64, u64, e4m3, f16, bf16, float, double>(shared, in[threadIdx.x]);
  thread_fence();
  hw::sync_block();
  for (int i = threadIdx.x; i < OPERATIONS * TYPES; i += 64) cells[OPERATIONS * TYPES + i] = shared[i];
}
