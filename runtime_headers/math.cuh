// Scalar maths. Each function returns the type of its arguments; narrow floats are computed in float.
#pragma once

namespace tc {

// The type that a float function of T is computed in.
template <class T> using Computed = Require<is_float<T>, Choose<is_same<T, double>, double, float>>;

#define TC_UNARY(name)                                                                         \
  template <class T>                                                                           \
  TC_DEVICE T name(T x) {                                                                      \
    if constexpr (is_same<T, double>) return TC_LIBM(name)(x);                                 \
    else return cast<T>(TC_LIBM(name##f)(cast<Computed<T>>(x)));                               \
  }
#define TC_BINARY(name)                                                                        \
  template <class T>                                                                           \
  TC_DEVICE T name(T a, T b) {                                                                 \
    if constexpr (is_same<T, double>) return TC_LIBM(name)(a, b);                              \
    else return cast<T>(TC_LIBM(name##f)(cast<Computed<T>>(a), cast<Computed<T>>(b)));         \
  }
TC_UNARY(exp) TC_UNARY(exp2) TC_UNARY(expm1) TC_UNARY(log) TC_UNARY(log2) TC_UNARY(log10) TC_UNARY(log1p)
TC_UNARY(sqrt) TC_UNARY(cbrt) TC_UNARY(erf) TC_UNARY(erfc) TC_UNARY(sinh) TC_UNARY(cosh) TC_UNARY(tanh)
TC_UNARY(sin) TC_UNARY(cos) TC_UNARY(tan) TC_UNARY(asin) TC_UNARY(acos) TC_UNARY(atan)
TC_UNARY(asinh) TC_UNARY(acosh) TC_UNARY(atanh) TC_BINARY(atan2) TC_BINARY(hypot)
template <class T> TC_DEVICE T ldexp(T x, T power) {
  if constexpr (is_same<T, double>) return TC_LIBM(ldexp)(x, cast<int>(power));
  else return cast<T>(TC_LIBM(ldexpf)(cast<Computed<T>>(x), cast<int>(power)));
}

// The float halves of functions that integers have too.
namespace libm {
TC_UNARY(floor) TC_UNARY(ceil) TC_UNARY(trunc) TC_UNARY(rint) TC_UNARY(round) TC_UNARY(fabs)
TC_BINARY(fmod) TC_BINARY(pow)
}  // namespace libm
#undef TC_UNARY
#undef TC_BINARY

template <class T> TC_DEVICE T exp10(T x) { return cast<T>(hw::exp10(cast<Computed<T>>(x))); }
template <class T> TC_DEVICE T rsqrt(T x) { return cast<T>(hw::rsqrt(cast<Computed<T>>(x))); }
template <class T> TC_DEVICE T erfinv(T x) { return cast<T>(hw::erfinv(cast<Computed<T>>(x))); }
template <class T> TC_DEVICE T erfcinv(T x) { return cast<T>(hw::erfcinv(cast<Computed<T>>(x))); }

// On a tie, rint goes to the even neighbour and round goes away from zero.
#define TC_ROUNDING(name)                            \
  template <class T>                                 \
  TC_DEVICE T name(T x) {                            \
    if constexpr (is_float<T>) return libm::name(x); \
    else return x;                                   \
  }
TC_ROUNDING(floor) TC_ROUNDING(ceil) TC_ROUNDING(trunc) TC_ROUNDING(rint) TC_ROUNDING(round)
#undef TC_ROUNDING

// These three touch only the sign bit, even of a NaN.
template <class T>
TC_DEVICE T flip_sign(T x) {
  return bit_cast<T>(Bits<T>(hw::bits_of(x) ^ SIGN_BIT<T>));
}
template <class T>
TC_DEVICE T clear_sign(T x) {
  return bit_cast<T>(Bits<T>(hw::bits_of(x) & ~SIGN_BIT<T>));
}
template <class T>
TC_DEVICE T copysign(T x, T sign) {
  return bit_cast<T>(Bits<T>((hw::bits_of(x) & ~SIGN_BIT<T>) | (hw::bits_of(sign) & SIGN_BIT<T>)));
}

template <class T>
TC_DEVICE T abs(T x) {
  if constexpr (is_narrow_float<T>) return clear_sign(x);
  else if constexpr (is_float<T>) return libm::fabs(x);
  else if constexpr (is_signed_integer<T>) return x < 0 ? T(Bits<T>(0) - Bits<T>(x)) : x;
  else return x;
}

// If just one argument is NaN, these give the other.
template <class T>
TC_DEVICE T min(T a, T b) {
  if constexpr (is_float<T>) return cast<T>(hw::min(cast<Computed<T>>(a), cast<Computed<T>>(b)));
  else return b < a ? b : a;
}
template <class T>
TC_DEVICE T max(T a, T b) {
  if constexpr (is_float<T>) return cast<T>(hw::max(cast<Computed<T>>(a), cast<Computed<T>>(b)));
  else return a < b ? b : a;
}

template <class T>
TC_DEVICE T fma(T a, T b, T c) {
  if constexpr (is_same<T, double>) return TC_LIBM(fma)(a, b, c);
  else if constexpr (is_float<T>) return cast<T>(TC_LIBM(fmaf)(cast<float>(a), cast<float>(b), cast<float>(c)));
  else return T(u64(a) * u64(b) + u64(c));
}

// An integer to a negative power is its reciprocal, truncated.
template <class T>
TC_DEVICE T pow(T base, T exponent) {
  if constexpr (is_float<T>) {
    return libm::pow(base, exponent);
  } else {
    if constexpr (is_signed_integer<T>) {
      if (exponent < 0 && abs(base) != 1) return 0;
    }
    using Word = Choose<sizeof(T) == 8, u64, u32>;
    Word result = 1, square = base;
    for (Bits<T> rest = exponent; rest; rest >>= 1, square *= square) {
      if (rest & 1) result *= square;
    }
    return T(result);
  }
}

template <class T>
TC_DEVICE bool is_awkward_divisor(T b) {
  return b == 0 || (is_signed_integer<T> && b == T(-1));
}

// C's division: div(-7, 2) is -3 and rem(-7, 2) is -1. An integer divided by 0 gives 0 for both, and the lowest
// divided by -1 wraps round.
template <class T>
TC_DEVICE T div(T a, T b) {
  if constexpr (is_float<T>) return a / b;
  else return is_awkward_divisor(b) ? T(u64(a) * u64(b)) : T(a / b);
}
template <class T>
TC_DEVICE T rem(T a, T b) {
  if constexpr (is_float<T>) return libm::fmod(a, b);
  else return is_awkward_divisor(b) ? T(0) : T(a % b);
}

// Python's division: floordiv(-7, 2) is -4 and floormod(-7, 2) is 1.
template <class T>
TC_DEVICE T floordiv(T a, T b) {
  if constexpr (is_float<T>) {
    return cast<T>(floor(cast<Computed<T>>(a) / cast<Computed<T>>(b)));
  } else if constexpr (is_signed_integer<T>) {
    const T left = rem(a, b);
    return T(div(a, b) - (left != 0 && (left < 0) != (b < 0)));
  } else {
    return div(a, b);
  }
}
template <class T>
TC_DEVICE T floormod(T a, T b) {
  const T left = rem(a, b);
  if constexpr (is_float<T> || is_signed_integer<T>) {
    if (left != T{} && (left < T{}) != (b < T{})) return T(left + b);
  }
  return left;
}

// floordiv, for a divisor that is known to be positive.
template <class T>
TC_DEVICE T quotient_down(T a, T b) {
  if constexpr (is_signed_integer<T>) return T(a / b - (a % b < 0));
  else return T(a / b);
}

// A count that is negative, or as large as the type is wide, shifts every bit out.
template <class T, class Count>
TC_DEVICE T shl(T x, Count count) {
  return Bits<Count>(count) < 8 * sizeof(T) ? T(Bits<T>(x) << count) : T(0);
}
template <class T, class Count>
TC_DEVICE T shr(T x, Count count) {
  if (Bits<Count>(count) < 8 * sizeof(T)) return T(x >> count);
  return is_signed_integer<T> ? T(x >> (8 * sizeof(T) - 1)) : T(0);
}

template <class T>
TC_DEVICE T popcount(T x) {
  return T(hw::popcount(Choose<sizeof(T) == 8, u64, u32>(Bits<T>(x))));
}
template <class T>
TC_DEVICE T clz(T x) {
  if constexpr (sizeof(T) == 8) return T(hw::clz(u64(x)));
  else return T(hw::clz(u32(Bits<T>(x))) - (32 - 8 * sizeof(T)));
}

template <class T>
TC_DEVICE bool isnan(T x) {
  if constexpr (is_float<T>) return x != x;
  else return false;
}
template <class T>
TC_DEVICE bool isfinite(T x) {
  if constexpr (is_float<T>) return bit_cast<Bits<T>>(abs(x)) <= Format<T>::LARGEST;
  else return true;
}
template <class T>
TC_DEVICE bool isinf(T x) {
  return !isfinite(x) && !isnan(x);
}

// Rounded in a given direction, and never fused. A narrow float is then rounded again, to the nearest.
namespace ieee {

#define TC_ROUNDED(name)                                                              \
  template <class T, class... Rest>                                                   \
  TC_DEVICE T name(T x, Rest... rest) {                                               \
    return cast<T>(hw::name(cast<Computed<T>>(x), cast<Computed<T>>(rest)...));       \
  }
#define TC_DIRECTIONS(name) TC_ROUNDED(name##_rn) TC_ROUNDED(name##_rz) TC_ROUNDED(name##_ru) TC_ROUNDED(name##_rd)
TC_DIRECTIONS(add) TC_DIRECTIONS(mul) TC_DIRECTIONS(div) TC_DIRECTIONS(sqrt) TC_DIRECTIONS(fma)
#undef TC_DIRECTIONS
#undef TC_ROUNDED

}  // namespace ieee

// The same functions as calls. Inlined, each is hundreds of instructions and several branches.
namespace outlined {

#define TC_OUTLINED(name)                                                  \
  template <class T, class... Rest>                                        \
  TC_OUT_OF_LINE T name(T x, Rest... rest) { return tc::name(x, rest...); }
TC_OUTLINED(sin) TC_OUTLINED(cos) TC_OUTLINED(tan) TC_OUTLINED(pow) TC_OUTLINED(atan2)
#undef TC_OUTLINED

}  // namespace outlined

// The GPU's approximate instructions, good to about 21 bits (tanh: 11). Doubles get the exact functions.
namespace fast {

#define TC_APPROXIMATE(name)                                          \
  template <class T>                                                  \
  TC_DEVICE T name(T x) {                                             \
    if constexpr (is_same<T, double>) return tc::name(x);             \
    else return cast<T>(hw::approximate::name(cast<Computed<T>>(x))); \
  }
TC_APPROXIMATE(exp) TC_APPROXIMATE(exp2) TC_APPROXIMATE(exp10) TC_APPROXIMATE(log) TC_APPROXIMATE(log2)
TC_APPROXIMATE(log10) TC_APPROXIMATE(sin) TC_APPROXIMATE(cos) TC_APPROXIMATE(tan) TC_APPROXIMATE(tanh)
#undef TC_APPROXIMATE

template <class T>
TC_DEVICE T div(T a, T b) {
  if constexpr (is_same<T, double> || !is_float<T>) return tc::div(a, b);
  else return cast<T>(hw::approximate::div(cast<float>(a), cast<float>(b)));
}

}  // namespace fast
}  // namespace tc
