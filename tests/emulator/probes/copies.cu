// cp.async with its groups and zero fill, mbarrier phases, and vector accesses. Each of 64 threads moves 64 bytes.
#include "tilec.cuh"
using namespace tc;

extern "C" __global__ void copies(const char* in, char* out) {
  const int t = threadIdx.x;
  char* const mine = hw::shared_base() + 64 * t;
  const char* const neighbour = hw::shared_base() + 64 * (63 - t);
  const u32 bar = hw::shared_address(hw::shared_base()) + 4096;
  in += 64 * t, out += 128 * t;
  if (t == 0) hw::mbarrier_init(bar, 64);
  hw::sync_block();
  hw::mbarrier_wait(bar, 1);

  alignas(16) f16 r[32];
  hw::cp_async<16>(mine, in, t % 17);
  hw::cp_async_commit();
  hw::cp_async<8>(mine + 16, in + 16, t % 9);
  hw::cp_async<4>(mine + 24, in + 24, t % 5);
  hw::cp_async<4>(mine + 28, nullptr, 0);
  hw::cp_async_commit();
  hw::cp_async_commit();
  hw::cp_async_wait<2>();
  hw::load_vector<16>(r, mine);
  hw::cp_async_wait<1>();
  hw::load_vector<8>(r + 8, mine + 16), hw::load_vector<4>(r + 12, mine + 24);
  hw::load_vector<2>(r + 14, mine + 28), hw::load_vector<2>(r + 15, in + 30);

  hw::cp_async<16>(mine + 32, in + 32, 16);
  hw::cp_async_arrive(bar);
  hw::mbarrier_wait(bar, 0);
  hw::load_vector<16>(r + 16, neighbour + 32);
  hw::sync_block();
  hw::store_vector<16>(mine + 48, r);
  hw::mbarrier_arrive(bar);
  hw::mbarrier_wait(bar, 1);
  hw::load_vector<16>(r + 24, neighbour + 48);

#pragma unroll
  for (int i = 0; i < 4; ++i) hw::store_vector<16>(out + 16 * i, r + 8 * i);
  hw::store_vector<8>(out + 64, r + 4), hw::store_vector<4>(out + 72, r + 2), hw::store_vector<2>(out + 76, r + 5);
}
