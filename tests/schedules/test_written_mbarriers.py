"""mbarriers, TMA copies, named barriers and register hints, written by hand."""

import re

import numpy as np
import pytest
from running import poisoned, run, source_of, whole_numbers

import tilec.tilelang.language as T
from tilec.diagnostics import CompileError
from tilec.emulator.reports import KernelFault, SanitizerError
from tilec.toolchain.nvrtc import compile_cuda


def ring_gemm(loader=128, registers=None, threads=384):
    """The first `loader` threads fill a ring of two stages, which the last two warp groups multiply."""

    @T.prim_func
    def ring(A: T.Tensor((120, 300), "float16"), B: T.Tensor((300, 64), "float16"), C: T.Tensor((120, 64), "float32")):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((2, 128, 64), "float16"), T.alloc_shared((2, 64, 64), "float16")
            acc = T.alloc_fragment((128, 64), "float32")
            full, empty = T.alloc_barrier([loader] * 2), T.alloc_barrier([256] * 2)
            if T.get_thread_binding() < loader:
                if registers:
                    T.dec_max_nreg(registers[0])
                for k in range(5):
                    T.mbarrier_wait_parity(empty[k % 2], k // 2 + 1)
                    T.tma_copy(A[0:128, k * 64 : k * 64 + 64], a[k % 2, :, :], barrier=full[k % 2])
                    T.tma_copy(B[k * 64 : k * 64 + 64, :], b[k % 2, :, :], barrier=full[k % 2])
                    T.mbarrier_arrive(full[k % 2])
            if T.get_thread_binding() >= threads - 256:
                if registers:
                    T.inc_max_nreg(registers[1])
                for k in range(5):
                    T.mbarrier_wait_parity(full[k % 2], k // 2)
                    T.wgmma_gemm(a[k % 2, :, :], b[k % 2, :, :], acc, clear_accum=k == 0)
                    T.wait_wgmma(0)
                    T.mbarrier_arrive(empty[k % 2])
                T.copy(acc, C[0, 0])

    return ring


def check_ring(kernel, rng, placed=lambda array: array):
    a, b, c = whole_numbers(rng, (120, 300), "float16"), whole_numbers(rng, (300, 64), "float16"), poisoned((120, 64))
    run(kernel, a, placed(b), c)
    np.testing.assert_array_equal(c, a.astype("float32") @ b.astype("float32"))


@pytest.mark.parametrize("loader", [1, 128])
def test_a_ring_of_mbarriers_feeds_a_product(loader, placed, rng):
    """TMA can load B, but not A, whose rows are not aligned."""
    check_ring(ring_gemm(loader), rng, placed)


def test_hand_written_copies_and_products_use_tma_and_wgmma():
    binary = compile_cuda(source_of(ring_gemm(), "sm_90a"), "ring_kernel", "sm_90a")
    assert "cp.async.bulk.tensor" in binary.ptx and "wgmma.mma_async" in binary.ptx and "C75" not in binary.log


def test_registers_move_when_the_sums_are_right(rng):
    kernel = ring_gemm(registers=(40, 232))
    binary = compile_cuda(source_of(kernel, "sm_90a"), "ring_kernel", "sm_90a")
    assert "setmaxnreg.dec.sync.aligned.u32 40" in binary.ptx and "setmaxnreg.inc.sync.aligned.u32 232" in binary.ptx
    assert binary.registers * 384 >= 40 * 128 + 232 * 256 and "C75" not in binary.log
    check_ring(kernel, rng)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("sm_80", {"registers": (40, 232)}),
        ("sm_90a", {"registers": (40, 240)}),
        ("sm_90a", {"registers": (0, 248)}),
        ("sm_90a", {"registers": (20, 232)}),
        ("sm_90a", {"registers": (40, 228)}),
        ("sm_90a", {"registers": (232, 24)}),
        ("sm_90a", {"registers": (24, 200), "threads": 416}),
    ],
)
def test_registers_stay_unless_moving_them_is_safe(target, options):
    assert "_registers<" not in source_of(ring_gemm(**options), target)


def test_a_loader_that_asks_for_nothing_gets_what_is_left():
    assert "shrink_registers<40>" in source_of(ring_gemm(registers=(0, 232)), "sm_90a")


def test_a_thread_group_that_computes_in_float64_keeps_its_registers():
    @T.prim_func
    def kernel(X: T.Tensor((256,), "float64"), Y: T.Tensor((256,), "float64")):
        with T.Kernel(1, threads=384):
            with T.ws(0):
                T.dec_max_nreg(40)
                for i in T.Parallel(256):
                    X[i] = T.pow(X[i], T.sin(X[i]))
            with T.ws(1):
                T.inc_max_nreg(232)
                T.clear(Y)

    assert "_registers<" not in source_of(kernel, "sm_90a")


def test_the_block_loads_slices_and_stores_a_tile(placed, rng):
    @T.prim_func
    def twice(X: T.Tensor((3, 8, 64), "float32"), Y: T.Tensor((3, 8, 64), "float32")):
        with T.Kernel(1, threads=96):
            s, ready = T.alloc_shared((8, 64), "float32"), T.alloc_barrier(1)
            for k in range(3):
                T.tma_copy(X[k, 0:4, :], s[4:8, :], barrier=ready)
                T.tma_copy(X[k, 4:8, 0:32], s[0:4, 32:64], barrier=ready)
                T.tma_copy(X[k, 4:8, 32:64], s[0:4, 0:32], barrier=ready)
                if T.get_thread_binding() == 0:
                    T.barrier_arrive(ready)
                T.barrier_wait(ready, k % 2)
                for i, j in T.Parallel(8, 64):
                    s[i, j] *= 2
                T.fence_proxy_async()
                T.tma_copy(s, Y[k, :, :])
                T.tma_store_wait()

    x, y = whole_numbers(rng, (3, 8, 64)), poisoned((3, 8, 64))
    run(twice, placed(x), y)
    np.testing.assert_array_equal(y, 2 * np.concatenate([np.roll(x[:, 4:], 32, axis=2), x[:, :4]], axis=1))


def test_each_warp_loads_a_row_of_its_own(arch, rng):
    @T.prim_func
    def rows(X: T.Tensor((4, 512), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            s, ready = T.alloc_shared((4, 512), "float32"), T.alloc_barrier([32] * 4)
            warp = T.get_thread_binding() // 32
            T.tma_copy(X[warp, :], s[warp, :], barrier=ready[warp], leader_scope_threads=32)
            T.mbarrier_arrive(ready[warp])
            T.mbarrier_wait_parity(ready[warp], 0)
            Y[T.get_thread_binding()] = s[warp, 480 + T.get_lane_idx()]

    x, y = whole_numbers(rng, (4, 512)), poisoned(128)
    run(rows, x, y)
    np.testing.assert_array_equal(y, x[:, 480:].ravel())


def test_what_the_block_wrote_is_published_before_any_role_waits(rng):
    """A barrier between the two roles would leave the first waiting for the second, and the second for the first."""

    @T.prim_func
    def relay(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=256):
            s, t = T.alloc_shared((256,), "float32"), T.alloc_shared((256,), "float32")
            ready = T.alloc_barrier(128)
            T.copy(X, s)
            with T.ws(0):
                T.barrier_wait(ready, 0)
                T.copy(t, Y)
            with T.ws(1):
                for i in T.Parallel(256):
                    t[i] = s[255 - i]
                T.barrier_arrive(ready)

    x, y = whole_numbers(rng, 256), poisoned(256)
    run(relay, x, y)
    np.testing.assert_array_equal(y, x[::-1])


@pytest.mark.parametrize("number", [0, 1])
def test_a_named_barrier_hands_an_operand_to_another_thread_group(number, rng):
    """The thread groups' own barriers must take other numbers, and wgmma must see what the threads wrote."""

    @T.prim_func
    def square(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=384):
            s, a = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            with T.ws(1):
                T.sync_threads(number, 256)
                T.gemm(a, a, acc, clear_accum=True)
                T.copy(acc, C)
            with T.ws(2):
                T.async_copy(A, s)
                T.transpose(s, a)
                T.sync_threads(number, 256)

    a, c = whole_numbers(rng, (64, 64), "float16"), poisoned((64, 64))
    run(square, a, c)
    np.testing.assert_array_equal(c, (a.astype("float32") @ a.astype("float32")).T)


def test_a_thread_groups_barrier_avoids_every_number_that_the_user_may_compute():
    @T.prim_func
    def kernel(X: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=384):
            s, t = T.alloc_shared((64, 64), "float32"), T.alloc_shared((64, 64), "float32")
            T.sync_threads(1 + T.get_warp_group_idx(), 128)
            with T.ws(0):
                T.copy(X, s)
                T.transpose(s, t)
                T.copy(t, X)

    assert "kGroupBarrier = 4;" in source_of(kernel, "sm_90a")


def test_three_branches_of_an_elif_move_registers_and_pass_a_tile_along(rng):
    @T.prim_func
    def relay(X: T.Tensor((4, 512), "float32"), Y: T.Tensor((4, 512), "float32")):
        with T.Kernel(1, threads=512):
            s, f = T.alloc_shared((512,), "float32"), T.alloc_fragment((512,), "float32")
            turns, group = T.alloc_barrier([128, 128, 256]), T.get_warp_group_idx()
            if group == 0:
                T.set_max_nreg(24, 0)
                for k in range(4):
                    T.barrier_wait(turns[2], k + 1)
                    T.async_copy(X[k, :], s)
                    T.ptx_wait_group(0)
                    T.barrier_arrive(turns[0])
            elif group == 1:
                T.set_max_nreg(152, 1)
                for k in range(4):
                    T.barrier_wait(turns[0], k)
                    T.cumsum(s)
                    T.barrier_arrive(turns[1])
            else:
                T.set_max_nreg(168, 1)
                for k in range(4):
                    T.barrier_wait(turns[1], k)
                    T.copy(s, f)
                    T.barrier_arrive(turns[2])
                    T.copy(f, Y[k, :])

    binary = compile_cuda(source_of(relay, "sm_90a"), "relay_kernel", "sm_90a")
    assert binary.ptx.count("setmaxnreg") == 3 and binary.registers == 128 and "C75" not in binary.log
    x, y = whole_numbers(rng, (4, 512)), poisoned((4, 512))
    run(relay, x, y)
    np.testing.assert_array_equal(y, x.cumsum(axis=1))


def test_a_role_may_spin_on_a_flag_that_a_later_one_sets(rng):
    @T.prim_func
    def flagged(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=256):
            s, done = T.alloc_shared((256,), "float32"), T.alloc_shared((1,), "int32")
            T.clear(done)
            with T.ws(0):
                while T.atomic_load(done[0], memory_order="acquire") < 128:
                    pass
                T.copy(s, Y)
            with T.ws(1):
                T.copy(X, s)
                T.atomic_add(done[0], 1, memory_order="release")

    x, y = whole_numbers(rng, 256), poisoned(256)
    run(flagged, x, y)
    np.testing.assert_array_equal(y, x)


def handover(arrivals=128, arrives_early=False):
    @T.prim_func
    def kernel(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=256):
            s, ready = T.alloc_shared((256,), "float32"), T.alloc_barrier(arrivals)
            with T.ws(0):
                if arrives_early:
                    T.barrier_arrive(ready)
                T.copy(X, s)
                if not arrives_early:
                    T.barrier_arrive(ready)
            with T.ws(1):
                T.barrier_wait(ready, 0)
                T.copy(s, Y)

    return kernel


def test_the_sanitizer_reports_an_early_arrival_at_both_lines(emulated, rng):
    with pytest.raises(SanitizerError, match=r"race on element \d+ of `s`") as caught:
        run(handover(arrives_early=True), whole_numbers(rng, 256), poisoned(256))
    assert "T.copy(X, s)" in str(caught.value) and "T.copy(s, Y)" in str(caught.value)


def test_the_emulator_reports_a_wrong_count_as_a_deadlock_at_the_wait(emulated, rng):
    with pytest.raises(KernelFault, match="deadlock") as caught:
        run(handover(arrivals=256), whole_numbers(rng, 256), poisoned(256))
    assert "threads 128-255 wait at an mbarrier" in str(caught.value)
    assert "T.barrier_wait(ready, 0)" in str(caught.value)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda X, s, bars: T.alloc_barrier(0), "`arrive_count` must be positive"),
        (lambda X, s, bars: T.alloc_barrier([]), "`arrive_count` must be positive"),
        (lambda X, s, bars: T.barrier_arrive(s[0]), "needs a barrier from T.alloc_barrier"),
        (lambda X, s, bars: T.barrier_arrive(bars), "`bars` holds 2 barriers"),
        (lambda X, s, bars: T.barrier_arrive(bars[2]), "index 2 is outside"),
        (lambda X, s, bars: T.mbarrier_arrive(bars[0], cta_id=1), "needs clusters"),
        (lambda X, s, bars: T.mbarrier_expect_tx(s, 16), "needs a barrier from T.alloc_barrier"),
        (lambda X, s, bars: T.tma_copy(X, s), "needs `barrier=`"),
        (lambda X, s, bars: T.tma_copy(s, X, barrier=bars[0]), "takes no barrier"),
        (lambda X, s, bars: T.tma_copy(X, X), "not from global to global"),
        (lambda X, s, bars: T.tma_copy(X, s, barrier=bars[0], leader_scope_threads=48), "must be whole warps"),
        (lambda X, s, bars: T.sync_threads(16, 128), "`barrier_id` must be 0 to 15"),
        (lambda X, s, bars: T.sync_threads(1, 100), "`arrive_count` must be whole warps"),
        (lambda X, s, bars: T.sync_threads(1, 256), "at most the block's 128 threads"),
    ],
)
def test_a_misused_barrier_is_refused(misuse, message):
    with pytest.raises(CompileError, match=message):

        @T.prim_func
        def kernel(X: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=128):
                s = T.alloc_shared((64,), "float32")
                bars = T.alloc_barrier([128, 128])
                misuse(X, s, bars)


@pytest.mark.parametrize("stages", [0, 2, 3])
def test_a_handshake_round_one_buffer_gets_the_stages_that_its_loop_asks_for(stages, rng):
    @T.prim_func
    def relay(A: T.Tensor((64, 448), "float16"), B: T.Tensor((448, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
            with T.ws(0):
                T.clear(total)
            for k in T.Pipelined(7, num_stages=stages):
                with T.ws(1):
                    T.barrier_wait(empty, (k + 1) % 2)
                    T.tma_copy(A[0, k * 64], a, barrier=full)
                    T.tma_copy(B[k * 64, 0], b, barrier=full)
                    T.barrier_arrive(full)
                with T.ws(0):
                    T.barrier_wait(full, k % 2)
                    T.gemm(a, b, total)
                    T.barrier_arrive(empty)
            with T.ws(0):
                T.copy(total, C)

    a, b = whole_numbers(rng, (64, 448), "float16"), whole_numbers(rng, (448, 64), "float16")
    run(relay, a, b, c := poisoned((64, 64)))
    np.testing.assert_array_equal(c, a.astype("float32") @ b.astype("float32"))
    assert f"// {max(stages, 1) * 8192} bytes" in source_of(relay, "sm_90a").partition("    b = ")[2].partition("\n")[0]


def relay(dtype, columns, width):
    """One warp loads, a warp group doubles, and one warp stores, from a row that may be outside the array."""

    @T.prim_func
    def main(X: T.Tensor((192, columns), dtype), first: T.int32, Y: T.Tensor((2, 150, width), dtype)):
        with T.Kernel(1, threads=192):
            loaded, doubled = T.alloc_shared((2, 64, columns), dtype), T.alloc_shared((64, columns), dtype)
            eye, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, columns), "float32")
            zeros = T.alloc_shared((64, columns), "float16")
            full, free = T.alloc_barrier([32] * 2), T.alloc_barrier([128] * 2)
            ready, stored = T.alloc_barrier(128), T.alloc_barrier(32)
            T.clear(eye)
            T.clear(zeros)
            thread = T.get_thread_binding()
            if thread < 128:
                for k in range(3):
                    T.gemm(eye, zeros, acc, clear_accum=True)  # for its layout, whose reads of `loaded` would conflict
                    T.mbarrier_wait_parity(full[k % 2], k // 2)
                    for i, j in T.Parallel(64, columns):
                        acc[i, j] += 2 * loaded[k % 2, i, j]
                    T.mbarrier_arrive(free[k % 2])
                    T.mbarrier_wait_parity(stored, k + 1)
                    T.copy(acc, doubled)
                    T.mbarrier_arrive(ready)
            elif thread < 160:
                for k in range(3):
                    T.mbarrier_wait_parity(free[k % 2], k // 2 + 1)
                    T.tma_copy(X[k * 64 : k * 64 + 64, :], loaded[k % 2, :, :], barrier=full[k % 2])
                    T.mbarrier_arrive(full[k % 2])
            else:
                for k in range(3):
                    T.mbarrier_wait_parity(ready, k)
                    T.copy(doubled, Y[1, first + k * 64, 0])
                    T.mbarrier_arrive(stored)
                T.copy(Y[1, 0:150, 0:width], Y[0, 0:150, 0:width])

    return main


@pytest.mark.parametrize(
    ("dtype", "columns", "width"), [("float16", 128, 120), ("float32", 32, 32), ("float16", 64, 60)]
)
def test_a_lone_warp_stores_by_tma(dtype, columns, width, rng):
    kernel, x = relay(dtype, columns, width), rng.integers(-9, 9, (192, columns)).astype(dtype)
    source = source_of(kernel, "sm_90a")
    assert ("Y by TMA" in source) == (width % 8 == 0) and re.search(r"SwizzledTile<.*> loaded", source)
    for first in (0, -20):
        run(kernel, x, first, y := poisoned((2, 150, width), dtype))
        np.testing.assert_array_equal(y, [2 * x[-first : 150 - first, :width]] * 2)
