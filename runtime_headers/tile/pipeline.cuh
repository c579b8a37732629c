// Multi-stage buffers, through which tiles are loaded ahead of their use. Each thread keeps track of the stages itself.
//
//   const int stage = tiles.acquire(...);        const int stage = tiles.wait();
//   ...start the loads into that stage...        ...use that stage...
//   tiles.commit();                              tiles.release();
#pragma once

namespace tc {

template <int Stages>
struct PipelineState {
  int stage = 0;
  u32 phase = 0;  // Its parity only.

  TC_DEVICE int next() {
    const int current = stage;
    if (++stage == Stages) stage = 0, phase ^= 1;
    return current;
  }
};

// One thread fills the stages by TMA, and other warps use them. Each stage has two barriers: full and empty.
template <int Stages>
class TmaPipeline {
 public:
  TC_DEVICE explicit TmaPipeline(u64* barriers) : barriers(hw::shared_address(barriers)) {}

  // One thread calls, before a barrier of the whole block.
  TC_DEVICE void init(int consumer_warps) const {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      hw::mbarrier_init(full(stage), 1);
      hw::mbarrier_init(empty(stage), consumer_warps);
    }
    hw::fence_mbarrier_init();
  }

  // The producer calls these three. The stage is full when `bytes` have arrived.
  TC_DEVICE int acquire(u32 bytes) const {
    hw::mbarrier_wait(empty(filling.stage), filling.phase ^ 1);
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
    hw::mbarrier_wait(full(waiting.stage), waiting.phase);
    return waiting.next();
  }
  TC_DEVICE void release() {
    const int stage = releasing.next();
    hw::sync_warp();
    if (threadIdx.x % 32 == 0) hw::mbarrier_arrive(empty(stage));
  }

 protected:
  TC_DEVICE u32 full(int stage) const { return barriers + 8 * stage; }
  TC_DEVICE u32 empty(int stage) const { return barriers + 8 * (Stages + stage); }

  const u32 barriers;
  PipelineState<Stages> filling, waiting, releasing;
};

// The two blocks of a cluster go through their stages together, so that either can fill a stage of both.
// A stage is empty once the consumers of both have released it.
template <int Stages>
class MulticastPipeline : public TmaPipeline<Stages> {
 public:
  using TmaPipeline<Stages>::TmaPipeline;

  // One thread calls, before a barrier of the whole cluster.
  TC_DEVICE void init(int consumer_warps) const { TmaPipeline<Stages>::init(2 * consumer_warps); }

  // If the box is `common` to the two blocks, the one of rank `loader` loads it for both.
  template <class... Coordinates>
  TC_DEVICE void multicast(bool common, u32 loader, u32 destination, const TensorMap& map,
                           Coordinates... corner) const {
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
    for (int i = 0; i < Stages; ++i, this->commit()) {
      hw::mbarrier_wait(this->empty(this->filling.stage), this->filling.phase ^ 1);
    }
  }

 private:
  TC_DEVICE static u32 rank() { return blockIdx.x % 2; }
};

// Every thread both fills the stages, by cp.async, and uses them. The block commits Stages - 1 times before it first
// waits, and once after each wait. Waiting releases the stage before. `ForWgmma` if wgmma reads the stages.
template <int Stages, bool ForWgmma = false>
class CopyPipeline {
 public:
  TC_DEVICE int acquire() const { return filling.stage; }

  TC_DEVICE void commit() {
    hw::cp_async_commit();
    filling.next();
  }

  TC_DEVICE int wait() {
    hw::cp_async_wait<Stages - 2>();
    if constexpr (ForWgmma) hw::fence_async_proxy();
    hw::sync_block();
    return waiting.next();
  }

 private:
  PipelineState<Stages> filling, waiting;
};

// For programmatic dependent launch. Every thread calls, before it touches global memory.
TC_DEVICE void await_earlier_kernels() {
  hw::wait_for_earlier_grids();
  hw::admit_later_grids();
}

// Ping-pong: warpgroups issue their GEMMs in order. Each waits at its own barrier, where the one before it arrives.
constexpr int FIRST_PING_PONG_BARRIER = 2;

TC_DEVICE void ping_pong_wait() { hw::sync_named(FIRST_PING_PONG_BARRIER + threadIdx.x / 128, 256); }

template <int Warpgroups>
TC_DEVICE void ping_pong_arrive() {
  hw::arrive_named(FIRST_PING_PONG_BARRIER + (threadIdx.x / 128 + 1) % Warpgroups, 256);
}

}  // namespace tc
