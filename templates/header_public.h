/* The extent of a Warp kernel's launch: dim= in Python. */
typedef struct {
  int length;
  int64_t extents[4];
} tilec_dim;

static inline tilec_dim tilec_dim4(int64_t a, int64_t b, int64_t c, int64_t d) {
  tilec_dim dim = {4, {a, b, c, d}};
  return dim;
}
static inline tilec_dim tilec_dim3(int64_t a, int64_t b, int64_t c) {
  tilec_dim dim = {3, {a, b, c, 0}};
  return dim;
}
static inline tilec_dim tilec_dim2(int64_t a, int64_t b) {
  tilec_dim dim = {2, {a, b, 0, 0}};
  return dim;
}
static inline tilec_dim tilec_dim1(int64_t a) {
  tilec_dim dim = {1, {a, 0, 0, 0}};
  return dim;
}

/* Why the last call that failed on this thread, and in this source file, did so. */
static __thread const char* tc_error = "";
static inline const char* tilec_last_error(void) { return tc_error; }
