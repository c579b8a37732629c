"""NVRTC fuses a product with a sum in some tilings and not in others, which the emulator would never show."""

import pytest
from goldens import HOPPER
from running import program_of

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.build.compile import plan_variants
from tilec.canonicalize.assumptions import Assumptions
from tilec.pipeline import run_pipeline
from tilec.tiling.choose import Request
from tilec.tiling.rewrites.coarsen import CoarsenGrid
from tilec.tiling.tilings import WRITTEN, Tiling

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
    ("make", "may_fuse"),
    [
        (lambda: through_tiles(lambda value, scale: value + scale), True),
        (lambda: through_tiles(lambda value, scale: T.max(value, 0) + scale), False),
        (lambda: through_tiles(lambda value, scale: T.__log(value) + scale), True),
        (through_a_variable, True),
        (lambda: through_a_variable(fuse_fp=False), False),
    ],
    ids=["through tiles", "through a maximum", "a fast logarithm", "through a variable", "with fusing off"],
)
def test_ordered_leaves_as_written_what_another_tiling_might_fuse_differently(make, may_fuse):
    program, sizes = make(), tuple((name, ROWS * 128) for name in ("dim0", "x_shape0", "y_shape0"))
    ordered = next(plan_variants(program, "sm_90a", request=Request("ordered", sizes)))
    assert (ordered.tilings == (WRITTEN,)) == may_fuse

    merged = Request(tilings=(Tiling((CoarsenGrid(0, 4),)),))
    compiled = run_pipeline(program, Assumptions.specialised(program), HOPPER, merged)
    assert compiled.mode == ("auto" if may_fuse else "ordered")
