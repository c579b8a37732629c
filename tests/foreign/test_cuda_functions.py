"""CUDA's own functions. The same table runs on a GPU, where they are NVIDIA's, and on the emulator."""

import math

import numpy as np
from running import poisoned, run, source_of

import tilec.tilelang.language as T
from tilec.toolchain.nvrtc import compile_cuda

# `n` is 1 and `x` is 1.0f, which the compiler can't know. There is one warp, and lane 3 gives the result.
EXACT = {
    "__popc(0xF0F0u * n) + 100 * __popcll(~0ull * n)": 6408,
    "__clz(n << 4) + 100 * __clzll(n) + 10000 * __clz(n - 1)": 27 + 6300 + 320000,
    "__ffs(n << 4) + 100 * __ffsll(1ll * n << 40) + __ffs(n - 1)": 4105,
    "__brev(n * 6)": 0x60000000,
    "__byte_perm(0x03020100, 0x07060504, 0x7B15 * n)": 0x07030105,
    "__funnelshift_l(0xF0000000, 1, 36 * n) + __funnelshift_rc(1, 7, 40 * n)": 0x1F + 7,
    "__umulhi(~0u, 5 * n) - 10 * __mulhi(-n, 5) + __umul64hi(~0ull, 100 * n)": 4 + 10 + 99,
    "__mul24(0x1FFFFFF * n, 3) + __hadd(-n, -2) + int(__sad(n, -4, 10))": -3 - 2 + 15,
    "__dp4a(int(0xFF020304), 0x01010102 * n, 5) + 100 * __dp4a(0xFF000000u, 0x02000000u * n, 0u)": 17 + 51000,
    "__dp2a_hi(int(0xFFFF0002), 0x03040000 * n, 0)": 5,
    "__vmaxu2(0x8000FFFF, 0x7FFF0001 * n)": 0x8000FFFF,
    "__vmaxs2(0x8000FFFF, 0x7FFF0001 * n)": 0x7FFF0001,
    "__vcmpgtu2(0x00020001, 0x00010001 * n) | __vsetne4(0x0100, n)": 0xFFFF0101,
    "__vsubss4(0x80017F00, 0x0102FF01 * n)": 0x80FF7FFF,
    "__vaddus4(0xFF01, 0x0202 * n) + __vabsss2(0x80000000 * n)": 0x7FFFFF03,
    "min(-n, 3u) + max(n, 2) + abs(-n)": 6,
    "__float_as_uint(__fadd_ru(x, 1e-10f)) - __float_as_uint(__fsub_rz(x, 1e-10f))": 2,
    "__float2int_rn(2.5f * x) + 10 * __float2int_ru(2.1f * x) + 100 * __float2uint_rd(-x)": 32,
    "double(__int2float_ru(16777217 * n)) - __int2float_rz(16777219 * n)": 0,
    "__double2float_rd(-0.1 * x) < -0.1 && __double2float_rz(-0.1 * x) > -0.1": 1,
    "__saturatef(3 * x) + __saturatef(NAN * x) + fmaxf(NAN * x, 2) + copysignf(4, -x)": -1,
    "nextafterf(x, INFINITY)": 1 + 2**-23,
    "ldexpf(3, 4 * n) + lroundf(2.5f * x) + fmodf(7 * x, 4) + sinpif(x) + cospif(x)": 48 + 3 + 3 - 1,
    "__half2float(__hfma(half(1 + x / 1024), half(1 + x / 1024), half(-1 - x / 512)))": 2**-20,
    "__high2float(__hsub2(__floats2half2_rn(x, 5), __half2half2(2)))": 3,
    "__low2float(__hmul2(half2(3, 1), half2(x, 1)))": 3,
    "__pack_half2(bfloat16_t(x), bfloat16_t(-2))": 0xC0003F80,
    "float(__hmax(half(NAN * x), half(3))) + __hisnan(__hmax_nan(nv_bfloat16(NAN * x), nv_bfloat16(3)))": 4,
    "__nv_cvt_float2_to_fp8x2(make_float2(1e9f * x, -1), __NV_SATFINITE, __NV_E4M3)": 0xB87E,
    "float(fp8_e5_t(1e9f * x)) + __nv_cvt_float_to_fp8(1e9f * x, __NV_NOSAT, __NV_E4M3)": 57344 + 0x7F,
    "__shfl_up_sync(~0u, lane, 2) + 10 * __shfl_down_sync(~0u, lane, 2, 4) + __shfl_sync(~0u, x * lane, 9)": 40,
    "__ballot_sync(~0u, lane % 8 == 0) + __any_sync(~0u, lane == 9) + __all_sync(~0u, lane)": 0x01010102,
    "__match_any_sync(~0u, lane / 2) + __reduce_add_sync(~0u, lane) + __reduce_min_sync(~0u, -lane)": 12 + 496 - 31,
    "__syncthreads_count(lane < 5) + 10 * __syncthreads_and(n) + 100 * __syncthreads_or(!n)": 15,
    "std::numeric_limits<int16_t>::min() + std::is_same_v<std::remove_const_t<const int>, int32_t>": -32767,
}
CLOSE = {
    "__expf(x) + __logf(2 * x) + __powf(2 * x, 3) + __fdividef(x, 4) + __frsqrt_rn(4 * x)": math.e + math.log(2) + 8.75,
    "erfinvf(0.3f * x) + erfcinv(0.01 * x) + normcdfinv(0.975 * x)": 0.2724627147 + 1.8213863677 + 1.9599639845,
    "lgammaf(5 * x) + hypotf(3 * x, 4) + rcbrtf(8 * x) + normcdff(x)": math.log(24) + 5.5 + 0.8413447461,
}


def test_each_gives_what_cuda_defines():
    table = EXACT | CLOSE
    lines = "".join(f"  value = {text};\n  if (lane == 3) out[{at}] = value;\n" for at, text in enumerate(table))
    source = f"__device__ void all(double* out, int n, float x, int lane) {{\n  double value;\n{lines}}}"

    @T.prim_func
    def main(Out: T.Tensor((len(table),), "float64"), n: T.int32):
        with T.Kernel(1, threads=32, prelude=source):
            T.call_extern("handle", "all", Out.data, n, T.float32(n), T.get_thread_binding())

    run(main, out := poisoned(len(table), "float64"), 1)
    found = dict(zip(table, out.tolist(), strict=True))
    assert {text: found[text] for text in EXACT} == EXACT
    np.testing.assert_allclose([found[text] for text in CLOSE], list(CLOSE.values()), rtol=1e-6)
    assert compile_cuda(source_of(main, "sm_80"), "main", "sm_80").cubin
