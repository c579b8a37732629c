// Two narrow floats side by side in a register, the first in the low bits.
#pragma once

namespace tc::hw {

// Both are for part of a local array. Half by half, the pair would be taken apart and put together again.
template <class T>
TC_DEVICE u32 pair_at(const T* halves) {
  u32 pair;
  memcpy(&pair, halves, sizeof(pair));
  return pair;
}
template <class T>
TC_DEVICE void set_pair(T* halves, u32 pair) {
  memcpy(halves, &pair, 2 * sizeof(T));
}

// a * b + c in each half, or in just one, for f16 or bf16. It is rounded once.
template <class T>
TC_DEVICE u32 fma_pair(u32 a, u32 b, u32 c) {
  if constexpr (is_same<T, f16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

template <class T>
TC_DEVICE T fma_half(T a, T b, T c) {
  if constexpr (is_same<T, f16>) asm("fma.rn.f16 %0, %0, %1, %2;" : "+h"(a.bits) : "h"(b.bits), "h"(c.bits));
  else asm("fma.rn.bf16 %0, %0, %1, %2;" : "+h"(a.bits) : "h"(b.bits), "h"(c.bits));
  return a;
}

// Two floats as 8-bit ones.
template <class T>
TC_DEVICE u16 pack_bytes(float low, float high) {
#if __CUDA_ARCH__ >= 890
  if constexpr (is_same<T, e4m3>) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
  }
#endif
  return u16(narrow<T>(low).bits | narrow<T>(high).bits << 8);
}

// `bits & mask ^ flips`. With constants, that expression takes two instructions.
TC_DEVICE u32 and_xor(u32 bits, u32 mask, u32 flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(bits) : "r"(mask), "r"(flips));
  return bits;
}

}  // namespace tc::hw
