// Where a thread stands in its warp, and in the 16x8 pieces in which tensor cores hold a matrix.
//
//   columns        0, 1     2, 3     4, 5     6, 7
//   rows 0 and 8   lane 0   lane 1   lane 2   lane 3
//   rows 1 and 9   lane 4   lane 5   ...
#pragma once

namespace tc {

TC_DEVICE int warp_of(int thread) { return thread / 32; }
TC_DEVICE int lane_of(int thread) { return thread % 32; }

// A value that the compiler may take to be the same in all the threads of a group.
template <class T>
TC_DEVICE T agreed(T v) { return v; }

// Of a piece, the thread holds this row and the one 8 below it; and this column and the next.
TC_DEVICE int fragment_row(int thread) { return thread / 4 % 8; }
TC_DEVICE int fragment_column(int thread) { return thread % 4 * 2; }

}  // namespace tc
