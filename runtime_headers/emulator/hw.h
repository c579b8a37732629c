// tc::hw for the host's compiler; ../hw says what each function does. Whatever involves another thread is a call
// into the runtime, which is compiled once, so that a kernel has little to compile.
#pragma once

#include "../descriptor.cuh"
#include "../narrow.cuh"
#include "abi.h"
#include "language.h"
#include "scalar.h"
#include "pairs.h"

namespace tc::hw {

using emulator::arrive_named, emulator::elect_one, emulator::print, emulator::shared_base, emulator::thread_fence,
    emulator::trap, emulator::cp_async_arrive, emulator::cp_async_commit, emulator::fence_async_proxy,
    emulator::fence_mbarrier_init, emulator::mbarrier_arrive, emulator::mbarrier_arrive_in, emulator::mbarrier_expect,
    emulator::mbarrier_init, emulator::mbarrier_wait, emulator::sync_cluster, emulator::tma_prefetch_map,
    emulator::tma_store_commit, emulator::wgmma_commit, emulator::wgmma_fence, emulator::cluster_arrive,
    emulator::cluster_wait, emulator::cp_async_hold, emulator::sync_grid, emulator::exit_thread;

// ---- threads.cuh

TC_DEVICE void sync_warp(u32 mask = ~0u) { emulator::sync_warp(mask); }
TC_DEVICE void sync_block() { emulator::sync_block(false); }
TC_DEVICE bool sync_block_or(bool vote) { return emulator::sync_block(vote) > 0; }
TC_DEVICE int sync_block_count(bool vote) { return emulator::sync_block(vote); }
TC_DEVICE void sync_named(int id, int threads) { emulator::sync_named(id, threads, false); }
TC_DEVICE bool sync_named_or(int id, int threads, bool vote) { return emulator::sync_named(id, threads, vote) > 0; }
TC_DEVICE void wait_for_earlier_grids() {}  // Here a launch ends before the next one starts.
TC_DEVICE void admit_later_grids() {}
TC_DEVICE bool is_whole_warp() { return false; }  // Here each lane runs by itself.
TC_DEVICE u32 ballot(bool vote, u32 mask = ~0u) { return emulator::ballot(vote, mask); }

TC_DEVICE u32 active_lanes(u32 line = __builtin_LINE()) { return emulator::active_lanes(line); }

template <class T>
TC_DEVICE u32 match(T v, u32 mask = ~0u) {
  return emulator::match(bit_cast<Bits<T>>(v), mask);
}

#define TC_SHUFFLE(name, kind)                                                                                \
  template <class T>                                                                                          \
  TC_DEVICE T name(T v, int lane, int width = 32, u32 mask = ~0u) {                                           \
    const u64 word = emulator::shuffle(emulator::Shuffle::kind, bit_cast<Bits<T>>(v), lane, width, mask);     \
    if constexpr (is_same<T, bool>) return word;                                                              \
    else return bit_cast<T>(Bits<T>(word));                                                                   \
  }
TC_SHUFFLE(shuffle, INDEX)
TC_SHUFFLE(shuffle_xor, XOR)
TC_SHUFFLE(shuffle_up, UP)
TC_SHUFFLE(shuffle_down, DOWN)
#undef TC_SHUFFLE

TC_DEVICE int warp_index() { return emulator::shuffle(emulator::Shuffle::INDEX, threadIdx.x / 32, 0, 32, ~0u); }

template <int Registers>
TC_DEVICE void shrink_registers() {
  static_assert(Registers % 8 == 0 && 24 <= Registers && Registers <= 256, "not a valid register count");
  emulator::resize_registers();
}
template <int Registers>
TC_DEVICE void grow_registers() {
  shrink_registers<Registers>();
}

// ---- memory.cuh

TC_DEVICE u32 shared_address(const void* p) {
  return u32(static_cast<const char*>(p) - shared_base()) + emulator::SHARED_BASE_ADDRESS;
}
TC_DEVICE void* shared_pointer(u32 address) { return shared_base() + (address - shared_address(shared_base())); }
TC_DEVICE u32 opaque(u32 value) { return value; }

template <int Bytes>
struct __attribute__((packed, may_alias)) Vector {
  static_assert(Bytes == 2 || Bytes == 4 || Bytes == 8 || Bytes == 16, "a vector has 2, 4, 8 or 16 bytes");
  Choose<Bytes == 2, u16, Choose<Bytes == 4, u32, Choose<Bytes == 8, u64, unsigned __int128>>> bits;
};

template <int Bytes>
TC_DEVICE void load_vector(void* registers, const void* memory) {
  if (u64(memory) % Bytes) emulator::misaligned(memory, Bytes);
  static_cast<Vector<Bytes>*>(registers)->bits = static_cast<const Vector<Bytes>*>(memory)->bits;
}
template <int Bytes>
TC_DEVICE void store_vector(void* memory, const void* registers) {
  if (u64(memory) % Bytes) emulator::misaligned(memory, Bytes);
  static_cast<Vector<Bytes>*>(memory)->bits = static_cast<const Vector<Bytes>*>(registers)->bits;
}

template <int Bytes>
TC_DEVICE void cp_async(void* shared, const void* global, int source_bytes = Bytes) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "cp.async copies 4, 8 or 16 bytes");
  emulator::cp_async(shared, global, Bytes, source_bytes);
}
template <int Bytes>
TC_DEVICE void cp_async_if(bool condition, void* shared, const void* global, int source_bytes = Bytes) {
  if (condition) cp_async<Bytes>(shared, global, source_bytes);
}
template <int Pending>
TC_DEVICE void cp_async_wait() {
  emulator::cp_async_wait(Pending);
}

// ---- atomic.cuh

template <class T>
TC_DEVICE T* global_pointer(u64 address) {
  return reinterpret_cast<T*>(address);
}

using emulator::store_nibble;

template <class Word>
TC_DEVICE Word relaxed_load(const Word* p) {
  const Word seen = emulator::atomic_read(p, sizeof(Word));
  emulator::atomic_finish(p, sizeof(Word), false, false);
  return seen;
}

template <class Word, class Update>
TC_DEVICE Word atomic_update(Word* p, Update update) {
  Word seen, wanted;
  do {
    seen = emulator::atomic_read(p, sizeof(Word));
    wanted = update(seen);
  } while (!emulator::atomic_replace(p, sizeof(Word), seen, wanted));
  emulator::atomic_finish(p, sizeof(Word), true, wanted != seen);
  return seen;
}

template <class Word>
TC_DEVICE Word compare_and_swap(Word* p, Word expected, Word v) {
  return atomic_update(p, [=](Word seen) { return seen == expected ? v : seen; });
}

template <class Operation, class T>
TC_DEVICE T atomic(T* p, T v) {
  using Word = Bits<T>;
  const auto update = [=](Word seen) { return bit_cast<Word>(Operation()(bit_cast<T>(seen), v)); };
  return bit_cast<T>(atomic_update(reinterpret_cast<Word*>(p), update));
}

template <class Add, int N, class T>
TC_DEVICE void add_vector(T* p, const T* v) {
  if (u64(p) % (N * sizeof(T))) trap();
  for (int i = 0; i < N; ++i) atomic<Add>(p + i, v[i]);
}

// ---- mbarrier.cuh, cluster.cuh and tma.cuh

TC_DEVICE void mbarrier_arrive_expect(u32 bar, u32 bytes) {
  mbarrier_expect(bar, bytes);
  mbarrier_arrive(bar);
}

template <int Words>
TC_DEVICE void store_async_in(u32 rank, u32 address, const u32* words, u32 bar) {
  static_assert(Words == 1 || Words == 2 || Words == 4, "st.async stores 1, 2 or 4 words");
  emulator::store_async_in(rank, address, words, 4 * Words, bar);
}
template <class T>
TC_DEVICE void store_in(u32 rank, T* shared, T v) {
  emulator::store_in(rank, shared, bit_cast<Bits<T>>(v), sizeof(T));
}

TC_DEVICE void cluster_publish() { cluster_arrive(); }
TC_DEVICE void mbarrier_publish_in(u32 rank, u32 bar) { mbarrier_arrive_in(rank, bar); }
TC_DEVICE void mbarrier_wait_for_cluster(u32 bar, u32 parity) { mbarrier_wait(bar, parity); }

template <class... Coordinates>
TC_DEVICE void tma_load(u32 dst, const TensorMap& map, u32 bar, Coordinates... coordinates) {
  const int at[5] = {int(coordinates)...};
  emulator::tma_load(dst, map, bar, sizeof...(Coordinates), at);
}
template <class... Coordinates>
TC_DEVICE void tma_prefetch(const TensorMap& map, Coordinates...) {
  emulator::tma_prefetch_map(map);  // There is no cache to fill, but the map is checked.
}
template <class... Coordinates>
TC_DEVICE void tma_multicast(u32 dst, const TensorMap& map, u32 bar, Coordinates... coordinates) {
  const int at[] = {int(coordinates)...};
  emulator::tma_multicast(dst, map, bar, sizeof...(Coordinates), at);
}
template <bool Adds = false, class... Coordinates>
TC_DEVICE void tma_store(const TensorMap& map, u32 src, Coordinates... coordinates) {
  const int at[5] = {int(coordinates)...};
  emulator::tma_store(map, src, sizeof...(Coordinates), at, Adds);
}
template <int Pending>
TC_DEVICE void tma_store_wait() {
  emulator::tma_store_wait(Pending);
}
TC_DEVICE void fence_async_proxy_global() {}  // its global memory has one proxy
TC_DEVICE void tma_store_finish() { emulator::tma_store_wait(0); }

// ---- mma.cuh

template <class T>
constexpr emulator::Element ELEMENT = is_same<T, f16>    ? emulator::Element::F16
                                      : is_same<T, bf16> ? emulator::Element::BF16
                                      : is_same<T, tf32> ? emulator::Element::TF32
                                      : is_same<T, e4m3> ? emulator::Element::E4M3
                                      : is_same<T, e5m2> ? emulator::Element::E5M2
                                                         : emulator::Element::I8;

template <int Count, bool Transposed>
TC_DEVICE void ldmatrix(u32* r, const void* shared) {
  static_assert(Count == 1 || Count == 2 || Count == 4, "ldmatrix moves 1, 2 or 4 matrices");
  emulator::ldmatrix(r, shared, Count, Transposed);
}
template <int Count, bool Transposed>
TC_DEVICE void stmatrix(void* shared, const u32* r) {
  static_assert(Count == 1 || Count == 2 || Count == 4, "stmatrix moves 1, 2 or 4 matrices");
  emulator::stmatrix(shared, r, Count, Transposed);
}
template <class T>
TC_DEVICE void mma(Accumulator<T>* d, const u32* a, const u32* b) {
  static_assert(is_one_of<T, f16, bf16, tf32, i8>, "mma multiplies f16, bf16, tf32 or i8");
  emulator::mma(ELEMENT<T>, d, a, b);
}

// ---- wgmma.cuh

template <int Pending>
TC_DEVICE void wgmma_wait() {
  emulator::wgmma_wait(Pending);
}

template <class T, int N>
TC_DEVICE void pin(T (&registers)[N]) {
  if constexpr (!is_one_of<T, float, int, u32>) pin(registers[0]);  // it takes rows too, and no other type
}

template <class T, int N>
struct Wgmma;

template <class T, int N, bool TransposeA, bool TransposeB>
TC_DEVICE void wgmma_ss(Accumulator<T>* d, u64 a, u64 b, bool accumulate) {
  static_assert(is_one_of<T, f16, bf16> || !(TransposeA || TransposeB), "only 16-bit operands can be transposed");
  emulator::wgmma({a, b, Wgmma<T, N>::COLUMNS, ELEMENT<T>, TransposeA, TransposeB, accumulate}, d, nullptr);
}
template <class T, int N, bool TransposeB>
TC_DEVICE void wgmma_rs(Accumulator<T>* d, const u32* a, u64 b, bool accumulate) {
  static_assert(is_one_of<T, f16, bf16> || !TransposeB, "only 16-bit operands can be transposed");
  emulator::wgmma({0, b, Wgmma<T, N>::COLUMNS, ELEMENT<T>, false, TransposeB, accumulate}, d, a);
}

}  // namespace tc::hw

#define TC_USE_WGMMA(T, N)                                                                                   \
  template <>                                                                                                \
  struct tc::hw::Wgmma<tc::T, N> {                                                                           \
    static_assert(is_one_of<T, f16, bf16, tf32, e4m3, e5m2, i8>, "wgmma has no such type");                  \
    static_assert(8 <= N && N <= 256 && N % (is_same<T, i8> && N > 32 ? 16 : 8) == 0, "wgmma has no such width"); \
    static constexpr u16 COLUMNS = N;                                                                        \
  };
