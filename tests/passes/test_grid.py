"""The order of a grid's tiles, multicast and dependent launch."""

from goldens import AMPERE, HOPPER, after, array, golden, kernel_of

from tilec import ir
from tilec.passes.grid.dependent_launch import allow_dependent_launch
from tilec.passes.grid.tile_scheduler import schedule_tiles
from tilec.passes.mma.instructions import choose_gemm_instructions
from tilec.passes.mma.operands import place_gemm_operands
from tilec.passes.pipelining.multi_buffering import multi_buffer_loads

X, Y, Z = BLOCKS = tuple(map(ir.Var, "xyz"))


def gemm(grid=(16, 32), depth=4096, steps=None, target=HOPPER, epilogue=lambda build, c: None):
    """Tiles of 128x256x64, with the loads pipelined."""
    left, right = array("A", (8192, depth), ir.f16), array("B", (depth, 8192), ir.f16)
    build = ir.Builder()
    a, b = build.alloc("a", ir.f16, (128, 64), ir.Scope.SHARED), build.alloc("b", ir.f16, (64, 256), ir.Scope.SHARED)
    c = build.alloc("c", ir.f32, (128, 256), ir.Scope.FRAGMENT)
    with build.loop(depth // 64 if steps is None else steps, "k") as k:
        build.copy(left.window((Y * 128, k * 64), a.shape), a.whole())
        build.copy(right.window((k * 64, X * 256), b.shape), b.whole())
        build.emit(ir.Gemm(a.whole(), b.whole(), c.whole()))
    epilogue(build, c)
    kernel = kernel_of(build, 256, grid, BLOCKS[: len(grid)])
    return after(kernel, choose_gemm_instructions, place_gemm_operands, multi_buffer_loads, target=target)


def tile_loop(kernel):
    """The loop over tiles, with nothing in it but the way to each one's place."""
    loop = kernel.body[-1]
    return kernel.with_body([loop.replace(body=tuple(op for op in loop.body if isinstance(op, ir.Let)))])


def test_a_grid_with_nothing_to_gain_is_the_hardwares():
    build = ir.Builder()
    build.store(array("out")[Y, X], 1.0)
    golden(after(kernel_of(build, grid=(4, 8), blocks=(X, Y)), schedule_tiles), """
        let x = blockIdx.x bounds=[0, 3]
        let y = blockIdx.y bounds=[0, 7]
        out[y, x]? = 1.0
    """)  # fmt: skip


def test_a_gemm_is_persistent_and_rasterised_in_groups():
    golden(tile_loop(after(gemm(), schedule_tiles)), """
        for tile in range(blockIdx.x, 512, gridDim.x) independent
          let top = (tile // 256) * 16
          let height = min(32 - top, 16) bounds=[1, 16]
          let x = (tile % 256) // height bounds=[0, 15]
          let y = top + ((tile % 256) % height) bounds=[0, 31]
    """)  # fmt: skip


def test_the_wait_for_earlier_kernels_follows_the_set_up():
    body = after(gemm(), allow_dependent_launch).body
    (wait,) = ir.find(body, ir.Intrinsic)
    assert {type(op) for op in body[: body.index(wait)]} == {ir.Alloc, ir.Open}
    assert isinstance(body[body.index(wait) + 1], ir.For)


def test_a_kernel_without_tma_is_launched_as_usual():
    kernel = gemm(target=AMPERE)
    assert after(kernel, allow_dependent_launch, target=AMPERE) is kernel
