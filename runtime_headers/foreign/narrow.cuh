// The names of <cuda_fp16.h>, <cuda_bf16.h> and <cuda_fp8.h>, over tilec's own narrow floats.
#pragma once

namespace tc::foreign {

template <class F> struct Raw { Bits<F> x; };
template <class F> struct alignas(4) RawPair { u16 x, y; };

// Two of a kind give their own type. With any other number, one takes part as a float.
template <class F>
struct Narrow {
  Bits<F> __x;

  Narrow() = default;
  TC_DEVICE Narrow(F value) : __x(value.bits) {}
  TC_DEVICE Narrow(Raw<F> raw) : __x(raw.x) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T> || std::is_floating_point_v<T>>>
  TC_DEVICE Narrow(T value) : __x(cast<F>(value).bits) {
    if constexpr (is_same<F, e5m2>) __x -= (__x & 0x7F) == 0x7C;  // CUDA's 8-bit floats saturate
  }
  template <class Other>
  explicit TC_DEVICE Narrow(Narrow<Other> other) : Narrow(float(other)) {}

  TC_DEVICE F plain() const { return F{__x}; }
  TC_DEVICE operator float() const { return cast<float>(plain()); }
  TC_DEVICE operator Raw<F>() const { return {__x}; }

  // As CUTLASS's types have.
  TC_DEVICE Bits<F> raw() const { return __x; }
  TC_DEVICE Narrow to_half() const { return *this; }
  TC_DEVICE Narrow to_nv_bfloat16() const { return *this; }
  static TC_DEVICE Narrow bitcast(Bits<F> bits) { return F{bits}; }
};

template <class F>
struct alignas(4) Pair {
  Narrow<F> x, y;

  Pair() = default;
  TC_DEVICE Pair(Narrow<F> low, Narrow<F> high) : x(low), y(high) {}
  TC_DEVICE Pair(RawPair<F> raw) : x(F{raw.x}), y(F{raw.y}) {}
  TC_DEVICE operator RawPair<F>() const { return {x.__x, y.__x}; }

  TC_DEVICE u32 bits() const { return bit_cast<u32>(*this); }
  static TC_DEVICE Pair of_bits(u32 bits) { return bit_cast<Pair>(bits); }
};

template <class F>
TC_DEVICE Narrow<F> fused(Narrow<F> a, Narrow<F> b, Narrow<F> c) {
#ifdef __CUDACC__
  return hw::fma_half(a.plain(), b.plain(), c.plain());
#else
  return hw::narrow<F>(detail::round_to_odd(emulator::sum_to_odd(double(float(a)) * float(b), float(c))));
#endif
}
template <class F>
TC_DEVICE Pair<F> fused(Pair<F> a, Pair<F> b, Pair<F> c) {
#ifdef __CUDACC__
  return Pair<F>::of_bits(hw::fma_pair<F>(a.bits(), b.bits(), c.bits()));
#else
  return {fused(a.x, b.x, c.x), fused(a.y, b.y, c.y)};
#endif
}

template <class F> TC_DEVICE Narrow<F> operator-(Narrow<F> a) { return -a.plain(); }
template <class F> TC_DEVICE Pair<F> operator-(Pair<F> a) { return Pair<F>::of_bits(a.bits() ^ 0x80008000); }

#define TC_OPERATOR(op, of_pairs)                                                                                      \
  template <class F> TC_DEVICE Narrow<F> operator op(Narrow<F> a, Narrow<F> b) { return a.plain() op b.plain(); }      \
  template <class F> TC_DEVICE Pair<F> operator op(Pair<F> a, Pair<F> b) { return of_pairs; }                          \
  template <class F, class T> TC_DEVICE Narrow<F>& operator op##=(Narrow<F>& a, T b) { return a = a op Narrow<F>(b); } \
  template <class F> TC_DEVICE Pair<F>& operator op##=(Pair<F>& a, Pair<F> b) { return a = a op b; }
TC_OPERATOR(+, fused(a, Pair<F>(1, 1), b))
TC_OPERATOR(-, fused(b, Pair<F>(-1, -1), a))
TC_OPERATOR(*, fused(a, b, Pair<F>::of_bits(0x80008000)))
TC_OPERATOR(/, Pair<F>(a.x / b.x, a.y / b.y))
#undef TC_OPERATOR

}  // namespace tc::foreign

// Each is `name(a, ...)`, and `name2` does the same to both halves of pairs.
#define TC_OF_ONE(One, Two, name, name2, result) \
  TC_DEVICE One name(One a) { return result; }   \
  TC_DEVICE Two name2(Two a) { return {name(a.x), name(a.y)}; }
#define TC_OF_TWO(One, Two, name, name2, result)      \
  TC_DEVICE One name(One a, One b) { return result; } \
  TC_DEVICE Two name2(Two a, Two b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define TC_ARITHMETIC(One, Two, name, op)                  \
  TC_DEVICE One name(One a, One b) { return a op b; }      \
  TC_DEVICE One name##_rn(One a, One b) { return a op b; } \
  TC_DEVICE Two name##2(Two a, Two b) { return a op b; }   \
  TC_DEVICE Two name##2_rn(Two a, Two b) { return a op b; }
#define TC_COMPARISON(One, Two, name, op)                                                         \
  TC_DEVICE bool __h##name(One a, One b) { return op; }                                           \
  TC_DEVICE Two __h##name##2(Two a, Two b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
  TC_DEVICE bool __hb##name##2(Two a, Two b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }
#define TC_MATHS(One, Two, name, result) TC_OF_ONE(One, Two, h##name, h2##name, result)
#define TC_SHUFFLE(T, Lane, name, function)                             \
  TC_DEVICE T name(unsigned mask, T value, Lane lane, int width = 32) { \
    return tc::hw::function(value, lane, width, mask);                  \
  }
#define TC_MOVES(T)                                                                         \
  TC_SHUFFLE(T, int, __shfl_sync, shuffle) TC_SHUFFLE(T, int, __shfl_xor_sync, shuffle_xor) \
  TC_SHUFFLE(T, unsigned, __shfl_up_sync, shuffle_up)                                       \
  TC_SHUFFLE(T, unsigned, __shfl_down_sync, shuffle_down)                                   \
  TC_DEVICE T __ldg(const T* p) { return tc::bit_cast<T>(__ldg(reinterpret_cast<const tc::Bits<T>*>(p))); }

#define TC_SIXTEEN_BITS(F, One, Two, half)                                                                       \
  using One = tc::foreign::Narrow<F>;                                                                            \
  using Two = tc::foreign::Pair<F>;                                                                              \
  using One##_raw = tc::foreign::Raw<F>;                                                                         \
  using Two##_raw = tc::foreign::RawPair<F>;                                                                     \
  TC_DEVICE One __float2##half(float x) { return x; }                                                            \
  TC_DEVICE One __float2##half##_rn(float x) { return x; }                                                       \
  TC_DEVICE One __double2##half(double x) { return x; }                                                          \
  TC_DEVICE One __int2##half##_rn(int x) { return x; }                                                           \
  TC_DEVICE One __uint2##half##_rn(unsigned x) { return x; }                                                     \
  TC_DEVICE One __short2##half##_rn(short x) { return x; }                                                       \
  TC_DEVICE One __ushort2##half##_rn(unsigned short x) { return x; }                                             \
  TC_DEVICE float __##half##2float(One x) { return x; }                                                          \
  TC_DEVICE int __##half##2int_rn(One x) { return __float2int_rn(x); }                                           \
  TC_DEVICE int __##half##2int_rz(One x) { return __float2int_rz(x); }                                           \
  TC_DEVICE int __##half##2int_ru(One x) { return __float2int_ru(x); }                                           \
  TC_DEVICE int __##half##2int_rd(One x) { return __float2int_rd(x); }                                           \
  TC_DEVICE short __##half##_as_short(One x) { return x.raw(); }                                                 \
  TC_DEVICE unsigned short __##half##_as_ushort(One x) { return x.raw(); }                                       \
  TC_DEVICE One __short_as_##half(short x) { return One::bitcast(x); }                                           \
  TC_DEVICE One __ushort_as_##half(unsigned short x) { return One::bitcast(x); }                                 \
  TC_DEVICE Two __floats2##half##2_rn(float x, float y) { return Two::of_bits(tc::pack<F>(x, y)); }              \
  TC_DEVICE Two __float2##half##2_rn(float x) { return __floats2##half##2_rn(x, x); }                            \
  TC_DEVICE Two __float22##half##2_rn(float2 a) { return __floats2##half##2_rn(a.x, a.y); }                      \
  TC_DEVICE float2 __##half##22float2(Two a) { return {a.x, a.y}; }                                              \
  TC_DEVICE Two __halves2##half##2(One x, One y) { return {x, y}; }                                              \
  TC_DEVICE Two make_##half##2(One x, One y) { return {x, y}; }                                                  \
  TC_DEVICE Two __##half##2##half##2(One x) { return {x, x}; }                                                   \
  TC_DEVICE One __low2##half(Two a) { return a.x; }                                                              \
  TC_DEVICE One __high2##half(Two a) { return a.y; }                                                             \
  TC_DEVICE float __low2float(Two a) { return a.x; }                                                             \
  TC_DEVICE float __high2float(Two a) { return a.y; }                                                            \
  TC_DEVICE Two __low2##half##2(Two a) { return {a.x, a.x}; }                                                    \
  TC_DEVICE Two __high2##half##2(Two a) { return {a.y, a.y}; }                                                   \
  TC_DEVICE Two __lows2##half##2(Two a, Two b) { return {a.x, b.x}; }                                            \
  TC_DEVICE Two __highs2##half##2(Two a, Two b) { return {a.y, b.y}; }                                           \
  TC_DEVICE Two __lowhigh2highlow(Two a) { return {a.y, a.x}; }                                                  \
  TC_ARITHMETIC(One, Two, __hadd, +) TC_ARITHMETIC(One, Two, __hsub, -) TC_ARITHMETIC(One, Two, __hmul, *)       \
  TC_OF_TWO(One, Two, __hdiv, __h2div, a / b)                                                                    \
  TC_DEVICE One __hfma(One a, One b, One c) { return fused(a, b, c); }                                           \
  TC_DEVICE Two __hfma2(Two a, Two b, Two c) { return fused(a, b, c); }                                          \
  TC_OF_ONE(One, Two, __hneg, __hneg2, -a) TC_OF_ONE(One, Two, __habs, __habs2, tc::abs(a.plain()))              \
  TC_DEVICE bool __hisnan(One a) { return tc::isnan(a.plain()); }                                                \
  TC_DEVICE int __hisinf(One a) { return !tc::isinf(a.plain()) ? 0 : a.raw() >> 15 ? -1 : 1; }                   \
  TC_OF_TWO(One, Two, __hmax, __hmax2, tc::max(a.plain(), b.plain()))                                            \
  TC_OF_TWO(One, Two, __hmin, __hmin2, tc::min(a.plain(), b.plain()))                                            \
  TC_OF_TWO(One, Two, __hmax_nan, __hmax2_nan, __hisnan(a) || __hisnan(b) ? One::bitcast(0x7FFF) : __hmax(a, b)) \
  TC_OF_TWO(One, Two, __hmin_nan, __hmin2_nan, __hisnan(a) || __hisnan(b) ? One::bitcast(0x7FFF) : __hmin(a, b)) \
  TC_COMPARISON(One, Two, eq, a == b) TC_COMPARISON(One, Two, ne, a < b || a > b)                                \
  TC_COMPARISON(One, Two, lt, a < b) TC_COMPARISON(One, Two, le, a <= b)                                         \
  TC_COMPARISON(One, Two, gt, a > b) TC_COMPARISON(One, Two, ge, a >= b)                                         \
  TC_MATHS(One, Two, exp, tc::exp(a.plain())) TC_MATHS(One, Two, exp2, tc::exp2(a.plain()))                      \
  TC_MATHS(One, Two, log, tc::log(a.plain())) TC_MATHS(One, Two, log2, tc::log2(a.plain()))                      \
  TC_MATHS(One, Two, sin, tc::sin(a.plain())) TC_MATHS(One, Two, cos, tc::cos(a.plain()))                        \
  TC_MATHS(One, Two, sqrt, tc::sqrt(a.plain())) TC_MATHS(One, Two, rsqrt, tc::rsqrt(a.plain()))                  \
  TC_MATHS(One, Two, floor, tc::floor(a.plain())) TC_MATHS(One, Two, ceil, tc::ceil(a.plain()))                  \
  TC_MATHS(One, Two, trunc, tc::trunc(a.plain())) TC_MATHS(One, Two, rint, tc::rint(a.plain()))                  \
  TC_MATHS(One, Two, tanh, tc::tanh(a.plain())) TC_MATHS(One, Two, rcp, 1.0f / float(a))                         \
  TC_MOVES(One) TC_MOVES(Two)                                                                                    \
  TC_DEVICE One atomicAdd(One* p, One v) { return tc::atomic_add(reinterpret_cast<F*>(p), v.plain()); }          \
  TC_DEVICE Two atomicAdd(Two* p, Two v) { return {atomicAdd(&p->x, v.x), atomicAdd(&p->y, v.y)}; }

TC_SIXTEEN_BITS(tc::f16, __half, __half2, half)
TC_SIXTEEN_BITS(tc::bf16, __nv_bfloat16, __nv_bfloat162, bfloat16)
#undef TC_OF_ONE
#undef TC_OF_TWO
#undef TC_ARITHMETIC
#undef TC_COMPARISON
#undef TC_MATHS
#undef TC_SHUFFLE
#undef TC_MOVES
#undef TC_SIXTEEN_BITS

using half = __half;
using half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

using __nv_fp8_e4m3 = tc::foreign::Narrow<tc::e4m3>;
using __nv_fp8_e5m2 = tc::foreign::Narrow<tc::e5m2>;
using __nv_fp8_storage_t = unsigned char;
using __nv_fp8x2_storage_t = unsigned short;
using __nv_fp8x4_storage_t = unsigned int;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

// Without saturation, too large a number becomes NaN in e4m3, and infinity in e5m2.
TC_DEVICE __nv_fp8_storage_t __nv_cvt_float_to_fp8(float x, __nv_saturation_t ends, __nv_fp8_interpretation_t format) {
  if (format == __NV_E5M2) return ends == __NV_SATFINITE ? __nv_fp8_e5m2(x).raw() : tc::cast<tc::e5m2>(x).bits;
  return __nv_fp8_e4m3(x).raw() | (ends == __NV_NOSAT && tc::abs(x) > 464.0f ? 0x7F : 0);
}
TC_DEVICE __nv_fp8x2_storage_t __nv_cvt_float2_to_fp8x2(float2 a, __nv_saturation_t ends,
                                                        __nv_fp8_interpretation_t format) {
  if (format == __NV_E4M3 && ends == __NV_SATFINITE) return tc::hw::pack_bytes<tc::e4m3>(a.x, a.y);
  return __nv_cvt_float_to_fp8(a.x, ends, format) | __nv_cvt_float_to_fp8(a.y, ends, format) << 8;
}
TC_DEVICE __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format) {
  return {format == __NV_E5M2 ? tc::u16(x << 8) : __half(__nv_fp8_e4m3::bitcast(x)).raw()};
}
TC_DEVICE __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t a, __nv_fp8_interpretation_t format) {
  return {__nv_cvt_fp8_to_halfraw(tc::u8(a), format).x, __nv_cvt_fp8_to_halfraw(a >> 8, format).x};
}
