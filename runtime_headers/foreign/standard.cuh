// The parts of <cfloat>, <climits>, <cmath>, <cstdint>, <limits> and <type_traits> that device code uses.
#pragma once

#ifndef INFINITY
#define INFINITY (tc::infinity<float>())
#endif
#ifndef NAN
#define NAN (tc::nan<float>())
#endif
#ifndef NULL
#define NULL nullptr
#endif
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_INF (tc::infinity<double>())
#define CUDART_PI_F 3.141592654f
#define M_PI 3.14159265358979323846
#define M_E 2.71828182845904523536
#define M_LN2 0.69314718055994530942
#define M_LOG2E 1.44269504088896340736
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define FLT_MAX 3.40282347e+38f
#define FLT_MIN 1.17549435e-38f
#define FLT_EPSILON 1.19209290e-7f
#define DBL_MAX 1.7976931348623157e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.2204460492503131e-16
#define CHAR_BIT 8
#define INT8_MAX 127
#define INT8_MIN (-128)
#define UINT8_MAX 255
#define INT16_MAX 32767
#define INT16_MIN (-32768)
#define UINT16_MAX 65535
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 4294967295u
#define INT64_MAX 9223372036854775807ll
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615ull
#define INT_MAX INT32_MAX
#define INT_MIN INT32_MIN
#define UINT_MAX UINT32_MAX
#define LLONG_MAX INT64_MAX
#define LLONG_MIN INT64_MIN
#define ULLONG_MAX UINT64_MAX

namespace std {

using ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t, ::intptr_t, ::uintptr_t;
using ::size_t, ::ptrdiff_t, ::memcpy, ::memset, ::min, ::max, ::abs, ::fabs, ::fmin, ::fmax, ::fma, ::fmod, ::sqrt;
using ::exp, ::exp2, ::expm1, ::log, ::log2, ::log10, ::log1p, ::pow, ::sin, ::cos, ::tan, ::tanh, ::atan2, ::erf;
using ::floor, ::ceil, ::trunc, ::round, ::rint, ::copysign, ::isnan, ::isinf, ::isfinite;

template <class T, T Value> struct integral_constant { static constexpr T value = Value; };
using true_type = integral_constant<bool, true>;
using false_type = integral_constant<bool, false>;

template <bool Test, class Yes, class No> struct conditional { using type = tc::Choose<Test, Yes, No>; };
template <bool Test, class Yes, class No> using conditional_t = tc::Choose<Test, Yes, No>;
template <bool Test, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool Test, class T = void> using enable_if_t = typename enable_if<Test, T>::type;

#define TC_REMOVAL(name, pattern)                              \
  template <class T> struct name { using type = T; };          \
  template <class T> struct name<pattern> { using type = T; }; \
  template <class T> using name##_t = typename name<T>::type;
TC_REMOVAL(remove_const, const T) TC_REMOVAL(remove_volatile, volatile T)
TC_REMOVAL(remove_pointer, T*) TC_REMOVAL(remove_reference, T&)
#undef TC_REMOVAL
template <class T> using remove_cv_t = remove_const_t<remove_volatile_t<T>>;

template <class A, class B> constexpr bool is_same_v = tc::is_same<A, B>;
template <class A, class B> struct is_same : integral_constant<bool, is_same_v<A, B>> {};

#define TC_TRAIT(name, ...)                                 \
  template <class T> constexpr bool name##_v = __VA_ARGS__; \
  template <class T> struct name : integral_constant<bool, name##_v<T>> {};
TC_TRAIT(is_pointer, !is_same_v<remove_cv_t<T>, remove_pointer_t<remove_cv_t<T>>>)
TC_TRAIT(is_floating_point, tc::is_one_of<remove_cv_t<T>, float, double>)
TC_TRAIT(is_unsigned, tc::is_one_of<remove_cv_t<T>, bool, uint8_t, uint16_t, uint32_t, unsigned long, uint64_t>)
TC_TRAIT(is_integral, is_unsigned_v<T> || tc::is_signed_integer<remove_cv_t<T>> || is_same_v<remove_cv_t<T>, char>)
TC_TRAIT(is_signed, is_floating_point_v<T> || (is_integral_v<T> && !is_unsigned_v<T>))
#undef TC_TRAIT

template <class T>
struct numeric_limits {
  static_assert(is_integral_v<T>, "there are no limits for this type");
  static constexpr TC_DEVICE T max() { return T(tc::Bits<T>(~0ull) >> is_signed_v<T>); }
  static constexpr TC_DEVICE T min() { return T(~max()); }
  static constexpr TC_DEVICE T lowest() { return min(); }
};
#define TC_LIMITS(T, prefix)                                            \
  template <>                                                           \
  struct numeric_limits<T> {                                            \
    static constexpr TC_DEVICE T max() { return prefix##_MAX; }         \
    static constexpr TC_DEVICE T min() { return prefix##_MIN; }         \
    static constexpr TC_DEVICE T lowest() { return -prefix##_MAX; }     \
    static constexpr TC_DEVICE T epsilon() { return prefix##_EPSILON; } \
    static TC_DEVICE T infinity() { return tc::infinity<T>(); }         \
    static TC_DEVICE T quiet_NaN() { return tc::nan<T>(); }             \
  };
TC_LIMITS(float, FLT) TC_LIMITS(double, DBL)
#undef TC_LIMITS

}  // namespace std
