// Where threads meet: a warp's collectives, and the block's barriers, at which whole warps arrive.
#include "../sanitizer/sanitizer.h"
#include "block.h"

namespace tc::emulator {
namespace {

// Performs the collective that `thread` waits at, if all of its lanes are waiting at the same one.
void try_collective(Warp& warp, const Thread& thread) {
  const u32 lanes = thread.collective_mask & warp.alive;
  if (lanes & ~warp.arrived) return;
  TC_EACH_BIT(lane, lanes) {
    const Thread& other = warp.lanes[lane];
    if (other.collective != thread.collective || (other.collective_mask & warp.alive) != lanes) return;
  }
  warp.arrived &= ~lanes;
  thread.collective->perform(warp, lanes);
}

void carry_on(Warp& warp, u32 lanes) { block->wake(warp, lanes); }

void synchronize(Warp& warp, u32 lanes) {
  TC_OBSERVE(on_warp_barrier(warp, lanes));
  block->wake(warp, lanes);
}

struct Exchange {
  u64 value, result;
  u32 source;
};

void exchange(Warp& warp, u32 lanes) {
  TC_EACH_BIT(lane, lanes) {
    Exchange& mine = warp.operands<Exchange>(lane);
    mine.result = lanes >> mine.source & 1 ? warp.operands<Exchange>(mine.source).value : ~0ull;
  }
  block->wake(warp, lanes);
}

void count_votes(Warp& warp, u32 lanes) {
  u32 votes = 0;
  TC_EACH_BIT(lane, lanes) votes |= warp.operands<u32>(lane) << lane;
  TC_EACH_BIT(lane, lanes) warp.operands<u32>(lane) = votes;
  block->wake(warp, lanes);
}

void find_matches(Warp& warp, u32 lanes) {
  TC_EACH_BIT(lane, lanes) {
    Exchange& mine = warp.operands<Exchange>(lane);
    TC_EACH_BIT(other, lanes) mine.result |= u64(warp.operands<Exchange>(other).value == mine.value) << other;
  }
  block->wake(warp, lanes);
}

struct Arrival {
  int id, threads;  // no threads means the whole block
  bool waits, vote;
};

void try_barrier(int id) {
  NamedBarrier& barrier = block->barriers[id];
  if (!barrier.arrived || barrier.arrived < (barrier.expected ? barrier.expected : block->alive_warps)) return;
  TC_OBSERVE(on_barrier_complete(id, barrier.waiting_warps));
  TC_EACH_BIT(index, barrier.waiting_warps) {
    Warp& warp = block->warps[index];
    warp.votes = barrier.votes;
    block->wake(warp, warp.alive);
  }
  barrier = {};
}

void arrive(Warp& warp, u32 lanes) {
  const Arrival first = warp.operands<Arrival>(__builtin_ctz(lanes));
  NamedBarrier& barrier = block->barriers[first.id];
  TC_EACH_BIT(lane, lanes) {
    const Arrival& other = warp.operands<Arrival>(lane);
    if (other.id != first.id || other.threads != first.threads) fail("the lanes of a warp go to different barriers");
    barrier.votes += other.vote;
  }
  if (barrier.arrived && barrier.expected != u32(first.threads / 32)) {
    fail("warps disagree on how many threads meet at barrier %d", first.id);
  }
  barrier.expected = first.threads / 32;
  ++barrier.arrived;
  TC_OBSERVE(on_arrival(first.id, warp, lanes));
  if (first.waits) barrier.waiting_warps |= 1u << warp.index;
  else block->wake(warp, lanes);
  try_barrier(first.id);
}

Arrival named(int id, int threads, bool waits, bool vote) {
  if (id < 0 || id > 15) fail("there is no barrier %d", id);
  if (threads <= 0 || threads % 32) fail("a named barrier needs whole warps, but got %d threads", threads);
  return {id, threads, waits, vote};
}

constexpr Collective SYNC_WARP = {"a warp barrier", synchronize};
constexpr Collective ELECT = {"an election", carry_on};
constexpr Collective RESIZE = {"setmaxnreg", carry_on};
constexpr Collective SHUFFLE = {"a shuffle", exchange};
constexpr Collective BALLOT = {"a vote", count_votes};
constexpr Collective MATCH = {"a match", find_matches};
constexpr Collective SYNC_BLOCK = {"a block barrier", arrive};
constexpr Collective SYNC_NAMED = {"a named barrier", arrive};
constexpr Collective ARRIVE_NAMED = {"an arrival at a named barrier", arrive};

}  // namespace

void meet(Thread& thread, u32 mask, const Collective& collective, void* operands) {
  Warp& warp = warp_of(thread);
  if (!(mask >> thread.lane() & 1)) fail("a lane takes part in %s, but is not in its mask %#x", collective.name, mask);
  thread.collective = &collective;
  thread.collective_mask = mask;
  thread.operands = operands;
  warp.arrived |= 1u << thread.lane();
  try_collective(warp, thread);
  block->suspend(collective.name);
}

void require_whole_warp(u32 lanes, const char* instruction) {
  if (lanes != ~0u)
    fail("%s needs all 32 lanes of a warp, but only %d are running", instruction, __builtin_popcount(lanes));
}

void release_after_exit(Warp& warp) {
  TC_EACH_BIT(lane, warp.arrived) {
    if (warp.arrived >> lane & 1) try_collective(warp, warp.lanes[lane]);
  }
  if (!warp.alive) try_barrier(0);
}

void sync_warp(u32 mask) { meet(TC_ENTER(), mask, SYNC_WARP, nullptr); }

u64 shuffle(Shuffle kind, u64 value, int operand, int width, u32 mask) {
  Thread& thread = TC_ENTER();
  if (width < 1 || width > 32 || width & (width - 1)) fail("a shuffle cannot be %d lanes wide", width);
  const int lane = thread.lane(), first = lane & -width, last = first + width - 1, step = operand & 31;
  int source = lane;
  if (kind == Shuffle::INDEX) source = first + (step & (width - 1));
  if (kind == Shuffle::XOR && (lane ^ step) <= last) source = lane ^ step;
  if (kind == Shuffle::UP && lane - step >= first) source = lane - step;
  if (kind == Shuffle::DOWN && lane + step <= last) source = lane + step;
  Exchange exchange = {value, 0, u32(source)};
  meet(thread, mask, SHUFFLE, &exchange);
  return exchange.result;
}

u32 ballot(bool vote, u32 mask) {
  u32 votes = vote;
  meet(TC_ENTER(), mask, BALLOT, &votes);
  return votes;
}

u32 match(u64 value, u32 mask) {
  Exchange exchange = {value};
  meet(TC_ENTER(), mask, MATCH, &exchange);
  return exchange.result;
}

// The lanes that ask wait until no thread can run. Those at the earliest line then go on together, so
// that the lanes of a branch catch up with those that skipped it.
u32 active_lanes(u32 line) {
  Thread& thread = TC_ENTER();
  Warp& warp = warp_of(thread);
  Exchange mine = {line};
  thread.operands = &mine;
  warp.asking |= 1u << thread.lane();
  while (block->yield(), !mine.result) {
    u32 here = 0, earlier = warp.answered;
    TC_EACH_BIT(lane, warp.asking) {
      here |= u32(warp.operands<Exchange>(lane).value == line) << lane;
      earlier |= warp.operands<Exchange>(lane).value < line;
    }
    if (earlier) continue;
    warp.asking &= ~(warp.answered = here);
    TC_EACH_BIT(lane, here) warp.operands<Exchange>(lane).result = here;
  }
  warp.answered &= ~(1u << thread.lane());
  return mine.result;
}

bool elect_one() {
  Thread& thread = TC_ENTER();
  meet(thread, ~0u, ELECT, nullptr);
  return thread.lane() == 0;
}

void resize_registers() { meet(TC_ENTER(), ~0u, RESIZE, nullptr); }

int sync_block(bool vote) {
  Thread& thread = TC_ENTER();
  Arrival arrival = {0, 0, true, vote};
  meet(thread, ~0u, SYNC_BLOCK, &arrival);
  return warp_of(thread).votes;
}

int sync_named(int id, int threads, bool vote) {
  Thread& thread = TC_ENTER();
  Arrival arrival = named(id, threads, true, vote);
  meet(thread, ~0u, SYNC_NAMED, &arrival);
  return warp_of(thread).votes;
}

void arrive_named(int id, int threads) {
  Thread& thread = TC_ENTER();
  Arrival arrival = named(id, threads, false, false);
  meet(thread, ~0u, ARRIVE_NAMED, &arrival);
}

}  // namespace tc::emulator
