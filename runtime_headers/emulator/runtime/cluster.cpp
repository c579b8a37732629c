// Clusters: their barrier, and reaching from one block into another.
#include <utility>

#include "../sanitizer/sanitizer.h"
#include "block.h"

namespace tc::emulator {
namespace {

void require_cluster(const char* instruction) {
  if (block->cluster->size() < 2) fail("%s needs a cluster of several blocks", instruction);
}

void try_cluster_barrier() {
  const auto is_late = [](const Block* member) { return member->not_at_cluster_barrier; };
  if (std::any_of(block->cluster->begin(), block->cluster->end(), is_late)) return;
  TC_OBSERVE(on_cluster_barrier_complete());
  for (Block* member : *block->cluster) {
    for (Thread* thread = member->threads; thread < member->threads + member->thread_count; ++thread) {
      if (thread->in_cluster == Thread::EXITED) continue;
      if (thread->in_cluster == Thread::WAITING) member->wake(thread->index);
      thread->in_cluster = Thread::RELEASED;
      ++member->not_at_cluster_barrier;
    }
  }
}

void arrive(Thread& thread) {
  require_cluster("the cluster's barrier");
  if (thread.in_cluster != Thread::APART) fail("a thread arrives at the cluster's barrier again, without waiting");
  TC_OBSERVE(on_cluster_arrival());
  thread.in_cluster = Thread::ARRIVED;
  if (!--block->not_at_cluster_barrier) try_cluster_barrier();
}

void wait(Thread& thread) {
  if (thread.in_cluster == Thread::APART) fail("a thread waits at the cluster's barrier, without arriving");
  if (thread.in_cluster == Thread::ARRIVED) {
    thread.in_cluster = Thread::WAITING;
    block->suspend("the cluster's barrier");
  }
  thread.in_cluster = Thread::APART;
  TC_OBSERVE(on_cluster_wait());
}

}  // namespace

Visit::Visit(u32 rank, const char* instruction) : guest_(block) {
  require_cluster(instruction);
  if (rank >= block->cluster->size()) fail("the cluster has no block of rank %u", rank);
  Block& host = *(*block->cluster)[rank];
  if (!host.alive_warps) fail("%s reaches into %s, which has ended", instruction, block_name(host.index).c_str());
  visitor_.index = block->current->index, visitor_.site = block->current->site;
  resident_ = std::exchange(host.current, &visitor_);
  host.running = block;
  block = &host;
}

Visit::~Visit() {
  block->current = resident_;
  block->running = block;
  block = guest_;
}

void cluster_arrive() { arrive(TC_ENTER()); }
void cluster_wait() { wait(TC_ENTER()); }

void sync_cluster() {
  Thread& thread = TC_ENTER();
  arrive(thread), wait(thread);
}

// The barrier waits for no thread that has exited.
void leave_cluster(Thread& thread) {
  const bool has_arrived = std::exchange(thread.in_cluster, Thread::EXITED) == Thread::ARRIVED;
  if (!has_arrived && !--block->not_at_cluster_barrier) try_cluster_barrier();
}

void store_in(u32 rank, void* shared, u64 value, u32 bytes) {
  TC_ENTER();
  const size_t offset = block->shared_at(shared, bytes, bytes, "a store to another block") - block->shared;
  const Visit visit(rank, "a store");
  TC_OBSERVE(access(block->shared + offset, bytes, Kind::WRITE, &value));
  memcpy(block->shared + offset, &value, bytes);
}

// Like a TMA load, it poisons its destination now, and fills it when a wait demands that.
void store_async_in(u32 rank, u32 address, const u32* words, u32 bytes, u32 bar) {
  Thread& thread = TC_ENTER();
  Delivery delivery = {thread.index + MAX_THREADS * block->rank, Delivery::WORDS};
  const Visit visit(rank, "st.async");
  delivery.words = {block->shared_at(address, bytes, bytes, "st.async"), bytes, thread.site};
  memcpy(delivery.words.values, words, bytes);
  Mbarrier& barrier = fenced_mbarrier_at(bar);
  memset(delivery.words.shared, POISON, bytes);
  TC_OBSERVE(on_store_async(barrier, delivery));
  barrier.deliveries.push_back(delivery);
}

}  // namespace tc::emulator
