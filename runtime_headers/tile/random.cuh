// Three generators of random words, which give the same streams as cuRAND's for a seed, a sequence and an offset.
// A state is a local array. Each thread calls for itself.
#pragma once

namespace tc {

// ---- Philox4x32-10 (Salmon and others, 2011): word n of a sequence is part of a hash of n / 4.
// The state is the counter (4 words), the key (2), the hash's unused words (4), and their number.

TC_DEVICE u32 philox_next(u32* state) {
  u32* const words = state + 6;
  if (!state[10]) {
    u32 a = state[0], b = state[1], c = state[2], d = state[3];
#pragma unroll
    for (u32 round = 0; round < 10; ++round) {
      const u64 first = u64(a) * 0xD2511F53u, second = u64(c) * 0xCD9E8D57u;
      a = u32(second >> 32) ^ b ^ (state[4] + round * 0x9E3779B9u), b = u32(second);
      c = u32(first >> 32) ^ d ^ (state[5] + round * 0xBB67AE85u), d = u32(first);
    }
    words[0] = a, words[1] = b, words[2] = c, words[3] = d, state[10] = 4;
    state[1] += !++state[0];
  }
  const u32 word = words[0];
  words[0] = words[1], words[1] = words[2], words[2] = words[3], --state[10];
  return word;
}

TC_DEVICE void philox_start(u32* state, u64 seed, u64 sequence, u64 offset) {
  state[0] = u32(offset >> 2), state[1] = u32(offset >> 34), state[2] = u32(sequence), state[3] = u32(sequence >> 32);
  state[4] = u32(seed), state[5] = u32(seed >> 32), state[10] = 0;
  for (u32 skipped = 0; skipped < offset % 4; ++skipped) philox_next(state);
}

// ---- The other two are linear, so n steps are a polynomial of one step: x^n, modulo the recurrence's own polynomial.
// A `Recurrence` has N words, and says how to take a step, to multiply a polynomial by x, and to add a multiple.

template <class Recurrence, int N = Recurrence::N, class Step>
TC_DEVICE void apply_polynomial(const u32* polynomial, u32* words, Step step) {
  u32 sum[N] = {};
  for (int degree = Recurrence::DEGREE - 1; degree >= 0; --degree) {
    step(sum);
    Recurrence::add(sum, words, Recurrence::coefficient(polynomial, degree));
  }
  for (int i = 0; i < N; ++i) words[i] = sum[i];
}

// Takes (sequence << Spacing) + offset steps.
template <class Recurrence, int Spacing, int N = Recurrence::N>
TC_DEVICE void skip_ahead(u32* words, u64 sequence, u64 offset) {
  u32 power[N] = {1};
  bool has_begun = false;
  for (int bit = Spacing + 63; bit >= 0; --bit) {
    if (has_begun) apply_polynomial<Recurrence>(power, power, [](u32* sum) { Recurrence::times_x(sum); });
    if (!((bit >= Spacing ? sequence >> (bit - Spacing) : bit < 64 ? offset >> bit : 0) & 1)) continue;
    Recurrence::times_x(power);
    has_begun = true;
  }
  if (has_begun) apply_polynomial<Recurrence>(power, words, [](u32* sum) { Recurrence::step(sum); });
}

// ---- XORWOW (Marsaglia, 2003): five words of xorshift, and a counter that is added to the newest.

struct Xorshift {
  static constexpr int N = 5, DEGREE = 160;

  static TC_DEVICE void step(u32* v) {
    const u32 oldest = v[0] ^ v[0] >> 2, newest = v[4];
    for (int i = 0; i < 4; ++i) v[i] = v[i + 1];
    v[4] = newest ^ newest << 4 ^ oldest ^ oldest << 1;
  }
  static TC_DEVICE void times_x(u32* p) {
    const u32 remainder[N] = {0x00060001, 0x08610030, 0x00062121, 0x0F3C0035, 0x00000F0E}, overflow = p[4] >> 31;  // of x^160
    for (int i = 4; i >= 0; --i) p[i] = p[i] << 1 | (i ? p[i - 1] >> 31 : 0);
    add(p, remainder, overflow);
  }
  static TC_DEVICE void add(u32* sum, const u32* v, u32 times) {
    for (int i = 0; i < N; ++i) sum[i] ^= v[i] * times;
  }
  static TC_DEVICE u32 coefficient(const u32* p, int degree) { return p[degree / 32] >> degree % 32 & 1; }
};

TC_DEVICE u32 xorwow_next(u32* state) {
  Xorshift::step(state);
  return state[4] + (state[5] += 362437);
}

TC_DEVICE void xorwow_start(u32* state, u64 seed, u64 sequence, u64 offset) {
  const u32 low = (u32(seed) ^ 0xAAD26B49u) * 1099087573u, high = (u32(seed >> 32) ^ 0xF7DCEFDDu) * 2591861531u;
  u32 words[] = {123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low};
  skip_ahead<Xorshift, 67>(words, sequence, offset);
  for (int i = 0; i < 5; ++i) state[i] = words[i];
  state[5] = 6615241 + low + high + 362437 * u32(offset);
}

// ---- MRG32k3a (L'Ecuyer, 1999): the difference of two recurrences of three words each.

template <u32 Modulus, u32 Oldest, u32 Middle, u32 Newest>
struct Congruence {
  static constexpr int N = 3, DEGREE = 3;

  static TC_DEVICE u32 multiply_add(u32 a, u32 b, u32 c) { return u32((u64(a) * b + c) % Modulus); }
  static TC_DEVICE void step(u32* v) {
    const u32 next = multiply_add(Oldest, v[0], multiply_add(Middle, v[1], multiply_add(Newest, v[2], 0)));
    v[0] = v[1], v[1] = v[2], v[2] = next;
  }
  static TC_DEVICE void times_x(u32* p) {
    const u32 remainder[N] = {Oldest, Middle, Newest}, overflow = p[2];  // of x^3
    p[2] = p[1], p[1] = p[0], p[0] = 0;
    add(p, remainder, overflow);
  }
  static TC_DEVICE void add(u32* sum, const u32* v, u32 times) {
    for (int i = 0; i < N; ++i) sum[i] = multiply_add(v[i], times, sum[i]);
  }
  static TC_DEVICE u32 coefficient(const u32* p, int degree) { return p[degree]; }

  static TC_DEVICE void start(u32* v, u32 outer, u32 inner, u64 sequence, u64 offset) {
    u32 words[N];
    for (int i = 0; i < N; ++i) words[i] = multiply_add(i == 1 ? inner : outer, 12345, 0);
    skip_ahead<Congruence, 76>(words, sequence, offset);
    for (int i = 0; i < N; ++i) v[i] = words[i];
  }
};

enum : u32 { MRG_FIRST = 4294967087u, MRG_SECOND = 4294944443u };
using MrgFirst = Congruence<MRG_FIRST, MRG_FIRST - 810728, 1403580, 0>;
using MrgSecond = Congruence<MRG_SECOND, MRG_SECOND - 1370589, 0, 527612>;

// From 1 to MRG_FIRST.
template <class First = MrgFirst, class Second = MrgSecond>
TC_DEVICE u32 mrg_next(u32* state) {
  First::step(state), Second::step(state + 3);
  return state[2] - state[5] + (state[2] <= state[5] ? u32(MRG_FIRST) : 0);
}

template <class First = MrgFirst, class Second = MrgSecond>
TC_DEVICE void mrg_start(u32* state, u64 seed, u64 sequence, u64 offset) {
  const u32 low = seed ? u32(seed) ^ 0x55555555u : 1, high = seed ? u32(seed >> 32) ^ 0xAAAAAAAAu : 1;
  First::start(state, low, high, sequence, offset), Second::start(state + 3, high, low, sequence, offset);
}

}  // namespace tc
