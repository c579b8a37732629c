"""A kernel that starts before the one ahead of it has ended must still see all of that one's work."""

import re

import pytest
from running import launch_of, poisoned, program_of, run, source_of, whole_numbers

import tilec.tilelang.language as T
from tilec.build.compile import plan_variants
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


def relay(ahead, n=256):
    """Y = 2 X + Bias, with X reversed. It reads `ahead`, if anything, before it waits."""

    @T.prim_func
    def step(X: T.Tensor((n,), "float32"), Bias: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(n // 128, threads=128) as block:
            held = T.alloc_fragment((128,), "float32")
            if ahead:
                T.copy({"Bias": Bias, "Y": Y}[ahead][block * 128], held)
            T.pdl_sync()
            if ahead != "Bias":
                T.copy(Bias[block * 128], held)
            for i in T.Parallel(128):
                Y[block * 128 + i] = 2 * X[n - 1 - block * 128 - i] + held[i]
            T.pdl_trigger()

    return step


@pytest.mark.parametrize("ahead", [None, "Bias"])
def test_a_written_wait_stays_behind_what_the_author_put_ahead_of_it(ahead):
    kernel = relay(ahead)
    assert launch_of(kernel, "sm_90a")["starts_early"] and not launch_of(kernel, "sm_80")["starts_early"]
    before, after = compile_cuda(source_of(kernel, "sm_90a"), "step", "sm_90a").ptx.split("griddepcontrol.wait")
    assert before.count("ld.global") == bool(ahead) and ".nc" not in before + after
    assert after.index("st.global") < after.index("launch_dependents")
    assert "_grids" not in source_of(kernel, "sm_80")


def test_an_output_is_not_touched_ahead_of_the_wait():
    source = next(plan_variants(relay("Y").program([2]), "sm_90a")).sources[-1]
    before, after = source.split("wait_for_earlier_grids")
    assert "Y[" not in before and "Y[" in after


def test_a_producer_warp_waits_too():
    @T.prim_func
    def square(A: T.Tensor((64, 256), "float16"), Scale: T.Tensor((1,), "float32"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.fill(c, Scale[0])
            T.pdl_sync()
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, c)
            T.copy(c, C)

    source = source_of(square, "sm_90a")
    assert source.index("wait_for_earlier_grids") < source.index(".acquire(")


def test_a_chain_with_written_waits_gives_what_it_gives_without(rng):
    x, bias, y = whole_numbers(rng, 256), whole_numbers(rng, 256), poisoned(256)
    run(relay("Bias"), x, bias, y)
    assert (y == 2 * x[::-1] + bias).all()


@pytest.mark.gpu
def test_a_kernel_with_a_written_wait_overlaps_the_one_before():
    """The first kernel ends when it sees the flag that the second sets ahead of its wait, or else gives up."""
    torch = pytest.importorskip("torch")
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")

    @T.prim_func
    def pair(Flag: T.Tensor((1,), "int32"), Seen: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            T.pdl_trigger()
            tries = T.alloc_var("int32", init=0)
            while tries < 2_000_000 and T.atomic_load(Flag[0]) == 0:
                tries = tries + 1
            Seen[0] = T.atomic_load(Flag[0])
        with T.Kernel(1, threads=1):
            T.atomic_add(Flag[0], 1)
            T.pdl_sync()
            Seen[1] = Seen[0] + 1

    kernel = JitKernel(program_of(pair))
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):  # loading a kernel waits for the running one
            flag, seen = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (1, 2))
            kernel(flag, seen)
        assert seen.tolist() == [1, 2]
