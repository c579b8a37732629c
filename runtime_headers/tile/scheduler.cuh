// Tile schedulers: which tiles of the kernel's grid a block works on. All of its roles ask one object.
//
//   const tc::GroupedScheduler</*Rank=*/2, /*GroupRows=*/16> scheduler(columns, rows);
//   for (int work = scheduler.first(); work < scheduler.end(); work += scheduler.step()) {
//     const int column = scheduler.index<0>(work), row = scheduler.index<1>(work);
//
// That is a persistent block. Where there is a block for each tile, it does just `first()`. The launch is along x
// alone, and no extent is zero. A scheduler holds only its arguments, so constants fold and it takes no registers.
#pragma once

namespace tc {

// The written order: the first axis moves fastest.
//
//   0 1 2 3
//   4 5 6 7
template <int Rank>
class TileScheduler {
 public:
  template <class... Extents>
  TC_DEVICE explicit TileScheduler(Extents... sizes) : extents{sizes...} {
    static_assert(sizeof...(sizes) == Rank, "each axis needs an extent");
  }

  TC_DEVICE int first() const { return blockIdx.x; }
  TC_DEVICE int end() const { return tiles<0, Rank>(); }
  TC_DEVICE int step() const { return gridDim.x; }

  template <int Axis>
  TC_DEVICE int index(int work) const { return digit<Axis, 0>(work); }

 protected:
  // The product of the extents from First to before Last.
  template <int First, int Last>
  TC_DEVICE int tiles() const {
    if constexpr (First < Last) return extents[First] * tiles<First + 1, Last>();
    else return 1;
  }

  // The index along Axis, of a number that counts through the axes from First on.
  template <int Axis, int First>
  TC_DEVICE int digit(int number) const {
    const int slower = number / tiles<First, Axis>();
    return Axis + 1 < Rank ? slower % extents[Axis] : slower;
  }

  // The number of a tile among those of the first two axes.
  TC_DEVICE int in_plane(int work) const { return Rank > 2 ? work % tiles<0, 2>() : work; }

  const int extents[Rank];
};

// Swizzled rasterisation: down each column of a group of rows, so that the tiles of one wave share their loads in L2.
//
//   0 2 4 6
//   1 3 5 7
template <int Rank, int GroupRows>
class GroupedScheduler : public TileScheduler<Rank> {
 public:
  using TileScheduler<Rank>::TileScheduler;

  template <int Axis>
  TC_DEVICE int index(int work) const {
    if constexpr (Axis == 0) return in_group(work) / height(work);
    else if constexpr (Axis == 1) return top(work) + in_group(work) % height(work);
    else return this->template digit<Axis, 0>(work);
  }

  // For multicast, in a cluster of two. The other block's tile is `work ^ 1`: is it in this column, and is there one?
  TC_DEVICE bool shares_column(int work) const {
    return index<1>(work) != (work % 2 == 0 ? top(work) + height(work) - 1 : top(work));
  }
  TC_DEVICE bool is_alone(int work) const { return (work ^ 1) >= this->end(); }

 private:
  TC_DEVICE int group_tiles() const { return this->extents[0] * GroupRows; }
  TC_DEVICE int in_group(int work) const { return this->in_plane(work) % group_tiles(); }
  TC_DEVICE int top(int work) const { return this->in_plane(work) / group_tiles() * GroupRows; }
  TC_DEVICE int height(int work) const { return min(this->extents[1] - top(work), GroupRows); }
};

// Down each whole column if the call has `column_first`, and otherwise in the written order.
template <int Rank>
class ColumnFirstScheduler : public TileScheduler<Rank> {
 public:
  template <class... Extents>
  TC_DEVICE ColumnFirstScheduler(bool column_first, Extents... sizes)
      : TileScheduler<Rank>(sizes...), column_first(column_first) {}

  template <int Axis>
  TC_DEVICE int index(int work) const {
    const int columns = this->extents[0], rows = this->extents[1];
    const int place = this->in_plane(work), length = column_first ? rows : columns;
    const int slow = place / length, fast = place % length;
    if constexpr (Axis < 2) return column_first == (Axis == 0) ? slow : fast;
    else return this->template digit<Axis, 0>(work);
  }

 private:
  const bool column_first;
};

// For work that shrinks from each column to the next. Persistent blocks take pairs of equal cost: a long tile from one
// row, and from the next the short one that mirrors it. The last `tail_rows`, at least one and leaving an even number,
// go to further blocks of one tile each, which the hardware starts as the persistent ones finish.
//
//   a b c d      pairs, dealt to the persistent blocks in turn
//   d c b a
//   0 2 4 6      the tail, longest first
//   1 3 5 7
//
// Every axis but the first counts as rows. `work` counts this block's own tiles.
template <int Rank>
class PairedScheduler : public TileScheduler<Rank> {
 public:
  template <class... Extents>
  TC_DEVICE PairedScheduler(int tail_rows, Extents... sizes) : TileScheduler<Rank>(sizes...), tail_rows(tail_rows) {}

  TC_DEVICE int first() const { return 0; }
  TC_DEVICE int end() const {
    const int pairs_left = paired_rows() / 2 * columns() - int(blockIdx.x), blocks = max(persistent_blocks(), 1);
    const int own_pairs = (pairs_left + blocks - 1) / blocks;
    return is_tail() ? 1 : 2 * own_pairs;
  }
  TC_DEVICE int step() const { return 1; }

  template <int Axis>
  TC_DEVICE int index(int work) const {
    // Both answers are worked out ahead of each choice, which then compiles to a select and not to a branch.
    const int in_tail = int(blockIdx.x) - persistent_blocks(), pair = int(blockIdx.x) + work / 2 * persistent_blocks();
    const int number = is_tail() ? in_tail : pair;
    const int tail_column = number / tail_rows, tail_row = paired_rows() + number % tail_rows;
    const int pair_column = number % columns(), pair_row = number / columns() * 2 + work % 2;
    const int column = is_tail() ? tail_column : pair_column, row = is_tail() ? tail_row : pair_row;
    if constexpr (Axis == 0) return work % 2 ? columns() - 1 - column : column;
    else return this->template digit<Axis, 1>(row);
  }

 private:
  TC_DEVICE int columns() const { return this->extents[0]; }
  TC_DEVICE int paired_rows() const { return this->template tiles<1, Rank>() - tail_rows; }
  TC_DEVICE int persistent_blocks() const { return int(gridDim.x) - tail_rows * columns(); }
  TC_DEVICE bool is_tail() const { return int(blockIdx.x) >= persistent_blocks(); }

  const int tail_rows;
};

// Any of those, counting down the axis along which the work grows.
template <int GrowingAxis, class Scheduler>
class LongestFirst : public Scheduler {
 public:
  using Scheduler::Scheduler;

  template <int Axis>
  TC_DEVICE int index(int work) const {
    const int upwards = Scheduler::template index<Axis>(work);
    return Axis == GrowingAxis ? this->extents[Axis] - 1 - upwards : upwards;
  }
};

}  // namespace tc
