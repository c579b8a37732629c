// An inbox is a tile in each block of a cluster, which all of them fill. Its barrier counts the bytes that have come,
// so the blocks need not meet, and none can end while something is still on its way to it.
//
//   tc::open_inboxes(inbox);  hw::cluster_arrive();     ...other work...     hw::cluster_wait();
//   inbox.send(rank, position, values...);              any thread, until each block's tile is covered once
//   const int stage = inbox.receive();                  every thread, which may then read that stage
//
// In a loop it has two stages. A block that has received round n + 1 knows that the others are done with round n, if
// each has a barrier of its own between reading one round and sending the next.
#pragma once

namespace tc {

// `Elements` come in each round. T has 4 or 8 bytes.
template <class T, int Elements, int Stages = 1>
class Inbox {
 public:
  TC_DEVICE Inbox(T* tile, int stage_pitch, u64* barriers)
      : tile(hw::shared_address(tile)), stage_pitch(stage_pitch), barriers(hw::shared_address(barriers)) {}

  TC_DEVICE void init() const {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) hw::mbarrier_init(barriers + 8 * stage, 1);
  }

  // The values are neighbours, 16 bytes at most, and aligned to their size.
  template <class... Values>
  TC_DEVICE void send(u32 rank, int position, Values... values) const {
    struct Typed { T values[sizeof...(Values)]; };
    struct Raw { u32 words[sizeof(Typed) / 4]; };
    const Raw raw = bit_cast<Raw>(Typed{{T(values)...}});
    const u32 address = tile + (round.stage * stage_pitch + position) * sizeof(T);
    hw::store_async_in<sizeof(Raw) / 4>(rank, address, raw.words, full());
  }

  TC_DEVICE int receive() {
    if (threadIdx.x == 0) hw::mbarrier_arrive_expect(full(), Elements * sizeof(T));
    hw::mbarrier_wait_for_cluster(full(), round.phase);
    return round.next();
  }

 private:
  TC_DEVICE u32 full() const { return barriers + 8 * round.stage; }

  const u32 tile, stage_pitch, barriers;
  PipelineState<Stages> round;
};

// Every thread calls, before a barrier of the whole cluster.
template <class... Inboxes>
TC_DEVICE void open_inboxes(Inboxes&... inboxes) {
  if (threadIdx.x == 0) (inboxes.init(), ...), hw::fence_mbarrier_init();
}

}  // namespace tc
