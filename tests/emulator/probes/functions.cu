// The functions that the GPU and the host each approximate in their own way, on numbers between 0 and 1.
#include "tilec.cuh"

template <class T>
TC_DEVICE void all(T x, T y, double*& out) {
  namespace fast = tc::fast;
  const T results[] = {
      tc::exp(x), tc::exp2(x), tc::exp10(x), tc::expm1(x), tc::log(x), tc::log2(x), tc::log10(x), tc::log1p(x),
      tc::rsqrt(x), tc::cbrt(x), tc::sin(x), tc::cos(x), tc::tan(x), tc::asin(x), tc::acos(x), tc::atan(x),
      tc::sinh(x), tc::cosh(x), tc::tanh(x), tc::erf(x), tc::pow(x, y), tc::atan2(x, y),
      fast::exp(x), fast::exp2(x), fast::exp10(x), fast::log(x), fast::log2(x), fast::log10(x), fast::sin(x),
      fast::cos(x), fast::tan(x), fast::tanh(x), fast::div(x, y)};
  for (T result : results) *out = tc::cast<double>(result), out += 2;
}

extern "C" __global__ void functions(const double* in, double* out) {
  const int t = threadIdx.x;
  out += t;
  all(tc::cast<float>(in[t]), tc::cast<float>(in[1 - t]), out);
  all(in[t], in[1 - t], out);
}
