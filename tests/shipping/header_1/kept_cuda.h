/* The kernels of kept.py for C and C++. Written by `tilec build`, which replaces it.
 *
 * Link with the NVIDIA driver alone: -lcuda. Each function checks its arguments, chooses a variant for them and for the
 * current context's GPU, and launches it on `stream`. If it fails, tilec_last_error() says why. Any thread may call it.
 */
#ifndef TILEC_kept_cuda_H
#define TILEC_kept_cuda_H

#ifndef TILEC_HEADER_FORMAT
#define TILEC_HEADER_FORMAT 1
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The driver's interface. Without a toolkit's cuda.h, the little that is needed is declared here. */
#if defined(CUDA_VERSION) || __has_include(<cuda.h>)
#include <cuda.h>
#else
#ifdef __cplusplus
extern "C" {
#endif
typedef enum {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_INVALID_VALUE = 1,
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701,
  CUDA_ERROR_UNKNOWN = 999
} CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st* CUcontext;
typedef struct CUfunc_st* CUfunction;
typedef struct CUkern_st* CUkernel;
typedef struct CUlib_st* CUlibrary;
typedef struct CUstream_st* CUstream;
typedef struct { __attribute__((aligned(64))) uint64_t opaque[16]; } CUtensorMap;
typedef int CUdevice_attribute, CUfunction_attribute, CUtensorMapDataType, CUtensorMapInterleave, CUtensorMapSwizzle,
    CUtensorMapL2promotion, CUtensorMapFloatOOBfill;

CUresult cuDriverGetVersion(int*);
CUresult cuCtxGetDevice(CUdevice*);
CUresult cuDeviceGetAttribute(int*, CUdevice_attribute, CUdevice);
CUresult cuLibraryLoadData(CUlibrary*, const void*, void*, void**, unsigned, void*, void**, unsigned);
CUresult cuLibraryGetKernel(CUkernel*, CUlibrary, const char*);
CUresult cuLibraryUnload(CUlibrary);
CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice);
CUresult cuMemAllocAsync(CUdeviceptr*, size_t, CUstream);
CUresult cuMemFreeAsync(CUdeviceptr, CUstream);
CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, uint32_t, void*, const uint64_t*, const uint64_t*,
                                const uint32_t*, const uint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill);
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                        void**, void**);
#ifdef __cplusplus
}
#endif
#endif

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

/* Names that begin with tc_ are private. A call keeps its first failure, and each later step then does nothing. */
typedef struct {
  CUresult status;
  CUstream stream;
  CUdevice device;
  int major, minor, sm_count, max_shared_bytes;
} tc_call;

typedef struct {
  uint64_t address;
  int itemsize, rank;
  const int64_t *shape, *strides;
  int64_t start, end; /* of its bytes, counted from its first element */
} tc_array;

typedef struct {
  const char* symbol;
  int threads, shared_bytes, major; /* a GPU of another major version takes the PTX */
  const uint64_t *cubin, *ptx;
  CUkernel kernels[2];    /* from each of those two, once loaded */
  uint64_t ready_devices; /* a bit for each one that allows the shared memory */
} tc_code;

static inline int tc_note(tc_call* call, CUresult status, const char* reason) {
  if (!call->status && status) {
    call->status = status;
    tc_error = reason;
  }
  return !call->status;
}

static inline int tc_require(tc_call* call, int condition, const char* reason) {
  return tc_note(call, condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE, reason);
}

static inline int tc_attribute(tc_call* call, int attribute) {
  int value = 0;
  if (!call->status)
    tc_note(call, cuDeviceGetAttribute(&value, (CUdevice_attribute)attribute, call->device), "the GPU does not answer");
  return value;
}

static inline tc_call tc_begin(CUstream stream) {
  enum { sm_count = 16, major = 75, minor = 76, max_shared_bytes = 97 };
  tc_call call = {CUDA_SUCCESS, stream, 0, 0, 0, 0, 0};
  tc_note(&call, cuCtxGetDevice(&call.device), "this thread has no current CUDA context");
  call.major = tc_attribute(&call, major);
  call.minor = tc_attribute(&call, minor);
  call.sm_count = tc_attribute(&call, sm_count);
  call.max_shared_bytes = tc_attribute(&call, max_shared_bytes);
  return call;
}

/* Whether the GPU runs code built for the target sm_<major><minor><suffix>. */
static inline int tc_runs(const tc_call* call, int major, int minor, char suffix) {
  if (call->major != major) return call->major > major && !suffix;
  return suffix == 'a' ? call->minor == minor : call->minor >= minor;
}

/* Arithmetic, as Python does it. */
static inline int64_t tc_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tc_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tc_div(tc_call* call, int64_t a, int64_t b) {
  tc_require(call, b != 0, "a size is divided by zero");
  return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}
static inline int64_t tc_mod(tc_call* call, int64_t a, int64_t b) { return a - tc_div(call, a, b) * b; }
static inline int64_t tc_mul(tc_call* call, int64_t a, int64_t b) {
  int64_t product;
  return tc_require(call, !__builtin_mul_overflow(a, b, &product), "a size does not fit in 64 bits") ? product : 0;
}
static inline int64_t tc_within(tc_call* call, int64_t value, int64_t least, int64_t most, const char* reason) {
  tc_require(call, least <= value && value <= most, reason);
  return value;
}

/* Rounds to the nearest value of a narrow float, ties to even. With no infinity, an overflow gives NaN. */
static inline uint16_t tc_float_bits(double value, int exponent_bits, int mantissa_bits, int has_infinity) {
  const uint64_t one = 1, not_a_number = (one << (exponent_bits + mantissa_bits)) - 1;
  const uint64_t overflow = has_infinity ? not_a_number >> mantissa_bits << mantissa_bits : not_a_number;
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  const uint64_t sign = bits >> 63 ? not_a_number + 1 : 0, fraction = bits & ((one << 52) - 1);
  const int64_t own_exponent = (int64_t)(bits >> 52 & 2047) - 1023, least_exponent = 2 - (1 << (exponent_bits - 1));
  if (own_exponent == 1024) return (uint16_t)(sign | (fraction ? not_a_number : overflow));

  const int64_t exponent = tc_max(own_exponent, least_exponent);
  const int64_t dropped = tc_min(52 - mantissa_bits + exponent - own_exponent, 63);
  const uint64_t significand = fraction | one << 52, is_odd = significand >> dropped & 1;
  const uint64_t rounded = (significand + (one << (dropped - 1)) - 1 + is_odd) >> dropped;
  const uint64_t magnitude = ((uint64_t)(exponent - least_exponent) << mantissa_bits) + rounded;
  return (uint16_t)(sign | (magnitude < overflow ? magnitude : overflow));
}

/* Arrays. */
static inline void tc_dense_strides(int rank, const int64_t* shape, int64_t* strides) {
  uint64_t size = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    strides[axis] = (int64_t)size;
    size *= (uint64_t)shape[axis];
  }
}

/* Strides that reach no element become those of a dense array. */
static inline tc_array tc_view(tc_call* call, const void* data, int itemsize, int rank, const int64_t* shape,
                               int64_t* strides) {
  tc_array array = {(uint64_t)(uintptr_t)data, itemsize, rank, shape, strides, 0, itemsize};
  int is_empty = 0;
  for (int axis = 0; axis < rank; ++axis) is_empty |= shape[axis] <= 0;
  int64_t dense = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!tc_require(call, shape[axis] >= 0, "an array has a negative extent")) break;
    if (is_empty || shape[axis] == 1) strides[axis] = dense;
    const int64_t reach = tc_mul(call, tc_mul(call, shape[axis] - 1, strides[axis]), itemsize);
    *(reach < 0 ? &array.start : &array.end) += reach;
    dense = tc_mul(call, dense, shape[axis]);
  }
  if (is_empty) array.start = array.end = 0;
  return array;
}

static inline int64_t tc_span(const tc_array* array) { return (array->end - array->start) / array->itemsize; }

static inline int tc_is_aligned(const tc_array* array) {
  return !tc_span(array) || (array->address && array->address % (uint64_t)array->itemsize == 0);
}

static inline int tc_repeats(const tc_array* array) {
  int repeats = 0;
  for (int axis = 0; axis < array->rank; ++axis) repeats |= array->strides[axis] == 0;
  return repeats && tc_span(array);
}

static inline int tc_has_stride(const tc_array* array, int axis, int64_t stride) {
  return array->strides[axis] == stride || array->shape[axis] == 1 || !tc_span(array);
}

/* A workspace has the address 0 until it is allocated. It will be aligned, and apart from every other array. */
static inline int tc_disjoint(const tc_array* a, const tc_array* b) {
  if (!a->address || !b->address || !tc_span(a) || !tc_span(b)) return 1;
  const int64_t distance = (int64_t)(b->address - a->address);
  return distance >= a->end - b->start || distance <= a->start - b->end;
}

static inline int tc_has_gaps(const tc_array* array) {
  uint64_t count = 1;
  for (int axis = 0; axis < array->rank; ++axis) count *= (uint64_t)array->shape[axis];
  return (uint64_t)tc_span(array) > count;
}

/* Whether two arrays surely share an element. Those with gaps may interleave. */
static inline int tc_overlap(const tc_array* a, const tc_array* b) {
  return !tc_disjoint(a, b) && (a->address == b->address || !(tc_has_gaps(a) || tc_has_gaps(b)));
}

static inline void tc_allocate(tc_call* call, tc_array* workspace) {
  CUdeviceptr address = 0;
  if (call->status) return;
  tc_note(call, cuMemAllocAsync(&address, (size_t)tc_max(workspace->end, 1), call->stream), "no room for a workspace");
  workspace->address = address;
}

static inline void tc_free(tc_call* call, const tc_array* workspace) {
  if (workspace->address) tc_note(call, cuMemFreeAsync(workspace->address, call->stream), "a workspace was not freed");
}

/* `box` has the outermost axis first, and the driver wants it last. */
/* `type` is a CUtensorMapDataType. Half an element's size in bytes is the unsigned type of that size. */
static inline void tc_encode(tc_call* call, CUtensorMap* map, const tc_array* array, int type, const uint32_t* box,
                             int swizzle) {
  enum { no_interleave = 0, promote_128_bytes = 2, fill_zeros = 0 };
  uint64_t extents[5], strides[5];
  uint32_t sides[5], steps[5] = {1, 1, 1, 1, 1};
  if (call->status) return;
  for (int axis = 0; axis < array->rank; ++axis) {
    const int outer = array->rank - 1 - axis;
    extents[axis] = (uint64_t)array->shape[outer];
    strides[axis] = (uint64_t)(array->strides[outer] * array->itemsize);
    sides[axis] = box[outer];
  }
  const int swizzle_mode = swizzle == 128 ? 3 : swizzle / 32;
  const CUresult status = cuTensorMapEncodeTiled(
      map, (CUtensorMapDataType)type, (uint32_t)array->rank, (void*)(uintptr_t)array->address, extents,
      strides + 1, sides, steps, (CUtensorMapInterleave)no_interleave, (CUtensorMapSwizzle)swizzle_mode,
      (CUtensorMapL2promotion)promote_128_bytes, (CUtensorMapFloatOOBfill)fill_zeros);
  tc_note(call, status, "the driver refused a tensor map");
}

/* A copy of the PTX, whose version is no newer than the driver knows. The driver checks each instruction against it. */
static inline char* tc_relabelled(const char* ptx, int cuda) {
  const int major = cuda / 1000, minor = cuda % 1000 / 10;
  char known[32], *copy = (char*)malloc(strlen(ptx) + 1);
  if (!copy) return NULL;
  char* version = strstr(strcpy(copy, ptx), "\n.version ") + strlen("\n.version ");
  const size_t width = strcspn(version, "\n");
  const size_t length = (size_t)snprintf(known, sizeof known, "%d.%d", major - 4, minor - (major == 12 && minor > 5));
  if (length < width || (length == width && memcmp(known, version, width) < 0))
    memcpy(memset(version, ' ', width), known, length);
  return copy;
}

/* Code is loaded once, for all contexts. Of threads that race to load it, the first to finish is the one that counts. */
static inline CUkernel tc_load(tc_call* call, tc_code* code, int needed_cuda) {
  const int takes_ptx = call->major != code->major;
  CUkernel kernel = NULL, loaded = __atomic_load_n(&code->kernels[takes_ptx], __ATOMIC_ACQUIRE);
  if (loaded) return loaded;
  CUlibrary library = NULL;
  int cuda = 0;
  tc_note(call, cuDriverGetVersion(&cuda), "the driver does not answer");
  if (cuda / 1000 < needed_cuda)
    tc_note(call, CUDA_ERROR_NO_BINARY_FOR_GPU, "the driver is too old: update it, or build with --cuda 12");
  char* ptx = takes_ptx && !call->status ? tc_relabelled((const char*)code->ptx, cuda) : NULL;
  if (tc_note(call, takes_ptx && !ptx ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS, "the host is out of memory"))
    tc_note(call, cuLibraryLoadData(&library, ptx ? (const void*)ptx : code->cubin, NULL, NULL, 0, NULL, NULL, 0),
            "the driver refused the code: build it with this GPU's --arch");
  free(ptx);
  if (call->status) return NULL;
  if (tc_note(call, cuLibraryGetKernel(&kernel, library, code->symbol), "the driver did not find the kernel") &&
      __atomic_compare_exchange_n(&code->kernels[takes_ptx], &loaded, kernel, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
    return kernel;
  cuLibraryUnload(library);
  return loaded;
}

/* Whether to launch a grid: an empty one is skipped. */
static inline int tc_has_blocks(tc_call* call, const int64_t grid[3]) {
  if (grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0) return 0;
  return tc_require(call, grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535, "the grid is too large");
}

static inline void tc_launch(tc_call* call, tc_code* code, int cuda, const int64_t grid[3], void** arguments) {
  enum { max_dynamic_shared_size = 8 };
  const CUkernel kernel = call->status ? NULL : tc_load(call, code, cuda);
  const uint64_t device_bit = call->device < 64 ? (uint64_t)1 << call->device : 0;
  if (call->status) return;
  if (!(__atomic_load_n(&code->ready_devices, __ATOMIC_ACQUIRE) & device_bit)) {
    const CUfunction_attribute attribute = (CUfunction_attribute)max_dynamic_shared_size;
    const CUresult status = cuKernelSetAttribute(attribute, code->shared_bytes, kernel, call->device);
    if (!tc_note(call, status, "the driver refused the code, or its shared memory")) return;
    __atomic_fetch_or(&code->ready_devices, device_bit, __ATOMIC_RELEASE);
  }
  const CUresult status = cuLaunchKernel((CUfunction)kernel, (unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2],
                                         (unsigned)code->threads, 1, 1, (unsigned)code->shared_bytes, call->stream,
                                         arguments, NULL);
  tc_note(call, status, "the driver refused the launch");
}
#elif TILEC_HEADER_FORMAT != 1
#error "These headers come from different releases of tilec; include them in different source files."
#endif

/* ---- Arrays in GPU memory. Strides count elements; tilec_dense_*() gives those of a row-major array. ---- */

#ifndef TILEC_FLOAT32_1D
#define TILEC_FLOAT32_1D
typedef struct {
  const void* data;
  int64_t shape[1], strides[1];
} tilec_float32_1d;

static inline tilec_float32_1d tilec_dense_float32_1d(const void* data, int64_t extent0) {
  tilec_float32_1d array = {data, {extent0}, {0}};
  tc_dense_strides(1, array.shape, array.strides);
  return array;
}
#endif

/* ---- The kernels. ---- */

/* Launch mirrored.
 *   x_: float32[n]
 *   extra_: int32
 *   y_: float32[2 * n], written
 */
static inline CUresult kept_cuda_mirrored(
    tilec_float32_1d x_,
    int32_t extra_,
    tilec_float32_1d y_,
    CUstream stream);

/* Launch square.
 *   x_: float32[x_shape0]
 *   y_: float32[y_shape0], written
 */
static inline CUresult kept_cuda_square(
    tilec_float32_1d x_,
    tilec_float32_1d y_,
    tilec_dim dim,
    CUstream stream);

/* The backward pass of square. A gradient that is left out is a struct of zeros.
 */
static inline CUresult kept_cuda_square_backward(
    tilec_float32_1d x_,
    tilec_float32_1d y_,
    tilec_float32_1d x_grad_,
    tilec_float32_1d y_grad_,
    tilec_dim dim,
    CUstream stream);

/* ---- How they choose and launch a variant. ---- */

static const uint64_t tc_kept_cuda_mirrored_sm_80_0_0_cubin[] = {
0x7272696d464c457f,0x5f6d732e6465726f,0x632e302e302e3038,0x202020206e696275,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0};
static const uint64_t tc_kept_cuda_mirrored_sm_80_0_0_ptx[] = {
0};
static inline tc_code* tc_kept_cuda_mirrored_sm_80_0_0(void) {
  static tc_code code = {"mirrored_0_kernel", 1, 0, 8, tc_kept_cuda_mirrored_sm_80_0_0_cubin, tc_kept_cuda_mirrored_sm_80_0_0_ptx, {NULL, NULL}, 0};
  return &code;
}

static const uint64_t tc_kept_cuda_mirrored_sm_80_0_1_cubin[] = {
0x7272696d464c457f,0x5f6d732e6465726f,0x632e312e302e3038,0x202020206e696275,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0};
static const uint64_t tc_kept_cuda_mirrored_sm_80_0_1_ptx[] = {
0};
static inline tc_code* tc_kept_cuda_mirrored_sm_80_0_1(void) {
  static tc_code code = {"mirrored_1_kernel", 1, 0, 8, tc_kept_cuda_mirrored_sm_80_0_1_cubin, tc_kept_cuda_mirrored_sm_80_0_1_ptx, {NULL, NULL}, 0};
  return &code;
}

static const uint64_t tc_kept_cuda_mirrored_sm_80_1_0_cubin[] = {
0x7272696d464c457f,0x5f6d732e6465726f,0x632e302e312e3038,0x202020206e696275,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0};
static const uint64_t tc_kept_cuda_mirrored_sm_80_1_0_ptx[] = {
0};
static inline tc_code* tc_kept_cuda_mirrored_sm_80_1_0(void) {
  static tc_code code = {"mirrored_0_kernel", 1, 0, 8, tc_kept_cuda_mirrored_sm_80_1_0_cubin, tc_kept_cuda_mirrored_sm_80_1_0_ptx, {NULL, NULL}, 0};
  return &code;
}

static const uint64_t tc_kept_cuda_mirrored_sm_80_1_1_cubin[] = {
0x7272696d464c457f,0x5f6d732e6465726f,0x632e312e312e3038,0x202020206e696275,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0};
static const uint64_t tc_kept_cuda_mirrored_sm_80_1_1_ptx[] = {
0};
static inline tc_code* tc_kept_cuda_mirrored_sm_80_1_1(void) {
  static tc_code code = {"mirrored_1_kernel", 1, 0, 8, tc_kept_cuda_mirrored_sm_80_1_1_cubin, tc_kept_cuda_mirrored_sm_80_1_1_ptx, {NULL, NULL}, 0};
  return &code;
}

static const uint64_t tc_kept_cuda_square_sm_80_0_cubin[] = {
0x61757173464c457f,0x30385f6d732e6572,0x6e696275632e302e,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0};
static const uint64_t tc_kept_cuda_square_sm_80_0_ptx[] = {
0};
static inline tc_code* tc_kept_cuda_square_sm_80_0(void) {
  static tc_code code = {"square_kernel", 32, 0, 8, tc_kept_cuda_square_sm_80_0_cubin, tc_kept_cuda_square_sm_80_0_ptx, {NULL, NULL}, 0};
  return &code;
}

static const uint64_t tc_kept_cuda_square_sm_80_1_cubin[] = {
0x61757173464c457f,0x30385f6d732e6572,0x6e696275632e312e,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0};
static const uint64_t tc_kept_cuda_square_sm_80_1_ptx[] = {
0};
static inline tc_code* tc_kept_cuda_square_sm_80_1(void) {
  static tc_code code = {"square_kernel", 32, 0, 8, tc_kept_cuda_square_sm_80_1_cubin, tc_kept_cuda_square_sm_80_1_ptx, {NULL, NULL}, 0};
  return &code;
}

static const uint64_t tc_kept_cuda_square_sm_80_2_cubin[] = {
0x61757173464c457f,0x30385f6d732e6572,0x6e696275632e322e,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0};
static const uint64_t tc_kept_cuda_square_sm_80_2_ptx[] = {
0};
static inline tc_code* tc_kept_cuda_square_sm_80_2(void) {
  static tc_code code = {"square_backward_kernel", 32, 0, 8, tc_kept_cuda_square_sm_80_2_cubin, tc_kept_cuda_square_sm_80_2_ptx, {NULL, NULL}, 0};
  return &code;
}

static const uint64_t tc_kept_cuda_square_sm_80_3_cubin[] = {
0x61757173464c457f,0x30385f6d732e6572,0x6e696275632e332e,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0x2020202020202020,0};
static const uint64_t tc_kept_cuda_square_sm_80_3_ptx[] = {
0};
static inline tc_code* tc_kept_cuda_square_sm_80_3(void) {
  static tc_code code = {"square_backward_kernel", 32, 0, 8, tc_kept_cuda_square_sm_80_3_cubin, tc_kept_cuda_square_sm_80_3_ptx, {NULL, NULL}, 0};
  return &code;
}

static inline CUresult kept_cuda_mirrored(
    tilec_float32_1d x_,
    int32_t extra_,
    tilec_float32_1d y_,
    CUstream stream) {
  tc_call call = tc_begin(stream);
  (void)extra_;
  const tc_array x_view = tc_view(&call, x_.data, 4, 1, x_.shape, x_.strides);
  tc_require(&call, tc_is_aligned(&x_view), "mirrored: argument `x` is null, or not aligned to its elements");
  const tc_array y_view = tc_view(&call, y_.data, 4, 1, y_.shape, y_.strides);
  tc_require(&call, tc_is_aligned(&y_view), "mirrored: argument `y` is null, or not aligned to its elements");
  tc_require(&call, !tc_repeats(&y_view), "mirrored: argument `y` repeats elements, but the kernel writes to it");
  tc_require(&call, y_.shape[0] == tc_mul(&call, 2, x_.shape[0]), "mirrored: argument `y` must have the shape (2 * n)");
  tc_require(&call, tc_has_stride(&y_view, 0, 1), "mirrored: argument `y` must have the strides (1)");
  if (call.status) return call.status;

  if (tc_runs(&call, 8, 0, 0)) {
    if (call.max_shared_bytes >= 0) {
      int64_t reverse_view_shape[] = {x_.shape[0]}, reverse_view_strides[1] = {0};
      tc_dense_strides(1, reverse_view_shape, reverse_view_strides);
      tc_array reverse_view = tc_view(&call, NULL, 4, 1, reverse_view_shape, reverse_view_strides);
      if ((x_.strides[0] == 1)
          && (tc_span(&x_view) < 2147483648)
          && (tc_span(&reverse_view) < 2147483648)
          && tc_disjoint(&x_view, &reverse_view)
          && (tc_span(&y_view) < 2147483648)
          && tc_disjoint(&x_view, &y_view)
          && tc_disjoint(&y_view, &reverse_view)) {
        tc_allocate(&call, &reverse_view);
        const int64_t grid0[3] = {x_.shape[0], 1, 1};
        if (tc_has_blocks(&call, grid0)) {
          uint64_t argument0 = (uint64_t)reverse_view.address;
          uint64_t argument1 = (uint64_t)x_view.address;
          int32_t argument2 = (int32_t)tc_within(&call, x_.shape[0], -2147483648, 2147483647, "mirrored: `n` does not fit in int32");
          int32_t argument3 = (int32_t)extra_;
          void* arguments[] = {&argument0, &argument1, &argument2, &argument3};
          tc_launch(&call, tc_kept_cuda_mirrored_sm_80_0_0(), 13, grid0, arguments);
        }
        const int64_t grid1[3] = {x_.shape[0], 1, 1};
        if (tc_has_blocks(&call, grid1)) {
          uint64_t argument0 = (uint64_t)y_view.address;
          uint64_t argument1 = (uint64_t)x_view.address;
          uint64_t argument2 = (uint64_t)reverse_view.address;
          int32_t argument3 = (int32_t)tc_within(&call, x_.shape[0], -2147483648, 2147483647, "mirrored: `n` does not fit in int32");
          void* arguments[] = {&argument0, &argument1, &argument2, &argument3};
          tc_launch(&call, tc_kept_cuda_mirrored_sm_80_0_1(), 13, grid1, arguments);
        }
        tc_free(&call, &reverse_view);
        return call.status;
      }
    }
    if (call.max_shared_bytes >= 0) {
      int64_t reverse_view_shape[] = {x_.shape[0]}, reverse_view_strides[1] = {0};
      tc_dense_strides(1, reverse_view_shape, reverse_view_strides);
      tc_array reverse_view = tc_view(&call, NULL, 4, 1, reverse_view_shape, reverse_view_strides);
      tc_allocate(&call, &reverse_view);
      const int64_t grid0[3] = {x_.shape[0], 1, 1};
      if (tc_has_blocks(&call, grid0)) {
        uint64_t argument0 = (uint64_t)reverse_view.address;
        uint64_t argument1 = (uint64_t)x_view.address;
        int64_t argument2 = (int64_t)x_.strides[0];
        int32_t argument3 = (int32_t)tc_within(&call, x_.shape[0], -2147483648, 2147483647, "mirrored: `n` does not fit in int32");
        int32_t argument4 = (int32_t)extra_;
        void* arguments[] = {&argument0, &argument1, &argument2, &argument3, &argument4};
        tc_launch(&call, tc_kept_cuda_mirrored_sm_80_1_0(), 13, grid0, arguments);
      }
      const int64_t grid1[3] = {x_.shape[0], 1, 1};
      if (tc_has_blocks(&call, grid1)) {
        uint64_t argument0 = (uint64_t)y_view.address;
        uint64_t argument1 = (uint64_t)x_view.address;
        uint64_t argument2 = (uint64_t)reverse_view.address;
        int64_t argument3 = (int64_t)x_.strides[0];
        int32_t argument4 = (int32_t)tc_within(&call, x_.shape[0], -2147483648, 2147483647, "mirrored: `n` does not fit in int32");
        void* arguments[] = {&argument0, &argument1, &argument2, &argument3, &argument4};
        tc_launch(&call, tc_kept_cuda_mirrored_sm_80_1_1(), 13, grid1, arguments);
      }
      tc_free(&call, &reverse_view);
      return call.status;
    }
    tc_note(&call, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "mirrored needs more shared memory than this GPU has: build it with the GPU's --arch");
    return call.status;
  }
  tc_note(&call, CUDA_ERROR_NO_BINARY_FOR_GPU, "mirrored was built for sm_80: build it with this GPU's --arch");
  return call.status;
}

static inline CUresult kept_cuda_square(
    tilec_float32_1d x_,
    tilec_float32_1d y_,
    tilec_dim dim,
    CUstream stream) {
  tc_call call = tc_begin(stream);
  const tc_array x_view = tc_view(&call, x_.data, 4, 1, x_.shape, x_.strides);
  tc_require(&call, tc_is_aligned(&x_view), "square: argument `x` is null, or not aligned to its elements");
  const tc_array y_view = tc_view(&call, y_.data, 4, 1, y_.shape, y_.strides);
  tc_require(&call, tc_is_aligned(&y_view), "square: argument `y` is null, or not aligned to its elements");
  tc_require(&call, !tc_repeats(&y_view), "square: argument `y` repeats elements, but the kernel writes to it");
  tc_require(&call, dim.length == 1, "square: dim must have length 1");
  for (int axis = 0; !call.status && axis < dim.length; ++axis)
    tc_require(&call, dim.extents[axis] >= 0, "square: dim cannot be negative");
  if (call.status) return call.status;

  if (tc_runs(&call, 8, 0, 0)) {
    if (call.max_shared_bytes >= 0 && dim.length == 1) {
      if ((x_.strides[0] == 1)
          && (tc_span(&x_view) < 2147483648)
          && (y_.strides[0] == 1)
          && (tc_span(&y_view) < 2147483648)
          && tc_disjoint(&x_view, &y_view)) {
        const int64_t grid0[3] = {tc_div(&call, (dim.extents[0] + 31), 32), 1, 1};
        if (tc_has_blocks(&call, grid0)) {
          uint64_t argument0 = (uint64_t)y_view.address;
          uint64_t argument1 = (uint64_t)x_view.address;
          int32_t argument2 = (int32_t)tc_within(&call, dim.extents[0], -2147483648, 2147483647, "square: `dim0` does not fit in int32");
          void* arguments[] = {&argument0, &argument1, &argument2};
          tc_launch(&call, tc_kept_cuda_square_sm_80_0(), 13, grid0, arguments);
        }
        return call.status;
      }
    }
    if (call.max_shared_bytes >= 0 && dim.length == 1) {
      const int64_t grid0[3] = {tc_div(&call, (dim.extents[0] + 31), 32), 1, 1};
      if (tc_has_blocks(&call, grid0)) {
        uint64_t argument0 = (uint64_t)y_view.address;
        uint64_t argument1 = (uint64_t)x_view.address;
        int64_t argument2 = (int64_t)y_.strides[0];
        int64_t argument3 = (int64_t)x_.strides[0];
        int32_t argument4 = (int32_t)tc_within(&call, dim.extents[0], -2147483648, 2147483647, "square: `dim0` does not fit in int32");
        void* arguments[] = {&argument0, &argument1, &argument2, &argument3, &argument4};
        tc_launch(&call, tc_kept_cuda_square_sm_80_1(), 13, grid0, arguments);
      }
      return call.status;
    }
    tc_note(&call, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "square needs more shared memory than this GPU has: build it with the GPU's --arch");
    return call.status;
  }
  tc_note(&call, CUDA_ERROR_NO_BINARY_FOR_GPU, "square was built for sm_80: build it with this GPU's --arch");
  return call.status;
}

static inline CUresult kept_cuda_square_backward(
    tilec_float32_1d x_,
    tilec_float32_1d y_,
    tilec_float32_1d x_grad_,
    tilec_float32_1d y_grad_,
    tilec_dim dim,
    CUstream stream) {
  tc_call call = tc_begin(stream);
  const tc_array x_view = tc_view(&call, x_.data, 4, 1, x_.shape, x_.strides);
  tc_require(&call, tc_is_aligned(&x_view), "square: argument `x` is null, or not aligned to its elements");
  const tc_array y_view = tc_view(&call, y_.data, 4, 1, y_.shape, y_.strides);
  tc_require(&call, tc_is_aligned(&y_view), "square: argument `y` is null, or not aligned to its elements");
  const tc_array d_x_view = tc_view(&call, x_grad_.data, 4, 1, x_grad_.shape, x_grad_.strides);
  tc_require(&call, tc_is_aligned(&d_x_view), "square: the gradient of `x` is null, or not aligned to its elements");
  tc_require(&call, !tc_repeats(&d_x_view), "square: the gradient of `x` repeats elements, but the kernel writes to it");
  const tc_array d_y_view = tc_view(&call, y_grad_.data, 4, 1, y_grad_.shape, y_grad_.strides);
  tc_require(&call, tc_is_aligned(&d_y_view), "square: the gradient of `y` is null, or not aligned to its elements");
  tc_require(&call, !tc_repeats(&d_y_view), "square: the gradient of `y` repeats elements, but the kernel writes to it");
  tc_require(&call, !x_grad_.data || (x_grad_.shape[0] == x_.shape[0]), "square: the gradient of `x` must have the shape (x_shape0)");
  tc_require(&call, !y_grad_.data || (y_grad_.shape[0] == y_.shape[0]), "square: the gradient of `y` must have the shape (y_shape0)");
  tc_require(&call, dim.length == 1, "square: dim must have length 1");
  for (int axis = 0; !call.status && axis < dim.length; ++axis)
    tc_require(&call, dim.extents[axis] >= 0, "square: dim cannot be negative");
  if (call.status) return call.status;

  if (tc_runs(&call, 8, 0, 0)) {
    if (call.max_shared_bytes >= 0 && dim.length == 1) {
      if ((x_.strides[0] == 1)
          && (tc_span(&x_view) < 2147483648)
          && (y_grad_.strides[0] == 1)
          && (tc_span(&d_y_view) < 2147483648)
          && (x_grad_.strides[0] == 1)
          && (tc_span(&d_x_view) < 2147483648)
          && tc_disjoint(&x_view, &d_y_view)
          && tc_disjoint(&x_view, &d_x_view)
          && tc_disjoint(&d_y_view, &d_x_view)) {
        tc_require(&call, !tc_overlap(&y_view, &x_view), "square: `y` overlaps `x`, so it overwrote what the backward pass needs");
        const int64_t grid0[3] = {tc_div(&call, (dim.extents[0] + 31), 32), 1, 1};
        if (tc_has_blocks(&call, grid0)) {
          uint64_t argument0 = (uint64_t)x_view.address;
          uint64_t argument1 = (uint64_t)d_y_view.address;
          uint64_t argument2 = (uint64_t)d_x_view.address;
          int32_t argument3 = (int32_t)tc_within(&call, dim.extents[0], -2147483648, 2147483647, "square: `dim0` does not fit in int32");
          int32_t argument4 = (int32_t)tc_within(&call, y_grad_.shape[0], -2147483648, 2147483647, "square: `d_y_shape0` does not fit in int32");
          int32_t argument5 = (int32_t)tc_within(&call, x_grad_.shape[0], -2147483648, 2147483647, "square: `d_x_shape0` does not fit in int32");
          void* arguments[] = {&argument0, &argument1, &argument2, &argument3, &argument4, &argument5};
          tc_launch(&call, tc_kept_cuda_square_sm_80_2(), 13, grid0, arguments);
        }
        return call.status;
      }
    }
    if (call.max_shared_bytes >= 0 && dim.length == 1) {
      tc_require(&call, !tc_overlap(&y_view, &x_view), "square: `y` overlaps `x`, so it overwrote what the backward pass needs");
      const int64_t grid0[3] = {tc_div(&call, (dim.extents[0] + 31), 32), 1, 1};
      if (tc_has_blocks(&call, grid0)) {
        uint64_t argument0 = (uint64_t)x_view.address;
        uint64_t argument1 = (uint64_t)d_y_view.address;
        uint64_t argument2 = (uint64_t)d_x_view.address;
        int64_t argument3 = (int64_t)x_.strides[0];
        int64_t argument4 = (int64_t)y_grad_.strides[0];
        int64_t argument5 = (int64_t)x_grad_.strides[0];
        int32_t argument6 = (int32_t)tc_within(&call, dim.extents[0], -2147483648, 2147483647, "square: `dim0` does not fit in int32");
        int32_t argument7 = (int32_t)tc_within(&call, y_grad_.shape[0], -2147483648, 2147483647, "square: `d_y_shape0` does not fit in int32");
        int32_t argument8 = (int32_t)tc_within(&call, x_grad_.shape[0], -2147483648, 2147483647, "square: `d_x_shape0` does not fit in int32");
        void* arguments[] = {&argument0, &argument1, &argument2, &argument3, &argument4, &argument5, &argument6, &argument7, &argument8};
        tc_launch(&call, tc_kept_cuda_square_sm_80_3(), 13, grid0, arguments);
      }
      return call.status;
    }
    tc_note(&call, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "square needs more shared memory than this GPU has: build it with the GPU's --arch");
    return call.status;
  }
  tc_note(&call, CUDA_ERROR_NO_BINARY_FOR_GPU, "square was built for sm_80: build it with this GPU's --arch");
  return call.status;
}

#endif
