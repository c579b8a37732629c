// Printing, trapping, and what a kernel can tell the sanitizer.
#pragma once

namespace tc {
namespace detail {

template <class T>
TC_DEVICE auto printable(T x) {
  if constexpr (is_narrow_float<T>) return cast<double>(x);
  else return x;
}

}  // namespace detail

// printf, with narrow floats passed as doubles.
template <class... Arguments>
TC_DEVICE void print(const char* format, Arguments... arguments) {
  hw::print(format, detail::printable(arguments)...);
}

// Ends the launch with an error.
using hw::trap;

// On a GPU these compile to nothing. Names must be string literals.
namespace check {

// How a tile lies in its buffer, so that findings can give an element's coordinates.
struct Shape {
  u32 rank, pitch, swizzle;  // The pitch of a row is in elements, and the swizzle's span in bytes.
  int extents[12];
};

// From here on, this shared memory is the buffer `name` and holds nothing. Every thread that will use it calls this,
// each time that the buffer's life begins; threads that call it equally often mean the same life.
TC_DEVICE void shared_buffer(const char* name, const void* start, u32 bytes, u32 element_bytes,
                             const Shape& shape = {}) {
#ifdef TC_SANITIZE
  emulator::declare_shared(name, start, bytes, element_bytes, shape.rank, shape.extents, shape.pitch, shape.swizzle);
#endif
}

// While this is on, the calling thread moves a whole tile of which only a part may have been written.
TC_DEVICE void allow_unwritten(bool on) {
#ifdef TC_SANITIZE
  emulator::allow_unwritten(on);
#endif
}

// From here on, this thread's local array is `name` and holds nothing. Declare it with TC_LOCAL_BUFFER.
struct LocalBuffer {
#ifdef TC_SANITIZE
  const void* start;
  template <class T, int N>
  TC_DEVICE LocalBuffer(const char* name, T (&array)[N]) : start(array) {
    emulator::declare_local(name, array, sizeof(array), element_bytes(array));
  }
  template <class T>
  static TC_DEVICE u32 element_bytes(T*) { return sizeof(T); }
  template <class T, int N>
  static TC_DEVICE u32 element_bytes(T (*rows)[N]) { return element_bytes(*rows); }
  TC_DEVICE ~LocalBuffer() { emulator::forget_local(start); }
#endif
};

// Returns `index`, which must lie in [0, extent), as an index along `axis` of the buffer `name`. The emulator checks
// this with no sanitizer too: its memory lies differently, so it would survive what ends a launch on a GPU.
template <class Index>
TC_DEVICE Index index(Index index, i64 extent, const char* name, int axis = 0) {
#ifndef __CUDACC__
  if (u64(index) >= u64(extent)) emulator::index_out_of_range(name, axis, index, extent);
#endif
  return index;
}

}  // namespace check

// Where an element lies. The array is one that the kernel may write to, through what it makes of the address.
template <class T>
TC_DEVICE u64 address_of(T* element) {
  return reinterpret_cast<u64>(element);
}

// The element at an address that the kernel has computed, which may lie in memory that is none of its arguments.
template <class T>
TC_DEVICE T& at_address(i64 address) {
#ifdef TC_SANITIZE
  emulator::allow_foreign_memory();
#endif
  return *reinterpret_cast<T*>(address);
}

}  // namespace tc

// Follows the declaration of an array that has no initialiser. The emulator adds it to each that has a line to itself.
//   float acc[64]; TC_LOCAL_BUFFER(acc);
#ifdef TC_SANITIZE
#define TC_LOCAL_BUFFER(array) const tc::check::LocalBuffer tc_local_##array(#array, array)
#else
#define TC_LOCAL_BUFFER(array)
#endif
