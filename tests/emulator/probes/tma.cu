// One box, between a tensor and byte `offset` of a 16 KB image. A load is expected to deliver `bytes`; 0 means store.
#include "tilec.cuh"
using namespace tc;

constexpr int IMAGE_WORDS = 4096;

extern "C" __global__ void tma(const __grid_constant__ TensorMap map, u32* image, const int* at, int rank, int offset,
                               int bytes) {
  u32* const shared = reinterpret_cast<u32*>(hw::shared_base());
  const u32 box = hw::shared_address(shared) + offset, bar = hw::shared_address(shared + IMAGE_WORDS);
  for (int i = threadIdx.x; i < IMAGE_WORDS; i += 32) shared[i] = image[i];
  if (threadIdx.x == 0) hw::tma_prefetch_map(map), hw::mbarrier_init(bar, 1), hw::fence_mbarrier_init();
  hw::fence_async_proxy();
  hw::sync_block();

  const auto copy = [&](auto... coordinates) {
    if (bytes) {
      hw::mbarrier_expect(bar, 16);
      hw::mbarrier_arrive_expect(bar, bytes - 16);
      hw::tma_load(box, map, bar, coordinates...);
    } else {
      hw::tma_store(map, box, coordinates...);
      hw::tma_store_commit();
      hw::tma_store_wait<0>();
    }
  };
  if (hw::elect_one()) {
    if (rank == 1) copy(at[0]);
    if (rank == 2) copy(at[0], at[1]);
    if (rank == 3) copy(at[0], at[1], at[2]);
    if (rank == 4) copy(at[0], at[1], at[2], at[3]);
    if (rank == 5) copy(at[0], at[1], at[2], at[3], at[4]);
  }
  if (bytes) hw::mbarrier_wait(bar, 0);
  for (int i = threadIdx.x; i < IMAGE_WORDS; i += 32) image[i] = shared[i];
}
