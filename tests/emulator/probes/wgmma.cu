// Every form of one wgmma shape (TYPE, WIDTH), over a 64 KB image. Each block has its own pair of descriptors,
// whose starts are relative to the image. The first product overwrites or accumulates by the block's parity.
#include "tilec.cuh"
using namespace tc;

#define USE(type, width) TC_USE_WGMMA(type, width)
USE(TYPE, WIDTH)

constexpr int IMAGE_WORDS = 16 * 1024, SLOTS = WIDTH / 2;

template <class T>
TC_DEVICE void all_forms(u64 a, u64 b, const u32* a_registers, Accumulator<T>* out) {
  const auto run = [&](auto issue) {
    u32 r[4];
    Accumulator<T> d[SLOTS];
    hw::load_vector<16>(r, a_registers);
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) d[i] = out[128 * i];
    hw::pin(r), hw::pin(d);
    hw::wgmma_fence();
    issue(d, r, blockIdx.x % 2);
    issue(d, r, true);
    hw::wgmma_commit();
    hw::wgmma_wait<0>();
    hw::pin(d);
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) out[128 * i] = d[i];
    out += 128 * SLOTS;
  };
  run([&](auto* d, u32*, bool add) { hw::wgmma_ss<T, WIDTH, false, false>(d, a, b, add); });
  run([&](auto* d, u32* r, bool add) { hw::wgmma_rs<T, WIDTH, false>(d, r, b, add); });
  if constexpr (is_one_of<T, f16, bf16>) {
    run([&](auto* d, u32*, bool add) { hw::wgmma_ss<T, WIDTH, false, true>(d, a, b, add); });
    run([&](auto* d, u32*, bool add) { hw::wgmma_ss<T, WIDTH, true, false>(d, a, b, add); });
    run([&](auto* d, u32*, bool add) { hw::wgmma_ss<T, WIDTH, true, true>(d, a, b, add); });
    run([&](auto* d, u32* r, bool add) { hw::wgmma_rs<T, WIDTH, true>(d, r, b, add); });
  }
}

extern "C" __global__ void __launch_bounds__(128) wgmma(const u32* image, const u32* fields, Accumulator<TYPE>* out) {
  u32* const shared = reinterpret_cast<u32*>(hw::shared_base());
  for (int i = threadIdx.x; i < IMAGE_WORDS; i += 128) shared[i] = image[i];
  hw::fence_async_proxy();
  hw::sync_block();

  const u32* const f = fields + 8 * blockIdx.x;
  const u64 a = hw::advance(hw::make_descriptor(hw::shared_address(shared), f[1], f[2], f[3]), f[0]);
  const u64 b = hw::advance(hw::make_descriptor(hw::shared_address(shared), f[5], f[6], f[7]), f[4]);
  all_forms<TYPE>(a, b, image + 4 * threadIdx.x, out + blockIdx.x * 6 * 128 * SLOTS + threadIdx.x);
}
