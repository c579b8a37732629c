// How wgmma is told where a matrix lies in shared memory.
//
// Bits 0-13 hold the start, 16-29 the leading byte offset (LBO) and 32-45 the stride byte offset (SBO), each in
// units of 16 bytes; bits 62-63 choose the swizzle span W. With elements of E bytes, element (mn, k) is at
//
//   K-major,  W >= 32:  mn/8*SBO + mn%8*W + k*E
//   K-major,  no span:  mn/8*SBO + mn%8*16 + k*E/16*LBO + k*E%16
//   MN-major, W >= 32:  mn*E/W*LBO + mn*E%W + k/8*SBO + k%8*W
//   MN-major, no span:  mn/8*SBO + mn%8*E + k/8*LBO + k%8*16
//
// past the start. The swizzle acts on that final address a, as TMA's does: a ^ (a >> 7 & W/16 - 1) << 4.
#pragma once

namespace tc::hw {

// `swizzle` is the span in bytes: 128, 64 or 32. Anything else means none.
TC_DEVICE u64 make_descriptor(u32 address, u32 lbo, u32 sbo, u32 swizzle) {
  const u64 mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
  return (address & 0x3FFFF) >> 4 | u64(lbo >> 4) << 16 | u64(sbo >> 4) << 32 | mode << 62;
}

// Moves the start. The sum stays within its field, so a 32-bit addition is enough.
TC_DEVICE u64 advance_chunks(u64 descriptor, u32 chunks) {
  return (descriptor & ~0xFFFFFFFFull) | (u32(descriptor) + chunks);
}
TC_DEVICE u64 advance(u64 descriptor, u32 bytes) { return advance_chunks(descriptor, bytes / 16); }

}  // namespace tc::hw
