// ldmatrix, stmatrix and mma.sync. hw/mma.cuh gives the layouts.
#include "../sanitizer/sanitizer.h"
#include "matrix.h"

namespace tc::emulator {

void multiply(Element element, const Rows& a, const Columns& b, void* const* d, int first, bool accumulate) {
  using Four = float __attribute__((vector_size(16)));
  using Ints = int __attribute__((vector_size(16)));
  using Words = u32 __attribute__((vector_size(16), aligned(4)));
  const int depth = MAX_DEPTH / element_bytes(element);

  for (int group = 0; group < 8; group += 2) {
    // Two groups of four lanes at a time, each with an upper and a lower row, each row in two halves.
    Four sums[2][2][2] = {};
    for (int k = 0; k < depth; ++k) {
      const Four* const halves = reinterpret_cast<const Four*>(b.at[k]);
      for (int g = 0; g < 2; ++g) {
        for (int row = 0; row < 2; ++row) {
          for (int half = 0; half < 2; ++half) sums[g][row][half] += a.at[group + g + 8 * row][k] * halves[half];
        }
      }
    }
    for (int i = 0; i < 8; ++i) {
      const Four upper = sums[i / 4][0][i / 2 % 2], lower = sums[i / 4][1][i / 2 % 2];
      const int column = i % 2 * 2;
      const Four product = {upper[column], upper[column + 1], lower[column], lower[column + 1]};
      Words* const registers = reinterpret_cast<Words*>(static_cast<u32*>(d[4 * group + i]) + first);
      const Words before = accumulate ? *registers : Words{};
      if (element == Element::I8) *registers = before + Words(__builtin_convertvector(product, Ints));
      else *registers = Words(Four(before) + product);
    }
  }
}

namespace {

struct Move {
  u32* registers;
  const void* row;
  int count;
  bool transposed;
};

template <bool Load>
void move_matrices(Warp& warp, u32 lanes) {
  const char* const name = Load ? "ldmatrix" : "stmatrix";
  require_whole_warp(lanes, name);
  const Move& form = warp.operands<Move>(0);
  for (int i = 0; i < form.count; ++i) {
    u16* rows[8];
    for (int j = 0; j < 8; ++j) {
      rows[j] = reinterpret_cast<u16*>(block->shared_at(warp.operands<Move>(8 * i + j).row, 16, 16, name));
    }
    for (int lane = 0; lane < 32; ++lane) {
      const int g = lane / 4, q = lane % 4;
      u16& low = form.transposed ? rows[2 * q][g] : rows[g][2 * q];
      u16& high = form.transposed ? rows[2 * q + 1][g] : rows[g][2 * q + 1];
      u32& pair = warp.operands<Move>(lane).registers[i];
      if (Load) pair = low | u32(high) << 16;
      else low = pair, high = pair >> 16;
    }
  }
  block->wake(warp, lanes);
}

struct Fragments {
  void* d;
  const u32 *a, *b;
};

template <Element element>
void multiply_fragments(Warp& warp, u32 lanes) {
  require_whole_warp(lanes, "mma");
  Rows a;
  Columns b;
  void* d[32];
  for (int lane = 0; lane < 32; ++lane) {
    const Fragments& mine = warp.operands<Fragments>(lane);
    a.load_fragment(element, lane, mine.a);
    for (int i = 0; i < 2; ++i) {
      decode<4>(element, mine.b + i, &b.at[(lane % 4 + 4 * i) * 4 / element_bytes(element)][lane / 4], 8);
    }
    d[lane] = mine.d;
  }
  multiply(element, a, b, d, 0, true);
  block->wake(warp, lanes);
}

constexpr Collective LDMATRIX = {"ldmatrix", move_matrices<true>};
constexpr Collective STMATRIX = {"stmatrix", move_matrices<false>};
template <Element element> constexpr Collective MMA = {"mma", multiply_fragments<element>};

}  // namespace

void ldmatrix(u32* r, const void* shared, int count, bool transposed) {
  Thread& thread = TC_ENTER();
  Move move = {r, shared, count, transposed};
  meet(thread, ~0u, LDMATRIX, &move);
  if (thread.lane() < 8u * count) TC_OBSERVE(access(shared, 16, Kind::READ));
  TC_OBSERVE(access(r, 4 * count, Kind::WRITE));
}

void stmatrix(void* shared, const u32* r, int count, bool transposed) {
  Thread& thread = TC_ENTER();
  Move move = {const_cast<u32*>(r), shared, count, transposed};
  meet(thread, ~0u, STMATRIX, &move);
  TC_OBSERVE(access(r, 4 * count, Kind::READ));
  if (thread.lane() < 8u * count) TC_OBSERVE(access(shared, 16, Kind::WRITE, shared));
}

void mma(Element element, void* d, const u32* a, const u32* b) {
  const Collective& collective = element == Element::F16    ? MMA<Element::F16>
                                 : element == Element::BF16 ? MMA<Element::BF16>
                                 : element == Element::TF32 ? MMA<Element::TF32>
                                                            : MMA<Element::I8>;
  Fragments fragments = {d, a, b};
  meet(TC_ENTER(), ~0u, collective, &fragments);
  TC_OBSERVE(access(a, 16, Kind::READ));
  TC_OBSERVE(access(b, 8, Kind::READ));
  TC_OBSERVE(access(d, 16, Kind::READ));
}

}  // namespace tc::emulator
