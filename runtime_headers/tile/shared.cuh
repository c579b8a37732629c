// Tiles in shared memory. `tile(i, j)` is an element; the last two axes are rows and columns.
#pragma once

namespace tc {
namespace detail {

template <class T, int... Extents>
struct Tile {
  static constexpr int RANK = sizeof...(Extents), SIZE = (1 * ... * Extents);

  T* data;
  const char* name;  // For the emulator's findings.

  TC_DEVICE Tile(T* data, const char* name) : data(data), name(name) {}

  // Every thread that will use the tile constructs it, at this many bytes into the block's shared memory.
  TC_DEVICE Tile(int offset, const char* name, u32 swizzle = 0, u32 gap = 0)
      : data(reinterpret_cast<T*>(hw::shared_base() + offset)), name(name) {
    const u32 columns = extent(RANK ? RANK - 1 : 0), pitch = columns + gap;
    check::shared_buffer(name, data, SIZE / columns * pitch * sizeof(T), sizeof(T), {RANK, pitch, swizzle, {Extents...}});
  }

  static constexpr TC_DEVICE int extent(int axis) {
    const int extents[] = {Extents..., 1};
    return extents[axis];
  }

  // The row-major position within the leading `Axes` axes.
  template <int Axes, class... Indices>
  TC_DEVICE int position(Indices... indices) const {
    int flat = 0, axis = 0;
    ((flat = axis < Axes ? flat * extent(axis) + check::index(int(indices), extent(axis), name, axis) : flat, ++axis),
     ...);
    return flat;
  }
};

}  // namespace detail

// Row-major, with no gaps.
template <class T, int... Extents>
struct SharedTile : detail::Tile<T, Extents...> {
  using detail::Tile<T, Extents...>::Tile;

  template <class... Indices>
  TC_DEVICE T& operator()(Indices... indices) const {
    static_assert(sizeof...(Indices) == sizeof...(Extents), "one index for each axis");
    return this->data[this->template position<sizeof...(Extents)>(indices...)];
  }

  template <class... Indices>
  TC_DEVICE u32 address(Indices... indices) const {
    return hw::shared_address(&(*this)(indices...));
  }
};

// Row-major, with `Gap` unused elements after each row, so that a column is spread over the banks.
template <class T, int Gap, int... Extents>
struct PaddedTile : detail::Tile<T, Extents...> {
  using Base = detail::Tile<T, Extents...>;
  static constexpr int LAST = Base::RANK - 1, COLUMNS = Base::extent(LAST);

  TC_DEVICE PaddedTile(int offset, const char* name) : Base(offset, name, 0, Gap) {}

  template <class... Indices>
  TC_DEVICE T& operator()(Indices... indices) const {
    static_assert(sizeof...(Indices) == Base::RANK, "one index for each axis");
    const int at[] = {int(indices)...}, row = this->template position<LAST>(indices...);
    return this->data[row * (COLUMNS + Gap) + check::index(at[LAST], COLUMNS, this->name, LAST)];
  }
};

// Laid out as TMA writes and the tensor cores read it. Each matrix is cut into panels of columns `Span` bytes wide, and
// within a panel the 16-byte chunks of a row are permuted, so that a column of chunks is spread over all the banks:
//
//   row 0   0 1 2 3 4 5 6 7
//   row 1   1 0 3 2 5 4 7 6      chunk ^ row % 8, for a span of 128
//   row 2   2 3 0 1 6 7 4 5
template <class T, int Span, int... Extents>
struct SwizzledTile : detail::Tile<T, Extents...> {
  using Base = detail::Tile<T, Extents...>;
  using Base::Base;
  static constexpr int ROWS = Base::extent(Base::RANK - 2), COLUMNS = Base::extent(Base::RANK - 1);
  static constexpr u32 PANEL = Span / sizeof(T), CHUNK = 16 / sizeof(T), SIZEOF = sizeof(T);
  static_assert(ROWS % 8 == 0 && COLUMNS % PANEL == 0, "a tile holds whole panels of 8 rows");

  TC_DEVICE SwizzledTile(int offset, const char* name) : Base(offset, name, Span) {}

  template <class... Indices>
  TC_DEVICE T& operator()(Indices... indices) const {
    // The optimiser sees through neither the permutation nor the sum, so the place within a chunk is added apart.
    const int at[] = {int(indices)...};
    const u32 row = check::index(at[Base::RANK - 2], ROWS, this->name, Base::RANK - 2);
    const u32 column = check::index(at[Base::RANK - 1], COLUMNS, this->name, Base::RANK - 1);
    T* const matrix = this->data + this->template position<Base::RANK - 2>(indices...) * (ROWS * COLUMNS);
    return (matrix + in_matrix<true>(row % 8, column / CHUNK * CHUNK) + row / 8 * 8 * PANEL)[column % CHUNK];
  }

  // The address of (start..., + rows, + columns), for a loop in which the thread keeps its start and the steps are
  // constants. The permuted part is hidden from the optimiser, which would otherwise work out each address afresh.
  template <class... Indices>
  TC_DEVICE T* stepped(u32 rows, u32 columns, Indices... start) const {
    const int at[] = {int(start)...};
    const u32 row = at[Base::RANK - 2], column = at[Base::RANK - 1];
    check::index(row + rows, ROWS, this->name, Base::RANK - 2);
    check::index(column + columns, COLUMNS, this->name, Base::RANK - 1);
    const u32 permuted = in_matrix<true>(row + rows % 8, column + columns % PANEL);
    const u32 own = hw::opaque(hw::shared_address(this->data) + permuted * SIZEOF);
    const u32 matrix = this->template position<Base::RANK - 2>(start...) * (ROWS * COLUMNS);
    const u32 steps = in_matrix<false>(rows / 8 * 8, columns / PANEL * PANEL);
    return static_cast<T*>(hw::shared_pointer(own + matrix * SIZEOF + steps * SIZEOF));
  }

  // One of the matrices.
  template <class... Indices>
  TC_DEVICE SwizzledTile<T, Span, ROWS, COLUMNS> part(Indices... indices) const {
    return {this->data + locate<false>(indices..., 0, 0), this->name};
  }

  // Where a TMA box starts. The hardware applies the permutation itself.
  template <class... Indices>
  TC_DEVICE u32 address(Indices... indices) const {
    return hw::shared_address(this->data) + locate<false>(indices...) * SIZEOF;
  }

  // Tells wgmma of an operand with its corner here. It serves whether the columns run along K or across it.
  template <class... Indices>
  TC_DEVICE u64 descriptor(Indices... indices) const {
    const u64 whole = hw::make_descriptor(hw::shared_address(this->data), ROWS * Span, 8 * Span, Span);
    return hw::advance_chunks(whole, locate<false, CHUNK>(indices...));
  }

 private:
  // In units of `Unit` elements.
  template <bool Permuted, u32 Unit = 1, class... Indices>
  TC_DEVICE u32 locate(Indices... indices) const {
    static_assert(sizeof...(Indices) == Base::RANK, "one index for each axis");
    const int at[] = {int(indices)...};
    const u32 matrix = this->template position<Base::RANK - 2>(indices...);
    const u32 row = check::index(at[Base::RANK - 2], ROWS, this->name, Base::RANK - 2);
    const u32 column = check::index(at[Base::RANK - 1], COLUMNS, this->name, Base::RANK - 1);
    return matrix * (ROWS * COLUMNS / Unit) + in_matrix<Permuted, Unit>(row, column);
  }

  template <bool Permuted, u32 Unit = 1>
  static TC_DEVICE u32 in_matrix(u32 row, u32 column) {
    const u32 permutation = Permuted ? row % 8 / (128 / Span) * CHUNK : 0;
    return (column / PANEL * ROWS + row) * (PANEL / Unit) + (column % PANEL ^ permutation) / Unit;
  }
};

}  // namespace tc
