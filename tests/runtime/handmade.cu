// Kernels written by hand, so that the runtime is tested apart from the compiler.
#include "tilec.cuh"

#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

// `tag` is added to every result, to show which variant ran.
extern "C" __global__ void scale(const float* x, float* out, int n, tc::i64 stride, float factor, float tag) {
  EACH(i, n) out[i] = x[i * stride] * factor + tag;
}

extern "C" __global__ void scale_backward(const float* out_grad, float* x_grad, int seeds, int n, float factor) {
  EACH(i, n) if (i < seeds) x_grad[i] += out_grad[i] * factor;
}

extern "C" __global__ void echo(bool flag, double* out, tc::i8 small, tc::f16 half, tc::u64 large, tc::bf16 brain,
                                float x, float y, tc::e4m3 tiny, double wide) {
  const double values[] = {double(flag), double(small), tc::cast<double>(half), double(large), tc::cast<double>(brain),
                           x, y, tc::cast<double>(tiny), wide};
  for (int i = 0; i < 9; ++i) out[i] = values[i];
}

extern "C" __global__ void reverse(const float* x, float* out, int n) {
  auto* staged = reinterpret_cast<float*>(tc::hw::shared_base());
  EACH(i, n) staged[i] = x[i];
  tc::hw::sync_block();
  EACH(i, n) out[i] = staged[n - 1 - i];
}

// Reads the 8 x 32 box at (row, 0). The map follows one pointer, where its offset on sm_90 is not C's.
extern "C" __global__ void read_box(float* out, const __grid_constant__ tc::TensorMap x, int row) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
  auto* box = reinterpret_cast<float*>(tc::hw::shared_base());
  const tc::u32 barrier = tc::hw::shared_address(box + 256);
  if (threadIdx.x == 0) {
    tc::hw::mbarrier_init(barrier, 1);
    tc::hw::fence_mbarrier_init();
    tc::hw::mbarrier_arrive_expect(barrier, 1024);
    tc::hw::tma_load(tc::hw::shared_address(box), x, barrier, 0, row);
  }
  tc::hw::sync_block();
  tc::hw::mbarrier_wait(barrier, 0);
  EACH(i, 256) out[i] = box[i];
#endif
}
