// The twin of hw/pairs.cuh.
#pragma once

namespace tc::hw {

template <class T>
TC_DEVICE u32 pair_at(const T* halves) {
  return bit_cast<u16>(halves[0]) | u32(bit_cast<u16>(halves[1])) << 16;
}
template <class T>
TC_DEVICE void set_pair(T* halves, u32 pair) {
  halves[0] = T{Bits<T>(pair)};
  halves[1] = T{Bits<T>(pair >> 8 * sizeof(T))};
}

// It rounds twice, which changes nothing in a plain sum or product, and it is used for nothing else.
template <class T>
__attribute__((noinline, const)) T fma_half(T a, T b, T c) {
  return narrow<T>(widen(a) * widen(b) + widen(c));
}

template <class T>
TC_DEVICE u32 fma_pair(u32 a, u32 b, u32 c) {
  const u32 high = fma_half(T{u16(a >> 16)}, T{u16(b >> 16)}, T{u16(c >> 16)}).bits;
  return fma_half(T{u16(a)}, T{u16(b)}, T{u16(c)}).bits | high << 16;
}

template <class T>
TC_DEVICE u16 pack_bytes(float low, float high) {
  return u16(narrow<T>(low).bits | narrow<T>(high).bits << 8);
}

TC_DEVICE u32 and_xor(u32 bits, u32 mask, u32 flips) { return (bits & mask) ^ flips; }

}  // namespace tc::hw
