// sm_90a. A warpgroup's asynchronous GEMM, D[64 x N] = A[64 x K] * B[K x N] + D, where K elements take 32 bytes.
// All 128 threads call, with the same descriptors (../descriptor.cuh). A batch goes
//
//   pin(d); wgmma_fence(); wgmma_ss<f16, 256, false, false>(d, a, b, true); ...; wgmma_commit();
//   wgmma_wait<0>(); pin(d);
//
// Thread t's d[i] is row t/32*16 + t%32/4 + i/2%2*8, column i/4*8 + t%4*2 + i%2. A in registers is laid out, for
// each warp's 16 rows, as for mma: so 16-bit pairs packed from d[8j] to d[8j + 7] are A for step j of another GEMM.
#pragma once

#include "wgmma_shapes.cuh"

namespace tc::hw {

TC_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TC_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the newest Pending batches.
template <int Pending>
TC_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Emits nothing. It stops the compiler moving uses of these registers across a fence or a wait, which don't name them.
template <class T, int N>
TC_DEVICE void pin(T (&registers)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (is_same<T, float>) asm volatile("" : "+f"(registers[i])::"memory");
    else if constexpr (!is_one_of<T, int, u32>) pin(registers[i]);  // a row
    else asm volatile("" : "+r"(registers[i])::"memory");
  }
}

// TC_USE_WGMMA(T, N), at file scope, defines it.
template <class T, int N>
struct Wgmma;

// A transposed operand is MN-major. Without `accumulate`, D is overwritten.
template <class T, int N, bool TransposeA, bool TransposeB>
TC_DEVICE void wgmma_ss(Accumulator<T>* d, u64 a, u64 b, bool accumulate) {
  static_assert(is_one_of<T, f16, bf16> || !(TransposeA || TransposeB), "only 16-bit operands can be transposed");
  Wgmma<T, N>::template from_shared<TransposeA, TransposeB>(d, a, b, accumulate);
}

template <class T, int N, bool TransposeB>
TC_DEVICE void wgmma_rs(Accumulator<T>* d, const u32* a, u64 b, bool accumulate) {
  static_assert(is_one_of<T, f16, bf16> || !TransposeB, "only 16-bit operands can be transposed");
  Wgmma<T, N>::template from_registers<TransposeB>(d, a, b, accumulate);
}

}  // namespace tc::hw

// For each type: the rest of the instruction's name, its accumulator operand, and the immediates that it takes.
#define TC_WGMMA_f16 "k16.f32.f16.f16", TC_FLOAT_SUM, TC_SIGNS_AND_MAJORS
#define TC_WGMMA_bf16 "k16.f32.bf16.bf16", TC_FLOAT_SUM, TC_SIGNS_AND_MAJORS
#define TC_WGMMA_tf32 "k8.f32.tf32.tf32", TC_FLOAT_SUM, TC_SIGNS
#define TC_WGMMA_e4m3 "k32.f32.e4m3.e4m3", TC_FLOAT_SUM, TC_SIGNS
#define TC_WGMMA_e5m2 "k32.f32.e5m2.e5m2", TC_FLOAT_SUM, TC_SIGNS
#define TC_WGMMA_i8 "k32.s32.s8.s8", TC_INT_SUM, TC_NOTHING

#define TC_FLOAT_SUM(i) , "+f"(d[i])
#define TC_INT_SUM(i) , "+r"(d[i])
#define TC_SIGNS(majors) ", 1, 1"
#define TC_SIGNS_AND_MAJORS(majors) ", 1, 1" majors

// Pieces of the instruction's text, from the numbers of the operands that follow the accumulators.
#define TC_SUM_TEXT(i) ", %" #i
#define TC_PREDICATE_TEXT(accumulate, ...) "{ .reg .pred p; setp.ne.u32 p, %" #accumulate ", 0;\n"
#define TC_SS_TEXT(accumulate, b, major_b, a, major_a, ...) "}, %" #a ", %" #b ", p"
#define TC_SS_MAJORS(accumulate, b, major_b, a, major_a, ...) ", %" #major_a ", %" #major_b
#define TC_RS_TEXT(accumulate, b, major_b, a0, a1, a2, a3) "}, {%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b ", p"
#define TC_RS_MAJORS(accumulate, b, major_b, ...) ", %" #major_b

#define TC_APPLY(macro, ...) macro(__VA_ARGS__)
#define TC_AFTER_COMMA(nothing, ...) __VA_ARGS__
#define TC_DROP_COMMA(...) TC_AFTER_COMMA(__VA_ARGS__)

#define TC_WGMMA_ASM(N, FORM, name, SUM, IMMEDIATES, ...)                                                     \
  asm volatile(TC_N##N(TC_NOTHING, TC_PREDICATE_TEXT) "wgmma.mma_async.sync.aligned.m64n" #N name " {%0"      \
               TC_N##N(TC_SUM_TEXT, TC_##FORM##_TEXT) IMMEDIATES(TC_N##N(TC_NOTHING, TC_##FORM##_MAJORS)) "; }" \
               : TC_DROP_COMMA(SUM(0) TC_N##N(SUM, TC_NOTHING))                                               \
               : "r"(u32(accumulate)), "l"(b), "n"(int(TransposeB)), __VA_ARGS__)

#define TC_USE_WGMMA(T, N)                                                                                    \
  template <>                                                                                                 \
  struct tc::hw::Wgmma<tc::T, N> {                                                                            \
    template <bool TransposeA, bool TransposeB>                                                               \
    static TC_DEVICE void from_shared(Accumulator<T>* d, u64 a, u64 b, bool accumulate) {                     \
      TC_APPLY(TC_WGMMA_ASM, N, SS, TC_WGMMA_##T, "l"(a), "n"(int(TransposeA)));                              \
    }                                                                                                         \
    template <bool TransposeB>                                                                                \
    static TC_DEVICE void from_registers(Accumulator<T>* d, const u32* a, u64 b, bool accumulate) {           \
      TC_APPLY(TC_WGMMA_ASM, N, RS, TC_WGMMA_##T, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                \
    }                                                                                                         \
  };
