"""cp.async by hand."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import TilecError
from tilec.runtime import Array
from tilec.toolchain.nvrtc import compile_cuda


def double_buffered(pending=1):
    @T.prim_func
    def main(X: T.Tensor((5, 256)), n: T.int32, Y: T.Tensor((4, 256))):
        with T.Kernel(1, threads=64):
            stages, at = T.alloc_shared((2, 256), "float32"), T.get_thread_binding() * 4
            T.ptx_cp_async(T.access_ptr(stages[0, at], "w", 4), T.access_ptr(X[0, at], "r", 4), 4, at < n)
            T.ptx_commit_group()
            for k in range(4):
                T.ptx_cp_async(stages[(k + 1) % 2, at], X[k + 1, at], 4, at < n)
                T.ptx_commit_group()
                T.ptx_wait_group(pending)
                for i in T.Parallel(256):
                    Y[k, i] = stages[k % 2, 255 - i]

    return tilelang.compile(main)


def test_groups_of_copies_fill_stages_at_any_alignment(device, rng):
    x, kernel = rng.random((5, 256), np.float32), double_buffered()
    expected = np.where(np.arange(256) < 200, x[:4], 0)[:, ::-1]
    assert "cp_async<16>" in kernel.get_kernel_source()
    kernel(Array.from_numpy(device, x), 200, y := Array.from_numpy(device, np.zeros((4, 256), np.float32)))
    assert_array_equal(y.numpy(), expected)
    kernel(np.asfortranarray(x), 200, y := np.zeros((4, 256), np.float32))
    assert_array_equal(y, expected)


def test_the_sanitizer_finds_a_wait_that_falls_short(emulated):
    arguments = np.zeros((5, 256), np.float32), 200, np.zeros((4, 256), np.float32)
    double_buffered()(*arguments)
    with pytest.raises(TilecError, match="nothing has made sure that it is done"):
        double_buffered(pending=2)(*arguments)


def test_a_producer_gathers_rows_for_a_gemm(device, rng, arch):
    half = "float16"

    @T.prim_func
    def main(
        A: T.Tensor((64, 64), half),
        B: T.Tensor((99, 64), half),
        Rows: T.Tensor((3, 64), "int32"),
        C: T.Tensor((64, 64)),
    ):
        with T.Kernel(1, threads=256):
            a, b, scale = (
                T.alloc_shared((64, 64), half),
                T.alloc_shared((2, 64, 64), half),
                T.alloc_shared(2, "float32"),
            )
            total, me = T.alloc_fragment((64, 64), "float32"), T.get_thread_binding()
            full, empty = T.alloc_barrier([128, 128]), T.alloc_barrier([128, 128])
            T.copy(A, a)
            if me < 128:
                T.clear(total)
                for k in range(3):
                    T.barrier_wait(full[k % 2], k // 2)
                    T.wgmma_gemm(a, b[k % 2, :, :], total)
                    T.warpgroup_fence_operand(total)
                    for i, j in T.Parallel(64, 64):
                        total[i, j] *= scale[k % 2]
                    T.barrier_arrive(empty[k % 2])
                T.copy(total, C)
            else:
                for k in range(3):
                    T.barrier_wait(empty[k % 2], k // 2 + 1)
                    for r in range(4):
                        row, column = r * 16 + (me - 128) // 8, me % 8 * 8
                        T.ptx_cp_async(b[k % 2, row, column], B[Rows[k, row], column], 8)
                    if me == 130:
                        scale[k % 2] = k + 1
                    T.cp_async_barrier_noinc(full[k % 2])

    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((64, 64), (99, 64)))
    rows, kernel = rng.integers(0, 110, (3, 64), np.int32), tilelang.compile(main)
    arguments = [Array.from_numpy(device, array) for array in (a, b, rows, np.zeros((64, 64), np.float32))]
    kernel(*arguments)
    products = np.float32(a) @ np.pad(b, ((0, 11), (0, 0)))[rows]
    assert_array_equal(arguments[-1].numpy(), products[0] * 6 + products[1] * 6 + products[2] * 3)
    assert "cp_async<16>" in kernel.get_kernel_source()


@pytest.mark.parametrize("instruction", ["cp.async.bulk.prefetch.L2.global [%0], 16;", "prefetch.global.L2 [%0];"])
def test_fences_and_waits_stay_only_for_a_foreign_functions_work(monkeypatch, instruction):
    source = f'__device__ void start(const void* p) {{ asm volatile("{instruction}" ::"l"(p)); }}'

    @T.prim_func
    def main(X: T.Tensor((64,))):
        with T.Kernel(1, prelude=source):
            full, registers = T.alloc_barrier(128), T.alloc_local((2, 4), "float32")
            T.fence_proxy_async()
            T.mbarrier_arrive_expect_tx(full, 16)
            T.warpgroup_fence_operand(registers)
            T.warpgroup_arrive()
            T.call_extern("handle", "start", T.address_of(X[0]))
            T.warpgroup_commit_batch()
            T.tma_store_arrive()
            T.wait_wgmma(1)
            T.tma_store_wait(read=False)

    monkeypatch.setenv("TILEC_ARCH", "sm_90a")
    text = tilelang.compile(main).get_kernel_source()
    calls = "fence_async_proxy mbarrier_expect pin wgmma_fence wgmma_commit store_commit wgmma_wait store_finish"
    assert {f"{call}(" in text.replace("<0>", "") for call in calls.split()} == {"bulk" in instruction}
    assert compile_cuda(text, "main_kernel", "sm_90a").cubin
