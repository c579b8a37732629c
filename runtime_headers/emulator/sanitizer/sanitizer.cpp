#include "sanitizer.h"

#include <utility>

namespace tc::emulator {
namespace {

// Shared memory, or the guards on either side of it.
bool near_shared(const char* p) {
  return size_t(p - (block->shared_end - 2 * MAX_SHARED_BYTES)) < 3 * MAX_SHARED_BYTES;
}

TC_COLD void fail_outside_shared(const Access& access) {
  const std::string who = block_name(block->index) + ": " + action(access.kind, access.thread);
  fail({{access.site, text("out of bounds in %s byte %td of shared memory, which has %u", who.c_str(),
                           access.start - block->shared, block->launch->shared_bytes)}});
}

}  // namespace

std::string action(Kind kind, u32 thread) {
  switch (kind) {
    case Kind::WRITE: return text("thread %u writes", thread);
    case Kind::LOW_NIBBLE: return text("thread %u writes the low half of", thread);
    case Kind::HIGH_NIBBLE: return text("thread %u writes the high half of", thread);
    case Kind::ATOMIC_WRITE: return text("thread %u atomically updates", thread);
    case Kind::CP_ASYNC: return text("a cp.async of thread %u writes", thread);
    case Kind::TMA_LOAD: return text("a TMA load of thread %u writes", thread);
    case Kind::TMA_STORE: return text("a TMA store of thread %u reads", thread);
    case Kind::WGMMA: return text("a wgmma of threads %u-%u reads", thread & ~127, thread | 127);
    case Kind::ST_ASYNC:
      return text("an st.async of thread %u of %s writes", thread % MAX_THREADS,
                  block_name((*block->cluster)[thread / MAX_THREADS]->index).c_str());
    default: return text("thread %u reads", thread);
  }
}

Report race(const std::string& place, const Access& access, const Rival& rival, const std::string& rival_block) {
  const std::string why = !rival_block.empty()   ? " in " + rival_block + ", and blocks run in no set order"
                          : is_async(rival.kind) ? ", and nothing has made sure that it is done"
                                                 : ", with no barrier between the two";
  return {{access.site,
           "race on " + place + " in " + block_name(block->index) + ": " + action(access.kind, access.thread) + " it"},
          {rival.site, action(rival.kind, rival.thread) + " it" + why}};
}

void Sanitizer::begin_block() {
  actors_ = block->cluster->size() * block->thread_count;
  timelines_.resize(block->thread_count);
  locals_.resize(block->thread_count);
  for (u32 i = 0; i < block->thread_count; ++i) timelines_[i] = {{actor_of_thread(i), 1}}, locals_[i].reset();
  std::fill(std::begin(barriers_), std::end(barriers_), cluster_barrier_ = {});
  mbarriers_.clear();
  fenced_ = {}, fenced_news_ = cluster_news_ = {};
  has_new_fences_ = used_atomics_ = false;
  shared_.begin_block();
}

// A thread that has exited counts as having arrived at every later block barrier.
void Sanitizer::on_exit() {
  settle();
  barriers_[0].release(timeline());
}

// ---- Accesses

Access Sanitizer::by_current_thread(const void* p, size_t bytes, Kind kind, Site site) {
  return {kind, block->current->index, timeline().now, site, static_cast<const char*>(p), bytes};
}

void Sanitizer::require_valid(const Access& access) {
  if (block->launch->in_kernel(access.start)) return;
  if (!near_shared(access.start)) return block->launch->global_memory->require_inside(access);
  const ptrdiff_t offset = access.start - block->shared;
  if (offset < 0 || offset + access.bytes > block->launch->shared_bytes) fail_outside_shared(access);
}

void Sanitizer::require_valid(const void* p, size_t bytes, Kind kind) {
  require_valid(by_current_thread(p, bytes, kind, block->current->site));
}

void Sanitizer::check(const Access& access) {
  if (near_shared(access.start)) shared_.check(access, timeline());
  else block->launch->global_memory->check(access, timeline(), used_atomics_);
}

void Sanitizer::before_access(const void* p, size_t bytes, Kind kind, Site site) {
  if (block->stacks.contains(p)) {
    if (!local().is_idle(*block->current)) local().check(by_current_thread(p, bytes, kind, site));
    return;
  }
  if (block->launch->in_kernel(p)) return;  // a table of constants, or a user's `__device__` variable

  // When one statement copies a struct, the hook of its load comes between its store's hook and that store.
  const Access access = by_current_thread(p, bytes, kind, site);
  const bool overlaps = access.start < pending_.start + pending_.bytes && pending_.start < access.start + bytes;
  if (kind == Kind::WRITE || overlaps) settle();
  require_valid(access);
  if (kind != Kind::WRITE) return check(access);
  pending_ = access;
  if (!near_shared(access.start)) reservation_ = block->launch->global_memory->reserve(access.start);
}

void Sanitizer::settle_pending() {
  pending_.value = pending_.start;
  check(pending_);
  pending_ = {};
  release();
}

void Sanitizer::release() {
  if (reservation_) std::exchange(reservation_, nullptr)->store(false, std::memory_order_release);
}

void Sanitizer::access(const void* p, size_t bytes, Kind kind, const void* value) {
  Access access = by_current_thread(p, bytes, kind, block->current->site);
  if (block->stacks.contains(p)) return local().check(access);
  access.value = static_cast<const char*>(value);
  require_valid(access);
  check(access);
}

void Sanitizer::wgmma_registers(const void* p, size_t bytes, Kind kind) {
  local().check_wgmma(by_current_thread(p, bytes, kind, block->current->site));
}

// ---- Asynchronous work

u32 Sanitizer::actor_of(Kind kind, u32 thread) {
  Stamp& stamp = timelines_[kind == Kind::WGMMA ? thread & ~127 : thread].waited_for(kind);
  if (!stamp.actor) stamp.actor = first().actors_++;
  return stamp.actor;
}

void Sanitizer::async_access(const void* shared, size_t bytes, Kind kind, Stamp stamp, const void* value) {
  Access access = by_current_thread(shared, bytes, kind, block->current->site);
  access.stamp = stamp;
  access.value = static_cast<const char*>(value);
  shared_.check(access, timeline());
}

Stamp Sanitizer::next_load(const Mbarrier& barrier) {
  MbarrierOrder& order = order_of(barrier);
  return {order.delivered.actor, ++order.loads};
}

void Sanitizer::on_wait(Kind kind, u64 finished) {
  if (finished) timeline().waited_for(kind) = stamp(kind, finished);
}

// ---- Barriers

void Sanitizer::on_warp_barrier(const Warp& warp, u32 lanes) {
  Gathering gathering;
  TC_EACH_BIT(lane, lanes) gathering.release(timelines_[32 * warp.index + lane]);
  const Snapshot snapshot = gathering.snapshot();
  TC_EACH_BIT(lane, lanes) timelines_[32 * warp.index + lane].learned = snapshot;
}

void Sanitizer::on_arrival(int barrier, const Warp& warp, u32 lanes) {
  TC_EACH_BIT(lane, lanes) barriers_[barrier].release(timelines_[32 * warp.index + lane]);
}

void Sanitizer::on_barrier_complete(int barrier, u32 warps) {
  const Snapshot snapshot = barriers_[barrier].snapshot();
  TC_EACH_BIT(warp, warps) {
    TC_EACH_BIT(lane, block->warps[warp].alive) timelines_[32 * warp + lane].learned = snapshot;
  }
  barriers_[barrier] = {};
}

Sanitizer::MbarrierOrder& Sanitizer::order_of(const Mbarrier& barrier) {
  MbarrierOrder& order = mbarriers_[barrier.address];
  if (!order.delivered.actor) order.delivered.actor = first().actors_++;
  return order;
}

void Sanitizer::on_mbarrier_arrival(const Mbarrier& barrier) { order_of(barrier).arrivals.release(timeline()); }

void Sanitizer::on_delivery(const Mbarrier& barrier, const Delivery& delivery) {
  MbarrierOrder& order = order_of(barrier);
  const bool is_counted = delivery.kind != Delivery::COPIES;
  order.delivered.clock += is_counted;
  order.arrivals.raise(is_counted ? order.delivered
                                  : Stamp{actor_of(Kind::CP_ASYNC, delivery.thread), u32(delivery.copies)});
}

void Sanitizer::on_phase_end(const Mbarrier& barrier) { order_of(barrier).end_phase(); }

void Sanitizer::on_mbarrier_wait(const Mbarrier& barrier) { order_of(barrier).last_phase.tell(timeline()); }

// Its completion also releases what the thread did before.
void Sanitizer::on_store_async(const Mbarrier& barrier, const Delivery& delivery) {
  const AsyncStore& store = delivery.words;
  shared_.check({Kind::ST_ASYNC, delivery.thread, next_load(barrier), store.site, store.shared, store.bytes}, timeline());
  on_mbarrier_arrival(barrier);
}

// Locks and flags are given the benefit of the doubt: what came before any fence is ordered before what follows any
// later atomic, whichever address that is at.
void Sanitizer::on_thread_fence() {
  fenced_.release(timeline());
  has_new_fences_ = true;
  block->launch->global_memory->note_fence();
}

void Sanitizer::on_atomic(const void* p, size_t bytes, Kind kind) {
  if (has_new_fences_) fenced_news_ = News(fenced_.snapshot());
  has_new_fences_ = false, used_atomics_ = true;
  fenced_news_.tell(timeline());
  check(by_current_thread(p, bytes, kind, block->current->site));
}

void Sanitizer::on_nibble(const void* p, Kind kind, bool is_idle) {
  Access access = by_current_thread(p, 1, kind, block->current->site);
  access.is_idle = is_idle;
  check(access);
}

}  // namespace tc::emulator
