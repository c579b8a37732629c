// Barriers, shuffles and votes. A thread that has exited, or that a short last warp lacks, holds up none of them.
#pragma once

namespace tc::hw {

TC_DEVICE void sync_warp(u32 mask = ~0u) { __syncwarp(mask); }
TC_DEVICE void sync_block() { __syncthreads(); }
TC_DEVICE bool sync_block_or(bool vote) { return __syncthreads_or(vote); }
TC_DEVICE int sync_block_count(bool vote) { return __syncthreads_count(vote); }

// sm_90. For programmatic dependent launch: waits until earlier kernels have ended and their writes are visible.
TC_DEVICE void wait_for_earlier_grids() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// sm_90. Once a thread of every block has called this or the block has ended, the next kernel may start.
TC_DEVICE void admit_later_grids() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

// One thread of every block of a cooperative launch calls, between two barriers of its block. The driver lends such a
// launch a counter, through two environment registers. The arrivals add up to its top bit, so it needs no reset.
TC_DEVICE void sync_grid() {
  u32 high, low, before, now;
  asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
  const u64 counter = (u64(high) << 32 | low) + sizeof(u32);
  if (counter == sizeof(u32)) __trap();
  const u32 others = gridDim.x * gridDim.y * gridDim.z - 1;
  const u32 share = blockIdx.x | blockIdx.y | blockIdx.z ? 1 : (1u << 31) - others;
  asm volatile("atom.release.gpu.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
  do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
  while (!((now ^ before) >> 31));
}

// Barriers 1 to 15, for whole warps. `threads` counts both those that wait and those that only arrive.
TC_DEVICE void sync_named(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
TC_DEVICE void arrive_named(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
TC_DEVICE bool sync_named_or(int id, int threads, bool vote) {
  u32 any;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(id), "r"(threads), "r"(u32(vote))
               : "memory");
  return any;
}

// All the lanes in `mask` call. Each group of `width` lanes shuffles by itself, and a lane whose source would be
// past its group keeps its own value. Shuffles do not order memory.
#define TC_SHUFFLE(name, intrinsic)                                                     \
  template <class T>                                                                    \
  TC_DEVICE T name(T v, int lane, int width = 32, u32 mask = ~0u) {                     \
    const Choose<sizeof(T) == 8, u64, u32> word = bit_cast<Bits<T>>(v);                 \
    return bit_cast<T>(Bits<T>(intrinsic(mask, word, lane, width)));                    \
  }
TC_SHUFFLE(shuffle, __shfl_sync)
TC_SHUFFLE(shuffle_xor, __shfl_xor_sync)
TC_SHUFFLE(shuffle_up, __shfl_up_sync)
TC_SHUFFLE(shuffle_down, __shfl_down_sync)
#undef TC_SHUFFLE

TC_DEVICE u32 ballot(bool vote, u32 mask = ~0u) { return __ballot_sync(mask, vote); }

// The lanes of `mask` whose value has the same bits as this lane's.
template <class T>
TC_DEVICE u32 match(T v, u32 mask = ~0u) {
  return __match_any_sync(mask, Choose<sizeof(T) == 8, u64, u32>(bit_cast<Bits<T>>(v)));
}

// The lanes that happen to be here together.
TC_DEVICE u32 active_lanes() { return __activemask(); }

// Whether all 32 lanes happen to be here together. They all get the same answer if so, but nothing promises it.
TC_DEVICE bool is_whole_warp() { return __activemask() == ~0u; }

// The whole warp calls. The shuffle proves to ptxas that the index is uniform, so what derives from it can stay
// in uniform registers.
TC_DEVICE int warp_index() { return shuffle(int(threadIdx.x / 32), 0); }

// The whole warp calls; true in one lane, the same every time.
TC_DEVICE bool elect_one() {
#if __CUDA_ARCH__ >= 900
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
#else
  return threadIdx.x % 32 == 0;
#endif
}

// sm_90a. The whole warpgroup calls, to give registers back or take them: a multiple of 8, from 24 to 256.
template <int Registers>
TC_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
TC_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

TC_DEVICE void exit_thread() { asm volatile("exit;" ::: "memory"); }

TC_DEVICE void trap() { __trap(); }

template <class... Arguments>
TC_DEVICE void print(const char* format, Arguments... arguments) {
  printf(format, arguments...);
}

}  // namespace tc::hw
