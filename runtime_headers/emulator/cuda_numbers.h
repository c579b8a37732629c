// CUDA's functions of numbers, for the host's compiler: part of cuda.h.
#pragma once

// ---- Floats

// CUDA's overloads take a float as a float, and an integer as a double.
#define TC_OF_ONE(name, of_float, of_double)                                     \
  inline float name##f(float x) { return of_float; }                             \
  inline float name(float x) { return of_float; }                                \
  inline double name(double x) { return of_double; }                             \
  template <class T, class = tc::Require<!tc::is_float<T> && !__is_class(T), T>> \
  double name(T x) { return name(double(x)); }
#define TC_UNARY(name) TC_OF_ONE(name, __builtin_##name##f(x), __builtin_##name(x))
TC_UNARY(exp) TC_UNARY(exp2) TC_UNARY(expm1) TC_UNARY(log) TC_UNARY(log2) TC_UNARY(log10) TC_UNARY(log1p) TC_UNARY(logb)
TC_UNARY(sin) TC_UNARY(cos) TC_UNARY(tan) TC_UNARY(asin) TC_UNARY(acos) TC_UNARY(atan) TC_UNARY(sqrt) TC_UNARY(cbrt)
TC_UNARY(sinh) TC_UNARY(cosh) TC_UNARY(tanh) TC_UNARY(asinh) TC_UNARY(acosh) TC_UNARY(atanh) TC_UNARY(fabs)
TC_UNARY(erf) TC_UNARY(erfc) TC_UNARY(lgamma) TC_UNARY(tgamma)
TC_UNARY(floor) TC_UNARY(ceil) TC_UNARY(trunc) TC_UNARY(round) TC_UNARY(rint) TC_UNARY(nearbyint)
#undef TC_UNARY

namespace tc::emulator {

// sin(pi x), with whole and half turns exact.
inline double sin_pi(double x) {
  const double turn = __builtin_remainder(x, 2);
  const double folded = __builtin_fabs(turn) > 0.5 ? __builtin_copysign(1, turn) - turn : turn;
  return __builtin_sin(3.14159265358979323846 * folded);
}

// The x at which the complementary error function is y, by bisection of its bits.
inline double inverse_erfc(double y) {
  if (!(0 < y && y < 2)) return y == 0 ? infinity<double>() : y == 2 ? -infinity<double>() : nan<double>();
  if (y > 1) return -inverse_erfc(2 - y);
  u64 low = 0, high = bit_cast<u64>(30.0);
  while (high - low > 1) {
    const u64 middle = (low + high) / 2;
    (__builtin_erfc(bit_cast<double>(middle)) > y ? low : high) = middle;
  }
  return bit_cast<double>(low);
}
inline double inverse_erf(double y) {
  if (__builtin_fabs(y) > 0.5) return __builtin_copysign(inverse_erfc(1 - __builtin_fabs(y)), y);
  double x = y;
  for (int step = 0; step < 8; ++step) x -= (__builtin_erf(x) - y) * 0.88622692545275801365 * __builtin_exp(x * x);
  return x;
}

// a + b, with its last bit set if anything was lost, so that rounding it again does no harm.
inline double sum_to_odd(double a, double b) {
  const double toward_zero = hw::add_rz(a, b);
  return bit_cast<double>(bit_cast<u64>(toward_zero) | (hw::add_ru(a, b) > hw::add_rd(a, b)));
}

// The neighbour of `nearest` that lies on the side of `exact` that `direction` asks for.
template <class T>
T directed(T nearest, long double exact, Rounding direction) {
  const bool up = direction == Rounding::UP || (direction == Rounding::ZERO && exact < 0);
  if (direction == Rounding::NEAREST || !(up ? nearest < exact : nearest > exact)) return nearest;
  const T end = up ? infinity<T>() : -infinity<T>();
  if constexpr (is_same<T, float>) return __builtin_nextafterf(nearest, end);
  else return __builtin_nextafter(nearest, end);
}

}  // namespace tc::emulator

#define TC_IN_DOUBLE(name, result) TC_OF_ONE(name, float([](double x) { return result; }(x)), result)
TC_IN_DOUBLE(exp10, tc::exp10(x)) TC_IN_DOUBLE(rsqrt, tc::rsqrt(x)) TC_IN_DOUBLE(rcbrt, 1 / cbrt(x))
TC_IN_DOUBLE(sinpi, tc::emulator::sin_pi(x))
TC_IN_DOUBLE(cospi, tc::emulator::sin_pi(0.5 - fabs(__builtin_remainder(x, 2))))
TC_IN_DOUBLE(erfinv, tc::emulator::inverse_erf(x))
TC_IN_DOUBLE(erfcinv, fabs(1 - x) < 0.5 ? erfinv(1 - x) : tc::emulator::inverse_erfc(x))
TC_IN_DOUBLE(normcdf, erfc(-x * 0.70710678118654752440) / 2)
TC_IN_DOUBLE(normcdfinv, -1.41421356237309504880 * erfcinv(2 * x))
#undef TC_IN_DOUBLE
#undef TC_OF_ONE

#define TC_OF_TWO(name, of_float, of_double)                                            \
  inline float name##f(float x, float y) { return of_float(x, y); }                     \
  inline float name(float x, float y) { return of_float(x, y); }                        \
  template <class X, class Y, class = tc::Require<!__is_class(X) && !__is_class(Y), X>> \
  double name(X x, Y y) { return of_double(double(x), double(y)); }
#define TC_BINARY(name) TC_OF_TWO(name, __builtin_##name##f, __builtin_##name)
TC_BINARY(pow) TC_BINARY(atan2) TC_BINARY(hypot) TC_BINARY(fmod) TC_BINARY(remainder) TC_BINARY(fdim)
TC_BINARY(copysign) TC_BINARY(nextafter)
TC_OF_TWO(fmin, tc::hw::min, tc::hw::min) TC_OF_TWO(fmax, tc::hw::max, tc::hw::max)
#undef TC_BINARY
#undef TC_OF_TWO

#define TC_OF_EACH(T, f)                                                                       \
  inline T fma##f(T x, T y, T z) { return __builtin_fma##f(x, y, z); }                         \
  inline T ldexp##f(T x, int n) { return __builtin_ldexp##f(x, n); }                           \
  inline T scalbn##f(T x, int n) { return __builtin_scalbn##f(x, n); }                         \
  inline T frexp##f(T x, int* n) { int e; x = __builtin_frexp##f(x, &e); return *n = e, x; }   \
  inline T modf##f(T x, T* whole) { T w; x = __builtin_modf##f(x, &w); return *whole = w, x; } \
  inline int ilogb##f(T x) { return __builtin_ilogb##f(x); }                                   \
  inline long lrint##f(T x) { return tc::cast<int64_t>(rint(x)); }                             \
  inline long lround##f(T x) { return tc::cast<int64_t>(round(x)); }                           \
  inline int64_t llrint##f(T x) { return lrint##f(x); }                                        \
  inline int64_t llround##f(T x) { return lround##f(x); }                                      \
  inline void sincos##f(T x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); }         \
  inline void sincospi##f(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }   \
  inline T norm3d##f(T x, T y, T z) { return hypot(hypot(double(x), y), z); }                  \
  inline T rhypot##f(T x, T y) { return 1 / hypot(double(x), y); }                             \
  inline bool isnan(T x) { return tc::isnan(x); }                                              \
  inline bool isinf(T x) { return tc::isinf(x); }                                              \
  inline bool isfinite(T x) { return tc::isfinite(x); }                                        \
  inline bool signbit(T x) { return __builtin_signbit(x); }                                    \
  inline T abs(T x) { return fabs(x); }
TC_OF_EACH(float, f) TC_OF_EACH(double, )
#undef TC_OF_EACH
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float ldexp(float x, int n) { return ldexpf(x, n); }

#define TC_FAST(name) inline float __##name##f(float x) { return tc::hw::approximate::name(x); }
TC_FAST(exp) TC_FAST(exp10) TC_FAST(log) TC_FAST(log2) TC_FAST(log10)
TC_FAST(sin) TC_FAST(cos) TC_FAST(tan) TC_FAST(tanh)
#undef TC_FAST
inline float __powf(float x, float y) { return tc::hw::approximate::exp2(y * __log2f(x)); }
inline void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float fdividef(float x, float y) { return x / y; }
inline float __fdividef(float x, float y) { return fabs(y) > 0x1p126f ? x * copysign(0.0f, y) : x / y; }
inline float __saturatef(float x) { return x > 0 ? fmin(x, 1.0f) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

#define TC_ROUNDED(T, letter, mode)                                               \
  inline T __##letter##add_##mode(T x, T y) { return tc::hw::add_##mode(x, y); }  \
  inline T __##letter##sub_##mode(T x, T y) { return tc::hw::add_##mode(x, -y); } \
  inline T __##letter##mul_##mode(T x, T y) { return tc::hw::mul_##mode(x, y); }  \
  inline T __##letter##div_##mode(T x, T y) { return tc::hw::div_##mode(x, y); }  \
  inline T __##letter##rcp_##mode(T x) { return tc::hw::div_##mode(T(1), x); }    \
  inline T __##letter##sqrt_##mode(T x) { return tc::hw::sqrt_##mode(x); }
#define TC_TO_FLOAT(name, From, To, mode, direction)                            \
  inline To __##name##2##To##_##mode(From x) {                                  \
    return tc::emulator::directed(To(x), x, tc::emulator::Rounding::direction); \
  }
#define TC_CONVERSIONS(name, T, mode, direction, whole)                         \
  inline T __float2##name##_##mode(float x) { return tc::cast<T>(whole(x)); }   \
  inline T __double2##name##_##mode(double x) { return tc::cast<T>(whole(x)); } \
  TC_TO_FLOAT(name, T, float, mode, direction) TC_TO_FLOAT(name, T, double, mode, direction)
#define TC_DIRECTION(mode, direction, whole)                                                                 \
  TC_ROUNDED(float, f, mode) TC_ROUNDED(double, d, mode) TC_TO_FLOAT(double, double, float, mode, direction) \
  inline float __fmaf_##mode(float x, float y, float z) { return tc::hw::fma_##mode(x, y, z); }              \
  inline float __fmaf_ieee_##mode(float x, float y, float z) { return tc::hw::fma_##mode(x, y, z); }         \
  inline double __fma_##mode(double x, double y, double z) { return tc::hw::fma_##mode(x, y, z); }           \
  TC_CONVERSIONS(int, int, mode, direction, whole) TC_CONVERSIONS(uint, uint, mode, direction, whole)        \
  TC_CONVERSIONS(ll, int64_t, mode, direction, whole) TC_CONVERSIONS(ull, uint64_t, mode, direction, whole)
TC_DIRECTION(rn, NEAREST, rint) TC_DIRECTION(rz, ZERO, trunc) TC_DIRECTION(ru, UP, ceil) TC_DIRECTION(rd, DOWN, floor)
#undef TC_DIRECTION
#undef TC_CONVERSIONS
#undef TC_TO_FLOAT
#undef TC_ROUNDED

inline int __float_as_int(float x) { return tc::bit_cast<int>(x); }
inline uint __float_as_uint(float x) { return tc::bit_cast<uint>(x); }
inline float __int_as_float(int x) { return tc::bit_cast<float>(x); }
inline float __uint_as_float(uint x) { return tc::bit_cast<float>(x); }
inline int64_t __double_as_longlong(double x) { return tc::bit_cast<int64_t>(x); }
inline double __longlong_as_double(int64_t x) { return tc::bit_cast<double>(x); }
inline int __double2loint(double x) { return int(__double_as_longlong(x)); }
inline int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double(uint64_t(high) << 32 | uint(low)); }

// ---- Integers

template <class A, class B> using tc_common = decltype(A() + B());
template <class A, class B> tc_common<A, B> min(A a, B b) { return tc::min<tc_common<A, B>>(a, b); }
template <class A, class B> tc_common<A, B> max(A a, B b) { return tc::max<tc_common<A, B>>(a, b); }
inline uint umin(uint a, uint b) { return min(a, b); }
inline uint umax(uint a, uint b) { return max(a, b); }
inline int abs(int x) { return tc::abs(x); }
inline long abs(long x) { return tc::abs(x); }
inline int64_t abs(int64_t x) { return tc::abs(x); }
inline int64_t llabs(int64_t x) { return tc::abs(x); }

#define TC_BITS(T, suffix)                                                                      \
  inline int __popc##suffix(T x) { return tc::hw::popcount(x); }                                \
  inline int __clz##suffix(T x) { return tc::hw::clz(x); }                                      \
  inline int __ffs##suffix(T x) { return x ? __builtin_ctzll(x) + 1 : 0; }                      \
  inline T __brev##suffix(T x) {                                                                \
    T reversed = 0;                                                                             \
    for (size_t bit = 0; bit < 8 * sizeof(T); ++bit) reversed = reversed << 1 | (x >> bit & 1); \
    return reversed;                                                                            \
  }
TC_BITS(uint, ) TC_BITS(uint64_t, ll)
#undef TC_BITS

inline uint __byte_perm(uint low, uint high, uint selector) {
  uint result = 0;
  const uint64_t bytes = uint64_t(high) << 32 | low;
  for (int i = 0; i < 4; ++i) result |= uint(uint8_t(bytes >> 8 * (selector >> 4 * i & 7))) << 8 * i;
  return result;
}
inline uint __funnelshift_lc(uint low, uint high, uint n) { return (uint64_t(high) << 32 | low) << min(n, 32u) >> 32; }
inline uint __funnelshift_rc(uint low, uint high, uint n) { return (uint64_t(high) << 32 | low) >> min(n, 32u); }
inline uint __funnelshift_l(uint low, uint high, uint n) { return __funnelshift_lc(low, high, n & 31); }
inline uint __funnelshift_r(uint low, uint high, uint n) { return __funnelshift_rc(low, high, n & 31); }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline uint __umulhi(uint a, uint b) { return uint64_t(a) * b >> 32; }
inline int64_t __mul64hi(int64_t a, int64_t b) { return __int128(a) * b >> 64; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline uint __umul24(uint a, uint b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline uint __sad(int a, int b, uint c) { return (a < b ? b - a : a - b) + c; }
inline uint __usad(uint a, uint b, uint c) { return (a < b ? b - a : a - b) + c; }
inline int __hadd(int a, int b) { return (int64_t(a) + b) >> 1; }
inline int __rhadd(int a, int b) { return (int64_t(a) + b + 1) >> 1; }
inline uint __uhadd(uint a, uint b) { return (uint64_t(a) + b) >> 1; }
inline uint __urhadd(uint a, uint b) { return (uint64_t(a) + b + 1) >> 1; }

// ---- Words of two or four lanes, each of type T

template <class T> int tc_lane(uint word, int lane) { return T(word >> 8 * sizeof(T) * lane); }

template <class T, class Each>
uint tc_lanewise(uint a, uint b, Each each) {
  uint word = 0;
  for (size_t lane = 0; lane < 4 / sizeof(T); ++lane) {
    word |= uint(tc::Bits<T>(each(tc_lane<T>(a, lane), tc_lane<T>(b, lane)))) << 8 * sizeof(T) * lane;
  }
  return word;
}
template <class T> int tc_saturated(int x) { return tc::cast<T>(float(x)); }

#define TC_LANES_OF(name, T, result) \
  inline uint name(uint a, uint b) { using Lane = T; return tc_lanewise<T>(a, b, [](int a, int b) { return result; }); }
#define TC_SIGNED(name, result) TC_LANES_OF(__v##name##2, int16_t, result) TC_LANES_OF(__v##name##4, int8_t, result)
#define TC_UNSIGNED(name, result) TC_LANES_OF(__v##name##2, uint16_t, result) TC_LANES_OF(__v##name##4, uint8_t, result)
#define TC_BOTH(name, result) TC_SIGNED(name##s, result) TC_UNSIGNED(name##u, result)
#define TC_ORDER(name, op) TC_BOTH(cmp##name, -(a op b)) TC_BOTH(set##name, a op b)
TC_SIGNED(add, a + b) TC_SIGNED(addss, tc_saturated<Lane>(a + b)) TC_UNSIGNED(addus, tc_saturated<Lane>(a + b))
TC_SIGNED(sub, a - b) TC_SIGNED(subss, tc_saturated<Lane>(a - b)) TC_UNSIGNED(subus, tc_saturated<Lane>(a - b))
TC_BOTH(min, min(a, b)) TC_BOTH(max, max(a, b)) TC_BOTH(absdiff, abs(a - b))
TC_UNSIGNED(avgu, (a + b + 1) >> 1) TC_UNSIGNED(haddu, (a + b) >> 1)
TC_SIGNED(cmpeq, -(a == b)) TC_SIGNED(cmpne, -(a != b)) TC_SIGNED(seteq, a == b) TC_SIGNED(setne, a != b)
TC_ORDER(lt, <) TC_ORDER(le, <=) TC_ORDER(gt, >) TC_ORDER(ge, >=)
#undef TC_ORDER
#undef TC_BOTH
#undef TC_UNSIGNED
#undef TC_SIGNED
#undef TC_LANES_OF

#define TC_OF_ONE_WORD(lanes)                                            \
  inline uint __vneg##lanes(uint a) { return __vsub##lanes(0, a); }      \
  inline uint __vnegss##lanes(uint a) { return __vsubss##lanes(0, a); }  \
  inline uint __vabs##lanes(uint a) { return __vabsdiffs##lanes(a, 0); } \
  inline uint __vabsss##lanes(uint a) { return __vmaxs##lanes(a, __vnegss##lanes(a)); }
TC_OF_ONE_WORD(2) TC_OF_ONE_WORD(4)
#undef TC_OF_ONE_WORD

#define TC_PRODUCTS(T, Half, Byte)                                                                        \
  inline T __dp4a(T a, T b, T total) {                                                                    \
    for (int lane = 0; lane < 4; ++lane) total += tc_lane<Byte>(a, lane) * tc_lane<Byte>(b, lane);        \
    return total;                                                                                         \
  }                                                                                                       \
  inline T __dp2a_lo(T a, T b, T total) {                                                                 \
    return total + tc_lane<Half>(a, 0) * tc_lane<Byte>(b, 0) + tc_lane<Half>(a, 1) * tc_lane<Byte>(b, 1); \
  }                                                                                                       \
  inline T __dp2a_hi(T a, T b, T total) { return __dp2a_lo(a, b >> 16, total); }
TC_PRODUCTS(int, int16_t, int8_t) TC_PRODUCTS(uint, uint16_t, uint8_t)
#undef TC_PRODUCTS
