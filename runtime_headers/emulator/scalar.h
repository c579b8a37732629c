// The twin of hw/scalar.cuh. The host traps, or leaves the result open, in many cases that PTX defines.
#pragma once

#define TC_LIBM(name) __builtin_##name

namespace tc::hw {

// These two stay calls: inlined at every use, they would take most of a kernel's compile time.
template <class T>
__attribute__((noinline, const)) T narrow(float x) {
  return software::narrow<T>(x);
}
template <class T>
__attribute__((noinline, const)) float widen(T x) {
  return software::widen(x);
}

template <class T>
TC_DEVICE u32 pack(float low, float high) {
  static_assert(is_one_of<T, f16, bf16>, "pack makes pairs of f16 or bf16");
  return narrow<T>(low).bits | u32(narrow<T>(high).bits) << 16;
}

TC_DEVICE float round_tf32(float x) {
  const u32 bits = bit_cast<u32>(x);
  return bit_cast<float>((x != x ? bits : bits + 0x1000) & ~0x1FFFu);
}

template <class To, class From>
TC_DEVICE To truncate(From x) {
  constexpr To LOWEST = is_signed_integer<To> ? SIGN_BIT<To> : 0, HIGHEST = ~LOWEST;
  return x != x ? 0 : x <= From(LOWEST) ? LOWEST : x >= From(HIGHEST) ? HIGHEST : To(x);
}

template <class T> TC_DEVICE Bits<T> bits_of(T x) { return bit_cast<Bits<T>>(x); }

// The compiler's own popcount would need its support library.
template <class Word>
TC_DEVICE int popcount(Word x) {
  int count = 0;
  for (; x; x >>= 1) count += x & 1;
  return count;
}
template <class Word>
TC_DEVICE int clz(Word x) {
  return x ? __builtin_clzll(x) - (64 - 8 * sizeof(Word)) : 8 * sizeof(Word);
}

// -0 counts as less than +0.
template <class T>
TC_DEVICE T min(T a, T b) {
  return a != a || b < a || (a == b && __builtin_signbit(b)) ? b : a;
}
template <class T>
TC_DEVICE T max(T a, T b) {
  return a != a || b > a || (a == b && __builtin_signbit(a)) ? b : a;
}

template <class T> TC_DEVICE T exp10(T x) { return T(__builtin_pow(10, x)); }
template <class T> TC_DEVICE T rsqrt(T x) { return T(1 / __builtin_sqrt(x)); }
TC_DEVICE float moderate_reciprocal(float x) { return 1.0f / x; }

// The r >= 0 whose erf and erfc are these, which libm lacks. Newton's method uses the smaller, which has more digits.
// Both erf and log(erfc) are concave, so the steps close in from one side.
TC_DEVICE double invert_erf(double body, double tail) {
  if (!(tail > 0)) return tail == 0 ? __builtin_inf() : __builtin_nan("");
  long double root = body < tail ? 0 : __builtin_sqrt(-__builtin_log(tail));
  for (int step = 0; step < 8; ++step) {
    const long double slope = 1.12837916709551257390L * __builtin_expl(-root * root), rest = __builtin_erfcl(root);
    root += (body < tail ? body - __builtin_erfl(root) : __builtin_logl(rest / tail) * rest) / slope;
  }
  return root;
}
template <class T>
TC_DEVICE T erfinv(T x) {
  return T(__builtin_copysign(invert_erf(__builtin_fabs(x), 1 - __builtin_fabs(x)), x));
}
template <class T>
TC_DEVICE T erfcinv(T x) {
  return T(x > 1 ? -invert_erf(x - 1.0, 2.0 - x) : invert_erf(1.0 - x, x));
}

// The twins of hw/rounding.cuh.
#define TC_ROUNDED(name, kind, direction)                                                              \
  template <class... T>                                                                                \
  TC_DEVICE auto name(T... operands) {                                                                 \
    return emulator::rounded(emulator::Arithmetic::kind, emulator::Rounding::direction, operands...);  \
  }
#define TC_DIRECTION(mode, direction)                                                                  \
  TC_ROUNDED(add_##mode, ADD, direction) TC_ROUNDED(mul_##mode, MUL, direction)                        \
  TC_ROUNDED(div_##mode, DIV, direction) TC_ROUNDED(sqrt_##mode, SQRT, direction)                      \
  TC_ROUNDED(fma_##mode, FMA, direction)
TC_DIRECTION(rn, NEAREST) TC_DIRECTION(rz, ZERO) TC_DIRECTION(ru, UP) TC_DIRECTION(rd, DOWN)
#undef TC_DIRECTION
#undef TC_ROUNDED

// The GPU's own errors are not imitated; its treatment of subnormals is.
namespace approximate {

template <class T> TC_DEVICE T flush(T x) { return __builtin_fabsf(x) < 0x1p-126f ? 0 * x : x; }

TC_DEVICE float exp2(float x) { return flush(__builtin_exp2f(x)); }
TC_DEVICE float exp(float x) { return flush(__builtin_expf(x)); }
TC_DEVICE float exp10(float x) { return flush(hw::exp10(x)); }
TC_DEVICE float log2(float x) { return __builtin_log2f(flush(x)); }
TC_DEVICE float log(float x) { return __builtin_logf(flush(x)); }
TC_DEVICE float log10(float x) { return __builtin_log10f(flush(x)); }
TC_DEVICE float sin(float x) { return __builtin_sinf(x); }
TC_DEVICE float cos(float x) { return __builtin_cosf(x); }
TC_DEVICE float tan(float x) { return __builtin_tanf(x); }
TC_DEVICE float tanh(float x) { return __builtin_tanhf(x); }
TC_DEVICE float div(float a, float b) { return a / b; }

}  // namespace approximate
}  // namespace tc::hw
