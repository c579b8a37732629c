// Each form of ldmatrix, from scattered rows of a 1 KB image, and of stmatrix to the same rows.
#include "tilec.cuh"
using namespace tc;

template <int Count, bool Transposed>
TC_DEVICE void move(const u32* image, int row, u32*& out) {
  u32* const shared = reinterpret_cast<u32*>(hw::shared_base());
  for (int i = threadIdx.x; i < 256; i += 32) shared[i] = image[i];
  hw::sync_warp();
  u32 r[Count];
  hw::ldmatrix<Count, Transposed>(r, shared + 4 * row);
  for (int i = 0; i < Count; ++i) out[32 * i] = r[i], r[i] = image[32 * i + threadIdx.x] + 1;
  hw::sync_warp();
#if STORES
  hw::stmatrix<Count, Transposed>(shared + 4 * row, r);
  hw::sync_warp();
  for (int i = 0; i < 8; ++i) out[128 + 32 * i] = shared[32 * i + threadIdx.x];
  hw::sync_warp();
#endif
  out += 384;
}

extern "C" __global__ void matrix_moves(const u32* image, const int* rows, u32* out) {
  const int row = rows[threadIdx.x];
  out += threadIdx.x;
  move<1, false>(image, row, out), move<2, false>(image, row, out), move<4, false>(image, row, out);
  move<1, true>(image, row, out), move<2, true>(image, row, out), move<4, true>(image, row, out);
}
