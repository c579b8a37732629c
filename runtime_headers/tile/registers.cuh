// What one thread does with its own registers: a fragment's share, or any local array.
#pragma once

namespace tc {

template <class T, int N>
TC_DEVICE void fill(T (&registers)[N], Require<true, T> value) {
#pragma unroll(N <= 512 ? N : 16)  // more than that are in local memory anyway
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

using hw::set_pair;

template <class T>
TC_DEVICE void round_pair(T* halves, float first, float second) {
  if constexpr (sizeof(T) == 1) set_pair(halves, hw::pack_bytes<T>(first, second));
  else set_pair(halves, pack<T>(first, second));
}

template <class T>
TC_DEVICE u32 add_pairs(u32 a, u32 b) {
  return hw::fma_pair<T>(a, (Format<T>::BIAS << Format<T>::FRACTION) * 0x10001u, b);
}
template <class T>
TC_DEVICE u32 subtract_pairs(u32 a, u32 b) {
  return hw::fma_pair<T>(b, (SIGN_BIT<T> | Format<T>::BIAS << Format<T>::FRACTION) * 0x10001u, a);
}
template <class T>
TC_DEVICE u32 multiply_pairs(u32 a, u32 b) {
  return hw::fma_pair<T>(a, b, SIGN_BIT<T> * 0x10001u);
}

// Converts two integers `(word >> shift & Mask ^ Flip) + Offset`, exactly. Each field stays where it is in its byte if
// it can, and becomes the fraction of a power of two, which is then taken away: in f16, 0x5400 | 0x70 is 64 + 7.
template <class T, u32 Mask, int Offset, u32 Flip = 0>
TC_DEVICE u32 field_pair(u32 low, int low_shift, u32 high, int high_shift) {
  constexpr int FRACTION = Format<T>::FRACTION;
  const auto place = [](int shift) { return Mask << shift % 8 >> FRACTION ? 0 : shift % 8; };
  const auto power = [](int place) { return u32(Format<T>::BIAS + FRACTION - place) << FRACTION; };
  const auto rest = [](int place) {  // it is exact, so narrowing only drops zeros
    const u32 bits = bit_cast<u32>(float(Offset - (1 << (FRACTION - place)))), magnitude = bits & 0x7FFFFFFF;
    return magnitude ? bits >> 31 << 15 | (magnitude - (u32(127 - Format<T>::BIAS) << 23)) >> (23 - FRACTION) : 0;
  };
  const int a = place(low_shift), b = place(high_shift);
  const u32 both = u16(low >> (low_shift - a)) + (high >> (high_shift - b) << 16);
  const u32 flips = power(a) | Flip << a | (power(b) | Flip << b) << 16;
  const u32 raised = hw::and_xor(both, Mask << a | Mask << b << 16, flips);
  return add_pairs<T>(raised, rest(a) | rest(b) << 16);
}

// Divides each value by one divisor, to the same bits as `/` does, which would find the reciprocal and branch each time.
// With the reciprocal rounded to the nearest, one correction by the exact remainder rounds a quotient correctly
// (Markstein's method). That needs every step to stay clear of the ends of the range.
template <int N>
TC_DEVICE void divide(float (&values)[N], float divisor) {
  float total = 0;
  u32 least = ~0u;  // twice the magnitude, less one, so that zero wraps round
#pragma unroll
  for (int i = 0; i < N; ++i) {
    total += abs(values[i]);
    least = min(least, bit_cast<u32>(values[i]) * 2 - 1);
  }
  const bool is_moderate =
      (divisor >= 0x1p-40f) & (divisor <= 0x1p40f) & (total <= 0x1p60f) & (least >= bit_cast<u32>(0x1p-60f) * 2);
  const float reciprocal = 1.0f / divisor;
  if (is_moderate) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float estimate = values[i] * reciprocal, excess = fma(estimate, divisor, -values[i]);
      values[i] = fma(-excess, reciprocal, estimate);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] /= divisor;
  }
}

// Replaces each value by its reciprocal, to the same bits as `1.0f / value`, which would test the range each time.
template <int N>
TC_DEVICE void invert(float (&values)[N]) {
  float total = abs(values[0]), least = total;
#pragma unroll
  for (int i = 1; i < N; ++i) {
    total += abs(values[i]);
    least = hw::min(least, abs(values[i]));
  }
  if ((least >= 0x1p-120f) & (total <= 0x1p120f)) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = hw::moderate_reciprocal(values[i]);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = 1.0f / values[i];
  }
}

template <class T, int N>
TC_DEVICE void pack_pairs(u32 (&pairs)[N], const T (&halves)[2 * N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pairs[i] = hw::pair_at(halves + 2 * i);
}

}  // namespace tc
