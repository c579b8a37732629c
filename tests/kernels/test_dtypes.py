"""Each row of ir/dtypes.py, from the launcher through the headers and back. A new row needs no new test."""

import numpy as np
import pytest
from goldens import kernel_of

from tilec import ir
from tilec.build.jit import JitKernel
from tilec.runtime import Array, get_device
from tilec.runtime.dtypes import ITEMSIZES


def test_the_runtime_and_numpy_agree_on_every_size():
    for name, dtype in ir.DTYPES.items():
        assert dtype.size == dtype.numpy.itemsize == (ITEMSIZES[name] if dtype.bits >= 8 else 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_constants_round_as_ml_dtypes_does_but_for_saturation_and_scales():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[::3].astype(np.float64)
    numbers = halves[~np.isnan(halves)]
    ours = np.array([ir.e2m1.convert(value) for value in numbers.tolist()])
    assert ours.tobytes() == numbers.astype(ir.e2m1.numpy).astype(np.float64).tobytes()
    assert ir.e2m1.convert(np.nan) == ir.e2m1.convert(-np.nan) == 6
    scales = {1.25: 2, 3: 4, 4: 4, -2.5: 4, 0: 2.0**-127, 1.01 * 2.0**-127: 2.0**-126, np.inf: 2.0**127}
    assert {value: ir.e8m0.convert(value) for value in scales} == scales
    assert [ir.i4.convert(value) for value in (9, -9, 9.5, -2.9)] == [-7, 7, 7, -2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_type_converts_to_and_from_float32_as_its_constants_do():
    """A 4-bit type goes to and from the launcher as a byte."""
    rng, build, size, cases = np.random.default_rng(0), ir.Builder(), 256, []
    ties = np.float32([0, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6, 2.0**-127, 2.0**-126, 2.0**127, np.inf, np.nan])
    edges = np.concatenate([np.nextafter(ties, np.float32(0)), ties, np.nextafter(ties, np.float32(np.inf))])
    floats = np.ldexp(rng.uniform(-1, 1, size), rng.integers(-12, 20, size)).astype(np.float32)
    floats[: 2 * len(edges)] = [*edges, *-edges]
    for dtype in ir.DTYPES.values():
        codes = 2 if dtype is ir.boolean else 1 << min(dtype.bits, 8)
        patterns = rng.permutation(np.arange(size * dtype.size) % codes).astype(np.uint8)
        cases += [(floats, dtype), (patterns.view(dtype.numpy), ir.f32)]
    buffers, arrays = [], []
    for number, (values, dtype) in enumerate(cases):
        given = ir.DTYPES[values.dtype.name]
        src = ir.workspace(f"src{number}", given if given.bits >= 8 else ir.u8, (size,))
        dst = ir.workspace(f"dst{number}", dtype if dtype.bits >= 8 else ir.u8, (size,))
        with build.parallel((size,)) as (i,):
            build.store(dst[i], ir.bitcast(ir.cast(ir.bitcast(src[i].load(), given), dtype), dst.dtype))
        buffers += [src, dst]
        contents = values.view(src.dtype.numpy), np.zeros(size, dst.dtype.numpy)
        arrays += [Array.from_numpy(get_device(), held) for held in contents]
    JitKernel(ir.Program("k", "warp", tuple(map(ir.ArrayParam, buffers)), (kernel_of(build, size, (1,)),)))(*arrays)

    for (values, dtype), result in zip(cases, arrays[1::2], strict=True):
        expected = np.array([dtype.convert(value) for value in values.astype(np.float64).tolist()], np.float64)
        found, message = result.numpy().view(dtype.numpy).astype(np.float64), f"{values.dtype} to {dtype}"
        np.testing.assert_array_equal(found, expected, message)
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]), message)
