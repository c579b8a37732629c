// square from kept.py, compiled by tilec for sm_80 and the usual arguments, as the manifest requires them.
// Launch with 32 threads and 0 bytes of dynamic shared memory.
#include "tilec.cuh"

extern "C" __global__ void __launch_bounds__(32)
square_kernel(
    float* __restrict__ y,
    const float* __restrict__ x,
    int dim0) {
  const int thread = threadIdx.x;

  // kept.py:27: def square(x: wp.array[float], y: wp.array[float]):
  const int block = int(blockIdx.x);
  const int live_threads = int(tc::min(tc::i64(dim0) - tc::i64(block) * 32ll, 32ll));
  const int i = int(tc::i64(block) * 32ll + tc::i64(tc::min(thread, live_threads - 1)));
  if (live_threads > thread) {
    // kept.py:29: y[i] = x[i] * x[i]
    y[i] = x[i] * x[i];
  }
}
