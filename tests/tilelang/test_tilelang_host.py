"""compile, jit in both styles, dynamic sizes, exports, the profiler and the autotuner."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec
import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.build.exports import ExportOptions, GenericKernel
from tilec.build.jit import JitKernel
from tilec.build.tuning import PURPOSE, Tuning
from tilec.emulator import native
from tilec.runtime import Array

FLAGS = tilelang.PassConfigKey.TL_DEVICE_COMPILE_FLAGS


@T.macro
def scale_into(X, Y, factor, block=32):
    with T.Kernel(T.ceildiv(Y.shape[0], block), threads=32) as bx:
        for i in T.Parallel(block):
            Y[bx * block + i] = X[bx * block + i] * factor


def scale_program(n, factor):
    @T.prim_func
    def scale(X: T.Tensor(n), Y: T.Tensor(n)):
        scale_into(X, Y, factor)

    return scale


@tilelang.jit
def eager_scale(X, factor=2, block=32):
    n = T.const("n")
    X: T.Tensor[[n], T.float32]
    Y = T.empty(n)
    scale_into(X, Y, factor, block)
    return Y


def test_numpy_arrays_in_and_out(whole):
    x = whole(40)
    y = eager_scale(x)
    assert isinstance(y, np.ndarray)
    assert_array_equal(y, 2 * x)
    assert_array_equal(eager_scale(x[::2], factor=3), 3 * x[::2])
    assert_array_equal(eager_scale(x, -0.5), -0.5 * x)


def test_eager_kernels_are_cached_by_constants_and_sizes(whole):
    kernel = eager_scale.compile(n=40)
    assert eager_scale.compile(whole(40), 2) is kernel
    assert eager_scale.compile(T.Tensor(40)) is kernel
    assert len({id(kernel), id(eager_scale.compile(n=41)), id(eager_scale.compile(n=40, factor=2.0))}) == 3


def test_one_kernel_serves_all_dynamic_sizes_strides_and_scalars(whole):
    @tilelang.jit
    def pad(X, offset: T.float32, Bias=None):
        rows, stride = T.dynamic("rows, stride")
        columns = T.const("columns")
        X: T.StridedTensor((rows, columns), (stride, 1), "float32")
        if Bias is not None:
            Bias: T.Tensor(columns)
        Y, Count = T.empty(rows + 1, columns), T.empty((1,), "int32")
        with T.Kernel(rows + 1, threads=32) as row:
            Count[0] = rows
            for j in T.Parallel(columns):
                Y[row, j] = X[row, j] + offset + (0 if Bias is None else Bias[j])
        return Count, Y

    x, bias = whole(9, 20), whole(8)
    for view, offset in [(x[:, :8], 1.0), (x[::2, 3:11], 2.0), (x[::2, 3:11], 3.0), (x[::2, 3:11], 4.0)]:
        count, y = pad(view, offset)
        assert count == len(view)
        assert_array_equal(y, np.pad(view, ((0, 1), (0, 0))) + offset)
    assert pad.compile(x[:, :8], 1.0) is pad.compile(x[:2, :8], 5.0)
    assert_array_equal(pad(x[:, :8], 0.0, bias)[1][:-1], x[:, :8] + bias)


def test_python_code_may_use_a_size_once_it_is_declared(whole):
    @tilelang.jit
    def padded(X):
        n = T.const("n")
        X: T.Tensor(n)
        if n > 100:
            raise ValueError("too long")
        Y = T.empty(tilelang.next_power_of_2(n))
        scale_into(X, Y, 1)
        return Y

    x = whole(40)
    assert_array_equal(padded(x), np.pad(x, (0, 24)))
    with pytest.raises(ValueError, match="too long"):
        padded(whole(101))


def test_size_is_solved_from_an_affine_extent(whole):
    n = T.dynamic("n")

    @T.prim_func
    def head(X: T.Tensor(3 * n + 1), Y: T.Tensor(n)):
        scale_into(X, Y, 1)

    kernel, x = tilelang.compile(head, out_idx=-1), whole(31)
    assert_array_equal(kernel(x), x[:10])
    assert_array_equal(kernel(x[:7]), x[:2])
    with pytest.raises(ValueError, match="no variant accepts"):
        kernel(x[:8])


def test_lazy_factories(whole):
    through_a_helper = tilelang.jit(out_idx=[1])(lambda n, factor=5: scale_program(n, factor))
    x = whole(40)
    assert_array_equal(through_a_helper(40)(x), 5 * x)
    assert through_a_helper(40) is through_a_helper(n=40, factor=5)


def test_outputs_come_in_the_order_of_out_idx():
    @T.prim_func
    def main(A: T.Tensor(1), B: T.Tensor(2)):
        with T.Kernel(1):
            T.fill(A, 1)
            T.fill(B, 2)

    assert [out.shape[0] for out in tilelang.compile(main, out_idx=[-1, 0])()] == [2, 1]


def test_pointer_parameters_take_arrays_or_addresses(device, whole):
    @T.prim_func
    def main(x: T.ptr, y: T.ptr, n: T.int32):
        scale_into(T.make_tensor(x, n, "float32"), T.make_tensor(y, (n,), "float32"), 2)

    kernel, values = tilelang.compile(main), whole(4, 10)
    x, y = Array.from_numpy(device, values), Array.from_numpy(device, np.zeros(40, np.float32))
    kernel(x, y.address, 35)
    assert_array_equal(y.numpy(), [*2 * values.ravel()[:35], *[0] * 5])
    with pytest.raises(ValueError, match="has 160 bytes"):
        kernel(x, y, 41)


def test_arguments_are_checked(whole):
    kernel = tilelang.compile(scale_program(40, 2), out_idx=1)
    with pytest.raises(TypeError, match="`X` has dtype int32"):
        kernel(whole(40, dtype=np.int32))
    with pytest.raises(ValueError, match="`X` has shape"):
        kernel(whole(41))
    with pytest.raises(ValueError, match="must have 1 dimension"):
        eager_scale(whole(4, 4))
    with pytest.raises(TypeError, match="did you mean `factor`"):
        eager_scale(whole(4), facter=2)
    with pytest.raises(TypeError, match="`X`"):
        eager_scale([1.0, 2.0])


def test_exports():
    def outputs(kernel):
        (program,) = kernel.__tilec_programs__(ExportOptions())
        return [param.output for param in program.params]

    assert outputs(scale_program(8, 2)) == [False, False]
    assert outputs(tilelang.compile(scale_program(8, 2), out_idx=1)) == [False, True]
    assert outputs(tilec.export(eager_scale, constants={"n": 8})) == [False, True]
    for generic in (eager_scale, tilelang.jit(scale_program)):
        with pytest.raises(GenericKernel, match=r"`n`.* no value"):
            outputs(generic)


def test_exported_backward_pass(whole):
    forward, backward = tilec.export(eager_scale, constants={"n": 40}).__tilec_programs__(ExportOptions(backward=True))
    x, seed, gradient = whole(40), whole(40), np.zeros(40, np.float32)
    JitKernel(backward).backward(x, grads={"X": gradient, "Y": seed.copy()})
    assert forward.direction == "forward"
    assert_array_equal(gradient, 2 * seed)


def test_pass_configs_reach_the_kernel():
    keys = tilelang.PassConfigKey
    configs = {keys.TL_ENABLE_FAST_MATH: True, "tl.disable_tma_lower": True, keys.TL_SOME_LATER_SWITCH: True}
    (kernel,) = tilelang.compile(scale_program(8, 2), pass_configs=configs).program.kernels
    assert kernel.annotations == {"fast_math": True, "tma": False}
    with pytest.raises(AttributeError):
        _ = keys.TL_ENABLE_FASTMATH


def test_importing_the_dialect_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, tilec.tilelang; assert 'torch' not in sys.modules"], check=True)


def test_torch_tensors_and_the_profiler(torch_device):
    torch = pytest.importorskip("torch")
    x = torch.arange(40.0, device=torch_device)
    assert torch.equal(eager_scale(x), 2 * x)
    profiler = eager_scale.compile(n=40).get_profiler(tilelang.TensorSupplyType.Randn)
    profiler.assert_allclose(lambda x: 2 * x)
    profiler.assert_consistent(repeat=1)
    with pytest.raises(AssertionError, match="are not close"):
        profiler.assert_allclose(lambda x: 3 * x)
    assert profiler.do_bench(warmup=1, rep=1) >= 0


def test_autotuner_passes_over_configurations_that_fail(torch_device):
    torch = pytest.importorskip("torch")

    @tilelang.autotune(configs=[{"factor": 3}, {"factor": 2}], ref_prog=lambda x: 2 * x, rep=1, timeout=0)
    @tilelang.jit(out_idx=[1])
    def tuned(n, factor=7):
        return scale_program(n, factor)

    assert tuned(40).config == {"factor": 2}
    assert tuned(40, factor=3)(torch.ones(40, device=torch_device))[0] == 3


def test_a_candidate_that_hangs_is_stopped_at_the_timeout(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("TILEC_DEVICE", "emulator")

    def factory(step):
        @T.prim_func
        def main(Y: T.Tensor(1, "int32")):
            with T.Kernel(1, threads=1):
                T.atomic_store(Y[0], 0)
                while T.atomic_load(Y[0]) < 4:
                    T.atomic_add(Y[0], step)

        return main

    # The clock stands still, and an alarm rings only during the first wait for a kernel, which never ends.
    alarms, rings, wait = [], [signal.SIGALRM], native.runtime().tc_wait

    def wait_and_ring(*arguments):
        if rings:
            signal.raise_signal(rings.pop())
        return wait(*arguments)

    monkeypatch.setattr(native.runtime(), "tc_wait", wait_and_ring)
    monkeypatch.setattr("tilec.tilelang.host.time_limit.time", SimpleNamespace(monotonic=lambda: 0.0))
    monkeypatch.setattr(signal, "getitimer", lambda which: (0.0, 0.0))
    monkeypatch.setattr(signal, "setitimer", lambda which, seconds: alarms.append(seconds))
    monkeypatch.setattr("tilec.tilelang.autotuner.save_entry", lambda *args: None)
    trials = []
    token = PURPOSE.set(Tuning(lambda run, config: 1.0, on_result=lambda call, found, path: trials.extend(found)))
    try:
        tuner = tilelang.autotuner.AutoTuner.from_kernel(factory, [{"step": 0}, {"step": 1}])
        result = tuner.set_compile_args(out_idx=0).run(timeout=3)
    finally:
        PURPOSE.reset(token)
    assert result.config == {"step": 1} and "longer than the timeout of 3 s" in str(trials[0].failure)
    assert alarms == [3, 0, 3, 0]


def test_calls_that_differ_only_in_unspecialised_arguments_share_a_winner():
    pytest.importorskip("torch")

    @tilelang.autotune(configs=[{"factor": 3}, {"factor": 2}], do_not_specialize=["n"], rep=1, timeout=0)
    @tilelang.jit(out_idx=[1])
    def tuned(n, factor=7):
        assert (n, factor) != (40, 3)
        return scale_program(n, factor)

    assert tuned(40).config == {"factor": 2}
    assert tuned(8) is tuned(8, factor=2)


@pytest.mark.parametrize("given", [{"compile_flags": "--fmad=false"}, {"pass_configs": {FLAGS: ["-fmad=false"]}}])
def test_a_flag_may_forbid_fusing(given):
    assert "mul_rn" in tilelang.compile(scale_program(8, 3), **given).get_kernel_source()


@pytest.mark.parametrize(
    "given", [{"compile_flags": ["--prec-div=true"]}, {"pass_configs": {"tl.disable_fast_math": True}}]
)
def test_asking_for_precision_outweighs_fast_math(given):
    given = {**given, "pass_configs": {"tl.enable_fast_math": True, **given.get("pass_configs", {})}}
    assert not tilelang.compile(scale_program(8, 3), **given).program.kernels[0].annotations


def test_a_flag_that_cannot_be_honoured_warns():
    with pytest.warns(UserWarning, match="keeps subnormal numbers"):
        tilelang.compile(scale_program(8, 3), compile_flags=["-O3", "--ftz=true"])


def test_compiling_several_may_pass_over_those_that_fail():
    configs = [(8, 2), {"n": -1, "factor": 2}]
    with pytest.warns(UserWarning, match="left out"):
        good, bad = tilelang.jit(scale_program).par_compile(configs, ignore_error=True)
    assert (good.inputs[0].shape, bad) == ([8], None)
    with pytest.raises(ValueError, match="can't be negative"):
        tilelang.jit(scale_program).par_compile(configs)


@pytest.mark.parametrize(("check", "change"), [("dtype", lambda x: x.half()), ("stride", lambda x: x.T)])
def test_a_comparison_checks_what_it_is_asked_to(check, change):
    ones = pytest.importorskip("torch").ones(2, 2)
    tilelang.testing.torch_assert_close(ones, change(ones), **{f"check_{check}": False})
    with pytest.raises(AssertionError, match=f"has {check}"):
        tilelang.testing.torch_assert_close(ones, change(ones), **{f"check_{check}": True})


def test_internals_can_be_imported_but_not_used():
    script = """
import tilec.compat
tilec.compat.install()
from tilelang.carver.arch import CUDA, driver
from tilelang.carver.roller.rasterization import NoRasterization
from tilelang.intrinsics import make_mma_swizzle_layout
make_mma_swizzle_layout(None), driver.get_num_sms()
CUDA("cuda")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "`tilelang.carver.arch.CUDA` is not supported" in result.stderr


def test_dtypes_describe_themselves():
    dtypes = [T.fp8.determine_fp8_type("e5m2"), T.tfloat32, T.float4_e2m1fn, T.int4, T.float16x2]
    assert [dtype.bits for dtype in dtypes] == [8, 32, 4, 4, 16]
