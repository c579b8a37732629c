"""None for tensors and pointers, mapped host memory, and what the autotuner passes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.build.exports import ExportOptions
from tilec.diagnostics import TilecError
from tilec.runtime import Array
from tilec.tilelang.host.rooms import jit_kernel

n, m = T.dynamic("n, m")


@pytest.fixture
def put(device):
    return lambda values, dtype=np.float32: Array.from_numpy(device, np.asarray(values, dtype))


@T.prim_func
def optional(
    X: T.Tensor((n,), "float32"),
    Unused: T.Tensor((m,), "int32"),
    Bias: T.Tensor((n,), "float32"),
    Gain: T.Tensor((1,), "float32"),
    Rare: T.Tensor((n,), "float32"),
    mode: T.int32,
):
    with T.Kernel(T.ceildiv(n, 32), threads=32) as b:
        x, bias = T.alloc_fragment(32, "float32"), T.alloc_shared(32, "float32")
        T.copy(X[b * 32], x)
        is_biased = mode % 2 == 1
        if is_biased:
            T.copy(Bias[b * 32], bias)
        for i in T.Parallel(32):
            x[i] += bias[i] if is_biased else m
            x[i] *= 2.0 if T.isnullptr(Gain.data) else Gain[0]
            x[i] = Rare[b * 32 + i] if x[i] < 0 else x[i]
        T.copy(x, X[b * 32])


def test_none_stands_for_what_the_call_does_not_reach(put):
    kernel, x = tilelang.compile(optional), put([1, 2, 3])
    kernel(x, None, None, None, None, 0)
    assert_array_equal(x.numpy(), [2, 4, 6])
    kernel(x, None, put([-9, 1, 1]), put([3]), put([7, 8, 9]), 1)
    assert_array_equal(x.numpy(), [7, 15, 21])
    with pytest.raises(TilecError, match=r"`Bias` is None, but the kernel uses it(.|\n)*T.copy\(Bias"):
        kernel(x, None, None, None, None, 3)
    with pytest.raises(TypeError, match="`X` is None"):
        kernel(None, None, x, None, None, 0)
    with pytest.raises(TypeError, match="mode"):
        kernel(x, None, None, None, None, None)
    assert_array_equal(x.numpy(), [7, 15, 21])


def test_a_none_that_the_data_leads_to_ends_the_launch(put, device, capfd):
    if not device.is_emulator:
        pytest.skip("a trap costs a GPU its context")
    with pytest.raises(RuntimeError, match="trapped"):
        tilelang.compile(optional)(put([1, -2]), None, None, None, None, 0)
    assert "`Rare` is None" in "".join(capfd.readouterr())


def test_none_for_pointers_and_in_an_eager_function(put):
    @tilelang.jit
    def add(X, early: T.ptr, late: T.ptr, count: T.int32):
        X: T.Tensor((4,), "float32")
        A = T.make_tensor(early, (4,), "float32")
        with T.Kernel(1, threads=4):
            i, B = T.get_thread_binding(), T.make_tensor(late, (4,), "float32")
            if not T.isnullptr(early):
                X[i] += A[i]
            for _ in range(count):
                X[i] += B[i]

    x, ones = put([0] * 4), put([1] * 4)
    for arguments in ((None, None, 0), (0, ones, 2), (ones, None, 0), (ones, ones, 4)):
        add(x, *arguments)
    assert_array_equal(x.numpy(), [8] * 4)
    with pytest.raises(TypeError, match="`late` is None"):
        add(x, ones, None, 1)


def test_kernels_reach_mapped_host_memory(device):
    torch = pytest.importorskip("torch")

    @T.prim_func
    def mirror(Host: T.StridedTensor((33,), (2,), "float32"), Y: T.Tensor((33,), "float32")):
        T.annotate_host_mapped_buffers(Host)
        with T.Kernel(1, threads=64):
            for i in T.Parallel(33):
                Y[i] = Host[i] + 1
                Host[i] = -Host[i]

    kernel, memory = tilelang.compile(mirror, out_idx=1), torch.arange(70.0, pin_memory=not device.is_emulator)
    assert kernel(memory[3:69:2]).tolist() == list(range(4, 70, 2))
    assert memory[:6].tolist() == [0, 1, 2, -3, 4, -5]
    with pytest.raises(ValueError, match="must be passed"):
        tilelang.compile(mirror, out_idx=0)
    for wrong in () if device.is_emulator else (torch.zeros(66), memory[:66].cuda()):
        with pytest.raises(ValueError, match="host memory"):
            kernel(wrong[::2])


def test_tuning_with_scalars_seeds_and_pass_configs():
    pytest.importorskip("torch")
    fast, seen = tilelang.PassConfigKey.TL_ENABLE_FAST_MATH, []

    @tilelang.jit(pass_configs={"tl.disable_wgmma": True})
    def scaler(size, threads=7):
        @T.prim_func
        def scale(X: T.Tensor((size,), "float32"), factor: T.float32):
            with T.Kernel(1, threads=threads):
                for i in T.Parallel(size):
                    X[i] *= factor

        return scale

    def supply(params):
        seen.extend((param.shape, param.is_scalar(), str(param.torch_dtype())) for param in params)
        return [tilelang.utils.tensor.get_tensor_supply()(params[0]), 2.0]

    configs = [{"threads": 32, "pass_configs": {fast: True}}]
    kernel = tilelang.autotune(configs=configs, warmup=1, rep=1, do_not_specialize=["threads"])(scaler)(40, 7)
    assert kernel.get_tuner_result()["config"] == configs[0] and kernel.program.kernels[0].block_dim == 32
    assert kernel.pass_configs == {"tl.disable_wgmma": True, fast: True} and fast not in scaler(40).pass_configs
    tilelang.autotune(configs=configs, warmup=1, rep=1, supply_prog=supply)(scaler)(40)
    assert seen == [([40], False, "torch.float32"), ([], True, "torch.float32")]


def test_a_cp_async_that_is_not_wanted_does_not_reach_its_tensor(run):
    @T.prim_func
    def main(X: T.Tensor((128,)), use: T.int32, Y: T.Tensor((128,))):
        with T.Kernel(1, threads=32):
            at, tile = T.get_thread_binding() * 4, T.alloc_shared(128, "float32")
            T.ptx_cp_async(T.access_ptr(tile[at], "w", 4), T.access_ptr(X[at], "r", 4), 4, use > 0)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.copy(tile, Y)

    assert not run(main, None, 0).any()
    with pytest.raises(TilecError, match="`X` is None"):
        run(main, None, 1)


def test_an_export_leaves_out_the_parameters_that_are_none(put):
    def exported(function, **constants):
        (program,) = function.__tilec_programs__(ExportOptions(constants=constants))
        return program

    @tilelang.jit
    def factory(size):
        return optional

    for program in (exported(optional, Bias=None, Gain=None), exported(factory, size=1, Bias=None, Gain=None)):
        assert [param.name for param in program.params] == ["X", "Unused", "Rare", "mode"]
    kernel, x = jit_kernel(program), put([1, 2, 3])
    kernel.launch((x, put([0], np.int32), put([0, 0, 0]), 2), None, None)
    assert_array_equal(x.numpy(), [4, 6, 8])
    with pytest.raises(ValueError, match="mode"):
        kernel.launch((x, put([0], np.int32), put([0, 0, 0]), 1), None, None)
    with pytest.raises(TypeError, match="`X` is None"):
        exported(optional, X=None)
    with pytest.raises(TypeError, match="no constants= but None for a tensor"):
        exported(optional, mode=None)
