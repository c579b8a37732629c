// Arithmetic on float or double that is rounded once, and never fused with its neighbours: to the nearest (rn), toward
// zero (rz), up (ru) or down (rd).
#pragma once

namespace tc::hw {

#define TC_ROUNDED(name, of_float, of_double)                       \
  template <class T, class... Rest>                                 \
  TC_DEVICE T name(T x, Rest... rest) {                             \
    if constexpr (is_same<T, double>) return of_double(x, rest...); \
    else return of_float(x, rest...);                               \
  }
#define TC_DIRECTION(mode)                                 \
  TC_ROUNDED(add_##mode, __fadd_##mode, __dadd_##mode)     \
  TC_ROUNDED(mul_##mode, __fmul_##mode, __dmul_##mode)     \
  TC_ROUNDED(div_##mode, __fdiv_##mode, __ddiv_##mode)     \
  TC_ROUNDED(sqrt_##mode, __fsqrt_##mode, __dsqrt_##mode)  \
  TC_ROUNDED(fma_##mode, __fmaf_##mode, __fma_##mode)
TC_DIRECTION(rn) TC_DIRECTION(rz) TC_DIRECTION(ru) TC_DIRECTION(rd)
#undef TC_DIRECTION
#undef TC_ROUNDED

}  // namespace tc::hw
