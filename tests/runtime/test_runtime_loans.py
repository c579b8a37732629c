"""What a call owes to the libraries whose arrays it is given: their order, their memory, and word of its writes."""

import ctypes
import functools
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_runtime_devices import OnlyDLPack

from tilec.runtime import HOST, Array, pytorch, view_of
from tilec.runtime.arrays import dlpack
from tilec.runtime.cuda import libcuda


@pytest.fixture
def on_host(device, monkeypatch):
    """Host memory stands in for a GPU's."""
    if not device.is_emulator:
        pytest.skip("needs the emulator")
    monkeypatch.setattr(libcuda, "device_of", lambda address: HOST)
    monkeypatch.delitem(sys.modules, "torch", raising=False)


@pytest.fixture
def events(device, on_host, monkeypatch):
    """What the device is asked to do. To the emulator, a mark is its stream."""
    log, submit = [], device.submit
    monkeypatch.setattr(
        device, "submit", lambda step, stream: (log.append(("work", stream or 0)), submit(step, stream))
    )
    monkeypatch.setattr(device, "wait", lambda stream, other: log.append(("wait", stream, other)))
    return log


class Described:
    def __init__(self, values, read_only=False, **more):
        self.values = np.array(values, np.float32)
        self.__cuda_array_interface__ = dict(
            shape=self.values.shape, typestr="<f4", data=(self.values.ctypes.data, read_only), **{"version": 3, **more}
        )


class ReadyOnlyForDLPack(Described):
    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __dlpack__(self, **options):
        self.values[:] = 1
        return self.values.__dlpack__(**options)


def test_an_interface_from_before_streams_is_not_taken_at_its_word(kernel, on_host):
    assert_array_equal(kernel("scaled")(ReadyOnlyForDLPack([0, 0], version=2), 2), 2)
    with pytest.raises(ValueError, match="`out` is read-only"):
        kernel("scale")(Described([1]), ReadyOnlyForDLPack([0], read_only=True, version=2), 2)


def test_an_output_is_waited_for_on_any_other_stream(kernel, events):
    scaled = kernel("scaled")
    first = scaled(Described([1], stream=32), 2)
    second = scaled(first, 2)
    scaled(second, 2, stream=48)
    second.__dlpack__(stream=64)
    assert events == [("work", 32), ("wait", 0, 32), ("work", 0), ("wait", 48, 0), ("work", 48), ("wait", 64, 48)]


def test_a_view_shares_its_arrays_history(kernel, device, events):
    whole = kernel("scaled")(Described([1, 2], stream=32), 2)
    kernel("scaled")(Array(device, whole.address + 4, "float32", [1], owner=whole), 2)
    assert events[1:] == [("wait", 0, 32), ("work", 0)]


def test_a_launch_keeps_its_order_with_each_arrays_stream(kernel, events):
    kernel("scale")(Described([1], stream=32), Described([0], stream=None), 2)
    assert events == [("wait", 32, 0), ("work", 32), ("wait", 0, 32)]


def test_a_capsule_lasts_as_long_as_the_launch_and_no_longer(kernel, on_host):
    block = np.zeros(4, np.float32)

    class Leased:
        __dlpack_device__ = block.__dlpack_device__

        def __dlpack__(self, **options):
            lease = block[:]
            lease[:] = 1
            weakref.finalize(lease, block.fill, -100)
            return lease.__dlpack__(**options)

    assert_array_equal(kernel("scaled")(Leased(), 2), 2)
    assert_array_equal(block, -100)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1")
def test_a_capsules_version_and_flags_are_heeded(kernel, on_host):
    x, lender = np.ones(2, np.float32), OnlyDLPack(np.ones(2, np.float32))

    def from_the_future(**options):
        capsule = x.__dlpack__(**options)
        ctypes.c_uint32.from_address(dlpack._capsule_pointer(capsule, b"dltensor_versioned")).value = 2
        return capsule

    lender.__dlpack__ = from_the_future
    with pytest.raises(ValueError, match="`x` gave a capsule of DLPack 2"):
        kernel("scaled")(lender, 1)
    lender.__dlpack__ = lambda **options: x.__dlpack__(**{**options, "copy": True})
    assert_array_equal(kernel("scaled")(lender, 3), 3)
    for unwritable in (lender, OnlyDLPack(np.frombuffer(bytes(8), np.float32))):
        with pytest.raises(ValueError, match="`out` is read-only"):
            kernel("scale")(x, unwritable, 1)


def test_a_null_address_is_refused(kernel, device):
    null = Described([1, 2])
    null.__cuda_array_interface__["data"] = 0, False
    for array in (null, Array(device, 0, "float32", [2])):
        with pytest.raises(ValueError, match="`x` has elements, but no memory"):
            kernel("scaled")(array, 1)
    assert view_of(Array(device, 0, "float32", [0])).address == 0


@pytest.mark.parametrize("start", [0, 4, 1 << 20])
def test_a_tensor_whose_storage_was_freed_is_refused(kernel, torch, torch_device, start):
    scaled, whole = kernel("scaled"), torch.empty(start + 4, device=torch_device)
    x = whole[start:]
    for _ in range(2):
        scaled(x, 1)
    whole.untyped_storage().resize_(0)
    for call in (scaled, kernel("scaled")):
        with pytest.raises(ValueError, match="`x` has elements, but no memory"):
            call(x, 1)


def test_a_wrapper_of_tensors_is_refused(kernel, torch, torch_device):
    scaled, x = kernel("scaled"), torch.ones(1, 4, device=torch_device)
    scaled(x[0], 1)
    for transform, argument in [(torch.vmap, x), (torch.func.functionalize, x[0])]:
        with pytest.raises(ValueError, match="`x` has elements, but no memory"):
            transform(lambda row: scaled(row, 1))(argument)


@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
def test_each_write_bumps_a_tensors_version(kernel, put, torch, torch_device, mode):
    scale, (x, out, x_grad) = kernel("scale"), (torch.ones(4, device=torch_device) for _ in range(3))
    for source in (x, x, x, put([1] * 4)):
        before = out._version
        with getattr(torch, mode)():
            scale(source, out[:], 2)
        assert out._version > before
    before = out._version
    scale.backward(x, out, 2, grads={"x": x_grad, "out": x})
    assert (x._version, out._version) == (0, before) and x_grad._version > 0


def test_a_call_that_is_repeated_often_is_still_checked(kernel, device, torch, torch_device):
    tagged, memory = functools.partial(kernel("tagged"), device=device), torch.zeros(64, device=torch_device)
    x, out, freed = memory[:8], torch.zeros(8, device=torch_device), torch.zeros(8, device=torch_device)
    freed.untyped_storage().resize_(0)
    for wrong in [(freed, out), (x, out[:4]), (x.int(), out), (x,)]:
        for _ in range(3):
            before = out.zero_()._version
            tagged(x, out)
            assert out._version > before and out.tolist() == [1] * 8
        with pytest.raises((TypeError, ValueError), match="tagged"):
            tagged(*wrong)
    for start, variant in [(0, 1), (1, 2), (0, 1), (0, 1), (1, 2)]:
        tagged(memory[start : start + 8], out)
        assert out.tolist() == [variant] * 8


def test_each_repeat_of_a_call_has_an_output_of_its_own(kernel, device, torch, torch_device):
    scaled, x = kernel("scaled"), torch.ones(2, device=torch_device)
    outputs = [scaled(x, factor, device=device) for factor in range(5)]
    assert [output.tolist() for output in outputs] == [[factor] * 2 for factor in range(5)]


def test_a_tensor_from_inference_mode_has_no_version_to_bump(kernel, torch, torch_device):
    with torch.inference_mode():
        x = torch.ones(4, device=torch_device)
    kernel("scale")(x, x, 2)
    assert x.tolist() == [2] * 4


def test_a_complex_number_is_no_float(kernel, put):
    with pytest.raises(TypeError, match="`factor` must be a number"):
        kernel("scale")(put([1]), put([0]), np.complex64(1 + 1j))


def test_an_old_torch_is_named(torch, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.4.1+cu121")
    with pytest.raises(ImportError, match=r"torch 2\.5 or later, but this is 2\.4\.1"):
        pytorch.check_version()
