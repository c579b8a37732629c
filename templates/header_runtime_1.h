/* A header of the first release takes its runtime, whose names have no number, from whichever header came first. */
typedef tc2_call tc_call;
typedef tc2_array tc_array;
typedef tc2_code tc_code;
#define tc_note tc2_note
#define tc_require tc2_require
#define tc_begin tc2_begin
#define tc_runs tc2_runs
#define tc_min tc2_min
#define tc_max tc2_max
#define tc_div tc2_div
#define tc_mod tc2_mod
#define tc_mul tc2_mul
#define tc_float_bits tc2_float_bits
#define tc_dense_strides tc2_dense_strides
#define tc_view tc2_view
#define tc_span tc2_span
#define tc_allocate(call, workspace) tc2_allocate(call, workspace, false)
#define tc_free tc2_free
#define tc_encode tc2_encode
#define tc_launch(call, code, cuda, grid, arguments) tc2_launch(call, code, cuda, grid, arguments, tc2_plain)
#define tc_within(call, value, least, most, reason) (tc2_require(call, tc2_within(value, least, most), reason), value)
#define tc_has_stride(a, axis, stride) ((a)->strides[axis] == (stride) || (a)->shape[axis] == 1 || !tc2_span(a))
#define tc_is_aligned(a) (!tc2_span(a) || ((a)->address && (a)->address % (uint64_t)(a)->itemsize == 0))
#define tc_overlap(a, b) (!tc_disjoint(a, b))

static inline int tc_disjoint(const tc2_array* a, const tc2_array* b) {
  tc2_region regions[] = { {a, "", 0, 1}, {b, "", 1, 1} };
  tc2_call unused;
  return tc2_apart(&unused, regions, 2);
}

static inline int tc_repeats(const tc2_array* array) {
  int repeats = 0;
  for (int axis = 0; axis < array->rank; ++axis) repeats |= array->strides[axis] == 0;
  return repeats && tc2_span(array);
}

static inline int tc_has_blocks(tc2_call* call, const int64_t grid[3]) {
  const int fits = grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535;
  return tc2_has_blocks(call, grid) && tc2_require(call, fits, "the grid is too large");
}
