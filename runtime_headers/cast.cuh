// Conversions between all the scalar types, and operators for the narrow floats. The GPU and the emulator agree
// to the bit: floats round once, to the nearest even; a float becomes an integer by truncating and saturating.
#pragma once

namespace tc {
namespace detail {

// A float that narrows to the same result as x itself would.
//
// The nearest float won't do. 1 + 2^-8 + 2^-30 lies just above a tie of bf16, but its nearest float is the tie,
// which then rounds down. So we truncate, and set the last bit if anything was lost: that never lands on a tie.
template <class From>
TC_DEVICE float round_to_odd(From x) {
  if constexpr (is_same<From, double>) {
    const float nearest = float(x);
    if (double(nearest) == x || x != x) return nearest;
    const bool rounded_away = (double(nearest) > x) == (x > 0);
    return bit_cast<float>((bit_cast<u32>(nearest) - rounded_away) | 1);
  } else if constexpr (sizeof(From) == 8) {
    const bool fits_double = x >> 53 == 0 || (is_signed_integer<From> && x >> 53 == From(-1));
    return round_to_odd(double(fits_double || x % 2048 == 0 ? x : (x & ~From(2047)) | 2048));
  } else if constexpr (sizeof(From) == 4 && !is_same<From, float>) {
    return round_to_odd(double(x));
  } else {
    return float(x);
  }
}

}  // namespace detail

template <class To, class From>
TC_DEVICE To cast(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_narrow_float<From>) {
    return cast<To>(hw::widen(x));
  } else if constexpr (is_one_of<From, i4, u4>) {
    return cast<To>(is_same<From, i4> ? i8(int(u32(x.bits) << 28) >> 28) : i8(x.bits));
  } else if constexpr (is_one_of<To, i4, u4> && is_float<From>) {
    constexpr int LOWEST = is_same<To, i4> ? -8 : 0, HIGHEST = LOWEST + 15;
    const int wide = cast<int>(x);
    return cast<To>(wide < LOWEST ? LOWEST : wide > HIGHEST ? HIGHEST : wide);
  } else if constexpr (is_one_of<To, i4, u4>) {
    return To{u8(x & 15)};
  } else if constexpr (is_narrow_float<To>) {
    // Any integer that a float can't hold is past the range of those with a short exponent.
    if constexpr (is_float<From> || Format<To>::BIAS >= 24) return hw::narrow<To>(detail::round_to_odd(x));
    else return hw::narrow<To>(float(x));
  } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
    // NaN becomes 0. The instructions do that only from float to 32 bits.
    if constexpr (sizeof(To) < 4) {
      constexpr int HIGHEST = (1 << (8 * sizeof(To) - is_signed_integer<To>)) - 1;
      constexpr int LOWEST = is_signed_integer<To> ? -HIGHEST - 1 : 0;
      const int wide = cast<int>(x);
      return To(wide < LOWEST ? LOWEST : wide > HIGHEST ? HIGHEST : wide);
    } else if constexpr (sizeof(To) == 4 && sizeof(From) == 4) {
      return hw::truncate<To>(x);
    } else {
      return x != x ? 0 : hw::truncate<To>(x);
    }
  } else {
    return To(x);
  }
}

// Every int16 that is computed passes through this. CUDA 13.0's ptxas takes `neg.s16` and `abs.s16` not to overflow, and
// widens their -32768 to 32768. Any arithmetic may turn into one of the two, so only the low bits are let through.
template <class T>
TC_DEVICE i16 wrap16(T x) {
  return i16(hw::opaque(u16(x)));
}

// Two floats as a pair of f16 or bf16 in one register.
using hw::pack;

// The float nearest to x that has a 10-bit fraction; ties go away from zero.
using hw::round_tf32;

template <class T>
TC_DEVICE Require<is_narrow_float<T>, T> operator-(T x) {
  return T{Bits<T>(x.bits ^ SIGN_BIT<T>)};
}

namespace detail {

template <class T>
TC_DEVICE T one() {
  return T{Bits<T>(Format<T>::BIAS << Format<T>::FRACTION)};
}

}  // namespace detail

// A float has more than twice the digits of a narrow float, so rounding its result again does no harm. But converting
// is slow, and the 16-bit floats have an instruction that gives the same bits.
#define TC_ARITHMETIC(op, natively)                                          \
  template <class T>                                                         \
  TC_DEVICE Require<is_narrow_float<T>, T> operator op(T a, T b) {           \
    if constexpr (is_one_of<T, f16, bf16>) return natively;                  \
    else return hw::narrow<T>(hw::widen(a) op hw::widen(b));                 \
  }                                                                          \
  template <class T>                                                         \
  TC_DEVICE Require<is_narrow_float<T>, T&> operator op##=(T& a, T b) {      \
    return a = a op b;                                                       \
  }
TC_ARITHMETIC(+, hw::fma_half(a, detail::one<T>(), b))
TC_ARITHMETIC(-, hw::fma_half(b, -detail::one<T>(), a))
TC_ARITHMETIC(*, hw::fma_half(a, b, -T{}))
TC_ARITHMETIC(/, hw::narrow<T>(hw::widen(a) / hw::widen(b)))
#undef TC_ARITHMETIC

#define TC_COMPARISON(op)                                                    \
  template <class T>                                                         \
  TC_DEVICE Require<is_narrow_float<T>, bool> operator op(T a, T b) {        \
    return hw::widen(a) op hw::widen(b);                                     \
  }
TC_COMPARISON(==) TC_COMPARISON(!=) TC_COMPARISON(<) TC_COMPARISON(<=) TC_COMPARISON(>) TC_COMPARISON(>=)
#undef TC_COMPARISON

}  // namespace tc
