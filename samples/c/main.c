/* Multiplies two matrices with the `gemm` of samples/kernels.py. It needs the NVIDIA driver, and no Python or toolkit. */
#include "kernels_cuda.h"

#ifndef CUDA_VERSION /* With no cuda.h to include, the header declares only the driver's functions that it calls. */
CUresult cuInit(unsigned);
CUresult cuDevicePrimaryCtxRetain(CUcontext*, CUdevice);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuMemAlloc_v2(CUdeviceptr*, size_t);
CUresult cuMemcpy(CUdeviceptr, CUdeviceptr, size_t);
#endif

enum { M = 200, N = 264, K = 72 };

static void check(CUresult status) {
  if (status != CUDA_SUCCESS) {
    fprintf(stderr, "CUDA error %d %s\n", (int)status, tilec_last_error());
    exit(1);
  }
}

static void* upload(const void* data, size_t size) {
  CUdeviceptr copy;
  check(cuMemAlloc_v2(&copy, size));
  check(cuMemcpy(copy, (CUdeviceptr)data, size));
  return (void*)copy;
}

/* The bits of a whole number below 2048, which float16 holds exactly. */
static uint16_t as_float16(int number) {
  int exponent = 0;
  while (number >> (exponent + 1)) ++exponent;
  return (uint16_t)(number ? (exponent + 14) * 1024 + (number << (10 - exponent)) : 0);
}

static int a_at(int row, int k) { return (row * k + row) % 5; }
static int b_at(int k, int column) { return (k + column * column) % 7; }

int main(void) {
  static uint16_t a[M][K], b[K][N], c[M][N];
  for (int k = 0; k < K; ++k) {
    for (int row = 0; row < M; ++row) a[row][k] = as_float16(a_at(row, k));
    for (int column = 0; column < N; ++column) b[k][column] = as_float16(b_at(k, column));
  }

  CUcontext context;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  const tilec_float16_2d A = tilec_dense_float16_2d(upload(a, sizeof a), M, K);
  const tilec_float16_2d B = tilec_dense_float16_2d(upload(b, sizeof b), K, N);
  const tilec_float16_2d C = tilec_dense_float16_2d(upload(c, sizeof c), M, N);
  check(kernels_cuda_gemm(A, B, C, /* stream */ NULL));
  check(cuMemcpy((CUdeviceptr)c, (CUdeviceptr)C.data, sizeof c));

  int right = 0;
  for (int row = 0; row < M; ++row) {
    for (int column = 0; column < N; ++column) {
      int sum = 0;
      for (int k = 0; k < K; ++k) sum += a_at(row, k) * b_at(k, column);
      right += c[row][column] == as_float16(sum);
    }
  }
  printf("%d of %d elements are right\n", right, M * N);
  return right != M * N;
}
