// Races, unwritten reads and missing proxy fences in shared memory. Every access since a cell's last write is kept.
#include "sanitizer.h"

namespace tc::emulator {

void SharedMemory::begin_block() {
  pages_.resize(block->launch->shared_bytes / SharedPage::BYTES + 1);
  for (SharedPage& page : pages_) {
    if (page.touched) {
      for (Cell& cell : page.cells) cell.write = {}, cell.has_atomics = false, cell.replicas.clear(), cell.uses.clear();
    }
    page.touched = false, page.declared_at = 0;
  }
  buffers_.clear();
  fences_.clear();
}

// A missing barrier first shows as a read of unwritten memory. If the write then comes, the race is the better report.
void SharedMemory::end_block() {
  for (const auto& [site, found] : unwritten_) {
    if (!found.empty()) report(found);
  }
  for (auto& entry : unwritten_) entry.second.clear();
}

SharedMemory::Record SharedMemory::record_of(const Access& access) {
  const u32 lane = is_async(access.kind) ? 0 : access.thread % 32;
  const Stamp first = {access.stamp.actor - lane, access.stamp.clock};
  return {access.site, first, 1u << lane, u16(access.thread - lane), access.kind};
}

// Joins the record to one like it. A warp's lanes run one after another, so the search from the back mostly ends at
// once. Lest a cell that is never written collect records for ever, those that the thread knows of then make way:
// whoever comes after this access comes after them too.
void SharedMemory::add_use(std::vector<Record>& records, const Record& record, const Timeline& thread) {
  for (auto other = records.rbegin(); other != records.rend(); ++other) {
    if (other->first.actor != record.first.actor || other->kind != record.kind) continue;
    if (is_async(record.kind)) {
      if (other->first.clock < record.first.clock) *other = record;
      return;
    }
    if (other->first.clock == record.first.clock && (other->site == record.site || other->lanes & record.lanes)) {
      other->lanes |= record.lanes;
      return;
    }
  }
  if (records.size() == records.capacity() && !is_async(record.kind)) {
    for (Record& other : records) {
      if (other.kind == record.kind) other.lanes = unordered_lanes(other, thread);
    }
    const auto is_empty = [](const Record& other) { return !other.lanes; };
    records.erase(std::remove_if(records.begin(), records.end(), is_empty), records.end());
    records.reserve(2 * records.size() + 1);
  }
  records.push_back(record);
}

// A thread's first write of the value is the one to keep, since the most readers come after it.
void SharedMemory::add_replica(std::vector<Record>& records, const Record& record) {
  for (auto other = records.rbegin(); other != records.rend(); ++other) {
    if (other->first.actor != record.first.actor) continue;
    if (other->first.clock == record.first.clock) other->lanes |= record.lanes;
    if (other->lanes & record.lanes) return;
  }
  records.push_back(record);
}

u32 SharedMemory::unordered_lanes(const Record& record, const Timeline& thread) {
  u32 lanes = 0;
  TC_EACH_BIT(lane, record.lanes) lanes |= u32(!thread.knows({record.first.actor + lane, record.first.clock})) << lane;
  return lanes;
}

void SharedMemory::require_before(const Record& record, const Access& access, const char* p, const Timeline& thread) {
  if (const u32 lanes = unordered_lanes(record, thread)) report_race(access, p, record, lanes);
}

void SharedMemory::check(const Access& access, const Timeline& thread) {
  for (const char* p = access.start; p < access.start + access.bytes;) {
    SharedPage& page = pages_[(p - block->shared) / SharedPage::BYTES];
    page.touched = true;
    p = page.visit(access, p, [&](Cell& cell, const char* at, bool same) {
      if (overwrites(access.kind)) write(cell, same, access, at, thread);
      else read(cell, page, access, at, thread);
    });
  }
}

void SharedMemory::read(Cell& cell, const SharedPage& page, const Access& access, const char* p,
                        const Timeline& thread) {
  // Of several writes of one value, it is enough to come after one.
  const auto is_before = [&](const Record& write) { return unordered_lanes(write, thread) != write.lanes; };
  const auto is_visible = [&](const Record& write) { return is_before(write) && is_fenced(write, thread); };
  const auto any_write = [&](auto test) {
    return test(cell.write) || std::any_of(cell.replicas.rbegin(), cell.replicas.rend(), test);
  };

  const bool is_whole = cell.write.kind != Kind::NONE;
  if (is_nibble(access.kind)) cell.has_atomics = true, cell.written_at = declarations_;
  bool written = is_whole || cell.has_atomics;
  if (written && cell.written_at < page.declared_at) {
    const Buffer* const buffer = buffer_at(access.thread, p);
    written = !buffer || cell.written_at >= buffer->life_starts[buffer->lives[access.thread] - 1];
  }
  if (!written) report_unwritten(access, p);
  else if (is_whole && !any_write(is_before)) report_race(access, p, cell.write, cell.write.lanes);
  else if (is_whole && is_async(access.kind) && !any_write(is_visible)) report_unfenced(access, p, cell.write);

  cell.has_atomics |= access.kind == Kind::ATOMIC_WRITE;
  if (cell.has_atomics) {
    for (const Record& use : cell.uses) {
      if (access.conflicts_with(use.kind)) require_before(use, access, p, thread);
    }
  }
  add_use(cell.uses, record_of(access), thread);
}

void SharedMemory::write(Cell& cell, bool same, const Access& access, const char* p, const Timeline& thread) {
  const Record* rival = unordered_lanes(cell.write, thread) ? &cell.write : nullptr;
  for (const Record& replica : cell.replicas) {
    if (!rival && unordered_lanes(replica, thread)) rival = &replica;
  }
  cell.written_at = declarations_;
  if (rival && same && !cell.has_atomics && !is_delivered(rival->kind)) {
    return add_replica(cell.replicas, record_of(access));
  }

  if (rival) require_before(*rival, access, p, thread);
  for (const Record& use : cell.uses) require_before(use, access, p, thread);
  cell.write = record_of(access);
  cell.has_atomics = false;
  cell.replicas.clear();
  cell.uses.clear();
}

// ---- Proxy fences

void SharedMemory::note_proxy_fence(Timeline& thread) {
  fences_.resize(block->thread_count);
  ProxyFences& mine = fences_[block->current->index];
  mine.all.push_back({thread.now.clock++, thread.waited_for(Kind::CP_ASYNC).clock});
  mine.learned = thread.learned;
}

// TMA and wgmma see an ordinary write only across a fence: the writer's before the barrier, or the reader's after it.
bool SharedMemory::is_fenced(const Record& write, const Timeline& reader) const {
  if (write.kind == Kind::TMA_LOAD) return true;
  if (fences_.empty()) return false;
  TC_EACH_BIT(lane, write.lanes) {
    const Stamp stamp = {write.first.actor + lane, write.first.clock};
    if (covers(fences_[block->current->index].learned, stamp)) return true;

    if (write.kind == Kind::ST_ASYNC) return false;
    const u32 writer = write.thread + lane;
    const std::vector<ProxyFence>& fences = fences_[writer].all;
    const auto is_known = [&](ProxyFence fence) { return reader.knows({actor_of_thread(writer), fence.clock + 1}); };
    const auto latest = std::find_if(fences.rbegin(), fences.rend(), is_known);
    if (latest != fences.rend() && (write.kind == Kind::CP_ASYNC ? latest->copies : latest->clock) >= stamp.clock)
      return true;
  }
  return false;
}

// ---- Buffers

// A thread that is ahead may begin a buffer's life while others still use what was there. So nothing is erased:
// a read is compared with the start of the life that its own thread is in.
void SharedMemory::declare(u32 thread, const SharedTile& tile) {
  const auto same = [&](const Buffer& other) {
    return other.start == tile.start && other.bytes == tile.bytes && !strcmp(other.name, tile.name);
  };
  auto buffer = std::find_if(buffers_.begin(), buffers_.end(), same);
  if (buffer == buffers_.end()) {
    const std::vector<u32> zeros(block->thread_count);
    buffer = buffers_.insert(buffer, {tile, {}, zeros, zeros});
  }
  buffer->declared_at[thread] = ++declarations_;
  if (++buffer->lives[thread] <= buffer->life_starts.size()) return;
  buffer->life_starts.push_back(declarations_);
  const size_t first = tile.start - block->shared;
  for (size_t page = first / SharedPage::BYTES; page * SharedPage::BYTES < first + tile.bytes; ++page) {
    pages_[page].declared_at = declarations_;
  }
}

const SharedMemory::Buffer* SharedMemory::buffer_at(u32 thread, const char* p) const {
  const Buffer* latest = nullptr;
  for (const Buffer& buffer : buffers_) {
    const bool holds = size_t(p - buffer.start) < buffer.bytes;
    if (holds && buffer.declared_at[thread] > (latest ? latest->declared_at[thread] : 0)) latest = &buffer;
  }
  return latest;
}

// ---- Reports

// Undoes what ../../tile/shared.cuh does to coordinates.
std::string SharedTile::element_at(const char* p) const {
  const u32 offset = p - start;
  if (rank < 2) return text("%u", offset / element_bytes);
  u32 row = offset / element_bytes / pitch, column = offset / element_bytes % pitch;
  if (swizzle) {
    const u32 rows = extents[rank - 2], panels = pitch * element_bytes / swizzle, panel = offset / swizzle / rows;
    row = panel / panels * rows + offset / swizzle % rows;
    column = (panel % panels * swizzle + (offset % swizzle ^ row % 8 / (128 / swizzle) * 16)) / element_bytes;
  }
  std::string coordinates = text("%u]", column);
  for (int axis = rank - 2; axis >= 0; row /= extents[axis--]) coordinates.insert(0, text("%u, ", row % extents[axis]));
  return "[" + coordinates;
}

std::string SharedMemory::place(u32 thread, const char* p) const {
  const Buffer* const buffer = buffer_at(thread % MAX_THREADS, p);
  if (!buffer) return text("byte %td of shared memory", p - block->shared);
  return text("element %s of `%s`", buffer->element_at(p).c_str(), buffer->name);
}

void SharedMemory::report_race(const Access& access, const char* p, const Record& record, u32 lanes) {
  if (!seen_.emplace(access.site, record.site).second) return;
  unwritten_[record.site].clear();
  report(race(place(access.thread, p), access, {record.kind, u32(record.thread + __builtin_ctz(lanes)), record.site}));
}

void SharedMemory::report_unwritten(const Access& access, const char* p) {
  if (unwritten_.count(access.site) || block->sanitizer->local().allows_unwritten) return;
  unwritten_[access.site] = {
      {access.site, text("uninitialised read in %s: %s %s, which nothing has written", block_name(block->index).c_str(),
                         action(access.kind, access.thread).c_str(), place(access.thread, p).c_str())}};
}

void SharedMemory::report_unfenced(const Access& access, const char* p, const Record& write) {
  if (!seen_.emplace(access.site, write.site).second) return;
  const u32 writer = write.thread + __builtin_ctz(write.lanes);
  report({{access.site, text("missing proxy fence in %s: %s %s", block_name(block->index).c_str(),
                             action(access.kind, access.thread).c_str(), place(access.thread, p).c_str())},
          {write.site, action(write.kind, writer) + " it, with no fence_async_proxy between the two"}});
}

}  // namespace tc::emulator
