// One warp's matrix instructions. All 32 lanes call. Below, g = lane / 4 and q = lane % 4.
#pragma once

namespace tc::hw {

// Moves Count matrices of 8x8 16-bit elements. Lane 8i + j gives the address of row j of matrix i, 16 aligned bytes.
// r[i] is elements (g, 2q) and (g, 2q + 1) of matrix i, or of its transpose.
template <int Count, bool Transposed>
TC_DEVICE void ldmatrix(u32* r, const void* shared) {
  static_assert(Count == 1 || Count == 2 || Count == 4, "ldmatrix moves 1, 2 or 4 matrices");
  const u32 row = shared_address(shared);
#define TC_LDMATRIX(form)                                                                                           \
  if constexpr (Count == 1)                                                                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" form " {%0}, [%1];" : "=r"(r[0]) : "r"(row) : "memory");           \
  if constexpr (Count == 2)                                                                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" form " {%0, %1}, [%2];"                                            \
                 : "=r"(r[0]), "=r"(r[1]) : "r"(row) : "memory");                                                   \
  if constexpr (Count == 4)                                                                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form " {%0, %1, %2, %3}, [%4];"                                    \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
  if constexpr (Transposed) {
    TC_LDMATRIX(".trans.shared.b16")
  } else {
    TC_LDMATRIX(".shared.b16")
  }
#undef TC_LDMATRIX
}

// sm_90. The reverse of ldmatrix.
template <int Count, bool Transposed>
TC_DEVICE void stmatrix(void* shared, const u32* r) {
  static_assert(Count == 1 || Count == 2 || Count == 4, "stmatrix moves 1, 2 or 4 matrices");
  const u32 row = shared_address(shared);
#define TC_STMATRIX(form)                                                                                           \
  if constexpr (Count == 1)                                                                                         \
    asm volatile("stmatrix.sync.aligned.m8n8.x1" form " [%0], {%1};" ::"r"(row), "r"(r[0]) : "memory");             \
  if constexpr (Count == 2)                                                                                         \
    asm volatile("stmatrix.sync.aligned.m8n8.x2" form " [%0], {%1, %2};"                                            \
                 ::"r"(row), "r"(r[0]), "r"(r[1]) : "memory");                                                      \
  if constexpr (Count == 4)                                                                                         \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" form " [%0], {%1, %2, %3, %4};"                                    \
                 ::"r"(row), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
  if constexpr (Transposed) {
    TC_STMATRIX(".trans.shared.b16")
  } else {
    TC_STMATRIX(".shared.b16")
  }
#undef TC_STMATRIX
}

// D[16 x 8] += A[16 x K] * B[K x 8], where K elements take 32 bytes, or 8 words.
//   a[i] is word q + i/2*4 of row g + i%2*8;  b[i] is word q + i*4 of column g;  d[i] is (g + i/2*8, 2q + i%2).
template <class T>
TC_DEVICE void mma(Accumulator<T>* d, const u32* a, const u32* b) {
  static_assert(is_one_of<T, f16, bf16, tf32, i8>, "mma multiplies f16, bf16, tf32 or i8");
#define TC_MMA(form, sum)                                                                                           \
  asm volatile("mma.sync.aligned.m16n8" form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"     \
               : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (is_same<T, f16>) TC_MMA("k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (is_same<T, bf16>) TC_MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (is_same<T, tf32>) TC_MMA("k8.row.col.f32.tf32.tf32.f32", "+f");
  if constexpr (is_same<T, i8>) TC_MMA("k32.row.col.s32.s8.s8.s32", "+r");
#undef TC_MMA
}

}  // namespace tc::hw
