// sm_90. Thread-block clusters: their barrier, and reaching into the shared memory of a block of the same cluster.
// That block must have started, which only the barrier shows, and must not end before the access has landed.
#pragma once

namespace tc::hw {

// Every thread of the cluster that has not exited calls the two in turn. They publish only what fence_mbarrier_init has
// released: to publish every write would cost a fence as wide as the GPU.
TC_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
TC_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
TC_DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// As cluster_arrive, and publishes this thread's writes.
TC_DEVICE void cluster_publish() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }

// Stores at the same place in a block of the cluster, which may be this one.
template <class T>
TC_DEVICE void store_in(u32 rank, T* shared, T v) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
  *shared = v;
}

// Arrives at the same barrier in a block of the cluster, and publishes this thread's writes.
TC_DEVICE void mbarrier_publish_in(u32 rank, u32 bar) {
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1;\n"
               "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [a]; }" ::"r"(bar), "r"(rank)
               : "memory");
}

// Arrives at the same barrier in a block of the cluster. That can free a stage, but it publishes no writes.
TC_DEVICE void mbarrier_arrive_in(u32 rank, u32 bar) {
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }"
               ::"r"(bar), "r"(rank) : "memory");
}

// Starts to store words at the same address in a block of the cluster, which may be this one. The address is aligned to
// their size, and their bytes count towards that block's barrier as TMA's do.
template <int Words>
TC_DEVICE void store_async_in(u32 rank, u32 address, const u32* words, u32 bar) {
  static_assert(Words == 1 || Words == 2 || Words == 4, "st.async stores 1, 2 or 4 words");
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(bar) : "r"(rank));
#define TC_ST_ASYNC(vector, list, ...)                                                                      \
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes" vector ".b32 [%0], " list ", [%1];" \
               ::"r"(address), "r"(bar), __VA_ARGS__ : "memory")
  if constexpr (Words == 1) TC_ST_ASYNC("", "%2", "r"(words[0]));
  else if constexpr (Words == 2) TC_ST_ASYNC(".v2", "{%2, %3}", "r"(words[0]), "r"(words[1]));
  else TC_ST_ASYNC(".v4", "{%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
#undef TC_ST_ASYNC
}

// As mbarrier_wait, and also shows the thread what other blocks have stored.
TC_DEVICE void mbarrier_wait_for_cluster(u32 bar, u32 parity) {
  asm volatile("{ .reg .pred p;\n"
               "SPIN: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], %1;\n"
               "@!p bra SPIN; }" ::"r"(bar), "r"(parity)
               : "memory");
}

}  // namespace tc::hw
