// Atomic operations on global or shared memory. Each returns the value that was there before.
// They order nothing else: publish data with thread_fence() before the atomic, and after the one that sees it.
#pragma once

namespace tc {

// hw::atomic(operation, p, v) stores operation(*p, v). Where one instruction does that, an overload uses it.
namespace atomic {
struct Add { template <class T> TC_DEVICE T operator()(T old, T v) const { return T(old + v); } };
struct Min { template <class T> TC_DEVICE T operator()(T old, T v) const { return min(old, v); } };
struct Max { template <class T> TC_DEVICE T operator()(T old, T v) const { return max(old, v); } };
struct And { template <class T> TC_DEVICE T operator()(T old, T v) const { return T(old & v); } };
struct Or { template <class T> TC_DEVICE T operator()(T old, T v) const { return T(old | v); } };
struct Xor { template <class T> TC_DEVICE T operator()(T old, T v) const { return T(old ^ v); } };
struct Exchange { template <class T> TC_DEVICE T operator()(T, T v) const { return v; } };
}  // namespace atomic

template <class T> using Operand = Require<true, T>;

template <class T> TC_DEVICE T atomic_add(T* p, Operand<T> v) { return hw::atomic<atomic::Add>(p, v); }
template <class T> TC_DEVICE T atomic_min(T* p, Operand<T> v) { return hw::atomic<atomic::Min>(p, v); }
template <class T> TC_DEVICE T atomic_max(T* p, Operand<T> v) { return hw::atomic<atomic::Max>(p, v); }
template <class T> TC_DEVICE T atomic_and(T* p, Operand<T> v) { return hw::atomic<atomic::And>(p, v); }
template <class T> TC_DEVICE T atomic_or(T* p, Operand<T> v) { return hw::atomic<atomic::Or>(p, v); }
template <class T> TC_DEVICE T atomic_xor(T* p, Operand<T> v) { return hw::atomic<atomic::Xor>(p, v); }
template <class T> TC_DEVICE T atomic_exchange(T* p, Operand<T> v) { return hw::atomic<atomic::Exchange>(p, v); }

// Stores v if *p has the bits of `expected`.
template <class T>
TC_DEVICE T atomic_cas(T* p, Operand<T> expected, Operand<T> v) {
  return bit_cast<T>(hw::compare_and_swap((Bits<T>*)p, bit_cast<Bits<T>>(expected), bit_cast<Bits<T>>(v)));
}

// Sets the low or the high half of a byte. Another thread may be setting the other.
template <class T>
TC_DEVICE void atomic_nibble(T* p, Operand<T> half, Operand<T> code) {
  hw::store_nibble(reinterpret_cast<u8*>(p), half, code & 15);
}

template <class T>
TC_DEVICE T atomic_load(const T* p) {
  return bit_cast<T>(hw::relaxed_load((const Bits<T>*)p));
}

using hw::thread_fence;

}  // namespace tc
