"""What only NVRTC's output shows: the emulator has no registers to run out of, and no optimiser or proxies of a GPU."""

import re

import numpy as np
import pytest
from running import poisoned, run, sample, source_of, whole_numbers
from test_products import tilelang_gemm

import tilec.tilelang.language as T
from tilec.toolchain.nvrtc import compile_cuda


def test_a_load_stays_behind_the_barrier_that_publishes_its_element():
    @T.prim_func
    def spread(x: T.Tensor((1,), "float32"), y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(1):
                x[i] = 7
            for i in T.Parallel(128):
                y[i] = x[0]

    before, after = compile_cuda(source_of(spread, "sm_80"), "spread", "sm_80").ptx.split("bar.sync")
    assert "ld.global" in after and "ld.global" not in before
    y = poisoned(128)
    run(spread, np.zeros(1, np.float32), y)
    np.testing.assert_array_equal(y, 7)


@pytest.mark.parametrize(("tile", "threads"), [((64, 128, 32), 128), ((64, 256, 32), 128), ((192, 256, 32), 384)])
def test_a_wgmma_fits_in_the_registers_of_the_launch(tile, threads):
    kernel = tilelang_gemm(200, 264, 72, tile, out="float16", threads=threads, stages=2)
    binary = compile_cuda(source_of(kernel, "sm_90a"), "gemm", "sm_90a")
    assert "wgmma.mma_async" in binary.ptx and binary.spill_bytes == 0


@pytest.mark.parametrize(("depth", "rows", "keys"), [(128, 192, 96), (96, 192, 128), (128, 256, 128), (96, 256, 96)])
def test_tall_attention_tiles_compile_with_no_wgmma_serialised(depth, rows, keys):
    kernel = sample("attention").flash_attention(1, 1, 1, 4096, depth, True, rows, keys)
    assert "serialized" not in compile_cuda(source_of(kernel, "sm_90a"), "attention", "sm_90a").log


def test_a_product_may_take_several_instructions_across(rng):
    a, b, c = whole_numbers(rng, (200, 72), "float16"), whole_numbers(rng, (72, 264), "float16"), poisoned((200, 264))
    run(tilelang_gemm(200, 264, 72, (192, 256, 32), threads=384), a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize(("rows", "threads_read"), [(32, True), (64, False)])
def test_threads_finish_reading_a_stage_before_tma_refills_it(rows, threads_read):
    source = source_of(tilelang_gemm(256, 256, 256, (rows, 64, 64)), "sm_90a")
    assert "TmaPipeline" in source and ("ldmatrix" in source) == threads_read
    assert bool(re.search(r"fence_async_proxy\(\);\s*tiles\.release\(\)", source)) == threads_read
