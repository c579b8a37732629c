"""NVRTC fuses a product with a sum in some tilings and not in others, unless the mode settles that first."""

import re

import numpy as np
import pytest
from running import program_of

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.build.compile import plan_variants
from tilec.frontend.fusing import with_explicit_fusing
from tilec.tiling.choose import Request
from tilec.tiling.tilings import WRITTEN
from tilec.toolchain.nvrtc import compile_cuda

ROWS = 1 << 16


def through_tiles(combine):
    @T.prim_func
    def main(X: T.Tensor((ROWS, 128), "float32"), Y: T.Tensor((ROWS, 128), "float32"), scale: T.float32):
        with T.Kernel(ROWS, threads=128) as row:
            scaled, copied = T.alloc_fragment((128,), "float32"), T.alloc_fragment((128,), "float32")
            for j in T.Parallel(128):
                scaled[j] = -(X[row, j] * scale)
            T.copy(scaled, copied)
            for j in T.Parallel(128):
                Y[row, j] = combine(copied[j], scale)

    return program_of(main)


def through_a_variable(**options):
    @wp.kernel(module="unique", module_options=options)
    def main(x: wp.array[float], y: wp.array[float], scale: float):
        scaled = x[wp.tid()] * scale
        y[wp.tid()] = scaled + scale - scaled * scale

    return program_of(main, block_dim=128, rank=1, launch="flat")


@pytest.mark.parametrize(
    ("make", "fused"),
    [
        (lambda: through_tiles(lambda value, scale: value + scale), 0),
        (lambda: through_tiles(lambda value, scale: scale - T.__log(value) * scale), 1),
        (through_a_variable, 2),
        (lambda: through_a_variable(fuse_fp=False), 0),
    ],
    ids=["through tiles", "a fast logarithm", "through a variable", "with fusing off"],
)
def test_ordered_retiles_and_leaves_nvrtc_nothing_to_fuse(make, fused):
    program, sizes = make(), tuple((name, ROWS * 128) for name in ("dim0", "x_shape0", "y_shape0"))
    assert str(with_explicit_fusing(program)).count("fma(") == fused
    variants = list(plan_variants(program, "sm_90a", request=Request("ordered", sizes)))
    assert variants[0].tilings != (WRITTEN,)
    for variant in (variants[0], variants[-1]):
        ptx = compile_cuda(variant.sources[0], "main_kernel", "sm_90a").ptx
        assert not re.search(r"(add|sub)\.f32", ptx)  # only those without a rounding mode may be contracted


@pytest.mark.parametrize("mode", ["ordered", "written"])
def test_every_variant_rounds_a_written_product_and_sum_once(mode, rng, monkeypatch):
    @wp.kernel
    def residual(a: wp.array[float], b: wp.array[float], c: wp.array[float], y: wp.array[float]):
        i = wp.tid()
        product = a[i] * b[i]
        y[i] = c[i] - product

    monkeypatch.setenv("TILEC_TILING", mode)
    a, b = rng.standard_normal((2, 4000), np.float32)
    exact = (a * b - a.astype(np.float64) * b).astype(np.float32)
    for step in (1, 2):
        arrays = [wp.array(values)[::step] for values in (a, b, a * b, np.zeros_like(a))]
        wp.launch(residual, dim=len(a) // step, inputs=arrays)
        np.testing.assert_array_equal(arrays[-1].numpy(), exact[::step])
