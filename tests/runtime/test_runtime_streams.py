"""What only a real GPU can show: streams, contexts, and other libraries' graphs."""

import ctypes
import subprocess
import sys
import threading

import numpy as np
import pytest
from handmade import write_package
from numpy.testing import assert_array_equal
from test_runtime_devices import OnlyDLPack

from tilec.runtime import Package
from tilec.runtime.cuda import libcuda

pytestmark = pytest.mark.gpu
DELAY = 50_000_000  # cycles, so that work on the wrong stream would overtake


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def late_ones(torch):
    x = torch.zeros(1000, device="cuda")
    torch.cuda._sleep(DELAY)
    return x.fill_(1)


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDLPack], ids=["tensor", "dlpack"])
def test_the_current_torch_stream_is_used(kernel, torch, wrap):
    scaled, squared_factor = kernel("scaled"), kernel("squared_factor")
    for _ in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            doubled = scaled(wrap(late_ones(torch)), 2)
            squared_factor(wrap(doubled), doubled, 3, 1000)
            assert doubled.sum().item() == 18000


def test_a_given_stream_is_used(kernel, torch):
    scaled, side = kernel("scaled"), torch.cuda.Stream()
    for stream in (side, side.cuda_stream, side):
        with torch.cuda.stream(side):
            x = late_ones(torch)
        out = scaled(x, 2, stream=stream)
        with torch.cuda.stream(side):
            assert out.sum().item() == 2000


@pytest.mark.parametrize("warm", [False, True])
def test_torch_captures_launches_outputs_and_workspaces(kernel, torch, put, warm):
    scaled, squared_factor, garbage = kernel("scaled"), kernel("squared_factor"), put([1])
    x, out = torch.ones(100, device="cuda"), torch.zeros(100, device="cuda")
    if warm:
        squared_factor(scaled(x, 0), out, 3, 100)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        squared_factor(scaled(x, 2), out, 3, 100)
        del garbage
    assert not out.any()
    for value in (1, 5):
        x.fill_(value)
        graph.replay()
        assert out.sum().item() == 1800 * value


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDLPack], ids=["interface", "dlpack"])
def test_cupy_arrays_on_their_own_stream(kernel, cupy, torch, wrap):
    scale = kernel("scale")
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x, out = cupy.zeros(2000, "float32"), cupy.zeros(1000, "float32")
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(DELAY)
            x.fill(1)
            scale(wrap(x[::2]), out, 2)
            assert float(out.sum()) == 2000


def test_cupy_captures_without_torch(kernel, cupy, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(100, "float32")
        assert float(cupy.asarray(kernel("scaled")(x, 3)).sum()) == 300
        assert float(cupy.from_dlpack(kernel("scaled")(x, 4)).sum()) == 400
        stream.begin_capture()
        kernel("squared_factor")(x, x, 2, 100)
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert float(x.sum()) == 1600


def test_another_context_is_left_current(kernel, put):
    scale, x, out, results = kernel("scale"), put([1, 2]), put([0, 0]), []

    def work():
        context = ctypes.c_void_p()
        assert libcuda.library().cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
        for factor in (2, 3):
            scale(x, out, factor)
            results.append((out.numpy().tolist(), libcuda.get_handle("cuCtxGetCurrent") == context.value))
        libcuda.library().cuCtxDestroy_v2(context)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert results == [([2, 4], True), ([3, 6], True)]


def test_host_arrays_are_refused(kernel):
    with pytest.raises(ValueError, match="`x` is on cpu, but the kernel runs on cuda:0"):
        kernel("scaled")(np.ones(2, np.float32), 1)


def test_code_for_an_older_gpu_runs(tmp_path, device, put):
    out = put([0, 0])
    Package(write_package(tmp_path, "sm_80")).kernel("scale")(put([1, 2]), out, 2)
    assert_array_equal(out.numpy(), [2, 4])


def test_a_process_with_no_other_cuda_library_ends_cleanly(package_folder, device):
    script = f"""
import sys, threading, numpy
from tilec.runtime import Array, Package, get_device
scaled = Package({str(package_folder)!r}).kernel("scaled")
x = Array.from_numpy(get_device(), numpy.ones(3, "float32"))
thread = threading.Thread(target=scaled, args=(x, 1))
thread.start()
thread.join()
print(scaled(x, 2).numpy().sum(), "pycuda" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"6.0 {device.driver == 'pycuda'}\n", "")
