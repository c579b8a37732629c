// out[from][to][i] is in[from][i] cast, as bits. A last row holds checksums of many more roundings.
#include "tilec.cuh"
using namespace tc;

constexpr int COUNT = 256, TYPES = 14;

template <class T>
TC_DEVICE u64 bits_of(T x) {
  if constexpr (is_float<T>) x = tc::isnan(x) ? tc::nan<T>() : x;
  return bit_cast<Bits<T>>(x);
}

template <class... Types>
struct Table {
  template <class From>
  static TC_DEVICE void row(u64 bits, u64* out) {
    const From x = bit_cast<From>(Bits<From>(bits));
    int to = 0;
    ((out[COUNT * to++] = bits_of(cast<Types>(x))), ...);
  }
  static TC_DEVICE void fill(const u64* in, u64* out) {
    int from = 0;
    ((row<Types>(in[COUNT * from], out + COUNT * TYPES * from), ++from), ...);
  }
};

extern "C" __global__ void casts(const u64* in, u64* out) {
  const u32 t = threadIdx.x;
  Table<bool, i8, u8, i16, u16, int, u32, i64, u64, e4m3, e5m2, f16, bf16, float>::fill(in + t, out + t);
  Table<bool, i8, u8, i16, u16, int, u32, i64, u64, e4m3, e5m2, f16, bf16, float>::row<double>(
      in[COUNT * TYPES + t], out + COUNT * TYPES * TYPES + t);

  // Every sign, exponent and leading fraction, with the last 13 bits at, just below and just above a tie.
  u64 sum = 0;
  for (u32 high = t; high < 1 << 19; high += COUNT) {
    const u32 lows[] = {0, 1, 0xFFF, 0x1000, 0x1001};
    const float x = bit_cast<float>(high << 13 | lows[(high ^ high >> 8) % 5]);
    const u64 results[] = {bits_of(cast<f16>(x)),
                           bits_of(cast<bf16>(x)),
                           bits_of(cast<e4m3>(x)),
                           bits_of(cast<e5m2>(x)),
                           bits_of(cast<double>(f16{u16(high)})),
                           pack<f16>(x, -2 * x),
                           pack<bf16>(x, -2 * x),
                           x == x ? bits_of(round_tf32(x)) : 0};
    for (u64 result : results) sum = sum * 1000003 + result;
  }
  out[COUNT * TYPES * (TYPES + 1) + t] = sum;
}
