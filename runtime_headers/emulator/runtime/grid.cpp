// The barrier of a cooperative launch. Each block that waits there keeps its worker, and starts one for a later block.
#include <chrono>
#include <utility>

#include "../sanitizer/sanitizer.h"
#include "block.h"

namespace tc::emulator {

void sync_grid() {
  Thread& thread = TC_ENTER();
  if (!block->launch->cooperative) fail("the grid's barrier needs a cooperative launch");
  if (block->at_grid_barrier) fail("two threads of one block arrive at the grid's barrier");
  block->at_grid_barrier = &thread;
  block->suspend("the grid's barrier");
}

// Called when no thread of the cluster can run. Says whether some now can.
bool pass_grid_barrier(const std::vector<Block*>& cluster) {
  if (!std::all_of(cluster.begin(), cluster.end(), [](Block* member) { return member->at_grid_barrier; })) return false;
  Launch& launch = *block->launch;
  launch.add_worker();
  std::unique_lock lock(launch.mutex);
  const u64 passed = launch.grid_barriers_passed;
  if ((launch.at_grid_barrier += cluster.size()) == launch.block_count()) {
    if (launch.global_memory) launch.global_memory->forget_accesses();
    launch.at_grid_barrier = 0, ++launch.grid_barriers_passed;
    launch.grid_barrier.notify_all();
  }
  while (launch.grid_barriers_passed == passed) {
    const bool lacks_worker = launch.at_grid_barrier == launch.running.size() * cluster.size();
    if (launch.stopping || launch.has_ended_block || lacks_worker) return false;
    launch.grid_barrier.wait_for(lock, std::chrono::milliseconds(50));
  }
  for (Block* member : cluster) member->wake(std::exchange(member->at_grid_barrier, nullptr)->index);
  return true;
}

}  // namespace tc::emulator
