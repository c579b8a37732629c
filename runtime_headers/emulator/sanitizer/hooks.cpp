// What a sanitized kernel calls: the functions that -fsanitize=thread puts before each access, and ../../debug.cuh's.
#include "sanitizer.h"

namespace tc::emulator {

#define TC_HOOK extern "C" __attribute__((visibility("default")))
#define TC_REPORT(p, bytes, kind) block->sanitizer->before_access(p, bytes, Kind::kind, __builtin_return_address(0))

#define TC_HOOKS_OF_SIZE(name, kind, bytes)                                        \
  TC_HOOK void __tsan_unaligned_##name##bytes(const void* p) { TC_REPORT(p, bytes, kind); } \
  TC_HOOK void __tsan_##name##bytes(const void* p) {                              \
    if (u64(p) % bytes && !block->stacks.contains(p)) {                            \
      TC_ENTER();                                                                  \
      fail("misaligned access: %d bytes at address %p", bytes, p);                 \
    }                                                                              \
    TC_REPORT(p, bytes, kind);                                                     \
  }
#define TC_HOOKS(name, kind)                                                       \
  TC_HOOKS_OF_SIZE(name, kind, 1)                                                  \
  TC_HOOKS_OF_SIZE(name, kind, 2)                                                  \
  TC_HOOKS_OF_SIZE(name, kind, 4)                                                  \
  TC_HOOKS_OF_SIZE(name, kind, 8)                                                  \
  TC_HOOKS_OF_SIZE(name, kind, 16)                                                 \
  TC_HOOK void __tsan_##name##_range(const void* p, size_t bytes) { TC_REPORT(p, bytes, kind); }

TC_HOOKS(read, READ)
TC_HOOKS(write, WRITE)

TC_HOOK void __tsan_init() {}

// clang calls these in place of the functions that they are named after.
TC_HOOK void* __tsan_memset(void* to, int byte, size_t bytes) {
  TC_REPORT(to, bytes, WRITE);
  return memset(to, byte, bytes);
}
TC_HOOK void* __tsan_memmove(void* to, const void* from, size_t bytes) {
  TC_REPORT(from, bytes, READ);
  TC_REPORT(to, bytes, WRITE);
  return memmove(to, from, bytes);
}
TC_HOOK void* __tsan_memcpy(void*, const void*, size_t) __attribute__((alias("__tsan_memmove")));

void declare_shared(const char* name, const void* start, u32 bytes, u32 element_bytes, u32 rank, const int* extents,
                    u32 pitch, u32 swizzle) {
  const Thread& thread = TC_ENTER();
  const char* const checked = block->shared_at(start, bytes, 1, name);
  SharedTile tile = {name, checked, bytes, std::max(element_bytes, 1u), rank, pitch, swizzle};
  std::copy(extents, extents + rank, tile.extents);
  block->sanitizer->shared().declare(thread.index, tile);
}

void allow_unwritten(bool on) { block->sanitizer->local().allows_unwritten = on; }

void allow_foreign_memory() { block->launch->global_memory->allows_foreign = true; }

void declare_local(const char* name, const void* start, u32 bytes, u32 element_bytes) {
  block->sanitizer->local().declare(name, static_cast<const char*>(start), bytes, element_bytes);
}

void forget_local(const void* start) { block->sanitizer->local().forget(static_cast<const char*>(start)); }

void index_out_of_range(const char* name, int axis, i64 index, i64 extent) {
  const Thread& thread = TC_ENTER();
  fail({{thread.site, text("out of bounds in %s: thread %u uses index %lld on axis %d of `%s`, which has %lld",
                           block_name(block->index).c_str(), thread.index, index, axis, name, extent)}});
}

}  // namespace tc::emulator
