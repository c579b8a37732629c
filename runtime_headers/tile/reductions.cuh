// Reductions and scans across the lanes of a warp. All 32 lanes call, and each gets its own group's result.
//
// A group is Width lanes, Stride apart. They meet in a butterfly, nearest first, which fixes how floats round.
//
//   lane                     0 1 2 3 4 5 6 7
//   Width 4, Stride 1        a a a a b b b b
//   Width 4, Stride 2        a b a b a b a b
#pragma once

namespace tc {

// Combiners, for floats, bools, and integers of 32 bits or more, which wrap.
template <class T> using Wrapping = Choose<is_float<T>, T, Bits<T>>;
#define TC_COMBINER(Name, result) \
  struct Name { template <class T> TC_DEVICE T operator()(T a, T b) const { return T(result); } };
TC_COMBINER(Add, Wrapping<T>(a) + Wrapping<T>(b))
TC_COMBINER(Mul, Wrapping<T>(a) * Wrapping<T>(b))
TC_COMBINER(Min, tc::min(a, b))
TC_COMBINER(Max, tc::max(a, b))
TC_COMBINER(And, a & b)
TC_COMBINER(Or, a | b)
TC_COMBINER(Xor, a ^ b)
#undef TC_COMBINER

// Combines each of the values across the group, in place. Their shuffles alternate, to hide each other's latency.
template <int Width, int Stride = 1, class T, int N, class Combine>
TC_DEVICE void lane_reduce(T (&values)[N], Combine combine) {
  static_assert(32 % (Width * Stride) == 0, "the groups must divide the warp");
#pragma unroll
  for (int distance = Stride; distance < Width * Stride; distance *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = combine(values[i], hw::shuffle_xor(values[i], distance));
  }
}

// The same for one value. The reference keeps an array from decaying into this.
template <int Width, int Stride = 1, class T, class Combine>
TC_DEVICE void lane_reduce(T* const& value, Combine combine) {
  T values[] = {*value};
  lane_reduce<Width, Stride>(values, combine);
  *value = values[0];
}

// Puts the totals of the group's earlier lanes in front of `before`, and then makes `total` that of the whole group.
// With Reverse, the higher lanes are the earlier ones.
//
//   total    1 2 3 4    =>    10 10 10 10
//   before   0 0 0 0    =>     0  1  3  6
template <int Width, int Stride = 1, bool Reverse = false, class T, class Combine>
TC_DEVICE void lane_scan(T* total, T* before, Combine combine) {
  static_assert(32 % (Width * Stride) == 0, "the groups must divide the warp");
#pragma unroll
  for (int distance = Stride; distance < Width * Stride; distance *= 2) {
    const T own = *total, other = hw::shuffle_xor(own, distance);
    const bool is_upper = threadIdx.x & distance;
    const T joined = Reverse ? combine(*before, other) : combine(other, *before);
    *before = is_upper != Reverse ? joined : *before;
    *total = combine(is_upper ? other : own, is_upper ? own : other);
  }
}

}  // namespace tc
