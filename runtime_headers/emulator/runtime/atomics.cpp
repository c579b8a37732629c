// Atomics, which are also where a thread that spins gives way.
#include <sched.h>

#include "../sanitizer/sanitizer.h"
#include "block.h"

namespace tc::emulator {
namespace {

constexpr u32 POLLS_PER_YIELD = 16, POLLS_PER_NEW_WORKER = 1 << 14;

template <class Action>
auto with_word(const void* p, int bytes, Action action) {
  void* const word = const_cast<void*>(p);
  if (bytes == 1) return action(static_cast<u8*>(word));
  if (bytes == 2) return action(static_cast<u16*>(word));
  if (bytes == 4) return action(static_cast<u32*>(word));
  return action(static_cast<u64*>(word));
}

}  // namespace

u64 atomic_read(const void* p, int bytes) {
  TC_ENTER();
  if (u64(p) & (bytes - 1)) fail("misaligned atomic: %d bytes at address %p", bytes, p);
  if (block->stacks.contains(p)) fail("an atomic needs global or shared memory, but got a local variable");
  TC_OBSERVE(require_valid(p, bytes, Kind::ATOMIC_WRITE));
  return with_word(p, bytes, [](auto* word) -> u64 { return __atomic_load_n(word, __ATOMIC_ACQUIRE); });
}

bool atomic_replace(void* p, int bytes, u64 expected, u64 wanted) {
  return with_word(p, bytes, [=](auto* word) {
    Bits<decltype(*word)> seen = expected;
    return __atomic_compare_exchange_n(word, &seen, wanted, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  });
}

// A thread whose atomics keep changing nothing may be waiting: for a thread of its block, which a yield
// lets run, or for a block that no worker has taken yet.
void atomic_finish(const void* p, int bytes, bool writes, bool changed) {
  TC_OBSERVE(on_atomic(p, bytes, writes ? Kind::ATOMIC_WRITE : Kind::ATOMIC_READ));
  Thread& thread = *block->current;
  thread.polls = changed ? 0 : thread.polls + 1;
  if (changed || thread.polls % POLLS_PER_YIELD) return;
  if (thread.polls % POLLS_PER_NEW_WORKER == 0) block->launch->add_worker(), sched_yield();
  block->yield();
}

// The lock keeps the sanitizer's record of a byte in the order of its stores.
void store_nibble(u8* p, u32 half, u32 code) {
  TC_ENTER();
  const Kind kind = half ? Kind::HIGH_NIBBLE : Kind::LOW_NIBBLE;
  TC_OBSERVE(require_valid(p, 1, kind));
  static std::mutex locks[61];
  std::lock_guard lock(locks[u64(p) % std::size(locks)]);
  const u8 old = *p;
  *p = (old & 0xF0 >> 4 * half) | code << 4 * half;
  TC_OBSERVE(on_nibble(p, kind, *p == old));
}

void thread_fence() {
  TC_ENTER();
  TC_OBSERVE(on_thread_fence());
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

}  // namespace tc::emulator
