"""A kernel that starts before the one ahead of it has ended must still see all of that one's work."""

import re

import pytest
from running import launch_of, program_of, source_of

import tilec.tilelang.language as T
from tilec.build.jit import JitKernel
from tilec.toolchain.nvrtc import compile_cuda


def layer(rows, biased=False, column_step=1):
    """Its blocks of 64 rows come out in reverse order. TMA stores the result, unless that has gaps."""

    @T.prim_func
    def linear(
        X: T.Tensor((rows, 256), "float16"),
        W: T.Tensor((256, 256), "float16"),
        Y: T.Tensor((rows, 256 * column_step), "float16"),
    ):
        with T.Kernel(4, rows // 64, threads=128) as (x, y):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for step in T.Pipelined(4, num_stages=2):
                T.copy(X[rows - 64 - y * 64, step * 64], a)
                T.copy(W[step * 64, x * 64], b)
                T.gemm(a, b, c)
            for i, j in T.Parallel(64, 64):
                Y[y * 64 + i, (x * 64 + j) * column_step] = c[i, j] + (W[0, j] if biased else 1)

    return linear


@pytest.mark.parametrize("column_step", [1, 2])
def test_nothing_touches_global_memory_ahead_of_the_wait(column_step):
    kernel = layer(256, column_step=column_step)
    assert launch_of(kernel, "sm_90a")["starts_early"]
    before, after = compile_cuda(source_of(kernel, "sm_90a"), "linear", "sm_90a").ptx.split("griddepcontrol.wait")
    assert "mbarrier.init" in before and not re.search(r"st\.global|cp\.async(?!\.bulk\.prefetch)", before)
    assert "cp.async.bulk" in after and "ld.global" not in before + after


@pytest.mark.parametrize(("arch", "biased"), [("sm_80", False), ("sm_90a", True)])
def test_a_kernel_whose_threads_load_is_not_started_early(arch, biased):
    kernel = layer(256, biased)
    assert not launch_of(kernel, arch)["starts_early"]
    assert "await_earlier_kernels" not in source_of(kernel, arch) and "__restrict__" in source_of(kernel, arch)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [64, 1024, 65536])
def test_a_chain_of_kernels_keeps_its_order(rows):
    torch = pytest.importorskip("torch")
    linear = JitKernel(program_of(layer(rows)))
    turn = torch.eye(256, device="cuda").roll(1, 1).half()
    start = torch.randint(-100, 100, (rows, 256), device="cuda").half()
    x, y, expected = start.clone(), start.clone(), start.roll(8, 1) + 8

    def chain():
        """Each launch reads the last one's result, and overwrites what that one read."""
        x.copy_(start)
        for source, target in [(x, y), (y, x)] * 4:
            linear(source, turn, target)

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        chain()
        assert torch.equal(x, expected)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        chain()
    for _ in range(50):
        graph.replay()
        assert torch.equal(x, expected)


def talkative(spins):
    @T.prim_func
    def square(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float16"), n: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.print(n)
            if spins:
                left = T.alloc_var("int32", init=n)
                while left > 0:
                    left = left - 1
                T.print(left)
            T.clear(c)
            for _ in T.Pipelined(6, num_stages=2):
                T.copy(A, a)
                T.gemm(a, a, c)
            T.copy(c, C)

    return square


def test_printing_follows_the_wait():
    before, after = source_of(talkative(spins=False), "sm_90a").split("await_earlier_kernels")
    assert "tc::print" in after and "tc::print" not in before


def test_a_kernel_that_may_spin_is_not_started_early():
    assert not launch_of(talkative(spins=True), "sm_90a")["starts_early"]


@pytest.mark.parametrize(("spins", "stages"), [(False, 6), (True, 2)])
def test_a_kernel_that_may_spin_takes_no_spare_stages(spins, stages):
    assert f"kStages = {stages};" in source_of(talkative(spins), "sm_90a")
