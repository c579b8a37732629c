// mirrored from kept.py, compiled by tilec for sm_80 and any arguments.
// Launch with 1 threads and 0 bytes of dynamic shared memory.
#include "tilec.cuh"

extern "C" __global__ void __launch_bounds__(1)
mirrored_1_kernel(
    float* y,
    const float* x,
    const float* reverse,
    tc::i64 x_stride0,
    int n) {
  // kept.py:19: with T.Kernel(n, threads=1) as i:
  const int i = int(blockIdx.x);

  // kept.py:20: y[i] = x[i]
  if (i < n * 2) y[tc::i64(i)] = i < n ? x[tc::i64(i) * x_stride0] : 0.0f;

  // kept.py:21: y[n + i] = reverse[i]
  if (n + i < n * 2) y[tc::i64(n + i)] = i < n ? reverse[tc::i64(i)] : 0.0f;
}
