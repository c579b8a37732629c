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

}  // namespace tc::software
