"""Memory, graphs, array exchange and the choice of a device."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilec.runtime import HOST, Array, DeviceError, get_device, gpu_count, view_of
from tilec.runtime.device import best_arch, binary_kind

without_gpu = pytest.mark.skipif(gpu_count() > 0, reason="needs a machine with no GPU")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("pattern", [b"\7", b"\1\2", b"\1\2\3", b"\1\2\3\4", b"\0" * 8, bytes(range(12))])
def test_fill_and_copy(device, put, pattern):
    size = 5 * len(pattern)
    filled, copied = put(np.zeros(size + 1), np.uint8), put(np.zeros(size + 1), np.uint8)
    device.fill(filled.address, pattern, 5)
    device.copy(copied.address, filled.address, size + 1)
    assert copied.numpy().tobytes() == pattern * 5 + b"\0"


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_graph_records_and_replays(device, kernel, put, own_stream):
    squared_factor, x = kernel("squared_factor"), put([1, 2, 3])
    stream = device.create_stream()
    device.begin_capture(stream.handle if own_stream else None)
    between = put([0, 0, 0])
    squared_factor(x, between, 2, 3)
    device.copy(x.address, between.address, 12, stream=0)
    device.fill(x.address, np.float32(5).tobytes(), 1)
    graph = device.end_capture()
    del between
    assert_array_equal(x.numpy(), [1, 2, 3])
    graph.launch()
    graph.launch(stream.handle)
    assert_array_equal(x.numpy(), [5, 32, 48])


def test_a_capture_cannot_nest_or_wait(device):
    device.begin_capture()
    try:
        for call in (device.begin_capture, device.synchronize):
            with pytest.raises(DeviceError, match="being captured"):
                call()
    finally:
        device.end_capture().launch()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float8_e5m2", "float64"])
def test_dlpack_keeps_type_layout_and_memory(device, torch, dtype):
    values = np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, dtype, dtype))
    whole = Array.from_numpy(device, values)
    transposed = Array(device, whole.address, dtype, (3, 2), (1, 3), owner=whole)
    tensor = torch.from_dlpack(transposed)
    assert view_of(tensor) == view_of(transposed)
    assert view_of(OnlyDLPack(tensor))[:2] == view_of(transposed)[:2]
    assert_array_equal(transposed.numpy().astype(float), values.T.astype(float))
    del whole, transposed
    assert_array_equal(tensor.double().cpu(), values.T.astype(float))


def test_numpy_views():
    values = np.zeros((4, 6), ml_dtypes.bfloat16)[::-1, ::2]
    assert view_of(values) == (values.ctypes.data, ("bfloat16", (4, 3), (-6, 2), HOST, True), None)
    assert not view_of(np.broadcast_to(np.float32(1), 3)).layout.writable
    assert view_of(np.zeros(2, ">f4")).layout.dtype == ">f4"
    with pytest.raises(ValueError, match="not multiples"):
        view_of(np.zeros(3, "f4,i1")["f0"])


@pytest.mark.parametrize(
    ("capability", "arch", "kind"),
    [((8, 0), "sm_80", "cubin"), ((8, 9), "sm_80", "cubin"), ((9, 0), "sm_90a", "cubin"), ((12, 0), "sm_80", "ptx")],
)
def test_which_default_target_a_gpu_runs(capability, arch, kind):
    assert best_arch(["sm_80", "sm_90a"], capability) == arch
    assert binary_kind(arch, capability) == kind
    assert best_arch(["sm_80", "sm_90a"], (7, 5)) is None


def test_the_emulator_follows_its_settings(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "emulator")
    monkeypatch.setenv("TILEC_ARCH", "sm_80")
    assert get_device("cuda:0") is get_device("cpu")
    assert (get_device().capability, get_device().max_shared_bytes) == ((8, 0), 166912)
    for name, value in [("TILEC_ARCH", "hopper"), ("TILEC_DEVICE", "gpu")]:
        monkeypatch.setenv(name, value)
        with pytest.raises(DeviceError, match=f"{name}.*'{value}'"):
            get_device()


@without_gpu
def test_a_package_never_falls_back_to_the_emulator(kernel, monkeypatch):
    scaled, x = kernel("scaled"), np.ones(2, np.float32)
    assert_array_equal(scaled(x, 2), [2, 2])
    monkeypatch.delenv("TILEC_DEVICE")
    with pytest.raises(DeviceError, match="no GPU can be used"):
        scaled(x, 2)


@without_gpu
def test_the_dialects_fall_back_with_one_notice():
    script = "from tilec.runtime import get_device; print(get_device().is_emulator, get_device('cuda').is_emulator)"
    environment = {**os.environ, "TILEC_DEVICE": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout == "True True\n"
    assert result.stderr.count("\n") == 1 and "emulator" in result.stderr
