// Atomic instructions, and a compare-and-swap loop for the operations and types that have none.
#pragma once

namespace tc::atomic {
struct Add;
struct Min;
struct Max;
struct And;
struct Or;
struct Xor;
struct Exchange;
}  // namespace tc::atomic

namespace tc::hw {

TC_DEVICE void thread_fence() { __threadfence(); }

// An atomic on a pointer that may be to shared memory tests which it is, and waits for its result.
template <class T>
TC_DEVICE T* global_pointer(u64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

template <class Word>
TC_DEVICE Word relaxed_load(const Word* p) {
  return *static_cast<const volatile Word*>(p);
}

template <class Word>
TC_DEVICE Word compare_and_swap(Word* p, Word expected, Word v) {
  if constexpr (sizeof(Word) > 1) {
    return atomicCAS(p, expected, v);
  } else {
    // Swap the 32 bits around the byte, again for as long as only its neighbours get in the way.
    const u32 offset = u64(p) % 4, shift = 8 * offset;
    u32* const around = reinterpret_cast<u32*>(p - offset);
    u32 seen = relaxed_load(around);
    while (u8(seen >> shift) == expected) {
      const u32 assumed = seen;
      seen = atomicCAS(around, assumed, assumed ^ u32(expected ^ v) << shift);
      if (seen == assumed) break;
    }
    return u8(seen >> shift);
  }
}

TC_DEVICE void store_nibble(u8* p, u32 half, u32 code) {
  const u32 offset = u64(p) % 4, shift = 8 * offset + 4 * half;
  u32* const around = reinterpret_cast<u32*>(p - offset);
  u32 seen = relaxed_load(around), assumed;
  do {
    assumed = seen;
    seen = atomicCAS(around, assumed, (assumed & ~(15u << shift)) | code << shift);
  } while (seen != assumed);
}

// Stores Operation()(*p, v), and returns the old *p.
template <class Operation, class T>
TC_DEVICE T atomic(T* p, T v) {
  using namespace tc::atomic;
  using Word = Bits<T>;
  constexpr bool WIDE = sizeof(T) >= 4, INTEGER = WIDE && !is_float<T>;
  Word* const word = reinterpret_cast<Word*>(p);

  if constexpr (is_same<Operation, Add> && INTEGER) {
    return T(atomicAdd(word, Word(v)));
  } else if constexpr (is_same<Operation, Add> && WIDE) {
    return atomicAdd(p, v);
  } else if constexpr (is_same<Operation, Add> && is_same<T, f16>) {
    asm volatile("atom.add.noftz.f16 %0, [%1], %2;" : "=h"(v.bits) : "l"(p), "h"(v.bits) : "memory");
    return v;
#if __CUDA_ARCH__ >= 900
  } else if constexpr (is_same<Operation, Add> && is_same<T, bf16>) {
    asm volatile("atom.add.noftz.bf16 %0, [%1], %2;" : "=h"(v.bits) : "l"(p), "h"(v.bits) : "memory");
    return v;
#endif
  } else if constexpr (is_same<Operation, Min> && INTEGER) {
    return atomicMin(p, v);
  } else if constexpr (is_same<Operation, Max> && INTEGER) {
    return atomicMax(p, v);
  } else if constexpr (is_same<Operation, And> && INTEGER) {
    return T(atomicAnd(word, Word(v)));
  } else if constexpr (is_same<Operation, Or> && INTEGER) {
    return T(atomicOr(word, Word(v)));
  } else if constexpr (is_same<Operation, Xor> && INTEGER) {
    return T(atomicXor(word, Word(v)));
  } else if constexpr (is_same<Operation, Exchange> && WIDE) {
    return bit_cast<T>(atomicExch(word, bit_cast<Word>(v)));
  } else {
    Word seen = relaxed_load(word), assumed;
    do {
      assumed = seen;
      const Word wanted = bit_cast<Word>(Operation()(bit_cast<T>(assumed), v));
      if (wanted != assumed) seen = compare_and_swap(word, assumed, wanted);
    } while (seen != assumed);
    return bit_cast<T>(seen);
  }
}

// Adds N aligned neighbours to global memory, each atomically, in as few instructions as the target has.
template <class Add, int N, class T>
TC_DEVICE void add_vector(T* p, const T* v) {
#if __CUDA_ARCH__ >= 900
  constexpr bool HOPPER = true;
#else
  constexpr bool HOPPER = false;
#endif
  if constexpr (HOPPER && is_same<T, float> && N == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(p), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3])
                 : "memory");
  } else if constexpr (HOPPER && is_same<T, float> && N == 2) {
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(p), "f"(v[0]), "f"(v[1]) : "memory");
  } else if constexpr (is_same<T, f16> || (HOPPER && is_same<T, bf16>)) {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const u32 pair = v[i].bits | u32(v[i + 1].bits) << 16;
      if constexpr (is_same<T, f16>) asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(p + i), "r"(pair) : "memory");
      else asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(p + i), "r"(pair) : "memory");
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) atomic<Add>(p + i, v[i]);
  }
}

}  // namespace tc::hw
