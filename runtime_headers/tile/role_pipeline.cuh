// A pipeline between two roles, in which the whole producer takes part. It may fill a stage in any mix of ways:
//
//   const int stage = tiles.acquire();
//   a(stage, i) = ...;                               ordinary stores, which the thread's arrival publishes
//   hw::cp_async<16>(&b(stage, i), ...);             copies, which arrive once more when they land
//   hw::tma_load(..., tiles.signal(), ...);          TMA, after mbarrier_expect of its bytes on that signal
//   tiles.commit_with_copies();
#pragma once

namespace tc {

// Consumers wait and release as they do in a TmaPipeline.
template <int Stages>
class RolePipeline : public TmaPipeline<Stages> {
 public:
  using TmaPipeline<Stages>::TmaPipeline;

  // One thread calls, before a barrier of the whole block. Each producer thread arrives once, or twice with copies.
  TC_DEVICE void init(int arrivals, int consumer_warps) const {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      hw::mbarrier_init(this->full(stage), arrivals);
      hw::mbarrier_init(this->empty(stage), consumer_warps);
    }
  }

  // Every thread of the producer calls acquire, and then one of the two commits.
  TC_DEVICE int acquire() const {
    hw::mbarrier_wait(this->empty(this->filling.stage), this->filling.phase ^ 1);
    return this->filling.stage;
  }
  TC_DEVICE u32 signal() const { return this->full(this->filling.stage); }
  TC_DEVICE void commit() { hw::mbarrier_arrive(this->full(this->filling.next())); }
  TC_DEVICE void commit_with_copies() {
    hw::cp_async_arrive(signal());
    commit();
  }
};

// Each thread that issued cp.async calls, before it exits.
template <int Pending = 0>
TC_DEVICE void finish_copies() {
  hw::cp_async_commit();
  hw::cp_async_wait<Pending>();
}

}  // namespace tc
