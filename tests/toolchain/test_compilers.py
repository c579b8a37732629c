import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tilec.diagnostics import InternalError, TilecError
from tilec.toolchain import host, nvrtc
from tilec.toolchain.paths import HEADERS

PROBES = Path(__file__).parent.parent / "emulator" / "probes"


def kernel(body, attributes=""):
    return f'#include "tilec.cuh"\nextern "C" __global__ void {attributes} k(float* x) {{ {body} }}'


def test_the_same_source_gives_the_same_bytes_anywhere(tmp_path, monkeypatch):
    source = kernel("x[0] = tc::cast<float>(tc::cast<tc::f16>(x[1]));")
    here = nvrtc.compile_cuda(source, "k", "sm_90a")
    monkeypatch.setattr(nvrtc, "HEADERS", shutil.copytree(HEADERS, tmp_path / "other headers"))
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "cache"))
    assert nvrtc.compile_cuda(source, "k", "sm_90a") == here
    assert here.cubin.startswith(b"\x7fELF")
    assert ".target sm_90a" in here.ptx
    assert "FloatFormat" not in here.ptx


def test_resources_come_from_the_log():
    body = """
    __shared__ float s[100];
    float r[80];
    _Pragma("unroll") for (int i = 0; i < 80; ++i) r[i] = x[i * threadIdx.x];
    s[threadIdx.x] = r[0];
    __syncthreads();
    _Pragma("unroll") for (int i = 0; i < 80; ++i) x[i] = r[i] * s[i];
    """
    binary = nvrtc.compile_cuda(kernel(body, "__launch_bounds__(1024, 2)"), "k", "sm_80")
    assert (binary.registers, binary.static_shared_bytes) == (32, 400)
    assert binary.spill_bytes > 0


def test_vectors_stay_in_registers():
    binary = nvrtc.compile_cuda((PROBES / "copies.cu").read_text(), "copies", "sm_80")
    assert re.findall(r"(\d+) bytes stack frame", binary.log) == ["0"]


def test_threads_can_compile_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        binaries = list(pool.map(lambda n: nvrtc.compile_cuda(kernel(f"x[{n}] = 1;"), "k", "sm_80"), [5, 6, 5]))
    assert [re.search(r"st\.global.*\+(\d+)\]", binary.ptx)[1] for binary in binaries] == ["20", "24", "20"]


def test_a_cache_hit_does_not_load_nvrtc():
    nvrtc.compile_cuda(kernel(""), "k", "sm_80")
    script = f"""
from tilec.toolchain import nvrtc
nvrtc.compile_cuda({kernel("")!r}, "k", "sm_80")
print("libnvrtc" in open("/proc/self/maps").read())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize("body", ["undeclared();", "tc::hw::wgmma_fence();", "tc::hw::tma_store_commit();"])
def test_code_that_does_not_compile_is_our_bug(body):
    with pytest.raises(InternalError, match=r"could not compile k\.cu for sm_80"):
        nvrtc.compile_cuda(kernel(body), "k", "sm_80")


def test_an_unknown_target_lists_the_known():
    with pytest.raises(TilecError, match=r"choose from sm_80 .*sm_90a"):
        nvrtc.compile_cuda(kernel(""), "k", "sm_61")


def test_a_missing_compiler_says_what_to_install(monkeypatch):
    monkeypatch.setattr(nvrtc, "_library_folders", list)
    with pytest.raises(TilecError, match="pip install nvidia-cuda-nvrtc"):
        nvrtc.library_path.__wrapped__()
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(TilecError, match=r"`no-such-compiler`.*\n.*install g\+\+"):
        host.compiler.__wrapped__()
