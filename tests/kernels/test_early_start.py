"""A kernel that starts before the one ahead of it has ended must still see all of that one's work."""

import re

import pytest
from running import launch_of, program_of, source_of

import tilec.tilelang.language as T
from tilec.build.jit import JitKernel
from tilec.toolchain.nvrtc import compile_cuda


def layer(rows, width=256, column_step=1):
    """Its threads load `steps` and the bias. TMA stores the result, unless that has gaps."""

    @T.prim_func
    def affine(
        X: T.Tensor((rows, width), "float16"),
        W: T.Tensor((width, width), "float16"),
        bias: T.Tensor((width,), "float16"),
        steps: T.Tensor((1,), "int32"),
        Y: T.Tensor((rows, width * column_step), "float16"),
    ):
        with T.Kernel(width // 64, rows // 64, threads=128) as (x, y):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for step in T.Pipelined(steps[0], num_stages=2):
                T.copy(X[y * 64, step * 64], a)
                T.copy(W[step * 64, x * 64], b)
                T.gemm(a, b, c)
            for i, j in T.Parallel(64, 64):
                Y[y * 64 + i, (x * 64 + j) * column_step] = c[i, j] + bias[x * 64 + j]

    return affine


def test_nothing_touches_global_memory_ahead_of_the_wait():
    assert launch_of(layer(256), "sm_90a")["starts_early"]
    before, after = compile_cuda(source_of(layer(256), "sm_90a"), "affine", "sm_90a").ptx.split("griddepcontrol.wait")
    assert "mbarrier.init" in before and not re.search(r"ld\.global|st\.global|cp\.async", before)
    assert "ld.global" in after and "ld.global.nc" not in after, "ptxas may move such a load above the wait"


@pytest.mark.parametrize(("arch", "column_step"), [("sm_80", 1), ("sm_90a", 2)])
def test_a_kernel_that_does_not_wait_is_not_started_early(arch, column_step):
    kernel = layer(256, column_step=column_step)
    assert not launch_of(kernel, arch)["starts_early"]
    assert "await_earlier_kernels" not in source_of(kernel, arch) and "__restrict__" in source_of(kernel, arch)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [64, 1024, 65536])
def test_a_chain_of_kernels_keeps_its_order(rows):
    torch = pytest.importorskip("torch")
    affine = JitKernel(program_of(layer(rows)))
    turn = torch.eye(256, device="cuda").roll(1, 1).half()
    start = torch.randint(-1, 2, (rows, 256), device="cuda").half()
    x, y, steps = start.clone(), start.clone(), torch.zeros(1, dtype=torch.int32, device="cuda")

    def chain():
        """Each launch reads the last one's result, by TMA and as its bias, and overwrites what that one read."""
        x.copy_(start), steps.fill_(4)
        for source, target in [(x, y), (y, x)] * 4:
            affine(source, turn, source[-1], steps, target)
        steps.zero_()

    expected = start
    for _ in range(8):
        expected = expected.roll(1, 1) + expected[-1]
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
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, C)

    return square


def test_printing_follows_the_wait():
    before, after = source_of(talkative(spins=False), "sm_90a").split("await_earlier_kernels")
    assert "tc::print" in after and "tc::print" not in before


def test_a_kernel_that_may_spin_is_not_started_early():
    assert not launch_of(talkative(spins=True), "sm_90a")["starts_early"]
