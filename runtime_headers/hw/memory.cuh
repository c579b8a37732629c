// Shared memory, vector accesses, and cp.async.
#pragma once

namespace tc::hw {

// The block's dynamic shared memory.
TC_DEVICE char* shared_base() {
  extern __shared__ __align__(1024) char dynamic_shared[];
  return dynamic_shared;
}

TC_DEVICE u32 shared_address(const void* p) { return u32(__cvta_generic_to_shared(p)); }

TC_DEVICE void* shared_pointer(u32 address) { return __cvta_shared_to_generic(address); }

// Emits nothing. It keeps the optimiser from taking apart the arithmetic that led to `value`.
TC_DEVICE u32 opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}

template <int Bytes>
using Vector = Require<Bytes == 2 || Bytes == 4 || Bytes == 8 || Bytes == 16,
                       Choose<Bytes == 2, u16, Choose<Bytes == 4, u32, Choose<Bytes == 8, uint2, uint4>>>>;

// One access to global or shared memory, which must be aligned to Bytes. The other side is part of a local array,
// which stays in registers if the offset into it is a constant multiple of Bytes.
template <int Bytes>
TC_DEVICE void load_vector(void* registers, const void* memory) {
  const Vector<Bytes> vector = *static_cast<const Vector<Bytes>*>(memory);
  memcpy(registers, &vector, Bytes);
}
template <int Bytes>
TC_DEVICE void store_vector(void* memory, const void* registers) {
  Vector<Bytes> vector;
  memcpy(&vector, registers, Bytes);
  *static_cast<Vector<Bytes>*>(memory) = vector;
}

// Starts to copy `source_bytes` bytes, and to fill the rest of Bytes with zeros. Both sides are aligned to Bytes.
// The condition predicates the instruction, and takes no branch.
template <int Bytes>
TC_DEVICE void cp_async_if(bool condition, void* shared, const void* global, int source_bytes = Bytes) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "cp.async copies 4, 8 or 16 bytes");
#define TC_CP_ASYNC(cache)                                                                                \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0; @p cp.async." cache ".shared.global [%0], [%1], %2, %3; }" \
               ::"r"(shared_address(shared)), "l"(global), "n"(Bytes), "r"(source_bytes), "r"(u32(condition)) \
               : "memory")
  if constexpr (Bytes == 16) TC_CP_ASYNC("cg");
  else TC_CP_ASYNC("ca");
#undef TC_CP_ASYNC
}

template <int Bytes>
TC_DEVICE void cp_async(void* shared, const void* global, int source_bytes = Bytes) {
  cp_async_if<Bytes>(true, shared, global, source_bytes);
}

// Closes a group of this thread's copies.
TC_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's newest Pending groups. Other threads need a barrier too, to see the data.
template <int Pending>
TC_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Arrives at an mbarrier once all of this thread's copies so far have landed. It is one of the expected arrivals.
TC_DEVICE void cp_async_arrive(u32 bar) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(bar) : "memory");
}

// Holds an mbarrier's phase open until all of this thread's copies so far have landed. It counts as no arrival.
TC_DEVICE void cp_async_hold(u32 bar) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(bar) : "memory");
}

// sm_90. Makes this thread's ordinary writes to shared memory visible to TMA and wgmma. The barrier comes after it.
TC_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The same for global memory.
TC_DEVICE void fence_async_proxy_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

}  // namespace tc::hw
