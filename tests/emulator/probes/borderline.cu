// Single steps that the hardware may refuse. `skew` is how far an address is from alignment.
#include "tilec.cuh"
using namespace tc;

extern "C" __global__ void borderline(char* data, int step, int skew) {
  char* const shared = hw::shared_base();
  u32 r[4] = {};
  if (step == 0) trap();
  if (step == 1) hw::load_vector<16>(r, data + 512 + skew);
  if (step == 2) hw::cp_async<16>(shared + 16 * threadIdx.x, data + 512 + skew, 0);
  if (step == 3) hw::cp_async<16>(shared + 16 * threadIdx.x, data + 512 + skew, 16);
  if (step == 4) hw::ldmatrix<4, false>(r, shared + 16 * threadIdx.x + skew);
  hw::cp_async_commit();
  hw::cp_async_wait<0>();
  hw::store_vector<16>(data + 16 * threadIdx.x, r);
}
