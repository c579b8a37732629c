// Bounds and races in global memory. There is much of it, so a cell keeps only its last write and two other accesses:
// a race among more readers than that can be missed, but none is made up.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sanitizer.h"

namespace tc::emulator {
namespace {

constexpr size_t MAX_SHADOW_BYTES = size_t(2) << 30, MAX_REPORTS = 32;
constexpr size_t RESERVED_BYTES = MAX_SHADOW_BYTES + (64 << 20);  // every worker may be adding a page at the limit
constexpr u32 BLOCK_BITS = 22;
constexpr int WIDEST_STORE = 16, QUICK_TRIES = 100, MOST_TRIES = 10000;

u32 block_number() {
  const Dim3 at = block->index, grid = block->launch->grid;
  return (at.x + grid.x * (at.y + grid.y * at.z)) % (1 << BLOCK_BITS);
}

}  // namespace

struct GlobalMemory::Record {
  u32 clock;
  u32 block : BLOCK_BITS, thread : 10;
  u32 site : 27, kind : 4;  // the site is an offset into the kernel's library
  u32 replicated : 1;       // a write whose value other threads stored too
};

struct GlobalMemory::Cell {
  Record write, uses[2];
};

template <class T>
struct GlobalMemory::Allocator {
  using value_type = T;
  static T* allocate(size_t count) {
    GlobalMemory& memory = *block->launch->global_memory;
    return reinterpret_cast<T*>(memory.shadow_ + memory.shadow_bytes_.fetch_add((count * sizeof(T) + 63) / 64 * 64));
  }
  static void deallocate(T*, size_t) {}
  bool operator==(const Allocator&) const { return true; }
};

struct GlobalMemory::LockedPage : Page<Cell, 1024, Allocator<Cell>> {
  std::atomic<bool> locked{false};
};

GlobalMemory::GlobalMemory(Launch& launch) : launch_(launch) {
  // With small pages, faulting the shadow in would take longer than the checks.
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  shadow_ = static_cast<char*>(mmap(nullptr, RESERVED_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0));
  if (shadow_ == MAP_FAILED) shadow_bytes_ = RESERVED_BYTES;
  else madvise(shadow_, RESERVED_BYTES, MADV_HUGEPAGE);

  std::map<const char*, const char*> spans;
  for (const Array* array = launch.arrays; array < launch.arrays + launch.array_count; ++array) {
    spans[array->start] = std::max(spans[array->start], array->start + array->bytes);
  }
  for (const auto& [start, end] : spans) {
    if (!regions_.empty() && start < regions_.back().end) regions_.back().end = std::max(regions_.back().end, end);
    else regions_.push_back({start, end, nullptr});
  }
  for (Region& region : regions_) {
    const size_t pages = (region.end - region.start) / LockedPage::BYTES + 2;
    region.pages = static_cast<std::atomic<LockedPage*>*>(calloc(pages, sizeof(*region.pages)));
    for (const Array* array = launch.arrays; array < launch.arrays + launch.array_count; ++array) {
      if (array->start == region.start && array->start + array->bytes == region.end) region.written = array->written;
      if (region.start <= array->start && array->start < region.end) region.is_only_read &= array->is_only_read;
    }
  }
}

GlobalMemory::~GlobalMemory() {
  for (Region& region : regions_) free(region.pages);
  if (shadow_ != MAP_FAILED) munmap(shadow_, RESERVED_BYTES);
  if (shadow_bytes_ > MAX_SHADOW_BYTES) {
    fputs("tilec: this launch touches too much global memory to check all of it for races\n", stderr);
  }
}

const GlobalMemory::Region* GlobalMemory::region_of(const char* p) const {
  for (const Region& region : regions_) {
    if (region.start <= p && p < region.end) return &region;
  }
  return nullptr;
}

GlobalMemory::LockedPage* GlobalMemory::page_of(const Region& region, const char* p) {
  if (!region.pages || shadow_bytes_ > MAX_SHADOW_BYTES) return nullptr;
  auto& slot = region.pages[size_t(p) / LockedPage::BYTES - size_t(region.start) / LockedPage::BYTES];
  LockedPage* page = slot;
  if (page) return page;
  LockedPage* const fresh = new (Allocator<LockedPage>::allocate(1)) LockedPage;
  return slot.compare_exchange_strong(page, fresh) ? fresh : page;
}

// With no arrays given, nothing is known about global memory.
void GlobalMemory::require_inside(const Access& access) {
  const Region* const region = region_of(access.start);
  if (!region && allows_foreign) return;
  if (!regions_.empty() && !(region && access.start + access.bytes <= region->end)) report_outside(access);
}

void GlobalMemory::report_outside(const Access& access) {
  fail({{access.site, text("out of bounds in %s: %s %s", block_name(block->index).c_str(),
                           action(access.kind, access.thread).c_str(), place(access.start, access.bytes).c_str())}});
}

void GlobalMemory::track_workspace(const Region& region, const Access& access) {
  u8* const first = region.written + (access.start - region.start);
  const size_t written = std::find(first, first + access.bytes, 0) - first;
  const bool stores = access.kind == Kind::WRITE || is_nibble(access.kind);
  if (written < access.bytes && !stores && !block->sanitizer->local().allows_unwritten) {
    report({{access.site, text("uninitialised read in %s: %s %s, which nothing has written",
                               block_name(block->index).c_str(), action(access.kind, access.thread).c_str(),
                               place(access.start + written, 1).c_str())}});
  }
  if (stores || access.kind == Kind::ATOMIC_WRITE) std::fill(first, first + access.bytes, 1);
}

void GlobalMemory::check(const Access& access, const Timeline& thread, bool block_used_atomics) {
  const Region* const region = region_of(access.start);
  if (!region) return;
  if (region->written) track_workspace(*region, access);
  if (region->is_only_read && access.kind == Kind::READ) return;
  const u32 site = static_cast<const char*>(access.site) - launch_.library_start;
  const Record mine = {access.stamp.clock, block_number(), access.thread, site, u32(access.kind), false};
  const auto is_before = [&](const Record& other) {
    return other.block == mine.block && thread.knows({actor_of_thread(other.thread), other.clock});
  };

  const auto visit = [&](Cell& cell, const char* p, bool same) {
    const auto races_with = [&](const Record& other) {
      return access.conflicts_with(Kind(other.kind)) && !is_before(other);
    };
    const bool is_write = access.kind == Kind::WRITE;
    if (is_write && same && races_with(cell.write) && Kind(cell.uses[0].kind) != Kind::ATOMIC_WRITE) {
      cell.write.replicated = true;
      return;
    }
    if (races_with(cell.write) && (is_write || !cell.write.replicated))
      report_race(access, p, cell.write, block_used_atomics);
    for (const Record& use : cell.uses) {
      if (races_with(use)) report_race(access, p, use, block_used_atomics);
    }

    const Record& first = cell.uses[0];
    if (is_write) cell = {mine};
    else cell.uses[first.kind && !(first.kind == mine.kind && is_before(first))] = mine;
  };

  for (const char* p = access.start; p < access.start + access.bytes;) {
    LockedPage* const page = page_of(*region, p);
    if (!page) return;
    while (page->locked.exchange(true, std::memory_order_acquire)) sched_yield();
    p = page->visit(access, p, visit);
    page->locked.store(false, std::memory_order_release);
  }
}

std::atomic<bool>* GlobalMemory::reserve(const char* p) {
  std::atomic<bool>& flag = reserved_[size_t(p) / WIDEST_STORE % std::size(reserved_)];
  for (int tries = 0; flag.exchange(true, std::memory_order_acquire); ++tries) {
    if (tries > MOST_TRIES) return nullptr;
    tries < QUICK_TRIES ? sched_yield() : usleep(50);
  }
  return &flag;
}

void GlobalMemory::forget_accesses() {
  if (shadow_ == MAP_FAILED) return;
  for (Region& region : regions_) {
    if (region.pages) std::fill_n(region.pages, (region.end - region.start) / LockedPage::BYTES + 2, nullptr);
  }
  madvise(shadow_, shadow_bytes_.exchange(0), MADV_DONTNEED);
  fenced_blocks_.clear();
}

void GlobalMemory::note_fence() {
  std::lock_guard lock(mutex_);
  fenced_blocks_.insert(block_number());
}

// Counts from the start of the nearest array.
std::string GlobalMemory::place(const char* p, size_t bytes) const {
  const auto distance = [=](const Array& array) {
    return std::max<ptrdiff_t>({array.start - p, p - (array.start + array.bytes) + 1, 0});
  };
  const auto nearer = [&](const Array& a, const Array& b) { return distance(a) < distance(b); };
  const Array& array = *std::min_element(launch_.arrays, launch_.arrays + launch_.array_count, nearer);
  if (distance(array) > ptrdiff_t(1) << 34) return text("address %p, which is in no array", p);

  const ptrdiff_t offset = p - array.start, width = array.element_bytes ? array.element_bytes : 1;
  const char* const unit = array.element_bytes ? "element" : "byte";
  const ptrdiff_t first = (offset - (offset < 0) * (width - 1)) / width;
  if (offset >= 0 && offset + bytes <= array.bytes) return text("%s %td of `%s`", unit, first, array.name);
  const ptrdiff_t size = array.bytes / width;
  return text("%s %td of `%s`, which has %td", unit, offset < 0 ? first : std::max(first, size), array.name, size);
}

void GlobalMemory::report_race(const Access& access, const char* p, const Record& record, bool block_used_atomics) {
  const Rival rival = {Kind(record.kind), record.thread, launch_.library_start + record.site};
  const bool elsewhere = record.block != block_number();
  {
    // Blocks can hand data over with a fence on one side and an atomic on the other.
    std::lock_guard lock(mutex_);
    if (elsewhere && block_used_atomics && fenced_blocks_.count(record.block)) return;
    if (reported_.count({access.site, rival.site})) return;
  }
  const Dim3 grid = launch_.grid;
  const Dim3 other = {record.block % grid.x, record.block / grid.x % grid.y, record.block / grid.x / grid.y};
  report(race(place(p, 1), access, rival, elsewhere ? block_name(other) : ""));
}

void GlobalMemory::report(const Report& found) {
  std::lock_guard lock(mutex_);
  const bool is_new = reported_.emplace(found.front().site, found.back().site).second;
  if (is_new && reported_.size() <= MAX_REPORTS) launch_.add(found);
}

}  // namespace tc::emulator
