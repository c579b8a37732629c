// Conversions and arithmetic on one value. cast.cuh and math.cuh build the full sets from these.
#pragma once

#define TC_LIBM(name) ::name

namespace tc::hw {

template <class T>
TC_DEVICE T narrow(float x) {
  u16 bits;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  } else if constexpr (is_same<T, bf16>) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#if __CUDA_ARCH__ >= 890
  } else if constexpr (is_same<T, e4m3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(x));
  } else if constexpr (is_same<T, e5m2>) {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(x));
    bits += fabsf(x) >= 61440.0f;  // from the largest number on to infinity
#endif
  } else {
    bits = software::narrow<T>(x).bits;
  }
  return T{Bits<T>(bits)};
}

template <class T>
TC_DEVICE float widen(T x) {
  if constexpr (is_same<T, f16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else if constexpr (is_same<T, e5m2>) {
    return widen(f16{u16(x.bits << 8)});
#if __CUDA_ARCH__ >= 890
  } else if constexpr (is_same<T, e4m3>) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x.bits)));
    return widen(f16{u16(pair)});
#endif
  } else {
    return software::widen(x);
  }
}

template <class T>
TC_DEVICE u32 pack(float low, float high) {
  static_assert(is_one_of<T, f16, bf16>, "pack makes pairs of f16 or bf16");
  u32 pair;
  if constexpr (is_same<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

TC_DEVICE float round_tf32(float x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bit_cast<float>(bits);
}

// To an integer of 32 or 64 bits, saturating.
template <class To>
TC_DEVICE To truncate(float x) {
  if constexpr (sizeof(To) == 4) return is_signed_integer<To> ? To(__float2int_rz(x)) : To(__float2uint_rz(x));
  else return is_signed_integer<To> ? To(__float2ll_rz(x)) : To(__float2ull_rz(x));
}
template <class To>
TC_DEVICE To truncate(double x) {
  if constexpr (sizeof(To) == 4) return is_signed_integer<To> ? To(__double2int_rz(x)) : To(__double2uint_rz(x));
  else return is_signed_integer<To> ? To(__double2ll_rz(x)) : To(__double2ull_rz(x));
}

// Opaque to the compiler, which would turn a change of the sign bit back into float arithmetic.
template <class T>
TC_DEVICE Bits<T> bits_of(T x) {
  Bits<T> bits = bit_cast<Bits<T>>(x);
  if constexpr (is_same<T, float>) asm("mov.b32 %0, %1;" : "=r"(bits) : "f"(x));
  if constexpr (is_same<T, double>) asm("mov.b64 %0, %1;" : "=l"(bits) : "d"(x));
  return bits;
}

TC_DEVICE int popcount(u32 x) { return __popc(x); }
TC_DEVICE int popcount(u64 x) { return __popcll(x); }
TC_DEVICE int clz(u32 x) { return __clz(x); }
TC_DEVICE int clz(u64 x) { return __clzll(x); }

TC_DEVICE float min(float a, float b) { return ::fminf(a, b); }
TC_DEVICE float max(float a, float b) { return ::fmaxf(a, b); }
TC_DEVICE float exp10(float x) { return ::exp10f(x); }
TC_DEVICE float rsqrt(float x) { return ::rsqrtf(x); }
TC_DEVICE float erfinv(float x) { return ::erfinvf(x); }
TC_DEVICE float erfcinv(float x) { return ::erfcinvf(x); }
TC_DEVICE double min(double a, double b) { return ::fmin(a, b); }
TC_DEVICE double max(double a, double b) { return ::fmax(a, b); }
TC_DEVICE double exp10(double x) { return ::exp10(x); }
TC_DEVICE double rsqrt(double x) { return ::rsqrt(x); }
TC_DEVICE double erfinv(double x) { return ::erfinv(x); }
TC_DEVICE double erfcinv(double x) { return ::erfcinv(x); }

// Rounded to the nearest, for magnitudes from 2^-120 to 2^120: the steps that ptxas makes of `1.0f / x` in that range.
TC_DEVICE float moderate_reciprocal(float x) {
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
  return __fmaf_rn(estimate, __fmaf_rn(-x, estimate, 1.0f), estimate);
}

// Subnormal results of exp2, and subnormal arguments of log2, count as zero.
namespace approximate {

#define TC_APPROXIMATE(name, instruction)                   \
  TC_DEVICE float name(float x) {                           \
    asm(instruction ".f32 %0, %1;" : "=f"(x) : "f"(x));     \
    return x;                                               \
  }
TC_APPROXIMATE(exp2, "ex2.approx.ftz")
TC_APPROXIMATE(log2, "lg2.approx.ftz")
TC_APPROXIMATE(sin, "sin.approx.ftz")
TC_APPROXIMATE(cos, "cos.approx.ftz")
TC_APPROXIMATE(tanh, "tanh.approx")
#undef TC_APPROXIMATE

TC_DEVICE float div(float a, float b) { return __fdividef(a, b); }
TC_DEVICE float exp(float x) { return exp2(x * 1.44269504f); }
TC_DEVICE float exp10(float x) { return exp2(x * 3.32192809f); }
TC_DEVICE float log(float x) { return log2(x) * 0.693147181f; }
TC_DEVICE float log10(float x) { return log2(x) * 0.301029996f; }
TC_DEVICE float tan(float x) { return div(sin(x), cos(x)); }

}  // namespace approximate
}  // namespace tc::hw
