"""`tilec doctor`"""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import shutil
from collections.abc import Callable

import click

from tilec.diagnostics import TilecError

PROBE = '#include "tilec.cuh"\nextern "C" __global__ void probe(float* x) { x[threadIdx.x] = 1; }\n'


@click.command()
def doctor() -> None:
    """Say what is installed, what is missing and how to get it.

    The exit status is 1 if kernels can't be built, or can be run neither on a GPU nor on the emulator.
    """
    checks: dict[str, tuple[Callable[[], str], str]] = {  # and what each is needed for
        "Python": (lambda: f"{platform.python_version()} on {platform.system()} {platform.machine()}", ""),
        "NVRTC": (_nvrtc, "building kernels"),
        "GPU": (_gpus, "running at speed, and tuning"),
        "C++ compiler": (_host_compiler, "the emulator and the sanitizer"),
        "addr2line": (_addr2line, "Python lines in the sanitizer's findings"),
        "cache": (_cache, "compiling each kernel only once"),
        "torch": (lambda: _package("torch", "pip install torch"), "TileLang's profiler and tuner"),
        "PyCUDA": (lambda: _package("pycuda", "pip install 'tilec[pycuda]'"), "TILEC_DRIVER=pycuda alone"),
        "settings": (_settings, "running anything"),
    }
    working = set()
    for name, (check, purpose) in checks.items():
        try:
            click.echo(f"{click.style('ok     ', fg='green')}  {name:12}  {check()}")
            working.add(name)
        except (RuntimeError, OSError) as error:
            problem, _, hint = str(error).partition("\nhint: ")
            lines = [problem, f"needed for {purpose}", *[f"hint: {hint}"] * bool(hint)]
            verdict = "wrong  " if check is _settings else "missing"
            click.echo(f"{click.style(verdict, fg='yellow')}  {name:12}  " + f"\n{'':23}".join(lines))

    runner = None
    if "settings" in working:
        can_emulate = "C++ compiler" in working and os.environ.get("TILEC_DEVICE") != "cuda"
        runner = "a GPU" if "GPU" in working else "the emulator" if can_emulate else None
    building = "can be built" if "NVRTC" in working else "cannot be built"
    click.echo(f"\nKernels {building}, and {f'run on {runner}' if runner else 'cannot be run'}.")
    if "NVRTC" not in working or not runner:
        raise SystemExit(1)


def _nvrtc() -> str:
    from tilec.toolchain import nvrtc

    archs = nvrtc.supported_archs()
    nvrtc.compile_cuda(PROBE, "probe", archs[0])
    return "{}.{}".format(*nvrtc.version()) + f", for {archs[0]} to {archs[-1]}, at {nvrtc.library_path()}"


def _gpus() -> str:
    from tilec.runtime import DeviceError, selection
    from tilec.runtime.cuda import libcuda
    from tilec.toolchain import nvrtc

    if selection.device_setting() == "emulator":
        raise TilecError("TILEC_DEVICE is emulator", hint="unset it to use a GPU")
    try:
        count, (major, minor) = libcuda.device_count(), libcuda.driver_version()
    except DeviceError as error:
        raise TilecError(str(error), hint="install NVIDIA's driver; in Docker, add `--gpus all`") from None
    if not count:
        raise TilecError("the driver sees no GPU", hint="check CUDA_VISIBLE_DEVICES")
    if major < 13:
        nvrtc.library_path(12)
    devices = (selection.gpu(ordinal) for ordinal in range(count))
    return ", ".join(f"{device.name} ({device.arch})" for device in devices) + f"; a driver for CUDA {major}.{minor}"


def _host_compiler() -> str:
    from tilec.toolchain import host

    return host.compiler().version


def _addr2line() -> str:
    if path := shutil.which("addr2line") or shutil.which("llvm-addr2line"):
        return path
    raise TilecError("it is not on PATH", hint="install binutils (on Debian or Ubuntu: `apt install binutils`)")


def _cache() -> str:
    from tilec.toolchain import cache

    if not cache.is_usable():
        message = f"{cache.directory()} can't be written, or is not private"
        raise TilecError(message, hint="set TILEC_CACHE_DIR to a folder of your own")
    return f"{cache.directory()}, holding {cache.size() >> 20} of at most {cache.MAX_BYTES >> 20} MiB"


def _settings() -> str:
    from tilec.runtime.manifest.entries import TILING_MODES
    from tilec.runtime.selection import device_setting, setting

    device_setting()
    setting("TILEC_DRIVER", "pycuda", "libcuda")
    setting("TILEC_TILING", *TILING_MODES)
    setting("TILEC_LINEINFO", "0", "1")
    if (arch := os.environ.get("TILEC_ARCH")) and not re.fullmatch(r"sm_([89]|1\d)\d[af]?", arch):
        raise TilecError(f"TILEC_ARCH is {arch!r}, but must be sm_80 or later, such as sm_90a")
    chosen = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith("TILEC_")]
    return " ".join(chosen) or "the defaults"


def _package(name: str, command: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        raise TilecError("it is not installed", hint=command) from None
