// One mma of type TYPE on raw registers.
#include "tilec.cuh"
using namespace tc;

extern "C" __global__ void mma(const u32* a, const u32* b, Accumulator<TYPE>* sums) {
  const int t = threadIdx.x;
  u32 ra[4], rb[2];
  Accumulator<TYPE> d[4];
  hw::load_vector<16>(ra, a + 4 * t), hw::load_vector<8>(rb, b + 2 * t), hw::load_vector<16>(d, sums + 4 * t);
  hw::mma<TYPE>(d, ra, rb);
  hw::store_vector<16>(sums + 4 * t, d);
}
