#if !defined(CUDA_VERSION) && !defined(TILEC_LAUNCH_CONFIG) /* more of the driver's interface, where there is no cuda.h */
#define TILEC_LAUNCH_CONFIG
typedef enum { CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6 } CUlaunchAttributeID;
typedef struct {
  CUlaunchAttributeID id;
  union {
    uint64_t pad[8];
    int programmaticStreamSerializationAllowed;
  } value;
} CUlaunchAttribute;
typedef struct {
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute* attrs;
  unsigned numAttrs;
} CUlaunchConfig;
#ifdef __cplusplus
extern "C"
#endif
CUresult cuLaunchKernelEx(const CUlaunchConfig*, CUfunction, void**, void**);
#endif

#if !defined(CUDA_VERSION) && !defined(TILEC_MEMORY_POOLS)
#define TILEC_MEMORY_POOLS
typedef struct CUmemPoolHandle_st* CUmemoryPool;
typedef int CUmemAllocationType, CUmemLocationType, CUmemPool_attribute, CUstreamCaptureMode;
typedef struct {
  CUmemAllocationType allocType;
  int handleTypes;
  struct {
    CUmemLocationType type;
    int id;
  } location;
  uint64_t reserved[9];
} CUmemPoolProps;
#ifdef __cplusplus
extern "C" {
#endif
CUresult cuMemPoolCreate(CUmemoryPool*, const CUmemPoolProps*);
CUresult cuMemPoolDestroy(CUmemoryPool);
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*);
CUresult cuMemAllocFromPoolAsync(CUdeviceptr*, size_t, CUmemoryPool, CUstream);
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*);
#ifdef __cplusplus
}
#endif
#endif

/* A call keeps its first failure, and each later step then does nothing. */
typedef struct {
  CUresult status;
  CUstream stream;
  CUdevice device;
  int major, minor, sm_count, max_shared_bytes;
  const char* overlapping[2]; /* the arrays for which tc2_apart last failed, a written one first */
} tc2_call;

typedef struct {
  uint64_t address;
  int itemsize, rank;
  const int64_t *shape, *strides;
  int64_t start, end; /* of its bytes, counted from its first element */
} tc2_array;

/* An array among others. Two that are of one group, or are both only read, may overlap as they like. */
typedef struct {
  const tc2_array* array;
  const char* name;
  int group, is_written;
} tc2_region;

typedef struct {
  const char* symbol;
  int threads, shared_bytes, major; /* a GPU of another major version takes the PTX */
  const uint64_t *cubin, *ptx;
  CUkernel kernels[2];    /* from each of those two, once loaded */
  uint64_t ready_devices; /* a bit for each one that allows the shared memory */
} tc2_code;

static inline int tc2_note(tc2_call* call, CUresult status, const char* reason) {
  if (!call->status && status) {
    call->status = status;
    tc_error = reason;
  }
  return !call->status;
}

static inline int tc2_require(tc2_call* call, int condition, const char* reason) {
  return tc2_note(call, condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE, reason);
}

__attribute__((cold, format(printf, 2, 3))) static inline void tc2_refuse(tc2_call* call, const char* format, ...) {
  static __thread char reason[512];
  va_list values;
  if (call->status) return;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  tc2_note(call, CUDA_ERROR_INVALID_VALUE, reason);
}

static inline int tc2_attribute(tc2_call* call, int attribute) {
  int value = 0;
  if (!call->status)
    tc2_note(call, cuDeviceGetAttribute(&value, (CUdevice_attribute)attribute, call->device), "the GPU does not answer");
  return value;
}

static inline tc2_call tc2_begin(CUstream stream) {
  enum { sm_count = 16, major = 75, minor = 76, max_shared_bytes = 97 };
  tc2_call call = {CUDA_SUCCESS, stream, 0, 0, 0, 0, 0, {"", ""}};
  tc2_note(&call, cuCtxGetDevice(&call.device), "this thread has no current CUDA context");
  call.major = tc2_attribute(&call, major);
  call.minor = tc2_attribute(&call, minor);
  call.sm_count = tc2_attribute(&call, sm_count);
  call.max_shared_bytes = tc2_attribute(&call, max_shared_bytes);
  return call;
}

/* Whether the GPU runs code built for the target sm_<major><minor><suffix>. */
static inline int tc2_runs(const tc2_call* call, int major, int minor, char suffix) {
  if (call->major != major) return call->major > major && !suffix;
  return suffix == 'a' ? call->minor == minor : call->minor >= minor;
}

/* Arithmetic, as Python does it. */
static inline int64_t tc2_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tc2_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tc2_div(tc2_call* call, int64_t a, int64_t b) {
  tc2_require(call, b != 0, "a size is divided by zero");
  return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}
static inline int64_t tc2_mod(tc2_call* call, int64_t a, int64_t b) { return a - tc2_div(call, a, b) * b; }
static inline int64_t tc2_mul(tc2_call* call, int64_t a, int64_t b) {
  int64_t product;
  return tc2_require(call, !__builtin_mul_overflow(a, b, &product), "a size does not fit in 64 bits") ? product : 0;
}
static inline int tc2_within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

/* Rounds to the nearest value of a narrow float, ties to even. With no infinity, an overflow gives NaN. */
static inline uint16_t tc2_float_bits(double value, int exponent_bits, int mantissa_bits, int has_infinity) {
  const uint64_t one = 1, not_a_number = (one << (exponent_bits + mantissa_bits)) - 1;
  const uint64_t overflow = has_infinity ? not_a_number >> mantissa_bits << mantissa_bits : not_a_number;
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  const uint64_t sign = bits >> 63 ? not_a_number + 1 : 0, fraction = bits & ((one << 52) - 1);
  const int64_t own_exponent = (int64_t)(bits >> 52 & 2047) - 1023, least_exponent = 2 - (1 << (exponent_bits - 1));
  if (own_exponent == 1024) return (uint16_t)(sign | (fraction ? not_a_number : overflow));

  const int64_t exponent = tc2_max(own_exponent, least_exponent);
  const int64_t dropped = tc2_min(52 - mantissa_bits + exponent - own_exponent, 63);
  const uint64_t significand = fraction | one << 52, is_odd = significand >> dropped & 1;
  const uint64_t rounded = (significand + (one << (dropped - 1)) - 1 + is_odd) >> dropped;
  const uint64_t magnitude = ((uint64_t)(exponent - least_exponent) << mantissa_bits) + rounded;
  return (uint16_t)(sign | (magnitude < overflow ? magnitude : overflow));
}

/* Arrays. */
static inline void tc2_dense_strides(int rank, const int64_t* shape, int64_t* strides) {
  uint64_t size = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    strides[axis] = (int64_t)size;
    size *= (uint64_t)shape[axis];
  }
}

/* Strides that reach no element become those of a dense array. */
static inline tc2_array tc2_view(tc2_call* call, const void* data, int itemsize, int rank, const int64_t* shape,
                                int64_t* strides) {
  tc2_array array = {(uint64_t)(uintptr_t)data, itemsize, rank, shape, strides, 0, itemsize};
  int is_empty = 0;
  for (int axis = 0; axis < rank; ++axis) is_empty |= shape[axis] <= 0;
  int64_t dense = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!tc2_require(call, shape[axis] >= 0, "an array has a negative extent")) break;
    if (is_empty || shape[axis] == 1) strides[axis] = dense;
    const int64_t reach = tc2_mul(call, tc2_mul(call, shape[axis] - 1, strides[axis]), itemsize);
    *(reach < 0 ? &array.start : &array.end) += reach;
    dense = tc2_mul(call, dense, shape[axis]);
  }
  if (is_empty) array.start = array.end = 0;
  return array;
}

static inline int64_t tc2_span(const tc2_array* array) { return (array->end - array->start) / array->itemsize; }

/* The bytes that an array takes of each row, where rows lie `pitch` bytes apart. */
static inline void tc2_within_row(const tc2_array* array, int64_t pitch, int64_t* start, int64_t* end) {
  *start = 0, *end = array->itemsize;
  for (int axis = 0; axis < array->rank; ++axis) {
    const int64_t stride = array->strides[axis] * array->itemsize;
    if (stride % pitch) *(stride < 0 ? start : end) += (array->shape[axis] - 1) * stride;
  }
}

/* Whether two arrays take different parts of every row. */
static inline int tc2_interleave(const tc2_array* a, const tc2_array* b) {
  for (int axis = 0; axis < a->rank + b->rank; ++axis) {
    const int64_t stride = axis < a->rank ? a->strides[axis] * a->itemsize : b->strides[axis - a->rank] * b->itemsize;
    const int64_t pitch = stride < 0 ? -stride : stride;
    int64_t a_start, a_end, b_start, b_end;
    if (!pitch) continue;
    tc2_within_row(a, pitch, &a_start, &a_end);
    tc2_within_row(b, pitch, &b_start, &b_end);
    const int64_t offset = (((int64_t)(b->address - a->address) + b_start - a_start) % pitch + pitch) % pitch;
    if (a_end - a_start <= offset && offset <= pitch - (b_end - b_start)) return 1;
  }
  return 0;
}

static inline uint64_t tc2_start(const tc2_array* array) { return array->address + (uint64_t)array->start; }

static inline int tc2_by_start(const void* a, const void* b) {
  const uint64_t first = tc2_start(((const tc2_region*)a)->array), second = tc2_start(((const tc2_region*)b)->array);
  return (first > second) - (first < second);
}

/* Whether no written array shares a byte with one of another group. It sorts the regions, and gives the strided test
 * only to spans that meet. A workspace has the address 0 until it is allocated, and will be apart from all. */
static inline int tc2_apart(tc2_call* call, tc2_region* regions, size_t count) {
  qsort(regions, count, sizeof *regions, tc2_by_start);
  for (const tc2_region *a = regions, *last = regions + count; a < last; ++a) {
    const uint64_t end = a->array->address ? a->array->address + (uint64_t)a->array->end : 0;
    for (const tc2_region* b = a + 1; b < last && tc2_start(b->array) < end; ++b) {
      if (a->group == b->group || !(a->is_written || b->is_written)) continue;
      if (!tc2_span(b->array) || tc2_interleave(a->array, b->array)) continue;
      call->overlapping[!a->is_written] = a->name;
      call->overlapping[a->is_written] = b->name;
      return 0;
    }
  }
  return 1;
}

/* The driver's own pool returns its memory at every synchronisation, and mapping it again is slow. Ours keeps some. */
static inline CUmemoryPool tc2_pool(const tc2_call* call) {
  enum { most_devices = 64, pinned = 1, on_device = 1, release_threshold = 4, relaxed_capture = 2 };
  static CUmemoryPool pools[most_devices];
  if (call->device >= most_devices) return NULL;
  CUmemoryPool pool = NULL, made = __atomic_load_n(&pools[call->device], __ATOMIC_ACQUIRE);
  if (made) return made;
  uint64_t kept_bytes = (uint64_t)1 << 30;
  CUstreamCaptureMode mode = (CUstreamCaptureMode)relaxed_capture;
  CUmemPoolProps properties;
  memset(&properties, 0, sizeof properties);
  properties.allocType = (CUmemAllocationType)pinned;
  properties.location.type = (CUmemLocationType)on_device;
  properties.location.id = call->device;
  cuThreadExchangeStreamCaptureMode(&mode); /* so as not to spoil a graph that someone is capturing */
  if (cuMemPoolCreate(&pool, &properties) == CUDA_SUCCESS) {
    cuMemPoolSetAttribute(pool, (CUmemPool_attribute)release_threshold, &kept_bytes);
    if (__atomic_compare_exchange_n(&pools[call->device], &made, pool, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) made = pool;
    else cuMemPoolDestroy(pool);
  }
  cuThreadExchangeStreamCaptureMode(&mode);
  return made;
}

/* Whether there was room. If the workspace `is_optional`, there being none is no failure: a later variant needs less. */
static inline int tc2_allocate(tc2_call* call, tc2_array* workspace, bool is_optional) {
  CUdeviceptr address = 0;
  if (call->status) return 0;
  const CUmemoryPool pool = tc2_pool(call);
  const size_t size = (size_t)tc2_max(workspace->end, 1);
  const CUresult status = pool ? cuMemAllocFromPoolAsync(&address, size, pool, call->stream)
                               : cuMemAllocAsync(&address, size, call->stream);
  if (!is_optional) tc2_note(call, status, "no room for a workspace");
  workspace->address = status ? 0 : address;
  return !status;
}

static inline void tc2_free(tc2_call* call, const tc2_array* workspace) {
  if (workspace->address) tc2_note(call, cuMemFreeAsync(workspace->address, call->stream), "a workspace was not freed");
}

/* Before C11, cuda.h gives the type no alignment, though the driver demands it. */
typedef CUtensorMap tc2_tensor_map __attribute__((aligned(128)));

/* `box` has the outermost axis first, and the driver wants it last. */
/* `type` is a CUtensorMapDataType. Half an element's size in bytes is the unsigned type of that size. */
static inline void tc2_encode(tc2_call* call, CUtensorMap* map, const tc2_array* array, int type, const uint32_t* box,
                              int swizzle) {
  enum { no_interleave = 0, promote_128_bytes = 2, fill_zeros = 0 };
  uint64_t extents[5], strides[5];
  uint32_t sides[5], steps[5] = {1, 1, 1, 1, 1};
  if (call->status) return;
  for (int axis = 0; axis < array->rank; ++axis) {
    const int outer = array->rank - 1 - axis;
    extents[axis] = (uint64_t)array->shape[outer];
    strides[axis] = (uint64_t)(array->strides[outer] * array->itemsize);
    if (extents[axis] == 1) strides[axis] += -strides[axis] % 16; /* it reaches nothing, but the driver checks it */
    sides[axis] = box[outer];
  }
  const int swizzle_mode = swizzle == 128 ? 3 : swizzle / 32;
  const CUresult status = cuTensorMapEncodeTiled(
      map, (CUtensorMapDataType)type, (uint32_t)array->rank, (void*)(uintptr_t)array->address, extents,
      strides + 1, sides, steps, (CUtensorMapInterleave)no_interleave, (CUtensorMapSwizzle)swizzle_mode,
      (CUtensorMapL2promotion)promote_128_bytes, (CUtensorMapFloatOOBfill)fill_zeros);
  tc2_note(call, status, "the driver refused a tensor map");
}

/* A copy of the PTX, whose version is no newer than the driver knows. The driver checks each instruction against it. */
static inline char* tc2_relabelled(const char* ptx, int cuda) {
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
static inline CUkernel tc2_load(tc2_call* call, tc2_code* code, int needed_cuda) {
  const int takes_ptx = call->major != code->major;
  CUkernel kernel = NULL, loaded = __atomic_load_n(&code->kernels[takes_ptx], __ATOMIC_ACQUIRE);
  if (loaded) return loaded;
  CUlibrary library = NULL;
  int cuda = 0;
  tc2_note(call, cuDriverGetVersion(&cuda), "the driver does not answer");
  if (cuda / 1000 < needed_cuda)
    tc2_note(call, CUDA_ERROR_NO_BINARY_FOR_GPU, "the driver is too old: update it, or build with --cuda 12");
  char* ptx = takes_ptx && !call->status ? tc2_relabelled((const char*)code->ptx, cuda) : NULL;
  if (tc2_note(call, takes_ptx && !ptx ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS, "the host is out of memory"))
    tc2_note(call, cuLibraryLoadData(&library, ptx ? (const void*)ptx : code->cubin, NULL, NULL, 0, NULL, NULL, 0),
            "the driver refused the code: build it with this GPU's --arch");
  free(ptx);
  if (call->status) return NULL;
  if (tc2_note(call, cuLibraryGetKernel(&kernel, library, code->symbol), "the driver did not find the kernel") &&
      __atomic_compare_exchange_n(&code->kernels[takes_ptx], &loaded, kernel, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
    return kernel;
  cuLibraryUnload(library);
  return loaded;
}

/* Whether to launch a grid: an empty one is skipped. */
static inline int tc2_has_blocks(const tc2_call* call, const int64_t grid[3]) {
  return !call->status && grid[0] > 0 && grid[1] > 0 && grid[2] > 0;
}

/* A driver for CUDA before 12.3 can't capture a programmatic dependent launch in a graph. */
static inline int tc2_has_dependent_launch(void) {
  int cuda = 0;
  return cuDriverGetVersion(&cuda) == CUDA_SUCCESS && cuda >= 12030;
}

/* The driver's launch attributes. Code that is dependent waits for earlier kernels itself, so it may start before they
 * end. The blocks of cooperative code wait for each other, so they must all run at once. */
typedef enum { tc2_plain = 0, tc2_cooperative = 2, tc2_dependent = 6 } tc2_manner;

static inline void tc2_launch(tc2_call* call, tc2_code* code, int cuda, const int64_t grid[3], void** arguments,
                              tc2_manner manner) {
  enum { max_dynamic_shared_size = 8 };
  const CUkernel kernel = call->status ? NULL : tc2_load(call, code, cuda);
  const uint64_t device_bit = call->device < 64 ? (uint64_t)1 << call->device : 0;
  if (call->status) return;
  if (!(__atomic_load_n(&code->ready_devices, __ATOMIC_ACQUIRE) & device_bit)) {
    const CUfunction_attribute limit = (CUfunction_attribute)max_dynamic_shared_size;
    const CUresult status = cuKernelSetAttribute(limit, code->shared_bytes, kernel, call->device);
    if (!tc2_note(call, status, "the driver refused the code, or its shared memory")) return;
    __atomic_fetch_or(&code->ready_devices, device_bit, __ATOMIC_RELEASE);
  }
  CUlaunchAttribute attribute;
  memset(&attribute, 0, sizeof attribute);
  attribute.id = (CUlaunchAttributeID)manner;
  attribute.value.programmaticStreamSerializationAllowed = 1; /* either one's value is an int, at the union's start */
  const unsigned attribute_count = manner == tc2_cooperative || (manner == tc2_dependent && tc2_has_dependent_launch());
  const CUlaunchConfig config = {(unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2], (unsigned)code->threads, 1, 1,
                                 (unsigned)code->shared_bytes, call->stream, &attribute, attribute_count};
  tc2_note(call, cuLaunchKernelEx(&config, (CUfunction)kernel, arguments, NULL), "the driver refused the launch");
}
