// Rings of stages through which tiles are loaded ahead of their use. Each thread keeps its own place in the ring.
//
//   const int stage = tiles.acquire(...);        const int stage = tiles.wait();
//   ...start the loads into that stage...        ...use that stage...
//   tiles.commit();                              tiles.release();
#pragma once

namespace tc {

template <int Depth>
struct Cursor {
  int stage = 0;
  u32 lap = 0;  // Its parity only.

  TC_DEVICE int next() {
    const int current = stage;
    if (++stage == Depth) stage = 0, lap ^= 1;
    return current;
  }
};

// One thread fills the stages by TMA, and other warps use them. Each stage has two barriers: full and empty.
template <int Depth>
class TmaPipeline {
 public:
  TC_DEVICE explicit TmaPipeline(u64* barriers) : barriers(hw::shared_address(barriers)) {}

  // One thread calls, before a barrier of the whole block.
  TC_DEVICE void init(int consumer_warps) const {
#pragma unroll
    for (int stage = 0; stage < Depth; ++stage) {
      hw::mbarrier_init(full(stage), 1);
      hw::mbarrier_init(empty(stage), consumer_warps);
    }
    hw::fence_mbarrier_init();
  }

  // The producer calls these three. The stage is full when `bytes` have arrived.
  TC_DEVICE int acquire(u32 bytes) const {
    hw::mbarrier_wait(empty(filling.stage), filling.lap ^ 1);
    hw::mbarrier_arrive_expect(full(filling.stage), bytes);
    return filling.stage;
  }
  template <class... Coordinates>
  TC_DEVICE void load(u32 destination, const TensorMap& map, Coordinates... corner) const {
    hw::tma_load(destination, map, full(filling.stage), corner...);
  }
  TC_DEVICE void commit() { filling.next(); }

  // Every consumer calls these two. It may wait for a stage before it releases the one before.
  TC_DEVICE int wait() {
    hw::mbarrier_wait(full(waiting.stage), waiting.lap);
    return waiting.next();
  }
  TC_DEVICE void release() {
    const int stage = releasing.next();
    hw::sync_warp();
    if (threadIdx.x % 32 == 0) hw::mbarrier_arrive(empty(stage));
  }

 protected:
  TC_DEVICE u32 full(int stage) const { return barriers + 8 * stage; }
  TC_DEVICE u32 empty(int stage) const { return barriers + 8 * (Depth + stage); }

  const u32 barriers;
  Cursor<Depth> filling, waiting, releasing;
};

// The two blocks of a cluster go round their rings together, so that either can fill a stage of both.
// A stage is empty once the consumers of both have released it.
template <int Depth>
class PairedPipeline : public TmaPipeline<Depth> {
 public:
  using TmaPipeline<Depth>::TmaPipeline;

  // One thread calls, before a barrier of the whole cluster.
  TC_DEVICE void init(int consumer_warps) const { TmaPipeline<Depth>::init(2 * consumer_warps); }

  // If the box is `common` to the two blocks, the one of rank `loader` loads it for both.
  template <class... Coordinates>
  TC_DEVICE void share(bool common, u32 loader, u32 destination, const TensorMap& map, Coordinates... corner) const {
    if (!common) this->load(destination, map, corner...);
    else if (loader == rank()) hw::tma_multicast(destination, map, this->full(this->filling.stage), corner...);
  }

  // A block is `alone` once the other has run out of work, and then arrives for both.
  TC_DEVICE void release(bool alone) {
    const u32 stage = this->releasing.next(), lane = threadIdx.x % 32;
    hw::sync_warp();
    if (lane < 2) hw::mbarrier_arrive_in(alone ? rank() : lane, this->empty(stage));
  }

  // The producer calls last: a block must not end while the other may still arrive at its barriers.
  TC_DEVICE void close() {
    for (int i = 0; i < Depth; ++i, this->commit()) {
      hw::mbarrier_wait(this->empty(this->filling.stage), this->filling.lap ^ 1);
    }
  }

 private:
  TC_DEVICE static u32 rank() { return blockIdx.x % 2; }
};

// Every thread both fills the stages, by cp.async, and uses them. The block commits Depth - 1 times before it first
// waits, and once after each wait. Waiting releases the stage before. `ForWgmma` if wgmma reads the stages.
template <int Depth, bool ForWgmma = false>
class CopyPipeline {
 public:
  TC_DEVICE int acquire() const { return filling.stage; }

  TC_DEVICE void commit() {
    hw::cp_async_commit();
    filling.next();
  }

  TC_DEVICE int wait() {
    hw::cp_async_wait<Depth - 2>();
    if constexpr (ForWgmma) hw::fence_async_proxy();
    hw::sync_block();
    return waiting.next();
  }

 private:
  Cursor<Depth> filling, waiting;
};

// Every thread of a kernel that starts early calls, before it touches global memory.
TC_DEVICE void await_earlier_kernels() {
  hw::wait_for_earlier_grids();
  hw::admit_later_grids();
}

// Warpgroups take turns, in order. Each waits at a barrier of its own, at which the one before it arrives.
constexpr int FIRST_TURN_BARRIER = 2;

TC_DEVICE void take_turn() { hw::sync_named(FIRST_TURN_BARRIER + threadIdx.x / 128, 256); }

template <int Warpgroups>
TC_DEVICE void pass_turn() {
  hw::arrive_named(FIRST_TURN_BARRIER + (threadIdx.x / 128 + 1) % Warpgroups, 256);
}

}  // namespace tc
