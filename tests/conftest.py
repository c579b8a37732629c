"""Every test runs on the GPU if there is one, and otherwise on the emulator."""

import os

import numpy as np
import pytest

from tilec.runtime import get_device, gpu_count

if not gpu_count():
    os.environ.setdefault("TILEC_DEVICE", "emulator")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX would take most of the GPU's memory
os.environ["TILEC_WARM"] = "0"  # tests replace passes, which a warm start would not run


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_count():
        pytest.skip("needs a GPU")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def device():
    return get_device()


@pytest.fixture
def torch_device():
    """Where to make the torch tensors that go to a kernel."""
    return "cuda" if gpu_count() else "cpu"


@pytest.fixture(params=["sm_90a", "sm_80"])
def arch(request, monkeypatch):
    """Runs a test once for each default target."""
    monkeypatch.setenv("TILEC_ARCH", request.param)
    return request.param
