// Two blocks multicast a box each to both, and add what they got to their rows of `sums`. Neither ends before the
// other has arrived at its second barrier.
#include "tilec.cuh"
using namespace tc;

constexpr int ROWS = 8, BOX_BYTES = ROWS * 128;

extern "C" __global__ void __cluster_dims__(2, 1, 1)
pairs(const __grid_constant__ TensorMap terms, const __grid_constant__ TensorMap sums) {
  const int rank = blockIdx.x % 2;
  const u32 boxes = hw::shared_address(hw::shared_base()), full = boxes + 2 * BOX_BYTES, done = full + 8;
  if (threadIdx.x == 0) hw::mbarrier_init(full, 1), hw::mbarrier_init(done, 2), hw::fence_mbarrier_init();
  hw::sync_cluster();
  if (threadIdx.x != 0) return;

  hw::mbarrier_arrive_expect(full, 2 * BOX_BYTES);
  hw::tma_multicast(boxes + rank * BOX_BYTES, terms, full, 0, blockIdx.x * ROWS);
  hw::mbarrier_wait(full, 0);
  for (int box = 0; box < 2; ++box) hw::tma_store<true>(sums, boxes + box * BOX_BYTES, 0, (2 * blockIdx.x + box) * ROWS);
  hw::tma_store_commit();
  hw::tma_store_wait<0>();
  for (int other = 0; other < 2; ++other) hw::mbarrier_arrive_in(other, done);
  hw::mbarrier_wait(done, 0);
}
