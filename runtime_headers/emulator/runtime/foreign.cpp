// What only a user's own C++ asks of the runtime.
#include "../sanitizer/sanitizer.h"
#include "block.h"

namespace tc::emulator {

// A kernel that has such variables is launched with room for them, after its dynamic shared memory.
void* static_shared(const void* key, const char* name, u32 bytes, u32 alignment) {
  const Thread& thread = TC_ENTER();
  auto& all = block->static_shared;
  auto found = std::find_if(all.begin(), all.end(), [=](const StaticShared& other) { return other.key == key; });
  if (found == all.end()) {
    const u32 end = block->launch->shared_bytes, top = all.empty() ? end : all.back().offset;
    const i64 offset = (i64(top) - bytes) & -i64(std::max(alignment, 16u));
    if (offset + MAX_STATIC_SHARED_BYTES < end) fail("with `%s`, `__shared__` variables take over 48 KiB", name);
    found = all.insert(found, {key, u32(offset)});
  }
  char* const start = block->shared + found->offset;
  if (block->sanitizer && !found->is_known_to[thread.index]) {
    found->is_known_to[thread.index] = true;
    block->sanitizer->shared().declare(thread.index, {name, start, bytes, std::min(alignment, bytes)});
  }
  return start;
}

void refuse_ptx(const char* instruction) {
  TC_ENTER();
  fail("the emulator can't run inline PTX, and this reaches `%s`: run it on a GPU", instruction);
}

i64 give_way() {
  static std::atomic<i64> ticks;
  TC_ENTER();
  block->yield();
  return ticks += 64;
}

}  // namespace tc::emulator
