// What a kernel's library and the emulator's runtime (runtime/) know of each other.
#pragma once

// A call that the imitated GPU lacks fails to compile, as it does in ptxas.
#if TC_EMULATED_ARCH >= 90
#define TC_SM90
#else
#define TC_SM90 __attribute__((error("this instruction needs sm_90")))
#endif
#if TC_EMULATED_WGMMA
#define TC_SM90A
#else
#define TC_SM90A __attribute__((error("this instruction needs sm_90a")))
#endif

#pragma GCC visibility push(default)
namespace tc::emulator {

struct Dim3 {
  u32 x, y, z;
};

enum class Element : u8 { F16, BF16, TF32, E4M3, E5M2, I8 };
enum class Shuffle : u8 { INDEX, XOR, UP, DOWN };
enum class Arithmetic : u8 { ADD, MUL, DIV, SQRT, FMA };
enum class Rounding : u8 { NEAREST, ZERO, UP, DOWN };

struct Gemm {
  u64 a, b;  // descriptors; `a` is unused if A is in registers
  u16 columns;
  Element element;
  bool transpose_a, transpose_b, accumulate;
};

// None of these changes while a thread runs.
__attribute__((const)) u32 thread_index();
__attribute__((const)) Dim3 block_index();
__attribute__((const)) Dim3 grid_size();
__attribute__((const)) u32 block_size();
__attribute__((const)) char* shared_base();
constexpr u32 SHARED_BASE_ADDRESS = 1024;

float rounded(Arithmetic kind, Rounding direction, float a, float b = 0, float c = 0);
double rounded(Arithmetic kind, Rounding direction, double a, double b = 0, double c = 0);

void sync_warp(u32 mask);
u64 shuffle(Shuffle kind, u64 value, int lane, int width, u32 mask);
u32 ballot(bool vote, u32 mask);
u32 match(u64 value, u32 mask);
u32 active_lanes(u32 line);
bool elect_one();
int sync_block(bool vote);
int sync_named(int id, int threads, bool vote);
void arrive_named(int id, int threads);
void sync_grid();
TC_SM90A void resize_registers();

// An atomic operation is: read; replace, until that succeeds; finish.
u64 atomic_read(const void* p, int bytes);
bool atomic_replace(void* p, int bytes, u64 expected, u64 wanted);
void store_nibble(u8* p, u32 half, u32 code);
void atomic_finish(const void* p, int bytes, bool writes, bool changed);
void thread_fence();

void cp_async(void* shared, const void* global, int bytes, int source_bytes);
void cp_async_commit();
void cp_async_wait(int pending);
void cp_async_arrive(u32 bar);
void cp_async_hold(u32 bar);

void mbarrier_init(u32 bar, u32 arrivals);
void mbarrier_arrive(u32 bar);
void mbarrier_wait(u32 bar, u32 parity);
TC_SM90 void mbarrier_expect(u32 bar, u32 bytes);
TC_SM90 void fence_mbarrier_init();
TC_SM90 void fence_async_proxy();

TC_SM90 void cluster_arrive();
TC_SM90 void cluster_wait();
TC_SM90 void sync_cluster();
TC_SM90 void mbarrier_arrive_in(u32 rank, u32 bar);
TC_SM90 void store_in(u32 rank, void* shared, u64 value, u32 bytes);
TC_SM90 void store_async_in(u32 rank, u32 address, const u32* words, u32 bytes, u32 bar);

TC_SM90 void tma_prefetch_map(const TensorMap& map);
TC_SM90 void tma_load(u32 dst, const TensorMap& map, u32 bar, int rank, const int* coordinates);
TC_SM90 void tma_multicast(u32 dst, const TensorMap& map, u32 bar, int rank, const int* coordinates);
TC_SM90 void tma_store(const TensorMap& map, u32 src, int rank, const int* coordinates, bool adds);
TC_SM90 void tma_store_commit();
TC_SM90 void tma_store_wait(int pending);

void ldmatrix(u32* r, const void* shared, int count, bool transposed);
TC_SM90 void stmatrix(void* shared, const u32* r, int count, bool transposed);
void mma(Element element, void* d, const u32* a, const u32* b);

TC_SM90A void wgmma_fence();
TC_SM90A void wgmma(const Gemm& gemm, void* d, const u32* a);
TC_SM90A void wgmma_commit();
TC_SM90A void wgmma_wait(int pending);

void* static_shared(const void* key, const char* name, u32 bytes, u32 alignment);
void refuse_ptx(const char* instruction);
i64 give_way();  // to the block's other threads; the result is a clock

void print(const char* format, ...);
void exit_thread();
void trap();
void misaligned(const void* p, int bytes);

void declare_shared(const char* name, const void* start, u32 bytes, u32 element_bytes, u32 rank, const int* extents,
                    u32 pitch, u32 swizzle);
void allow_unwritten(bool on);
void allow_foreign_memory();
void declare_local(const char* name, const void* start, u32 bytes, u32 element_bytes);
void forget_local(const void* start);
void index_out_of_range(const char* name, int axis, i64 index, i64 extent);

}  // namespace tc::emulator
#pragma GCC visibility pop
