"""Each row of ir/dtypes.py, from the launcher through the headers and back. A new row needs no new test."""

import numpy as np
import pytest
from goldens import kernel_of

from tilec import ir
from tilec.build.jit import JitKernel
from tilec.diagnostics import InternalError
from tilec.runtime import Array, get_device
from tilec.runtime.dtypes import ITEMSIZES


def test_the_runtime_and_numpy_agree_on_every_size():
    for name, dtype in ir.DTYPES.items():
        assert dtype.size == ITEMSIZES[name] == dtype.numpy.itemsize


def test_a_sub_byte_type_has_a_size_only_where_it_fills_bytes():
    nibble = ir.DType("int4", "int", 4, "tc::i4")
    assert (nibble.limits, nibble.count_in(16)) == ((-8, 7), 32)
    assert ir.Buffer("t", nibble, (3, 4), ir.Scope.SHARED).bytes == 6
    for whole_bytes in (lambda: nibble.size, lambda: ir.Buffer("t", nibble, (3,), ir.Scope.SHARED).bytes):
        with pytest.raises(InternalError, match="not a whole number of bytes"):
            whole_bytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_type_converts_to_and_from_float32_as_its_constants_do():
    rng, build, size, cases = np.random.default_rng(0), ir.Builder(), 256, []
    floats = np.ldexp(rng.uniform(-1, 1, size), rng.integers(-12, 20, size)).astype(np.float32)
    for dtype in ir.DTYPES.values():
        patterns = rng.permutation(np.arange(size * dtype.size) % (2 if dtype is ir.boolean else 256)).astype(np.uint8)
        cases += [(floats, dtype), (patterns.view(dtype.numpy), ir.f32)]
    buffers, arrays = [], []
    for number, (values, dtype) in enumerate(cases):
        src = ir.workspace(f"src{number}", ir.DTYPES[values.dtype.name], (size,))
        dst = ir.workspace(f"dst{number}", dtype, (size,))
        build.copy(src.whole(), dst.whole())
        buffers += [src, dst]
        arrays += [Array.from_numpy(get_device(), held) for held in (values, np.zeros(size, dtype.numpy))]
    JitKernel(ir.Program("k", "warp", tuple(map(ir.ArrayParam, buffers)), (kernel_of(build, size, (1,)),)))(*arrays)

    for (values, dtype), result in zip(cases, arrays[1::2], strict=True):
        expected = np.array([dtype.convert(value) for value in values.astype(np.float64).tolist()], np.float64)
        np.testing.assert_array_equal(result.numpy().astype(np.float64), expected, f"{values.dtype} to {dtype}")
