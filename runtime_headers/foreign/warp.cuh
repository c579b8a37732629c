// What a snippet for `wp.func_native` sees of Warp's C++: its values, arrays and shared tiles, and a few functions.
#pragma once

#include "cuda.cuh"

#undef blockIdx
#undef gridDim
#define blockIdx (tc::foreign::flat_block())
#define gridDim (tc::foreign::flat_grid())

#define CUDA_CALLABLE __device__
#define WP_TILE_BLOCK_DIM TC_BLOCK_DIM
#define WP_TILE_THREAD_IDX threadIdx.x
#define WP_TILE_SYNC __syncthreads
#define WP_PRAGMA_UNROLL _Pragma("unroll")

namespace wp {

using int8 = int8_t;
using uint8 = uint8_t;
using int16 = int16_t;
using uint16 = uint16_t;
using int32 = int32_t;
using uint32 = uint32_t;
using int64 = int64_t;
using uint64 = uint64_t;
using half = __half;
using float16 = __half;
using bfloat16 = __nv_bfloat16;
using float32 = float;
using float64 = double;

// ---- Scalars

template <class T> using Number = tc::Require<true, T>;  // of the type that the other arguments have

using ::abs, ::min, ::max, ::sqrt, ::exp, ::log, ::log2, ::pow, ::sin, ::cos, ::tan, ::tanh, ::asin, ::acos, ::atan;
using ::atan2, ::floor, ::ceil, ::round, ::rint, ::trunc, ::isnan, ::isinf, ::isfinite;

template <class T> TC_DEVICE T clamp(T x, T low, T high) { return x < low ? low : x > high ? high : x; }
template <class T> TC_DEVICE T sign(T x) { return x < T(0) ? T(-1) : T(1); }
template <class A> TC_DEVICE A neg(const A& a) { return -a; }
template <class A, class B> TC_DEVICE auto add(const A& a, const B& b) { return a + b; }
template <class A, class B> TC_DEVICE auto sub(const A& a, const B& b) { return a - b; }
template <class A, class B> TC_DEVICE auto mul(const A& a, const B& b) { return a * b; }
template <class A, class B> TC_DEVICE auto div(const A& a, const B& b) { return a / b; }

// ---- Vectors, matrices, quaternions and transforms. Each is nothing but its scalars, which start at zero.

template <unsigned Length, class T>
struct vec_t {
  using Scalar = T;
  T c[Length] = {};

  vec_t() = default;
  explicit TC_DEVICE vec_t(T all) { for (T& each : c) each = all; }
  template <class... Numbers, class = std::enable_if_t<sizeof...(Numbers) == Length && Length != 1>>
  TC_DEVICE vec_t(Numbers... numbers) : c{T(numbers)...} {}

  TC_DEVICE T& operator[](int i) { return c[i]; }
  TC_DEVICE T operator[](int i) const { return c[i]; }
};

template <unsigned Rows, unsigned Columns, class T>
struct mat_t {
  using Scalar = T;
  T data[Rows][Columns] = {};

  mat_t() = default;
  explicit TC_DEVICE mat_t(T all) { for (auto& row : data) for (T& each : row) each = all; }
  template <class... Numbers, class = std::enable_if_t<sizeof...(Numbers) == Rows * Columns && Rows * Columns != 1>>
  TC_DEVICE mat_t(Numbers... numbers) : data{T(numbers)...} {}

  TC_DEVICE vec_t<Columns, T> get_row(int i) const { return *reinterpret_cast<const vec_t<Columns, T>*>(data[i]); }
  TC_DEVICE vec_t<Rows, T> get_col(int j) const {
    vec_t<Rows, T> column;
    for (unsigned i = 0; i < Rows; ++i) column[i] = data[i][j];
    return column;
  }
};

template <class T>
struct quat_t {
  using Scalar = T;
  T x, y, z, w;

  TC_DEVICE quat_t(T x = 0, T y = 0, T z = 0, T w = 0) : x(x), y(y), z(z), w(w) {}
  TC_DEVICE quat_t(const vec_t<3, T>& axis, T w) : quat_t(axis[0], axis[1], axis[2], w) {}

  TC_DEVICE T& operator[](int i) { return i == 0 ? x : i == 1 ? y : i == 2 ? z : w; }
  TC_DEVICE T operator[](int i) const { return i == 0 ? x : i == 1 ? y : i == 2 ? z : w; }
};

template <class T>
struct transform_t {
  using Scalar = T;
  vec_t<3, T> p;
  quat_t<T> q;

  TC_DEVICE transform_t(const vec_t<3, T>& p = {}, const quat_t<T>& q = {}) : p(p), q(q) {}

  TC_DEVICE T& operator[](int i) { return i < 3 ? p[i] : q[i - 3]; }
  TC_DEVICE T operator[](int i) const { return i < 3 ? p[i] : q[i - 3]; }
};

#define TC_VECTORS(suffix, T)       \
  using vec2##suffix = vec_t<2, T>; \
  using vec3##suffix = vec_t<3, T>; \
  using vec4##suffix = vec_t<4, T>;
#define TC_FLOATS(suffix, T)                  \
  TC_VECTORS(suffix, T)                       \
  using mat22##suffix = mat_t<2, 2, T>;       \
  using mat33##suffix = mat_t<3, 3, T>;       \
  using mat44##suffix = mat_t<4, 4, T>;       \
  using quat##suffix = quat_t<T>;             \
  using transform##suffix = transform_t<T>;   \
  using spatial_vector##suffix = vec_t<6, T>; \
  using spatial_matrix##suffix = mat_t<6, 6, T>;
TC_FLOATS(, float) TC_FLOATS(f, float) TC_FLOATS(d, double) TC_FLOATS(h, half)
TC_VECTORS(b, int8) TC_VECTORS(ub, uint8) TC_VECTORS(s, int16) TC_VECTORS(us, uint16)
TC_VECTORS(i, int32) TC_VECTORS(ui, uint32) TC_VECTORS(l, int64) TC_VECTORS(ul, uint64)
#undef TC_FLOATS
#undef TC_VECTORS

template <class V> using ScalarOf = typename V::Scalar;
template <class V> constexpr int SCALARS = sizeof(V) / sizeof(ScalarOf<V>);
template <class V> TC_DEVICE ScalarOf<V>& scalar(V& v, int i) { return reinterpret_cast<ScalarOf<V>*>(&v)[i]; }

// The value whose i-th scalar is `make(i)`.
template <class V, class Make>
TC_DEVICE V each(Make make) {
  V result;
#pragma unroll
  for (int i = 0; i < SCALARS<V>; ++i) scalar(result, i) = make(i);
  return result;
}

template <class V, class... Numbers>
TC_DEVICE V assemble(Numbers... numbers) {
  const ScalarOf<V> all[] = {numbers...};
  return each<V>([&](int i) { return all[i]; });
}

#define TC_COMPONENTWISE(op, Right, right)                                                                \
  template <class V, class = ScalarOf<V>>                                                                 \
  TC_DEVICE V operator op(V a, Right b) { return each<V>([&](int i) { return scalar(a, i) op right; }); } \
  template <class V, class = ScalarOf<V>>                                                                 \
  TC_DEVICE V& operator op##=(V& a, Right b) { return a = a op b; }
TC_COMPONENTWISE(+, V, scalar(b, i)) TC_COMPONENTWISE(-, V, scalar(b, i))
TC_COMPONENTWISE(*, ScalarOf<V>, b) TC_COMPONENTWISE(/, ScalarOf<V>, b)
#undef TC_COMPONENTWISE
template <class V> TC_DEVICE V operator*(ScalarOf<V> a, V b) { return b * a; }
template <class V, class = ScalarOf<V>> TC_DEVICE V operator-(V a) { return a * ScalarOf<V>(-1); }

template <class V>
TC_DEVICE ScalarOf<V> dot(V a, V b) {
  ScalarOf<V> total = 0;
#pragma unroll
  for (int i = 0; i < SCALARS<V>; ++i) total += scalar(a, i) * scalar(b, i);
  return total;
}
template <class V, class = ScalarOf<V>>
TC_DEVICE bool isfinite(V a) {
  bool all = true;
  for (int i = 0; i < SCALARS<V>; ++i) all = all && ::isfinite(double(scalar(a, i)));
  return all;
}
template <class V> TC_DEVICE ScalarOf<V> length_sq(V a) { return dot(a, a); }
template <class V> TC_DEVICE ScalarOf<V> length(V a) { return sqrt(+dot(a, a)); }
template <unsigned N, class T>
TC_DEVICE vec_t<N, T> normalize(vec_t<N, T> a) { return length(a) > T(0) ? a / length(a) : vec_t<N, T>(); }

template <class T>
TC_DEVICE vec_t<3, T> cross(vec_t<3, T> a, vec_t<3, T> b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}
template <unsigned R, unsigned C, class T>
TC_DEVICE mat_t<C, R, T> transpose(mat_t<R, C, T> m) {
  return each<mat_t<C, R, T>>([&](int i) { return m.data[i % R][i / R]; });
}
template <unsigned R, unsigned C, class T>
TC_DEVICE vec_t<R, T> operator*(mat_t<R, C, T> m, vec_t<C, T> v) {
  return each<vec_t<R, T>>([&](int i) { return dot(m.get_row(i), v); });
}
template <unsigned R, unsigned K, unsigned C, class T>
TC_DEVICE mat_t<R, C, T> operator*(mat_t<R, K, T> a, mat_t<K, C, T> b) {
  return each<mat_t<R, C, T>>([&](int i) { return dot(a.get_row(i / C), b.get_col(i % C)); });
}

template <class T> TC_DEVICE quat_t<T> quat_inverse(quat_t<T> q) { return {-q.x, -q.y, -q.z, q.w}; }
template <class T>
TC_DEVICE vec_t<3, T> quat_rotate(quat_t<T> q, vec_t<3, T> v) {
  const vec_t<3, T> axis(q.x, q.y, q.z);
  return v * (T(2) * q.w * q.w - T(1)) + cross(axis, v) * (T(2) * q.w) + axis * (T(2) * dot(axis, v));
}
template <class T>
TC_DEVICE mat_t<3, 3, T> quat_to_matrix(quat_t<T> q) {
  const auto axis = [](int i) { return vec_t<3, T>(i == 0, i == 1, i == 2); };
  return each<mat_t<3, 3, T>>([&](int i) { return quat_rotate(q, axis(i % 3))[i / 3]; });
}
template <class T> TC_DEVICE vec_t<3, T> transform_get_translation(transform_t<T> t) { return t.p; }
template <class T> TC_DEVICE quat_t<T> transform_get_rotation(transform_t<T> t) { return t.q; }
template <class T>
TC_DEVICE vec_t<3, T> transform_vector(transform_t<T> t, vec_t<3, T> v) { return quat_rotate(t.q, v); }
template <class T>
TC_DEVICE vec_t<3, T> transform_point(transform_t<T> t, vec_t<3, T> v) { return t.p + quat_rotate(t.q, v); }

// ---- Arrays

struct shape_t {
  int dims[4];

  TC_DEVICE int operator[](int axis) const { return dims[axis]; }
};

// It stands for its pointer, so `x[i]` knows nothing of strides, which are in bytes. A struct's field holds the same.
template <class T>
struct array_t {
  T* data;
  T* grad;
  shape_t shape;
  int strides[4];
  int ndim;

  TC_DEVICE operator T*() const { return data; }
  TC_DEVICE bool empty() const { return !data; }
};

// `next` has the address of the first element's neighbour along each axis.
template <class T, int Rank>
TC_DEVICE array_t<T> array_at(const void* first, const int (&extents)[Rank], const void* const (&next)[Rank]) {
  array_t<T> array = {(T*)first, nullptr, {}, {}, Rank};
#pragma unroll
  for (int axis = 0; axis < Rank; ++axis) {
    array.shape.dims[axis] = extents[axis];
    array.strides[axis] = int((const char*)next[axis] - (const char*)first);
  }
  return array;
}

// For a snippet that writes `x[i]` and never asks for strides.
template <class T>
TC_DEVICE array_t<T> without_gaps(const array_t<T>& array) {
  if (array.shape[array.ndim - 1] > 1 && array.strides[array.ndim - 1] != int(sizeof(T))) {
    tc::print("a snippet indexes a strided array as a pointer; use *wp::address(array, i), or a contiguous copy\n");
    tc::trap();
  }
  return array;
}

// `adj_x[i]` is the gradient of `x[i]`, also where one number stands for all of it.
template <class T>
struct gradient_t : array_t<T> {
  int step = 1;  // negative if there is no such number

  TC_DEVICE gradient_t(array_t<T> own, shape_t primal_strides) : array_t<T>(own) {
    bool is_alike = true, is_one_number = true;
    for (int axis = 0; axis < own.ndim; ++axis) {
      if (own.shape[axis] == 0) this->data = nullptr;
      is_alike &= own.shape[axis] == 1 || own.strides[axis] == primal_strides[axis];
      is_one_number &= own.shape[axis] == 1 || own.strides[axis] == 0;
    }
    const bool is_row = own.ndim == 1 && primal_strides[0] == int(sizeof(T));
    step = is_alike ? 1 : is_one_number ? 0 : is_row ? own.strides[0] / int(sizeof(T)) : -1;
  }

  template <class Index>
  TC_DEVICE T& operator[](Index i) const {
    if (!this->data || step < 0) {
      tc::print("an adj_snippet indexes the gradient of an array that has none, or whose gradient has other strides\n");
      tc::trap();
    }
    return this->data[int64(i) * step];
  }
};

// A negative index counts from the end.
template <class T, class... Indices>
TC_DEVICE T* address(const array_t<T>& array, Indices... indices) {
  int64 bytes = 0;
  int axis = 0;
  ((bytes += (int64(indices) + (int64(indices) < 0 ? array.shape[axis] : 0)) * array.strides[axis], ++axis), ...);
  return (T*)((const char*)array.data + bytes);
}
template <class T, class... Indices>
TC_DEVICE T& index(const array_t<T>& array, Indices... indices) { return *address(array, indices...); }
template <class T> TC_DEVICE T load(const T* p) { return *p; }
template <class T> TC_DEVICE void store(T* p, Number<T> value) { *p = value; }
template <class T> TC_DEVICE int len(const array_t<T>& array) { return array.shape[0]; }

#define TC_ATOMIC(name, function)                                                                                 \
  template <class T> TC_DEVICE T name(T* p, Number<T> v) { return function; }                                     \
  template <class T> TC_DEVICE T name(const array_t<T>& a, int i, Number<T> v) { return name(address(a, i), v); } \
  template <class T>                                                                                              \
  TC_DEVICE T name(const array_t<T>& a, int i, int j, Number<T> v) { return name(address(a, i, j), v); }
TC_ATOMIC(atomic_add, tc::atomic_add(p, v)) TC_ATOMIC(atomic_sub, tc::atomic_add(p, T(-v)))
TC_ATOMIC(atomic_min, tc::atomic_min(p, v)) TC_ATOMIC(atomic_max, tc::atomic_max(p, v))
#undef TC_ATOMIC

// ---- Tiles. One that a snippet is given is always in shared memory.

template <int N>
struct tile_coord_t {
  int indices[N];

  TC_DEVICE int& operator[](int axis) { return indices[axis]; }
  TC_DEVICE int operator[](int axis) const { return indices[axis]; }
};
template <class... Indices>
TC_DEVICE tile_coord_t<sizeof...(Indices)> tile_coord(Indices... indices) { return {{int(indices)...}}; }

template <int... Numbers>
struct tile_tuple_t {
  static constexpr int N = sizeof...(Numbers);
  static constexpr TC_DEVICE int size() { return (1 * ... * Numbers); }
  static constexpr TC_DEVICE int dim(int axis) {
    const int all[] = {Numbers...};
    return all[axis];
  }
};

template <class T, class Extents, class Steps>
struct tile_shared_t {
  using Type = T;
  using Coord = tile_coord_t<Extents::N>;

  struct Layout {
    using Shape = Extents;
    using Stride = Steps;  // in elements
    using Coord = tile_coord_t<Extents::N>;
    static constexpr int Size = Shape::size();

    static TC_DEVICE Coord coord_from_linear(int linear) {
      Coord at;
      for (int axis = Shape::N - 1; axis > 0; --axis) at[axis] = linear % Shape::dim(axis), linear /= Shape::dim(axis);
      at[0] = linear;
      return at;
    }
    static TC_DEVICE int index_from_coord(Coord at) {
      int index = 0;
      for (int axis = 0; axis < Shape::N; ++axis) {
        index += tc::check::index(at[axis], Shape::dim(axis), "a snippet's tile", axis) * Stride::dim(axis);
      }
      return index;
    }
  };

  struct Storage {
    T* ptr;

    TC_DEVICE T& operator()(Coord at) const { return ptr[Layout::index_from_coord(at)]; }
    TC_DEVICE T& operator()(int linear) const { return (*this)(Layout::coord_from_linear(linear)); }
  } data;
};

template <class T, class Extents, class Steps, class... Indices>
TC_DEVICE T tile_extract(const tile_shared_t<T, Extents, Steps>& tile, Indices... indices) {
  return tile.data(tile_coord(indices...));
}

}  // namespace wp
