// Clusters of two blocks: their barrier, and reaching from one into the other.
#include <utility>

#include "../sanitizer/sanitizer.h"
#include "block.h"

namespace tc::emulator {
namespace {

Block& peer_for(const char* instruction) {
  if (!block->peer) fail("%s needs a cluster of two blocks", instruction);
  return *block->peer;
}

}  // namespace

Visit::Visit(const char* instruction) {
  Block& peer = peer_for(instruction);
  if (!peer.alive_warps) fail("%s reaches into %s, which has ended", instruction, block_name(peer.index).c_str());
  visitor_.index = block->current->index, visitor_.site = block->current->site;
  resident_ = std::exchange(peer.current, &visitor_);
  peer.is_visited = true;
  block = &peer;
}

Visit::~Visit() {
  block->current = resident_;
  block->is_visited = false;
  block = block->peer;
}

void sync_cluster() {
  TC_ENTER();
  Block& peer = peer_for("the cluster's barrier");
  TC_OBSERVE(on_cluster_arrival());
  if (++block->at_cluster_barrier + peer.at_cluster_barrier == 2 * block->thread_count) {
    for (Block* member : {block, &peer}) {
      member->at_cluster_barrier = 0;
      for (u32 thread = 0; thread < member->thread_count; ++thread) member->wake(thread);
      if (member->sanitizer) member->sanitizer->on_cluster_barrier_complete();
    }
  }
  block->suspend("the cluster's barrier");
}

}  // namespace tc::emulator
