// Shuffles, votes and barriers, in a block of 3.5 warps.
#include "tilec.cuh"
using namespace tc;

extern "C" __global__ void warps(const u64* in, u64* out) {
  const int t = threadIdx.x, lane = t % 32;
  auto next = [&, row = 0](u64 x) mutable { out[112 * row++ + t] = x; };
  const u64 v = in[t];
  u32* const shared = reinterpret_cast<u32*>(hw::shared_base());

  next(hw::sync_block_count(v & 1)), next(hw::sync_block_or(t == 111)), next(hw::sync_block_or(false));
  next(hw::ballot(v & 2)), next(hw::shuffle_xor(v, 9)), next(hw::warp_index());
  next(hw::shared_address(shared) % 1024);
  if (t >= 96) return;

  for (int width = 1; width <= 32; width *= 2) {
    next(hw::shuffle(v, v >> 8 & 63, width)), next(hw::shuffle_xor(u32(v), 5, width));
    next(hw::shuffle_up(u16(v), 3, width)), next(hw::shuffle_down(u8(v), v >> 16 & 7, width));
  }
  next(hw::shuffle_xor(f16{u16(v)}, 16).bits), next(hw::shuffle_down(bool(v & 4), 1)), next(hw::elect_one());
  const u32 half = lane < 16 ? 0xFFFF : 0xFFFF0000;
  next(hw::ballot(v & 8, half)), next(hw::shuffle(v, 3, 16, half));

  shared[t] = v;
  hw::sync_warp();
  next(shared[t ^ 31]);
  next(hw::sync_block_count(true));

  // Warp 2 hands its values to warp 0 without waiting, while warps 0 and 1 also vote between themselves.
  if (t >= 64) {
    shared[128 + lane] = v >> 32;
    hw::arrive_named(1, 64);
  } else {
    next(hw::sync_named_or(2, 64, t == 40)), next(hw::sync_named_or(2, 64, false));
    if (t < 32) hw::sync_named(1, 64), next(shared[128 + lane]);
  }
}
