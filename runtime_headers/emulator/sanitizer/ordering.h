// What happened before what, as vector clocks.
//
// Each thread counts its releases, and an access carries that count. A barrier gathers the counts of those who arrive
// and hands them to those who leave:
//
//   thread 0:  write (count 1)   barrier   write (count 2)
//   thread 1:                    barrier   read               knows {0: 1}, so it races with the second write only
//
// Asynchronous work has actors of its own: a thread's cp.asyncs, its TMA stores, a warpgroup's wgmmas, an mbarrier's
// TMA loads and st.asyncs. Their accesses are recorded at issue and numbered in order, and only a wait makes such a
// number known.
#pragma once

#include <memory>

#include "../runtime/block.h"

namespace tc::emulator {

enum class Kind : u8 {
  NONE, READ, WRITE, ATOMIC_READ, ATOMIC_WRITE, LOW_NIBBLE, HIGH_NIBBLE, CP_ASYNC, TMA_LOAD, TMA_STORE, WGMMA, ST_ASYNC
};

// Asynchronous kinds are named for what they do to shared memory.
constexpr bool is_async(Kind kind) { return kind >= Kind::CP_ASYNC; }
constexpr bool is_atomic(Kind kind) { return kind == Kind::ATOMIC_READ || kind == Kind::ATOMIC_WRITE; }
constexpr bool is_nibble(Kind kind) { return kind == Kind::LOW_NIBBLE || kind == Kind::HIGH_NIBBLE; }
constexpr bool is_delivered(Kind kind) { return kind == Kind::TMA_LOAD || kind == Kind::ST_ASYNC; }
constexpr bool overwrites(Kind kind) { return kind == Kind::WRITE || kind == Kind::CP_ASYNC || is_delivered(kind); }

// A store to half of a byte has no conflict with a load of that byte, which may be for the other half.
constexpr bool conflict(Kind a, Kind b) {
  if (a == Kind::NONE || (is_atomic(a) && is_atomic(b))) return false;
  return (a == b && is_nibble(a)) || overwrites(a) || overwrites(b) || a == Kind::ATOMIC_WRITE || b == Kind::ATOMIC_WRITE;
}

// A cluster's threads are the first actors, block by block. Clocks start at 1.
inline u32 actor_of_thread(u32 thread) { return block->rank * block->thread_count + thread; }

struct Stamp {
  u32 actor = 0, clock = 0;
};

using Clocks = std::vector<u32>;

// Never changed once made, so that all who leave a barrier can share one.
using Snapshot = std::shared_ptr<const Clocks>;

inline bool covers(const Snapshot& snapshot, Stamp stamp) {
  return snapshot && stamp.actor < snapshot->size() && (*snapshot)[stamp.actor] >= stamp.clock;
}

inline void merge(Clocks& into, const Clocks& from) {
  if (into.size() < from.size()) into.resize(from.size());
  std::transform(from.begin(), from.end(), into.begin(), into.begin(), [](u32 a, u32 b) { return a < b ? b : a; });
}

// What one thread knows.
struct Timeline {
  Stamp now;
  Snapshot learned;
  Stamp waited[4];  // how far it has waited for its own asynchronous work, by kind

  Stamp& waited_for(Kind kind) { return waited[int(kind) - int(Kind::CP_ASYNC)]; }

  bool knows(Stamp stamp) const {
    if (stamp.actor == now.actor || covers(learned, stamp)) return true;
    for (Stamp own : waited) {
      if (own.actor == stamp.actor && own.clock >= stamp.clock) return true;
    }
    return false;
  }
};

// What has been released into a barrier.
class Gathering {
 public:
  void raise(Stamp stamp) {
    if (!stamp.clock) return;
    if (clocks_.size() <= stamp.actor) clocks_.resize((stamp.actor + 32) / 32 * 32);
    clocks_[stamp.actor] = std::max(clocks_[stamp.actor], stamp.clock);
  }

  void release(Timeline& thread) {
    if (thread.learned && thread.learned != last_merged_) merge(clocks_, *(last_merged_ = thread.learned));
    raise(thread.now);
    for (Stamp own : thread.waited) raise(own);
    ++thread.now.clock;
  }

  Snapshot snapshot() const { return std::make_shared<const Clocks>(clocks_); }

 private:
  Clocks clocks_;
  Snapshot last_merged_;
};

// A snapshot for threads that did not release into it, and so may know things that it does not.
class News {
 public:
  News() = default;
  explicit News(Snapshot snapshot) : snapshot_(snapshot), joined_(snapshot) {}

  // Threads that come one after another have mostly learned the same, and share the result.
  void tell(Timeline& thread) {
    if (!snapshot_ || thread.learned == joined_) return;
    if (thread.learned != joined_with_) {
      Clocks both = *snapshot_;
      if (thread.learned) merge(both, *thread.learned);
      joined_with_ = thread.learned;
      joined_ = std::make_shared<const Clocks>(std::move(both));
    }
    thread.learned = joined_;
  }

 private:
  Snapshot snapshot_, joined_, joined_with_;
};

}  // namespace tc::emulator
