// mirrored from kept.py, compiled by tilec for sm_80 and any arguments.
// Launch with 1 threads and 0 bytes of dynamic shared memory.
#include "tilec.cuh"

extern "C" __global__ void __launch_bounds__(1)
mirrored_0_kernel(
    float* reverse,
    const float* x,
    tc::i64 x_stride0,
    int n,
    int extra) {
  // kept.py:17: with T.Kernel(n, threads=1) as i:
  const int i = int(blockIdx.x);

  // kept.py:18: reverse[i] = x[n - 1 - i] + extra
  if (i < n) {
    reverse[tc::i64(i)] = (n - i - 1 >= 0 ? x[tc::i64(n - i - 1) * x_stride0] : 0.0f) + float(extra);
  }
}
