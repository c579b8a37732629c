// sm_90. Stores accumulators by TMA, an epilogue subtile of 16 rows at a time. Each warp has its own buffers for
// them, so no barrier of the block is needed.
#pragma once

namespace tc {

// The whole warp calls, with its 16x8 pieces side by side in `values`. It cycles through `Buffers` buffers.
// With `Adds`, the values are added to the array's, atomically.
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
      for (int i = 0; i < 4; ++i) pairs[i] = pair(values[column / 2 + 2 * i], values[column / 2 + 2 * i + 1]);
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

}  // namespace tc
