// The scheduler. The lowest thread that can run does (or the highest, in reverse), so one warp gets as far ahead of
// the rest as the kernel's barriers allow.
#include "block.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "../sanitizer/sanitizer.h"

namespace tc::emulator {

Block::Block(bool guarded) : stacks(guarded) {
  // Shared memory ends against a guard, and has another before it.
  char* const memory =
      static_cast<char*>(mmap(nullptr, 3 * MAX_SHARED_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const bool mapped =
      memory != MAP_FAILED && mprotect(memory + MAX_SHARED_BYTES, MAX_SHARED_BYTES, PROT_READ | PROT_WRITE) == 0;
  shared_end = mapped ? memory + 2 * MAX_SHARED_BYTES : nullptr;
  for (u32 i = 0; i < MAX_THREADS; ++i) threads[i].index = i, threads[i].has_issued = false;
  current = threads;
}

void Block::begin(Dim3 block_index) {
  index = block_index;
  thread_count = launch->threads;
  alive_warps = warp_count = (thread_count + 31) / 32;
  ready_warps = stacks_used = 0;
  not_at_cluster_barrier = thread_count;
  running = this;
  late_site = nullptr;
  at_grid_barrier = nullptr;
  shared = shared_end - (launch->shared_bytes + 1023) / 1024 * 1024;
  memset(shared, POISON, shared_end - shared);
  mbarriers.clear();
  static_shared.clear();
  std::fill(std::begin(barriers), std::end(barriers), NamedBarrier());
  std::fill(std::begin(warpgroup_waiters), std::end(warpgroup_waiters), 0);

  for (u32 i = 0; i < warp_count; ++i) {
    const u32 lanes = thread_count - 32 * i;
    warps[i] = {threads + 32 * i, i, lanes < 32 ? (1u << lanes) - 1 : ~0u};
    wake(warps[i], warps[i].alive);
  }
  for (Thread* thread = threads; thread < threads + thread_count; ++thread) {
    thread->started = thread->fenced = false;
    thread->site = nullptr;
    thread->polls = 0;
    thread->in_cluster = Thread::APART;
    if (thread->has_issued) thread->copies.clear(), thread->stores.clear(), thread->gemms.clear();
    thread->has_issued = false;
  }
  TC_OBSERVE(begin_block());
}

bool Block::advance() {
  Thread* const first = alive_warps ? next_thread() : nullptr;
  if (!first) return false;
  resume(worker, first);
  if (!alive_warps) {
    check_nothing_in_flight();
    TC_OBSERVE(end_block());
  }
  return true;
}

// The body of every fibre. When its thread ends, it carries on as the next one if that has yet to start:
// so threads that never wait all share one warm stack.
void Block::run_threads() {
  Block& self = *block;
  for (;;) {
    self.launch->entry(self.launch->arguments);
    self.retire();
    Thread* const next = self.alive_warps ? self.next_thread() : nullptr;
    if (!next || next->started) self.resume(self.current->context, next);
    self.current = next;
    next->started = true;
  }
}

void Block::abandon_thread() {
  retire();
  resume(current->context, alive_warps ? next_thread() : nullptr);
}

void Block::retire() {
  TC_OBSERVE(on_exit());
  Warp& warp = warp_of(*current);
  warp.alive &= ~(1u << current->lane());
  if (!warp.alive) --alive_warps;
  if (warp.arrived || !warp.alive) release_after_exit(warp);
  if (cluster->size() > 1) leave_cluster(*current);
}

Thread* Block::next_thread() {
  if (launch->stopping.load(std::memory_order_relaxed)) siglongjmp(*escape, 1);
  while (!ready_warps) {
    if (deliver_awaited()) continue;
    for (Warp* warp = warps; warp < warps + warp_count; ++warp) wake(*warp, warp->yielded), warp->yielded = 0;
    if (!ready_warps) return nullptr;
  }
  const auto first = [this](u32 set) { return launch->reverse ? 31 - __builtin_clz(set) : __builtin_ctz(set); };
  Warp& warp = warps[first(ready_warps)];
  const u32 lane = first(warp.ready);
  warp.ready &= ~(1u << lane);
  if (!warp.ready) ready_warps &= ~(1u << warp.index);
  return warp.lanes + lane;
}

void Block::resume(Context& paused, Thread* next) {
  if (!next) return paused.switch_to(worker);
  if (!next->started) stacks.prepare(next->context, stacks_used++, run_threads);
  next->started = true;
  current = next;
  paused.switch_to(next->context);
}

void Block::suspend(const char* waiting_for) {
  Thread* const self = current;
  self->waiting_for = waiting_for;
  if (Thread* const next = next_thread(); next != self) resume(self->context, next);
}

void Block::yield() {
  warp_of(*current).yielded |= 1u << current->lane();
  suspend("an atomic");
}

void Block::report_deadlock() {
  struct Place {
    const Thread* first;
    std::vector<std::pair<u32, u32>> ranges;
  };
  std::vector<Place> places;
  u32 exited = 0;
  for (const Thread* thread = threads; thread < threads + thread_count; ++thread) {
    if (!(warp_of(*thread).alive >> thread->lane() & 1)) {
      ++exited;
      continue;
    }
    const auto same = [&](const Place& place) { return place.first->site == thread->site; };
    auto place = std::find_if(places.begin(), places.end(), same);
    if (place == places.end()) place = places.insert(place, {thread, {}});
    if (!place->ranges.empty() && place->ranges.back().second + 1 == thread->index) ++place->ranges.back().second;
    else place->ranges.emplace_back(thread->index, thread->index);
  }

  Report report = {{nullptr, "deadlock in " + block_name(index)}};
  for (const auto& [first, ranges] : places) {
    const bool alone = ranges.size() == 1 && ranges[0].first == ranges[0].second;
    std::string who = alone ? "thread " : "threads ";
    for (size_t i = 0; i < std::min<size_t>(ranges.size(), 4); ++i) {
      const auto [low, high] = ranges[i];
      who += (i ? ", " : "") + (low == high ? text("%u", low) : text("%u-%u", low, high));
    }
    if (ranges.size() > 4) who += ", ...";
    report.push_back({first->site, text("%s %s at %s", who.c_str(), alone ? "waits" : "wait", first->waiting_for)});
  }
  if (exited) report.push_back({nullptr, text("%u of %u threads have exited", exited, thread_count)});
  fail(report);
}

char* Block::shared_at(u32 address, u32 bytes, u32 alignment, const char* instruction) {
  const i64 offset = i64(address) - SHARED_BASE_ADDRESS;
  if (offset < 0 || offset + bytes > launch->shared_bytes) {
    fail("%s touches bytes %lld to %lld of shared memory, which has %u", instruction, offset, offset + bytes - 1,
         launch->shared_bytes);
  }
  if (offset & (alignment - 1)) {
    fail("%s needs a shared address aligned to %u bytes, but got byte %lld", instruction, alignment, offset);
  }
  return shared + offset;
}

char* Block::shared_at(const void* p, u32 bytes, u32 alignment, const char* instruction) {
  const size_t offset = static_cast<const char*>(p) - shared;
  if (offset >= MAX_SHARED_BYTES) fail("%s needs an address in shared memory, but got %p", instruction, p);
  return shared_at(u32(offset + SHARED_BASE_ADDRESS), bytes, alignment, instruction);
}

Thread& enter(Site site) {
  TC_OBSERVE(settle());
  block->current->site = site;
  return *block->current;
}

u32 thread_index() { return block->current->index; }
Dim3 block_index() { return block->index; }
Dim3 grid_size() { return block->launch->grid; }
u32 block_size() { return block->thread_count; }
char* shared_base() { return block->shared; }

void print(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  fflush(stdout);
}

void exit_thread() {
  TC_ENTER();
  block->abandon_thread();
}

void trap() {
  TC_ENTER();
  fail("the kernel trapped");
}

void misaligned(const void* p, int bytes) {
  TC_ENTER();
  fail("misaligned access: %d bytes at address %p", bytes, p);
}

}  // namespace tc::emulator
