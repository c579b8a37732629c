// mirrored from kept.py, compiled by tilec for sm_80 and the usual arguments, as the manifest requires them.
// Launch with 1 threads and 0 bytes of dynamic shared memory.
#include "tilec.cuh"

extern "C" __global__ void __launch_bounds__(1)
mirrored_1_kernel(
    float* __restrict__ y,
    const float* __restrict__ x,
    const float* __restrict__ reverse,
    int n) {
  // kept.py:19: with T.Kernel(n, threads=1) as i:
  const int i = int(blockIdx.x);

  // kept.py:20: y[i] = x[i]
  if (i < n * 2) y[i] = i < n ? x[i] : 0.0f;

  // kept.py:21: y[n + i] = reverse[i]
  if (n + i < n * 2) y[n + i] = i < n ? reverse[i] : 0.0f;
}
