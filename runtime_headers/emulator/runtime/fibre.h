// Stacks, and switching between them. A switch is a few instructions on x86-64 and aarch64, and ucontext elsewhere.
#pragma once

#include <stddef.h>

#if !defined(__x86_64__) && !defined(__aarch64__)
#define TC_USE_UCONTEXT
#endif
#ifdef TC_USE_UCONTEXT
#include <ucontext.h>
#endif

namespace tc::emulator {

// A paused fibre.
class Context {
 public:
  // The next switch to this context calls `start`, which must not return.
  void prepare(char* bottom, char* top, void (*start)());
  // Pauses the running fibre here, and resumes `next`.
  void switch_to(Context& next);

 private:
#ifdef TC_USE_UCONTEXT
  ucontext_t state_;
#else
  void* stack_pointer_;
#endif
};

// Address space for a stack for each thread of a block. Only the pages that are touched take memory.
class Stacks {
 public:
  static constexpr size_t COUNT = 1024, BYTES = 1 << 20, GUARD_BYTES = 64 << 10;

  // Each guard is a mapping, and a process may have only so many.
  explicit Stacks(bool guarded);
  Stacks(const Stacks&) = delete;

  bool usable() const { return base_; }
  void prepare(Context& context, size_t index, void (*start)());
  bool contains(const void* p) const { return size_t(static_cast<const char*>(p) - base_) < COUNT * BYTES; }
  bool is_guard(const void* p) const {
    return contains(p) && (static_cast<const char*>(p) - base_) % BYTES < GUARD_BYTES;
  }

 private:
  char* base_;
  size_t guards_;
};

}  // namespace tc::emulator
