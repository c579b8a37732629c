// Conversions between float and the narrow floats in integer arithmetic, for wherever no instruction does them.
#pragma once

namespace tc::software {

// Rounds to the nearest, ties to even. Too large a number becomes infinity<T>(), and NaN has every bit but the sign.
template <class T>
TC_DEVICE T narrow(float x) {
  constexpr int DROPPED = 23 - Format<T>::FRACTION;
  constexpr u32 REBIAS = u32(127 - Format<T>::BIAS) << 23, SMALLEST_NORMAL = REBIAS + (1 << 23);
  constexpr u32 LIMIT = Format<T>::LARGEST + Format<T>::HAS_INFINITY;
  const u32 bits = bit_cast<u32>(x), magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return T{Bits<T>(SIGN_BIT<T> - 1)};

  u32 rounded;
  if (magnitude < SMALLEST_NORMAL) {
    // Adding a float whose last place is T's smallest subnormal makes the adder do the rounding.
    constexpr u32 ANCHOR = SMALLEST_NORMAL + (DROPPED << 23);
    rounded = bit_cast<u32>(bit_cast<float>(magnitude) + bit_cast<float>(ANCHOR)) - ANCHOR;
  } else {
    const u32 odd = magnitude >> DROPPED & 1;
    rounded = (magnitude - REBIAS + (1 << (DROPPED - 1)) - 1 + odd) >> DROPPED;
  }
  return T{Bits<T>((bits >> 31 ? SIGN_BIT<T> : 0) | (rounded < LIMIT ? rounded : LIMIT))};
}

template <class T>
TC_DEVICE float widen(T x) {
  constexpr int FRACTION = Format<T>::FRACTION, DROPPED = 23 - FRACTION;
  if constexpr (Format<T>::BIAS == 127) return bit_cast<float>(u32(x.bits) << DROPPED);

  constexpr u32 REBIAS = u32(127 - Format<T>::BIAS) << 23;
  const u32 magnitude = x.bits & (SIGN_BIT<T> - 1), sign = x.bits & SIGN_BIT<T> ? 0x80000000 : 0;
  u32 wide = (magnitude << DROPPED) + REBIAS;
  if (magnitude >> FRACTION == 0) {
    // A subnormal is the normal number with the same fraction, less that number's leading one.
    wide = bit_cast<u32>(bit_cast<float>(wide + (1 << 23)) - bit_cast<float>(REBIAS + (1 << 23)));
  } else if (magnitude > Format<T>::LARGEST) {
    if (magnitude > Format<T>::LARGEST + Format<T>::HAS_INFINITY) return bit_cast<float>(0x7FFFFFFF);
    wide = 0x7F800000;
  }
  return bit_cast<float>(sign | wide);
}

// The codes 0 to 7 stand for 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and so lie on the least of three lines. Adding 2^23 rounds
// each line to a whole number, which is then its last bits. It saturates, and NaN becomes 6, as in CUDA.
template <>
TC_DEVICE e2m1 narrow<e2m1>(float x) {
  const u32 capped = bit_cast<u32>(x < 6.0f ? x : 6.0f);
  const float size = bit_cast<float>(capped & 0x7FFFFFFF);
  const auto least = [](u32 code, float line) { return bit_cast<u32>(line) < code ? bit_cast<u32>(line) : code; };
  u32 code = least(bit_cast<u32>(0x1p23f + 7), size * 2 + 0x1p23f);
  code = least(least(code, size + (0x1p23f + 2)), size * 0.5f + (0x1p23f + 4));
  return {u8((code & 7) | (capped >> 28 & 8))};
}

// Put where a float has its last two bits of exponent and first of fraction, the code lacks only the bias.
template <>
TC_DEVICE float widen<e2m1>(e2m1 x) {
  return bit_cast<float>(int(u32(x.bits) << 28) >> 6 & 0x81C00000) * 0x1p126f;
}

// The magnitude is rounded up, and saturates, as in CUDA: what is divided by such a scale can't overflow.
template <>
TC_DEVICE e8m0 narrow<e8m0>(float x) {
  const u32 magnitude = bit_cast<u32>(x) & 0x7FFFFFFF, code = magnitude <= 1 << 22 ? 0 : (magnitude + 0x7FFFFF) >> 23;
  return {u8(magnitude > 0x7F800000 ? 0xFF : code < 0xFE ? code : 0xFE)};
}

template <>
TC_DEVICE float widen<e8m0>(e8m0 x) {
  return bit_cast<float>(x.bits == 0xFF ? 0x7FFFFFFFu : x.bits ? u32(x.bits) << 23 : 1u << 22);
}

}  // namespace tc::software
