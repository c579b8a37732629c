// wgmma. Each thread queues its share of a GEMM. The warpgroup meets at the wait, and the last thread to come
// reads the operands and updates everyone's accumulators. ../../descriptor.cuh gives the layouts.
#include "../sanitizer/sanitizer.h"
#include "matrix.h"

namespace tc::emulator {
namespace {

constexpr u32 WARPGROUP = 128;

// A matrix in shared memory, seen as blocks of 8 rows or columns by 32 bytes of K.
struct Operand {
  Operand(u64 descriptor, Element element, bool transposed)
      : start((descriptor & 0x3FFF) << 4), lbo((descriptor >> 16 & 0x3FFF) << 4), sbo((descriptor >> 32 & 0x3FFF) << 4),
        base_offset(descriptor >> 49 & 7), span(descriptor >> 62 ? 256 >> (descriptor >> 62) : 16), element(element),
        transposed(transposed) {}

  // Calls visit(bytes, mn, k) on each 16-byte unit of a block, with the place of its first element in the block.
  template <class Visit>
  void for_each_unit(u32 block_index, Visit visit) const {
    for (u32 i = 0; i < 16; ++i) {
      u32 offset;
      if (!transposed) offset = block_index * sbo + i % 8 * span + i / 8 * (span == 16 ? lbo : 16);
      else if (span == 16) offset = block_index * sbo + i / 8 * lbo + i % 8 * 16;
      else offset = block_index * 16 / span * lbo + block_index * 16 % span + i / 8 * sbo + i % 8 * span;
      const u32 plain = start + offset, address = plain ^ (((plain >> 7) - base_offset) & (span / 16 - 1)) << 4;
      const char* const bytes = block->shared_at(address, 16, 16, "wgmma");
      if (transposed) visit(bytes, 0, i);
      else visit(bytes, i % 8, i / 8 * 16 / element_bytes(element));
    }
  }

  void decode_block(u32 block_index, float* to, int mn_stride, int k_stride) const {
    for_each_unit(block_index, [&](const char* bytes, u32 mn, u32 k) {
      decode<16>(element, bytes, to + mn * mn_stride + k * k_stride, transposed ? mn_stride : k_stride);
    });
  }

  u32 start, lbo, sbo, base_offset, span;
  Element element;
  bool transposed;
};

bool operator==(const Gemm& x, const Gemm& y) {
  return x.a == y.a && x.b == y.b && x.columns == y.columns && x.element == y.element &&
         x.transpose_a == y.transpose_a && x.transpose_b == y.transpose_b && x.accumulate == y.accumulate;
}

// Performs GEMM `n` in the queues of the 128 threads from `threads` on.
void perform(Thread* threads, size_t n) {
  const Share& first = threads->gemms.waiting[n];
  const Gemm& gemm = first.gemm;
  block->late_site = first.site;

  Rows a[4];
  void* d[WARPGROUP];
  for (u32 t = 0; t < WARPGROUP; ++t) {
    const auto& queue = threads[t].gemms.waiting;
    if (n >= queue.size() || !(queue[n].gemm == gemm)) fail("the threads of a warpgroup issue different wgmmas");
    if (first.a_in_registers) a[t / 32].load_fragment(gemm.element, t % 32, queue[n].a);
    d[t] = queue[n].d;
  }
  if (!first.a_in_registers) {
    const Operand operand(gemm.a, gemm.element, gemm.transpose_a);
    for (u32 i = 0; i < 8; ++i) operand.decode_block(i, a[i / 2].at[i % 2 * 8], MAX_DEPTH, 1);
  }

  const Operand operand(gemm.b, gemm.element, gemm.transpose_b);
  for (u32 i = 0; i < gemm.columns / 8u; ++i) {
    Columns b;
    operand.decode_block(i, b.at[0], 1, 8);
    for (u32 warp = 0; warp < 4; ++warp)
      multiply(gemm.element, a[warp], b, d + 32 * warp, 4 * i, gemm.accumulate);
  }
  block->late_site = nullptr;
}

// Each warp reads its own rows of A, and all of B.
void observe(Sanitizer& sanitizer, const Thread& thread, const Gemm& gemm, void* d, const u32* a) {
  sanitizer.wgmma_registers(d, 2 * gemm.columns, gemm.accumulate ? Kind::READ : Kind::WRITE);
  if (a) sanitizer.wgmma_registers(a, 16, Kind::READ);
  if (thread.lane()) return;

  const Stamp stamp = sanitizer.stamp(Kind::WGMMA, thread.gemms.issued());
  const auto read = [&](const Operand& operand, u32 first_block, u32 blocks) {
    for (u32 i = first_block; i < first_block + blocks; ++i) {
      operand.for_each_unit(
          i, [&](const char* bytes, u32, u32) { sanitizer.async_access(bytes, 16, Kind::WGMMA, stamp); });
    }
  };
  if (!a) read(Operand(gemm.a, gemm.element, gemm.transpose_a), thread.index % WARPGROUP / 16, 2);
  read(Operand(gemm.b, gemm.element, gemm.transpose_b), 0, gemm.columns / 8);
}

}  // namespace

void wgmma_fence() {
  block->current->fenced = true;
  TC_OBSERVE(local().note_wgmma_fence());
}

void wgmma(const Gemm& gemm, void* d, const u32* a) {
  Thread& thread = TC_ENTER();
  if ((thread.index | (WARPGROUP - 1)) >= block->thread_count) fail("wgmma needs a whole warpgroup of 128 threads");
  if (!thread.fenced) fail("wgmma needs a wgmma_fence before it, at the start and after each wait");
  thread.has_issued = true;
  thread.gemms.waiting.push_back({gemm, d, a != nullptr, {}, thread.site});
  if (a) std::copy(a, a + 4, thread.gemms.waiting.back().a);
  if (block->sanitizer) observe(*block->sanitizer, thread, gemm, d, a);
}

void wgmma_commit() {
  block->current->has_issued = true;
  block->current->gemms.commit();
}

void wgmma_wait(int pending) {
  Thread& thread = TC_ENTER();
  thread.fenced = false;
  const u64 awaited = thread.gemms.awaited(pending);
  if (awaited > thread.gemms.finished) {
    Thread* const first = &thread - thread.index % WARPGROUP;
    u32& waiters = block->warpgroup_waiters[thread.index / WARPGROUP];
    if (++waiters == WARPGROUP) {
      waiters = 0;
      for (size_t n = 0; n < awaited - thread.gemms.finished; ++n) perform(first, n);
      for (u32 warp = 0; warp < 4; ++warp) block->wake(warp_of(first[32 * warp]), ~0u);
    }
    block->suspend("a wgmma wait");
  }
  TC_OBSERVE(on_wait(Kind::WGMMA, awaited));
  thread.gemms.wait(pending, [](const Share&) {});
}

}  // namespace tc::emulator
