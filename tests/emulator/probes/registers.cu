// One warpgroup gives registers to another, and both go on working.
#include "tilec.cuh"
using namespace tc;

extern "C" __global__ void __launch_bounds__(384, 1) registers(int* out) {
  if (hw::warp_index() < 4) {
    hw::shrink_registers<40>();
    out[threadIdx.x] = -1;
  } else {
    hw::grow_registers<232>();
    out[threadIdx.x] = threadIdx.x;
  }
}
