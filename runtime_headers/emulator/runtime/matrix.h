// The arithmetic that mma and wgmma share. Operands are decoded to float, in which every product is exact.
// Tensor cores truncate as they add, and this rounds: sums that are not exact can differ in their last bits.
#pragma once

#include "block.h"
#include "../../narrow.cuh"

namespace tc::emulator {

constexpr int MAX_DEPTH = 32;  // every instruction takes 32 bytes along K

constexpr int element_bytes(Element element) {
  return element == Element::TF32 ? 4 : element == Element::F16 || element == Element::BF16 ? 2 : 1;
}

template <class T>
inline const std::vector<float> DECODED = [] {
  std::vector<float> values(1 << 8 * sizeof(T));
  for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = software::widen(T{Bits<T>(bits)});
  return values;
}();

// Decodes the elements in `Bytes` bytes, and puts them `stride` floats apart.
template <int Bytes>
TC_DEVICE void decode(Element element, const void* from, float* to, int stride) {
  const auto each = [=](auto word, auto value) {
    for (size_t i = 0; i < Bytes / sizeof(word); ++i)
      to[i * stride] = value(static_cast<const decltype(word)*>(from)[i]);
  };
  switch (element) {
    case Element::F16: return each(u16(), [table = DECODED<f16>.data()](u16 x) { return table[x]; });
    case Element::BF16: return each(u16(), [](u32 x) { return bit_cast<float>(x << 16); });
    case Element::TF32: return each(u32(), [](u32 x) { return bit_cast<float>(x & ~0x1FFFu); });
    case Element::E4M3: return each(u8(), [table = DECODED<e4m3>.data()](u8 x) { return table[x]; });
    case Element::E5M2: return each(u8(), [table = DECODED<e5m2>.data()](u8 x) { return table[x]; });
    case Element::I8: return each(i8(), [](i8 x) { return float(x); });
  }
}

// One warp's 16 rows of A.
struct Rows {
  float at[16][MAX_DEPTH];

  TC_DEVICE void load_fragment(Element element, u32 lane, const u32* a) {
    const int per_word = 4 / element_bytes(element);
    for (int i = 0; i < 4; ++i)
      decode<4>(element, a + i, &at[lane / 4 + i % 2 * 8][(lane % 4 + i / 2 * 4) * per_word], 1);
  }
};

// Eight columns of B.
struct Columns {
  alignas(32) float at[MAX_DEPTH][8];
};

// Adds a 16 x 8 product to four accumulators of each lane, from d[lane][first] on.
void multiply(Element element, const Rows& a, const Columns& b, void* const* d, int first, bool accumulate);

}  // namespace tc::emulator
