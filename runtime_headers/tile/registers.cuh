// What one thread does with its own registers: a fragment's share, or any local array.
#pragma once

namespace tc {

template <class T, int N>
TC_DEVICE void fill(T (&registers)[N], Require<true, T> value) {
#pragma unroll
  for (int i = 0; i < N; ++i) registers[i] = value;
}

template <class T, int N>
TC_DEVICE void copy(T (&destination)[N], const T (&source)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) destination[i] = source[i];
}

// Two 16-bit elements to a register, as the matrix instructions take them.
template <class T>
TC_DEVICE u32 pair(T low, T high) {
  return bit_cast<u16>(low) | u32(bit_cast<u16>(high)) << 16;
}

template <class T>
TC_DEVICE void round_pair(T* halves, float first, float second) {
  const u32 both = pack<T>(first, second);
  halves[0] = bit_cast<T>(u16(both));
  halves[1] = bit_cast<T>(u16(both >> 16));
}

template <class T, int N>
TC_DEVICE void pack_pairs(u32 (&pairs)[N], const T (&halves)[2 * N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pairs[i] = pair(halves[2 * i], halves[2 * i + 1]);
}

}  // namespace tc
