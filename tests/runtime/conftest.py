import importlib.util

import numpy as np
import pytest
from handmade import write_package

from tilec.runtime import Array, Package, get_device, gpu_count


@pytest.fixture(scope="session")
def package_folder(tmp_path_factory):
    return write_package(tmp_path_factory.mktemp("handmade"), get_device().arch)


@pytest.fixture(params=["pycuda", "libcuda"] if gpu_count() else ["emulator"])
def device(request, monkeypatch):
    """On a GPU, each test runs with each driver."""
    if request.param == "pycuda" and not importlib.util.find_spec("pycuda"):
        pytest.skip("needs PyCUDA")
    if request.param != "emulator":
        monkeypatch.setenv("TILEC_DRIVER", request.param)
    return get_device()


@pytest.fixture
def kernel(package_folder, device):
    return Package(package_folder).kernel


@pytest.fixture
def put(device):
    return lambda values, dtype=np.float32: Array.from_numpy(device, np.asarray(values, dtype))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")
