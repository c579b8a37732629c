// The history of a page of memory, with a cell for each piece of it that has been accessed as one.
// A page that only sees 16-byte vectors has a cell for every 16 bytes; the first 2-byte access splits each into eight.
#pragma once

#include "ordering.h"

namespace tc::emulator {

// One access, as it is being made.
struct Access {
  Kind kind;
  u32 thread;
  Stamp stamp;
  Site site;
  const char* start;
  size_t bytes;
  const char* value = nullptr;  // what it stores, if that is known
  bool is_idle = false;         // it stores the half of a byte that was there

  bool conflicts_with(Kind other) const { return conflict(other, kind) && !(is_idle && other == kind); }
};

template <class Cell, size_t Bytes, class Allocator = std::allocator<Cell>>
class Page {
 public:
  static constexpr size_t BYTES = Bytes;

  // Calls visit(cell, address, same) on the cells of the part of an access that is in this page, from `p` on, and
  // returns where that part ends. `same` says that it stores what the cell's last store did.
  template <class Visit>
  TC_DEVICE const char* visit(const Access& access, const char* p, Visit visit) {
    size_t offset = size_t(p) % Bytes;
    const size_t bytes = std::min<size_t>(access.start + access.bytes - p, Bytes - offset);
    if (const u32 fit = __builtin_ctzll(offset | bytes | 16); fit < shift_) split(fit);

    const size_t step = size_t(1) << shift_;
    for (const char* const end = p + bytes; p < end; p += step, offset += step) {
      bool same = access.value;
      if (access.value) {
        const char* const value = access.value + (p - access.start);
        for (size_t i = 0; i < step; ++i) same &= values_[offset + i] == value[i], values_[offset + i] = value[i];
      }
      visit(cells[offset >> shift_], p, same);
    }
    return p;
  }

  std::vector<Cell, Allocator> cells;

 private:
  __attribute__((noinline)) void split(u32 shift) {
    std::vector<Cell, Allocator> finer(Bytes >> shift);
    if (!cells.empty()) {
      for (size_t i = 0; i < finer.size(); ++i) finer[i] = cells[i >> (shift_ - shift)];
    }
    cells.swap(finer);
    shift_ = shift;
  }

  u32 shift_ = 5;  // coarser than any access, so that the first one makes the cells
  char values_[Bytes] = {};
};

}  // namespace tc::emulator
