// Stores accumulators through shared memory, an epilogue subtile at a time. Each warp has its own buffers for them, so
// no barrier of the block is needed.
#pragma once

namespace tc {

// sm_90. Stores 16 rows by TMA. The whole warp calls, with its 16x8 pieces side by side in `values`.
// It cycles through `Buffers` buffers. With `Adds`, the values are added to the array's, atomically.
template <int Buffers, bool Adds = false, class T, int Span, int Columns, class... Coordinates>
TC_DEVICE void store_subtile(const TensorMap& map, const SwizzledTile<T, Span, 16, Columns>& buffer, const T* values,
                             Coordinates... corner) {
  const int lane = threadIdx.x % 32;
  if (hw::elect_one()) hw::tma_store_wait<Buffers - 1>();
  hw::sync_warp();
  if constexpr (sizeof(T) == 2) {
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs[i] = hw::pair_at(values + column / 2 + 2 * i);
      hw::stmatrix<4, false>(&buffer(lane % 16, column + lane / 16 * 8), pairs);
    }
  } else {
#pragma unroll
    for (int i = 0; i < Columns / 2; i += 2) {
      store<2>(&buffer(lane / 4 + i % 4 * 4, i / 4 * 8 + lane % 4 * 2), values + i);
    }
  }
  hw::fence_async_proxy();
  hw::sync_warp();
  if (hw::elect_one()) {
    hw::tma_store<Adds>(map, buffer.address(0, 0), corner...);
    hw::tma_store_commit();
  }
}

// Each warp that stored subtiles calls, before it exits.
template <int Pending = 0>
TC_DEVICE void finish_subtiles() {
  if (hw::elect_one()) hw::tma_store_wait<Pending>();
}

// Stores 8 rows that start anywhere. The whole warp calls, with the upper or the lower halves of its pieces in `values`.
// Only the first `rows` x `columns` are written. Each row is rotated, so that all but one of its stores fill sectors:
//
//   columns   0 1 2 | 3 4 5 6 | 7          a bar is a boundary in memory
//   store     A A A   B B B B   A
template <int Columns, int Pitch, bool Adds = false, class T, class Stride>
TC_DEVICE void store_rows(T* corner, T* buffer, const T* values, Stride stride, int rows, int columns) {
  constexpr int SPAN = Columns < 32 ? Columns : 32;
  const int lane = threadIdx.x % 32;
  const u32 start = u32(reinterpret_cast<u64>(corner) / sizeof(T));
  hw::sync_warp();
#pragma unroll
  for (int i = 0; i < Columns / 8; ++i) store<2>(buffer + lane / 4 * Pitch + i * 8 + lane % 4 * 2, values + i * 4);
  hw::sync_warp();
#pragma unroll
  for (int above = 0; above < 8; above += 32 / SPAN) {
    const int row = above + lane / SPAN, end = row < rows ? columns : 0;
    const int first = lane % SPAN - int((start + u32(row) * u32(stride)) % SPAN), wrap = first < 0 ? Columns : 0;
    T* const target = corner + (row * stride + first);
    const T* const source = buffer + row * Pitch + first;
#pragma unroll
    for (int step = 0; step < Columns; step += SPAN) {
      const int at = step ? step : wrap;
      const T value = source[at];
      if constexpr (Adds) {
        if (at < end - first) atomic_add(target + at, value);
      } else {
        if (at < end - first) target[at] = value;
      }
    }
  }
}

}  // namespace tc
