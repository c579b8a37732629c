"""Run a kernel of either dialect on NumPy arrays, on the GPU or the emulator, keeping their strides and offsets."""

import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import tilec.compat
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel
from tilec.runtime import Array, get_device
from tilec.tiling.choose import AUTO


@cache
def sample(name):
    tilec.compat.install()
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "samples" / f"{name}.py")))


def program_of(kernel, **options):
    return next(iter(kernel.__tilec_programs__(ExportOptions(**options))))


def source_of(kernel, arch, request=AUTO, **options):
    return next(plan_variants(program_of(kernel, **options), arch, request=request)).sources[0]


def launch_of(kernel, arch, request=AUTO, **options):
    return next(plan_variants(program_of(kernel, **options), arch, request=request)).entry["launches"][0]


def run(kernel, *args, dim=None, **options):
    device, uploads = get_device(), {}

    def upload(arg):
        if not isinstance(arg, np.ndarray):
            return arg
        base = arg if arg.base is None else arg.base
        if id(base) not in uploads:
            uploads[id(base)] = base, Array.from_numpy(device, base.ravel(order="K"))
        whole = uploads[id(base)][1]
        address = whole.address + arg.ctypes.data - base.ctypes.data
        strides = tuple(stride // arg.itemsize for stride in arg.strides)
        return Array(device, address, arg.dtype.name, arg.shape, strides, owner=whole)

    if dim is not None:
        options["rank"] = len(dim)
    JitKernel(program_of(kernel, **options))(*map(upload, args), dim=dim)
    for base, whole in uploads.values():
        base.ravel(order="K")[:] = whole.numpy()


def whole_numbers(rng, shape, dtype="float32", limit=3):
    """They sum exactly in any order."""
    return rng.integers(-limit, limit + 1, shape).astype(dtype)


def poisoned(shape, dtype="float32"):
    """A missed store cannot pass."""
    return np.full(shape, np.nan if np.dtype(dtype).kind in "fV" else 99, dtype)
