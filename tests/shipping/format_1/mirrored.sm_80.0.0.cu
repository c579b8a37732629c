// mirrored from kept.py, compiled by tilec for sm_80 and the usual arguments, as the manifest requires them.
// Launch with 1 threads and 0 bytes of dynamic shared memory.
#include "tilec.cuh"

extern "C" __global__ void __launch_bounds__(1)
mirrored_0_kernel(
    float* __restrict__ reverse,
    const float* __restrict__ x,
    int n,
    int extra) {
  // kept.py:17: with T.Kernel(n, threads=1) as i:
  const int i = int(blockIdx.x);

  // kept.py:18: reverse[i] = x[n - 1 - i] + extra
  if (i < n) reverse[i] = (n - i - 1 >= 0 ? x[n - i - 1] : 0.0f) + float(extra);
}
