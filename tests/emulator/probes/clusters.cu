// In each round, every block of a cluster stores WORDS words for each of its threads in all of them, and adds up what
// it got. The second warp has exited before the cluster's barrier.
#include "tilec.cuh"
using namespace tc;

constexpr int ROUNDS = 5, STAGE_WORDS = BLOCKS * 32 * WORDS;

extern "C" __global__ void __cluster_dims__(BLOCKS, 1, 1) clusters(u32* values) {
  if (threadIdx.x >= 32) return;
  const u32 rank = blockIdx.x % BLOCKS, lane = threadIdx.x;
  const u32* const inbox = reinterpret_cast<u32*>(hw::shared_base());
  const u32 start = hw::shared_address(inbox), barriers = start + 8 * STAGE_WORDS;
  if (lane == 0) hw::mbarrier_init(barriers, 1), hw::mbarrier_init(barriers + 8, 1), hw::fence_mbarrier_init();
  hw::cluster_arrive();
  u32 words[WORDS];
  for (int i = 0; i < WORDS; ++i) words[i] = values[(blockIdx.x * 32 + lane) * WORDS + i];
  hw::cluster_wait();

  for (int round = 0; round < ROUNDS; ++round) {
    const u32 stage = round % 2 * STAGE_WORDS, full = barriers + round % 2 * 8;
    for (int other = 0; other < BLOCKS; ++other) {
      hw::store_async_in<WORDS>(other, start + 4 * (stage + (rank * 32 + lane) * WORDS), words, full);
    }
    if (lane == 0) hw::mbarrier_arrive_expect(full, 4 * STAGE_WORDS);
    hw::mbarrier_wait_for_cluster(full, round / 2 % 2);
    for (int i = 0; i < BLOCKS * WORDS; ++i) {
      words[i % WORDS] = 3 * words[i % WORDS] + inbox[stage + (i / WORDS * 32 + (lane + 1) % 32) * WORDS + i % WORDS];
    }
    hw::sync_warp();
  }
  for (int i = 0; i < WORDS; ++i) values[(blockIdx.x * 32 + lane) * WORDS + i] = words[i];
}
