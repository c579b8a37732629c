// Integer maths, and the float functions whose results are exact.
#include "tilec.cuh"
using namespace tc;

template <class T>
TC_DEVICE void exact(T a, T b, i64*& out) {
  const auto put = [&](auto x) {
    using Result = decltype(x);
    *out = tc::isnan(x) ? -1 : i64(bit_cast<Bits<Result>>(x)), out += 64;
  };
  put(tc::min(a, b)), put(tc::max(a, b)), put(tc::abs(a)), put(tc::fma(a, b, a));
  if constexpr (is_float<T>) {
    put(a + b), put(a - b), put(a * b), put(a / b), put(-a), put(a < b), put(a == b), put(tc::sqrt(a));
    put(tc::floor(a)), put(tc::ceil(a)), put(tc::trunc(a)), put(tc::rint(a)), put(tc::round(a));
    put(tc::isinf(a)), put(tc::isfinite(a));
    if (tc::isnan(b)) b = T{};
    put(tc::copysign(a, b));
  } else {
    put(shl(a, b)), put(shr(a, b)), put(popcount(a)), put(clz(a)), put(tc::pow(a, b));
    if (b == 0) b = 3;
  }
  put(tc::div(a, b)), put(rem(a, b)), put(floordiv(a, b)), put(floormod(a, b));
}

template <class... Types, class Source>
TC_DEVICE void each(Source a, Source b, i64*& out) {
  (exact(cast<Types>(a), cast<Types>(b), out), ...);
}

extern "C" __global__ void exact_maths(const i64* whole, const double* real, i64* out) {
  const int t = threadIdx.x;
  out += t;
  each<i8, u8, i16, u16, int, u32, i64, u64>(whole[t], whole[64 + t], out);
  each<e4m3, e5m2, f16, bf16, float, double>(real[t], real[64 + t], out);
}
