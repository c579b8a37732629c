// mbarriers. A barrier's state is kept in the block; its 8 bytes of shared memory only say where.
#include "../sanitizer/sanitizer.h"
#include "block.h"

namespace tc::emulator {
namespace {

constexpr u32 MAX_COUNT = (1 << 20) - 1;

struct Handle {
  static constexpr u32 MAGIC = 0x7261626d;
  u32 magic, index;
};

void end_phase_if_complete(Mbarrier& barrier) {
  if (barrier.missing_arrivals || barrier.missing_bytes) return;
  TC_OBSERVE(on_phase_end(barrier));
  ++barrier.phase;
  barrier.missing_arrivals = barrier.arrivals;
  for (u32 thread : barrier.waiters) block->wake(thread);
  barrier.waiters.clear();
}

void arrive(Mbarrier& barrier) {
  if (!barrier.missing_arrivals) fail("an mbarrier gets more than its %u arrivals in one phase", barrier.arrivals);
  --barrier.missing_arrivals;
  end_phase_if_complete(barrier);
}

void arrive_here(u32 address) {
  Mbarrier& barrier = mbarrier_at(address);
  TC_OBSERVE(on_mbarrier_arrival(barrier));
  arrive(barrier);
}

void deliver_oldest(Mbarrier& barrier) {
  const Delivery& delivery = barrier.deliveries.front();
  TC_OBSERVE(on_delivery(barrier, delivery));
  if (delivery.kind == Delivery::BOX) {
    barrier.missing_bytes -= finish_load(delivery);
    end_phase_if_complete(barrier);
  } else if (delivery.kind == Delivery::WORDS) {
    memcpy(delivery.words.shared, delivery.words.values, delivery.words.bytes);
    barrier.missing_bytes -= delivery.words.bytes;
    end_phase_if_complete(barrier);
  } else {
    finish_copies(block->threads[delivery.thread], delivery.copies);
    arrive(barrier);
  }
  barrier.deliveries.pop_front();
}

}  // namespace

Mbarrier& mbarrier_at(u32 address) {
  const Handle& handle = *reinterpret_cast<Handle*>(block->shared_at(address, 8, 8, "an mbarrier"));
  TC_OBSERVE(access(&handle, 8, Kind::ATOMIC_READ));
  if (handle.magic != Handle::MAGIC || handle.index >= block->mbarriers.size()) {
    fail("the mbarrier at byte %u of shared memory is not initialised, or was overwritten",
         address - SHARED_BASE_ADDRESS);
  }
  return block->mbarriers[handle.index];
}

Mbarrier& fenced_mbarrier_at(u32 address) {
  Mbarrier& barrier = mbarrier_at(address);
  if (block->sanitizer && !barrier.is_fenced) fail("TMA or another block uses an mbarrier with no fence since its init");
  return barrier;
}

// Called when no thread can run. Finishes one piece of asynchronous work that somebody waits for, if there is any.
bool deliver_awaited() {
  for (Mbarrier& barrier : block->mbarriers) {
    if (barrier.waiters.empty() || barrier.deliveries.empty()) continue;
    deliver_oldest(barrier);
    return true;
  }
  return false;
}

void mbarrier_init(u32 bar, u32 arrivals) {
  TC_ENTER();
  if (arrivals < 1 || arrivals > MAX_COUNT) fail("an mbarrier cannot expect %u arrivals", arrivals);
  auto& all = block->mbarriers;
  auto barrier = std::find_if(all.begin(), all.end(), [=](const Mbarrier& other) { return other.address == bar; });
  if (barrier == all.end()) barrier = all.emplace(barrier);
  if (!barrier->waiters.empty() || !barrier->deliveries.empty()) fail("an mbarrier is initialised while it is in use");
  *barrier = {bar, arrivals, arrivals};
  Handle& handle = *reinterpret_cast<Handle*>(block->shared_at(bar, 8, 8, "an mbarrier"));
  handle = {Handle::MAGIC, u32(barrier - all.begin())};
  TC_OBSERVE(access(&handle, 8, Kind::WRITE));
}

void fence_mbarrier_init() {
  for (Mbarrier& barrier : block->mbarriers) barrier.is_fenced = true;
}

void mbarrier_arrive(u32 bar) {
  TC_ENTER();
  arrive_here(bar);
}

void mbarrier_arrive_in(u32 rank, u32 bar) {
  TC_ENTER();
  if (rank == block->rank) return arrive_here(bar);
  const Visit visit(rank, "an mbarrier's arrival");
  fenced_mbarrier_at(bar);
  arrive_here(bar);
}

void mbarrier_expect(u32 bar, u32 bytes) {
  TC_ENTER();
  Mbarrier& barrier = mbarrier_at(bar);
  barrier.missing_bytes += bytes;
  if (barrier.missing_bytes > MAX_COUNT) fail("an mbarrier cannot expect %lld bytes", barrier.missing_bytes);
  end_phase_if_complete(barrier);
}

void mbarrier_wait(u32 bar, u32 parity) {
  Thread& thread = TC_ENTER();
  if (parity > 1) fail("an mbarrier's parity is 0 or 1, not %u", parity);
  Mbarrier& barrier = mbarrier_at(bar);
  while (barrier.phase % 2 == parity) {
    barrier.waiters.push_back(thread.index);
    block->suspend("an mbarrier");
  }
  TC_OBSERVE(on_mbarrier_wait(barrier));
}

}  // namespace tc::emulator
