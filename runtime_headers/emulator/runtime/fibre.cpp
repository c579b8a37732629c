#include "fibre.h"

#include <sys/mman.h>

namespace tc::emulator {

#ifdef TC_USE_UCONTEXT

void Context::prepare(char* bottom, char* top, void (*start)()) {
  getcontext(&state_);
  state_.uc_stack.ss_sp = bottom;
  state_.uc_stack.ss_size = top - bottom;
  makecontext(&state_, start, 0);
}

void Context::switch_to(Context& next) { swapcontext(&state_, &next.state_); }

#else

// Pushes the registers that a callee must keep, exchanges stack pointers, and pops the other fibre's.
extern "C" __attribute__((visibility("hidden"))) void tc_switch_stack(void** save, void* load);

#ifdef __x86_64__
asm(R"(.pushsection .text
  .globl tc_switch_stack; .hidden tc_switch_stack; .type tc_switch_stack, @function; .p2align 4
tc_switch_stack:
  pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
  ret
  .popsection)");
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;  // the last word is where a call would have left its return address
#else
asm(R"(.pushsection .text
  .globl tc_switch_stack; .hidden tc_switch_stack; .type tc_switch_stack, %function; .p2align 4
tc_switch_stack:
  sub sp, sp, #160
  stp x19, x20, [sp]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]; stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp; str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]; ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .popsection)");
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
#endif

void Context::prepare(char*, char* top, void (*start)()) {
  void** const frame = reinterpret_cast<void**>(top) - FRAME_WORDS;
  frame[RETURN_WORD] = reinterpret_cast<void*>(start);
  stack_pointer_ = frame;
}

void Context::switch_to(Context& next) { tc_switch_stack(&stack_pointer_, next.stack_pointer_); }

#endif

Stacks::Stacks(bool guarded) : guards_(guarded ? 0 : COUNT) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* const memory = mmap(nullptr, COUNT * BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  base_ = memory == MAP_FAILED ? nullptr : static_cast<char*>(memory);
  if (base_) madvise(base_, COUNT * BYTES, MADV_NOHUGEPAGE);
}

void Stacks::prepare(Context& context, size_t index, void (*start)()) {
  for (; guards_ <= index; ++guards_) mprotect(base_ + guards_ * BYTES, GUARD_BYTES, PROT_NONE);
  // Tops at equal offsets would all compete for the same few cache sets.
  const size_t stagger = index * 320 % 32768 + 1024;
  char* const bottom = base_ + index * BYTES;
  context.prepare(bottom + GUARD_BYTES, bottom + BYTES - stagger, start);
}

}  // namespace tc::emulator
