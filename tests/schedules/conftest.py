import numpy as np
import pytest

from tilec.build.jit import JitKernel


@pytest.fixture(autouse=True)
def _sanitized(monkeypatch):
    """On the emulator, right values are not enough: a race or a missing fence fails the test too."""
    monkeypatch.setenv("TILEC_SANITIZE", "1")


@pytest.fixture(params=["sm_90a", "sm_90a-general", "sm_80"])
def placed(request, monkeypatch):
    """Runs a test for each way of loading tiles. It puts an array where that variant of a kernel will take it."""
    arch, _, general = request.param.partition("-")
    monkeypatch.setenv("TILEC_ARCH", arch)
    monkeypatch.setattr(JitKernel, "most_derived", 0)  # so that misaligned arrays take the fallback

    def misaligned(array):
        wider = np.zeros((*array.shape[:-1], array.shape[-1] + 1), array.dtype)
        wider[..., 1:] = array
        return wider[..., 1:]

    return misaligned if general else lambda array: array


@pytest.fixture
def emulated(monkeypatch):
    """For kernels that would hang a GPU."""
    monkeypatch.setenv("TILEC_DEVICE", "emulator")
