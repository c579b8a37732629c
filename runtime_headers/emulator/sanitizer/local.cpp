// A thread's registers: reads of a declared array that nothing wrote, and the rules for wgmma's operands.
#include "sanitizer.h"

namespace tc::emulator {
namespace {

constexpr size_t MAX_WRITES_KEPT = 256;

bool overlap(const Access& access, const void* start, size_t bytes) {
  return access.start < static_cast<const char*>(start) + bytes && start < access.start + access.bytes;
}

}  // namespace

void LocalMemory::declare(const char* name, const char* start, u32 bytes, u32 element_bytes) {
  arrays_.push_back({name, start, element_bytes, std::vector<u8>(bytes)});
}

void LocalMemory::forget(const char* start) {
  if (LocalArray* const array = array_at(start)) arrays_.erase(arrays_.begin() + (array - arrays_.data()));
}

LocalMemory::LocalArray* LocalMemory::array_at(const char* p) {
  for (LocalArray& array : arrays_) {
    if (size_t(p - array.start) < array.written.size()) return &array;
  }
  return nullptr;
}

std::string LocalMemory::place(const char* p) {
  const LocalArray* const array = array_at(p);
  return array ? text("register %td of `%s`", (p - array->start) / array->element_bytes, array->name) : "a register";
}

void LocalMemory::track(const Access& access) {
  LocalArray* const array = array_at(access.start);
  if (!array) return;
  u8* const first = array->written.data() + (access.start - array->start);
  u8* const last = std::min(first + access.bytes, array->written.data() + array->written.size());
  if (const u8* const gap = std::find(first, last, 0); gap == last) {
    return;
  } else if (access.kind == Kind::READ && !allows_unwritten) {
    report({{access.site,
             text("uninitialised read in %s: thread %u reads %s, which nothing has written",
                  block_name(block->index).c_str(), access.thread, place(access.start + (gap - first)).c_str())}});
  }
  std::fill(first, last, 1);
}

void LocalMemory::check(const Access& access) {
  const Thread& thread = *block->current;
  for (const Share& share : thread.gemms.waiting) {
    if (!overlap(access, share.d, 2 * share.gemm.columns)) continue;
    report({{access.site, text("accumulator in use in %s: %s %s", block_name(block->index).c_str(),
                               action(access.kind, access.thread).c_str(), place(access.start).c_str())},
            {share.site, "this wgmma adds into it, and has not been waited for"}});
    break;
  }
  if (thread.fenced && access.kind == Kind::WRITE && written_since_fence_.size() < MAX_WRITES_KEPT) {
    written_since_fence_.push_back(access);
  }
  track(access);
}

void LocalMemory::check_wgmma(const Access& access) {
  for (const Access& write : written_since_fence_) {
    if (!overlap(write, access.start, access.bytes)) continue;
    report({{access.site, text("missing wgmma fence in %s: a wgmma uses %s", block_name(block->index).c_str(),
                               place(write.start).c_str())},
            {write.site, text("thread %u writes it after the last wgmma_fence", write.thread)}});
    break;
  }
  track(access);
}

}  // namespace tc::emulator
