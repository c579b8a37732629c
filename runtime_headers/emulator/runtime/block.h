// The state of one running block. A cluster's threads are fibres on one system thread, so none of this needs a lock.
//
// A thread runs until it must wait. Asynchronous work is only noted when it is issued, and is done when a wait
// demands it: a kernel that forgets the wait gets wrong data every time, and not just on an unlucky day.
#pragma once

#include <setjmp.h>
#include <string.h>

#include <algorithm>
#include <atomic>
#include <bitset>
#include <deque>
#include <string>
#include <vector>

#include "../../types.cuh"
#include "../abi.h"
#include "fibre.h"
#include "launch.h"

namespace tc::emulator {

constexpr u32 MAX_THREADS = 1024, MAX_WARPS = 32, MAX_SHARED_BYTES = 256 << 10;
constexpr u8 POISON = 0xFF;  // NaN in every float type

#define TC_EACH_BIT(bit, mask) for (u32 rest = (mask), bit; rest && (bit = __builtin_ctz(rest), true); rest &= rest - 1)

class Sanitizer;
struct Block;
struct Warp;

// Something that a warp's lanes do together. Each leaves its operands and waits; the last to come performs it for all.
struct Collective {
  const char* name;
  void (*perform)(Warp& warp, u32 lanes);
};

// One thread's asynchronous operations, which it commits in groups and which finish in order.
template <class Operation>
struct Groups {
  std::vector<Operation> waiting;
  std::vector<u64> ends;  // how many had been issued at each commit that no wait has passed
  u64 finished = 0;

  u64 issued() const { return finished + waiting.size(); }
  void commit() { ends.push_back(issued()); }
  void clear() { waiting.clear(), ends.clear(), finished = 0; }

  template <class Finish>
  void finish_up_to(u64 count, Finish finish) {
    if (count <= finished) return;
    const auto last = waiting.begin() + (count - finished);
    std::for_each(waiting.begin(), last, finish);
    waiting.erase(waiting.begin(), last);
    finished = count;
  }

  // How many operations a wait would cover, counting from the first ever issued; 0 if no more than the last wait.
  u64 awaited(size_t pending) const { return ends.size() > pending ? ends[ends.size() - pending - 1] : 0; }

  template <class Finish>
  void wait(size_t pending, Finish finish) {
    finish_up_to(awaited(pending), finish);
    if (ends.size() > pending) ends.erase(ends.begin(), ends.end() - pending);
  }
};

struct Copy {
  char* shared;
  const char* global;
  int bytes, source_bytes;
  Site site;
};

// What tilec/emulator/tensor_map.py puts in a TensorMap, innermost axis first.
struct Tensor {
  static constexpr u32 MAGIC = 0x70616d74;
  u32 magic;
  u8 rank, element_bytes, swizzle;
  enum : u8 { BITS, F16, BF16, F32 } type;
  char* base;
  u64 extents[5], strides[5];
  u32 box[5];
};

struct BoxCopy {
  Tensor tensor;
  int at[5];
  u32 shared;
  Site site;
  bool adds;
};

struct AsyncStore {
  char* shared;
  u32 bytes;
  Site site;
  u32 values[4];
};

// An event that an mbarrier is still to see: the end of a thread's first `copies` cp.asyncs, a TMA load, or an st.async.
struct Delivery {
  u32 thread;  // of an st.async, plus MAX_THREADS for each rank of its block
  enum { COPIES, BOX, WORDS } kind;
  u64 copies;
  BoxCopy box;
  AsyncStore words;
};

struct Mbarrier {
  u32 address, arrivals, missing_arrivals;
  i64 missing_bytes = 0;
  u64 phase = 0;
  bool is_fenced = false;  // since it was initialised, so that TMA and other blocks may use it
  std::vector<u32> waiters;
  std::deque<Delivery> deliveries;
};

struct NamedBarrier {
  u32 arrived = 0, expected = 0;  // in warps; expecting 0 means all that are alive
  u32 waiting_warps = 0;
  int votes = 0;
};

// One thread's part in a wgmma.
struct Share {
  Gemm gemm;
  void* d;
  bool a_in_registers;
  u32 a[4];
  Site site;
};

struct Thread {
  Context context;
  u32 index;
  bool started;
  Site site;                // its latest call into the runtime
  const char* waiting_for;  // what to say of it in a deadlock

  const Collective* collective;
  u32 collective_mask;
  void* operands;

  u32 polls;  // how many atomics in a row have changed nothing

  enum : u8 { APART, ARRIVED, WAITING, RELEASED, EXITED } in_cluster;  // where it is in the cluster's barrier

  bool fenced;  // whether it may issue a wgmma
  bool has_issued;  // whether any of these groups may be in use
  Groups<Copy> copies;
  Groups<BoxCopy> stores;
  Groups<Share> gemms;

  u32 lane() const { return index % 32; }
};

struct Warp {
  Thread* lanes;
  u32 index;
  u32 alive, ready, yielded, arrived;  // sets of lanes; `arrived` at a collective
  int votes;                           // the count from its latest barrier
  u32 asking, answered;                // the lanes that are in active_lanes()

  template <class Operands>
  Operands& operands(u32 lane) const { return *static_cast<Operands*>(lanes[lane].operands); }
};

constexpr u32 MAX_STATIC_SHARED_BYTES = 48 << 10;

// The variables of one `__shared__` declaration in a user's function.
struct StaticShared {
  const void* key;
  u32 offset;
  std::bitset<MAX_THREADS> is_known_to;  // the threads that have declared it to the sanitizer
};

struct Block {
  explicit Block(bool guarded);

  void begin(Dim3 index);
  // Runs threads until all have ended or none can go on, and says whether any ran.
  bool advance();
  [[noreturn]] void report_deadlock();

  void wake(Warp& warp, u32 lanes) {
    warp.ready |= lanes;
    if (lanes) ready_warps |= 1u << warp.index;
  }
  void wake(u32 thread) { wake(warps[thread / 32], 1u << thread % 32); }

  // Runs other threads until the current one is woken.
  void suspend(const char* waiting_for);
  // Lets every other thread run first.
  void yield();
  // Ends the current thread where it stands. It never returns.
  void abandon_thread();

  // The host's pointer to `bytes` bytes of shared memory, which must exist and be aligned.
  char* shared_at(u32 address, u32 bytes, u32 alignment, const char* instruction);
  char* shared_at(const void* p, u32 bytes, u32 alignment, const char* instruction);

  Launch* launch;
  Sanitizer* sanitizer;  // null in a plain run
  const std::vector<Block*>* cluster;
  u32 rank;        // in the cluster
  Block* running;  // that the current thread belongs to: this one, except during a Visit
  Dim3 index;
  char* shared;
  Thread* current;
  Thread* at_grid_barrier;
  Site late_site = nullptr;  // while finishing asynchronous work, where it was issued
  u32 thread_count, warp_count, alive_warps, ready_warps, stacks_used, not_at_cluster_barrier;
  Thread threads[MAX_THREADS];
  Warp warps[MAX_WARPS];
  NamedBarrier barriers[16];
  u32 warpgroup_waiters[MAX_WARPS / 4];
  std::deque<Mbarrier> mbarriers;
  std::vector<StaticShared> static_shared;

  Stacks stacks;
  char* shared_end;  // a guard follows
  Context worker;
  sigjmp_buf* escape;

 private:
  static void run_threads();
  Thread* next_thread();
  void resume(Context& paused, Thread* next);
  void retire();
};

// The block that this system thread is running.
extern __thread Block* block __attribute__((tls_model("initial-exec")));

// While this lives, the current thread acts in a block of its cluster. (cluster.cpp)
class Visit {
 public:
  Visit(u32 rank, const char* instruction);
  ~Visit();

 private:
  Block* guest_;
  Thread visitor_;
  Thread* resident_;
};

// Every function that kernels call begins with this, to note the call's address.
#define TC_ENTER() enter(__builtin_return_address(0))
Thread& enter(Site site);

// Tells the sanitizer, if there is one.
#define TC_OBSERVE(call) (block->sanitizer ? block->sanitizer->call : void())

inline Warp& warp_of(const Thread& thread) { return block->warps[thread.index / 32]; }

// Ends the launch, with a message about the current thread.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);
[[noreturn]] void fail(const Report& report);
__attribute__((format(printf, 1, 2))) std::string text(const char* format, ...);
std::string block_name(Dim3 index);

// warp.cpp
void meet(Thread& thread, u32 mask, const Collective& collective, void* operands);
void require_whole_warp(u32 lanes, const char* instruction);
void release_after_exit(Warp& warp);

// cluster.cpp
void leave_cluster(Thread& thread);

// grid.cpp
bool pass_grid_barrier(const std::vector<Block*>& cluster);

// copies.cpp and mbarrier.cpp
void finish_copies(Thread& thread, u64 count);
u32 finish_load(const Delivery& delivery);
Mbarrier& mbarrier_at(u32 address);
Mbarrier& fenced_mbarrier_at(u32 address);
bool deliver_awaited();
void check_nothing_in_flight();

}  // namespace tc::emulator
