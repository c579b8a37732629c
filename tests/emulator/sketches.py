"""Short kernels for tests, with each line marked as the code generator marks a Python statement."""

import textwrap

import numpy as np
import pytest
from machines import Emulator, Map

from tilec.emulator import KernelFault

PROLOGUE = """
#include "tilec.cuh"
using namespace tc;
using namespace tc::hw;
TC_USE_WGMMA(f16, 8)
extern "C" __global__ void sketch(int* a, const __grid_constant__ TensorMap map) {
const int t = threadIdx.x;
int* const s = reinterpret_cast<int*>(shared_base());
const u32 base = shared_address(s), bar = base + 4096;
check::shared_buffer("s", s, 4096, 4);
"""


def source_of(body, cluster=1):
    lines = textwrap.dedent(body).strip().splitlines()
    prologue = PROLOGUE.replace("void", f"void __cluster_dims__({cluster}, 1, 1)") if cluster > 1 else PROLOGUE
    return prologue + "".join(f"// sketch.py:{n}: {line}\n{line}\n" for n, line in enumerate(lines, 1)) + "}\n"


def run(body, *, sanitize=False, reverse=False, threads=64, cluster=1, **launch):
    """Returns `a`, which starts as 0 to 255. `map` has boxes of one row, over another array of 4 rows of 64 ints."""
    a, b = np.arange(256, dtype=np.int32), np.arange(256, dtype=np.int32).reshape(4, 64)
    arguments = [a, Map(b, b.shape, (1, 64))]
    source = source_of(body, cluster)
    Emulator(sanitize, reverse).run(source, "sketch", arguments, threads=threads, shared=4112, **launch)
    return a


def fault(body, **options):
    with pytest.raises(KernelFault) as caught:
        run(body, **options)
    return caught.value


def lines(finding):
    return [remark.location.line for remark in finding if remark.location]
