// mbarriers: 8 aligned bytes of shared memory each. A phase ends when its arrivals, and its expected bytes, are all in.
#pragma once

namespace tc::hw {

// One thread calls; a block barrier then shows the result to the rest.
TC_DEVICE void mbarrier_init(u32 bar, u32 arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(bar), "r"(arrivals) : "memory");
}

// sm_90. Shows mbarrier_init to TMA. It goes before that block barrier.
TC_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

TC_DEVICE void mbarrier_arrive(u32 bar) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(bar) : "memory"); }

// sm_90. Holds the phase open until TMA has delivered `bytes` more bytes.
TC_DEVICE void mbarrier_expect(u32 bar, u32 bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(bar), "r"(bytes) : "memory");
}
TC_DEVICE void mbarrier_arrive_expect(u32 bar, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(bar), "r"(bytes) : "memory");
}

// Waits for the phase of this parity to end. On a fresh barrier, parity 1 passes at once.
TC_DEVICE void mbarrier_wait(u32 bar, u32 parity) {
  asm volatile("{ .reg .pred p;\n"
#if __CUDA_ARCH__ >= 900
               "SPIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;\n"
#else
               "SPIN: mbarrier.test_wait.parity.shared.b64 p, [%0], %1;\n"
#endif
               "@!p bra SPIN; }" ::"r"(bar), "r"(parity)
               : "memory");
}

}  // namespace tc::hw
