"""Calls of a package's kernels: variants, scalars, outputs, workspaces, gradients, and every refusal."""

import copy
import json
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handmade import write_package
from numpy.testing import assert_array_equal

from tilec.runtime import Array, DeviceError, Layout, Package, View


def window(array, start, count, step=1):
    return Array(array.device, array.address + 4 * start, array.dtype, [count], [step], owner=array)


class Described:
    """An array that is only a description, for calls that must be refused."""

    def __init__(self, address, *layout):
        self.__tilec_view__ = lambda: View(address, Layout(*layout))


@pytest.mark.parametrize("count", [0, 1, 65, 10_000])
def test_scalars_and_addresses_may_change_between_calls_of_one_signature(kernel, put, count):
    scale = kernel("scale")
    for factor in (2, -0.5, np.float32(3)):
        x, out = np.arange(count) * factor, put(np.full(count, np.nan))
        assert scale(put(x), out, factor) is None
        assert_array_equal(out.numpy(), x * factor)


@pytest.mark.parametrize(("start", "step"), [(0, 3), (5, 1), (29, -2), (7, 0)])
def test_strided_views(kernel, put, start, step):
    out = put(np.zeros(10))
    kernel("scale")(window(put(np.arange(30)), start, 10, step), out, 1)
    assert_array_equal(out.numpy(), start + step * np.arange(10))


def test_each_call_takes_the_first_variant_whose_requirements_hold(kernel, put):
    tagged, memory = kernel("tagged"), put(np.zeros(64))
    out = window(memory, 32, 8)
    fast, general = 1, 2
    calls = [(1, 1, general), (0, 1, fast), (0, 2, general), (24, 1, fast), (32, 1, general), (40, 1, fast)]
    for start, step, expected in calls * 2:
        tagged(window(memory, start, 8, step), out)
        assert_array_equal(out.numpy(), expected, err_msg=f"{start=}, {step=}")


def test_the_stride_of_a_single_element_does_not_matter(kernel, put):
    out = put([0])
    kernel("tagged")(window(put([5]), 0, 1, 77), window(out, 0, 1, 0))
    assert out.numpy()[0] == 1


def test_every_scalar_type_arrives(kernel, put):
    out = put(np.zeros(9), np.float64)
    kernel("echo")(out, np.True_, -128, 1e9, 2**64 - 2048, 1.005, np.array([1e39, -0.25]), 300, 0.1)
    assert_array_equal(out.numpy(), [1, -128, np.inf, 2.0**64 - 2048, 1 + 2**-7, np.inf, -0.25, 288, 0.1])


@pytest.mark.parametrize("dim", [2, (2,), [np.int64(2)], np.array(2), np.array([2]), (np.array(2),)])
def test_dim_sets_the_grid(kernel, put, dim):
    out = put(np.zeros(256))
    kernel("first_blocks")(put(np.ones(256)), out, dim=dim)
    assert_array_equal(out.numpy(), np.arange(256) < 128)


def test_a_tensor_in_dim_is_read_at_each_call(kernel, put, torch):
    first_blocks, blocks = kernel("first_blocks"), torch.tensor(0)
    for count in (1, 3, 2):
        out = put(np.zeros(256))
        first_blocks(put(np.ones(256)), out, dim=(blocks.fill_(count),))
        assert out.numpy().sum() == 64 * count
    with pytest.raises(TypeError, match="each entry of dim= must be an integer"):
        first_blocks(out, out, dim=[[1]])


def test_a_number_beyond_every_float_is_named(kernel, put):
    with pytest.raises(ValueError, match="`factor` is too large"):
        kernel("scale")(put([1]), put([0]), 10**400)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_an_array_is_never_copied_without_its_memory(put, duplicate):
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        duplicate(put([1]))


def test_a_workspace_follows_the_scalar_that_sizes_it(kernel, put):
    squared_factor, x = kernel("squared_factor"), put(np.ones(5000))
    for count in (3, 5000, 0, 70):
        out = put(np.zeros(5000))
        squared_factor(x, out, 3, count)
        assert_array_equal(out.numpy(), 9 * (np.arange(5000) < count))


def test_without_torch_an_output_is_the_runtimes_array(kernel, put, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    scaled = kernel("scaled")
    first, second = scaled(put([1, 2]), 2), scaled(put([1, 2]), 3)
    assert isinstance(first, Array)
    assert_array_equal([np.asarray(first), np.asarray(scaled(second, 10))], [[2, 4], [30, 60]])


def test_with_torch_an_output_is_a_tensor(kernel, torch, torch_device):
    x = torch.arange(10.0, device=torch_device, requires_grad=True)
    scaled = kernel("scaled")
    for view in (x, x[1::2], x[1::2], torch.nn.Parameter(x.detach()), x[:0]):
        assert torch.equal(scaled(view, 2), view.detach() * 2)


def test_a_call_that_differs_in_one_thing_from_the_last_is_not_taken_for_it(kernel, torch, torch_device):
    squared_factor, memory = kernel("squared_factor"), torch.arange(16.0, device=torch_device)
    usual = memory[:8], 2, 8
    for x, factor, count in [usual, (memory[::2], 2, 8), (memory[3:11], 2, 8), (memory[:8], -3, 8), (memory[:8], 2, 5)]:
        out = torch.zeros_like(usual[0])
        squared_factor(usual[0], out, *usual[1:])
        squared_factor(x, out.zero_(), factor, count)
        assert out.tolist() == [*(x[:count] * factor**2).tolist(), *[0] * (8 - count)]
    for wrong in (memory[:7], memory[:8].int(), memory[:8].to("meta"), memory[:8].to_sparse(), None):
        squared_factor(usual[0], out, *usual[1:])
        with pytest.raises((TypeError, ValueError), match="`x`"):
            squared_factor(wrong, out, *usual[1:])


def test_a_kernel_keeps_no_tensor_alive(kernel, torch, torch_device):
    scaled, x = kernel("scaled"), torch.ones(4, device=torch_device)
    references = [weakref.ref(x), weakref.ref(scaled(x, 1))]
    with torch.inference_mode():
        assert scaled(x, 2).tolist() == [2] * 4
    del x
    assert [reference() for reference in references] == [None, None]


def test_more_than_48k_of_shared_memory(kernel, put):
    out = put(np.zeros(20000))
    kernel("reverse")(put(np.arange(20000)), out)
    assert_array_equal(out.numpy(), np.arange(20000)[::-1])


def test_tensor_maps_follow_the_array(kernel, put, device, rng):
    if device.capability < (9, 0):
        pytest.skip("needs TMA")
    read_box, out = kernel("read_box"), put(np.zeros((8, 32)))
    arrays = [put(rng.integers(1, 99, shape)) for shape in [(20, 64), (20, 64), (9, 24)]]
    for x in arrays * 2:
        read_box(x, out, 3)
        assert_array_equal(out.numpy(), np.pad(x.numpy(), (0, 32))[3:11, :32])


@pytest.mark.parametrize("by_name", [True, False])
def test_backward_accumulates(kernel, put, by_name):
    scale, x, out, x_grad, seed = kernel("scale"), put([1, 2]), put([0, 0]), put([10, 20]), put([1, -1])
    scale.backward(x, out, 3, grads={"x": x_grad, "out": seed} if by_name else [x_grad, seed, None])
    scale.backward(x, out, 3, grads={"x": x_grad})
    scale.backward(x, out, 3, grads={"out": seed})
    assert_array_equal(x_grad.numpy(), [13, 17])


def test_fresh_threads_share_a_kernel(kernel, put):
    scale, x = kernel("scale"), put(np.arange(100))
    outs = [put(np.zeros(100)) for _ in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda factor: scale(x, outs[factor], factor), range(40)))
    assert_array_equal([out.numpy() for out in outs], np.outer(np.arange(40), np.arange(100)))


def test_each_refusal_names_what_is_wrong(kernel, put, device):
    scale, echo, first_blocks = kernel("scale"), kernel("echo"), kernel("first_blocks")
    x, out, doubles = put(np.zeros(8)), put(np.zeros(8)), put(np.zeros(9), np.float64)
    scale(x, out, 1)  # a remembered signature must not let anything through
    huge = Described(x.address, "float32", (2**31,), (1,), device.place)
    refusals = [
        (TypeError, r"takes 3 argument\(s\) \(x, out, factor\), but got 2", lambda: scale(x, out)),
        (TypeError, "`x` has dtype int32, but must have float32", lambda: scale(put([1], np.int32), out, 1)),
        (TypeError, "`x` must be an array .* not list", lambda: scale([1.0], out, 1)),
        (TypeError, "`out` must be an array .* not NoneType", lambda: scale(x, None, 1)),
        (TypeError, "`factor` must be a number", lambda: scale(x, out, "2")),
        (TypeError, "`factor` must be a number", lambda: scale(x, out, np.ones(1))),
        (TypeError, "stream= must be", lambda: scale(x, out, 1, stream="fast")),
        (ValueError, r"`x` has shape \(2, 4\), but must have 1 dim", lambda: scale(put(np.zeros((2, 4))), out, 1)),
        (
            ValueError,
            r"`out` has shape \(3,\), but must have \(8,\), as n = 8 in `x`",
            lambda: scale(x, put([0] * 3), 1),
        ),
        (ValueError, r"`out` has strides \(2,\), but", lambda: scale(window(x, 0, 4), window(out, 0, 4, 2), 1)),
        (ValueError, "`out` repeats elements", lambda: scale(x, window(out, 0, 8, 0), 1)),
        (ValueError, "`x` is not aligned", lambda: scale(Array(device, x.address + 2, "float32", [8]), out, 1)),
        (
            ValueError,
            "`out` is read-only",
            lambda: scale(x, Described(256, "float32", (8,), (1,), device.place, False), 1),
        ),
        (
            ValueError,
            "`out` is on cuda:7, but `x` is on",
            lambda: scale(x, Described(256, "float32", (8,), (1,), 7), 1),
        ),
        (ValueError, "`n` of argument `x` is 2147483648, which does not fit in int32", lambda: scale(huge, huge, 1)),
        (
            ValueError,
            "`small` is 128, which does not fit in int8",
            lambda: echo(doubles, 1, 128, 0, 0, 0, (0, 0), 0, 0),
        ),
        (TypeError, "`large` must be an integer", lambda: echo(doubles, 1, 1, 0, 2.0, 0, (0, 0), 0, 0)),
        (ValueError, r"`pair` must have the shape \(2,\)", lambda: echo(doubles, 1, 1, 0, 0, 0, (0,), 0, 0)),
        (TypeError, "takes no dim=", lambda: scale(x, out, 1, dim=4)),
        (TypeError, "needs dim=, of length 1", lambda: first_blocks(x, out)),
        (TypeError, "dim= must be an integer", lambda: first_blocks(x, out, dim=1.5)),
        (ValueError, "dim= has length 2", lambda: first_blocks(x, out, dim=(1, 1))),
        (ValueError, "cannot be negative", lambda: first_blocks(x, out, dim=-1)),
        (ValueError, "more than CUDA's limit", lambda: first_blocks(x, out, dim=2**31)),
        (ValueError, "workspace `between` cannot have", lambda: kernel("squared_factor")(x, out, 1, -1)),
        (ValueError, "gradient of `x` has shape", lambda: scale.backward(x, out, 1, grads={"x": put([0])})),
        (TypeError, "grads= has `y`", lambda: scale.backward(x, out, 1, grads={"y": x})),
        (TypeError, "an entry for each of x, out, factor", lambda: scale.backward(x, out, 1, grads=[x])),
        (ValueError, "--backward", lambda: kernel("tagged").backward(x, out, grads={})),
        (DeviceError, "needs 500000 bytes of shared memory", lambda: kernel("too_large")(x)),
    ]
    for error, message, call in refusals:
        with pytest.raises(error, match=message):
            call()


def test_tensors_that_are_not_plain_memory_are_refused(kernel, torch, torch_device):
    scaled, x = kernel("scaled"), torch.ones(4, device=torch_device)
    imaginary = torch.complex(x, x)
    scaled(imaginary.imag, 1)
    for tensor, message in [(x.to_sparse(), "dense"), (x.to("meta"), "meta"), (imaginary.conj().imag, "negated")]:
        with pytest.raises((TypeError, ValueError), match=f"`x` .*{message}"):
            scaled(tensor, 1)


def test_a_package_for_a_later_gpu_says_how_to_build_for_this_one(tmp_path, put, device):
    with pytest.raises(DeviceError, match=f"built for sm_121a.*\n.*--arch {device.arch}"):
        Package(write_package(tmp_path, "sm_121a")).kernel("scaled")(put([1]), 1)


def test_a_later_manifest_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ImportError, match="format 3, and this release reads up to format 2"):
        Package(tmp_path)
