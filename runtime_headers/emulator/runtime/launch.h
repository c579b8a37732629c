// One launch, as Python describes it and as its workers share it.
#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

namespace tc::emulator {

// An address in a kernel's code: just past a call, or one byte into a faulting instruction.
using Site = const void*;

// A message and its notes. Python turns each site into a line of the user's file.
struct Remark {
  Site site;
  std::string text;
};
using Report = std::vector<Remark>;

// These two are mirrored in tilec/emulator/native.py.
struct Array {
  const char* name;
  const char* start;
  u64 bytes;
  u32 element_bytes;  // 0 if unknown
  u8* written;        // of a workspace, a flag for each byte, which lasts from one launch to the next; else null
  bool is_only_read;
};
struct Request {
  void (*entry)(void* const* arguments);
  void* const* arguments;
  const Array* arrays;
  u32 array_count;
  Dim3 grid;
  u32 threads, shared_bytes, cores;
  u32 cluster;  // blocks in each: 1 to 8
  bool reverse, sanitize;
  bool cooperative;  // all of its blocks run at once
};

class GlobalMemory;

struct Launch : Request {
  explicit Launch(const Request& request);
  ~Launch();

  u64 block_count() const { return u64(grid.x) * grid.y * grid.z; }
  bool in_kernel(Site site) const;

  // Starts one more system thread, if blocks are left for it.
  void add_worker();
  void add(const Report& report);

  const char* library_start = nullptr;
  const char* library_end = nullptr;
  GlobalMemory* global_memory = nullptr;  // the sanitizer's
  std::atomic<u64> next_block{0};
  std::atomic<bool> stopping{false};

  std::mutex mutex;  // guards the rest
  std::condition_variable finished;
  std::vector<pthread_t> workers, running;
  std::string reports;
  std::condition_variable grid_barrier;
  u64 at_grid_barrier = 0, grid_barriers_passed = 0;
  bool has_ended_block = false;  // of a cooperative launch
};

}  // namespace tc::emulator
