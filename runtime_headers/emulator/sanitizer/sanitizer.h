// The sanitizer. The host compiler's thread instrumentation reports a kernel's loads and stores (hooks.cpp), and the
// runtime reports barriers and whatever its own instructions touch.
//
// An access outside every array ends the launch before it happens. Other findings are noted, and the kernel runs on.
// Threads that store the same value to one place do not race: whichever wins, the result is the same.
#pragma once

#include <map>
#include <set>

#include "shadow.h"

// The checks of one access are compiled as one function, less what only a finding needs.
#define TC_HOT __attribute__((flatten))
#define TC_COLD __attribute__((noinline))

namespace tc::emulator {

// Something that an access raced with.
struct Rival {
  Kind kind;
  u32 thread;
  Site site;
};

// The state that a launch's blocks share. (global.cpp)
class GlobalMemory {
 public:
  explicit GlobalMemory(Launch& launch);
  ~GlobalMemory();

  void require_inside(const Access& access);
  TC_HOT void check(const Access& access, const Timeline& thread, bool block_used_atomics);
  void note_fence();
  // While all blocks wait at the grid's barrier, which orders whatever came before it with whatever follows.
  void forget_accesses();

  // A store's value is read back after it is made. Until the returned flag is cleared, other blocks' stores to that
  // place wait. It is null if the wait seems endless, as when the holder spins.
  std::atomic<bool>* reserve(const char* p);

  // Each pair of sites is reported once.
  void report(const Report& report);

  std::atomic<bool> allows_foreign{false};  // the kernel follows addresses, so its arrays are not all that it may touch

 private:
  struct Record;
  struct Cell;
  struct LockedPage;
  template <class T> struct Allocator;
  struct Region {
    const char *start, *end;
    std::atomic<LockedPage*>* pages;
    u8* written = nullptr;  // of a workspace
    bool is_only_read = true;
  };

  const Region* region_of(const char* p) const;
  LockedPage* page_of(const Region& region, const char* p);
  TC_COLD void report_outside(const Access& access);
  TC_COLD void track_workspace(const Region& region, const Access& access);
  std::string place(const char* p, size_t element_bytes) const;
  TC_COLD void report_race(const Access& access, const char* p, const Record& record, bool block_used_atomics);

  Launch& launch_;
  std::vector<Region> regions_;  // the arrays, merged where they overlap
  char* shadow_;  // pages and cells are cut from this, and all freed at once
  std::atomic<size_t> shadow_bytes_{0};
  std::atomic<bool> reserved_[4093] = {};  // by address, hashed

  std::mutex mutex_;  // guards the rest
  std::set<u32> fenced_blocks_;
  std::set<std::pair<Site, Site>> reported_;
};

struct SharedTile {
  const char *name, *start;
  u32 bytes, element_bytes, rank, pitch, swizzle;
  int extents[12];

  std::string element_at(const char* p) const;  // "31", or "[3, 5]"
};

// One block's shared memory. (shared.cpp)
class SharedMemory {
 public:
  void begin_block();
  void end_block();
  TC_HOT void check(const Access& access, const Timeline& thread);
  void declare(u32 thread, const SharedTile& tile);
  void note_proxy_fence(Timeline& thread);

 private:
  // Accesses alike but for their thread: actor `first.actor + i`, and thread `thread + i`, for each bit i of `lanes`.
  struct Record {
    Site site = nullptr;
    Stamp first;
    u32 lanes = 0;
    u16 thread = 0;
    Kind kind = Kind::NONE;
  };
  struct Cell {
    Record write;
    u32 written_at = 0;  // in declarations
    bool has_atomics = false;  // or stores to its halves
    std::vector<Record> replicas;  // writes of the same value, in no order with `write`
    std::vector<Record> uses;      // reads and atomics since then
  };
  struct SharedPage : Page<Cell, 256> {
    u32 declared_at = 0;
    bool touched = false;
  };
  struct Buffer : SharedTile {
    std::vector<u32> life_starts;
    std::vector<u32> lives, declared_at;  // by thread
  };
  struct ProxyFence {
    u32 clock, copies;  // the thread's writes and cp.asyncs that it covers
  };
  struct ProxyFences {
    std::vector<ProxyFence> all;
    Snapshot learned;  // at the latest one
  };

  static Record record_of(const Access& access);
  static void add_replica(std::vector<Record>& records, const Record& record);
  static void add_use(std::vector<Record>& records, const Record& record, const Timeline& thread);
  static TC_DEVICE u32 unordered_lanes(const Record& record, const Timeline& thread);
  void require_before(const Record& record, const Access& access, const char* p, const Timeline& thread);
  void read(Cell& cell, const SharedPage& page, const Access& access, const char* p, const Timeline& thread);
  void write(Cell& cell, bool same, const Access& access, const char* p, const Timeline& thread);
  TC_COLD bool is_fenced(const Record& write, const Timeline& reader) const;
  TC_COLD const Buffer* buffer_at(u32 thread, const char* p) const;
  std::string place(u32 thread, const char* p) const;
  TC_COLD void report_race(const Access& access, const char* p, const Record& record, u32 lanes);
  TC_COLD void report_unwritten(const Access& access, const char* p);
  TC_COLD void report_unfenced(const Access& access, const char* p, const Record& write);

  std::vector<SharedPage> pages_;
  std::vector<Buffer> buffers_;
  std::vector<ProxyFences> fences_;
  u32 declarations_ = 0;
  std::set<std::pair<Site, Site>> seen_;
  std::map<Site, Report> unwritten_;
};

// One thread's local arrays. (local.cpp)
class LocalMemory {
 public:
  bool allows_unwritten = false;  // in any memory

  void reset() { arrays_.clear(), written_since_fence_.clear(), allows_unwritten = false; }
  bool is_idle(const Thread& thread) const {
    return arrays_.empty() && !thread.fenced && thread.gemms.waiting.empty();
  }

  void declare(const char* name, const char* start, u32 bytes, u32 element_bytes);
  void forget(const char* start);
  void check(const Access& access);
  void note_wgmma_fence() { written_since_fence_.clear(); }
  void check_wgmma(const Access& access);

 private:
  struct LocalArray {
    const char *name, *start;
    u32 element_bytes;
    std::vector<u8> written;
  };

  LocalArray* array_at(const char* p);
  std::string place(const char* p);
  void track(const Access& access);

  std::vector<LocalArray> arrays_;
  std::vector<Access> written_since_fence_;
};

// One block's sanitizer. Unless it says otherwise, a call is about the current thread. (sanitizer.cpp)
class Sanitizer {
 public:
  void begin_block();
  void end_block() { release(), shared_.end_block(); }
  void on_exit();

  // A hook runs before its store, so a store is judged at the next call, once its value can be seen.
  void before_access(const void* p, size_t bytes, Kind kind, Site site);
  void settle() {
    if (pending_.bytes) settle_pending();
  }

  // What the runtime's instructions touch.
  void access(const void* p, size_t bytes, Kind kind, const void* value = nullptr);
  void async_access(const void* shared, size_t bytes, Kind kind, Stamp stamp, const void* value = nullptr);
  void wgmma_registers(const void* p, size_t bytes, Kind kind);
  void require_valid(const void* p, size_t bytes, Kind kind);

  // The stamp of the current thread's operation number `issued` of this kind, or of a barrier's next delivery.
  Stamp stamp(Kind kind, u64 issued) { return {actor_of(kind, block->current->index), u32(issued)}; }
  Stamp next_load(const Mbarrier& barrier);
  void on_wait(Kind kind, u64 finished);

  void on_warp_barrier(const Warp& warp, u32 lanes);
  void on_arrival(int barrier, const Warp& warp, u32 lanes);
  void on_barrier_complete(int barrier, u32 warps);
  void on_mbarrier_arrival(const Mbarrier& barrier);
  void on_delivery(const Mbarrier& barrier, const Delivery& delivery);
  void on_phase_end(const Mbarrier& barrier);
  void on_mbarrier_wait(const Mbarrier& barrier);
  void on_store_async(const Mbarrier& barrier, const Delivery& delivery);
  void on_cluster_arrival() { first().cluster_barrier_.release(timeline()); }
  void on_cluster_barrier_complete() { first().cluster_news_ = News(first().cluster_barrier_.snapshot()); }
  void on_cluster_wait() { first().cluster_news_.tell(timeline()); }
  void on_thread_fence();
  void on_atomic(const void* p, size_t bytes, Kind kind);
  void on_nibble(const void* p, Kind kind, bool is_idle);
  void on_proxy_fence() { shared_.note_proxy_fence(timeline()); }

  SharedMemory& shared() { return shared_; }
  LocalMemory& local() { return locals_[block->current->index]; }

 private:
  struct MbarrierOrder {
    Gathering arrivals;
    News last_phase;
    u32 loads = 0;
    Stamp delivered;

    void end_phase() { last_phase = News(arrivals.snapshot()); }
  };

  Timeline& timeline() { return block->running->sanitizer->timelines_[block->current->index]; }
  Sanitizer& first() { return *block->cluster->front()->sanitizer; }
  Access by_current_thread(const void* p, size_t bytes, Kind kind, Site site);
  MbarrierOrder& order_of(const Mbarrier& barrier);
  u32 actor_of(Kind kind, u32 thread);
  TC_DEVICE void require_valid(const Access& access);
  TC_DEVICE void check(const Access& access);
  void settle_pending();
  void release();

  Access pending_ = {};
  std::atomic<bool>* reservation_ = nullptr;  // of a pending store to global memory
  SharedMemory shared_;
  std::vector<LocalMemory> locals_;
  std::vector<Timeline> timelines_;
  Gathering barriers_[16];
  std::map<u32, MbarrierOrder> mbarriers_;
  Gathering fenced_;
  News fenced_news_;
  bool has_new_fences_, used_atomics_;

  // The first block's sanitizer keeps these for the whole cluster.
  u32 actors_;
  Gathering cluster_barrier_;
  News cluster_news_;
};

// "thread 5 reads", "thread 0's TMA load writes"
std::string action(Kind kind, u32 thread);
Report race(const std::string& place, const Access& access, const Rival& rival, const std::string& rival_block = "");
inline void report(const Report& found) { block->launch->global_memory->report(found); }

}  // namespace tc::emulator
