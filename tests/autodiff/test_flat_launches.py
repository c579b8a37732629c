"""A thread that stores at its own coordinates takes the gradient there with no atomic. Any other store needs one."""

import math

import pytest
from gradient_checks import Sketch, backward_of, check_gradients, sin

from tilec import ir
from tilec.ir import THREAD

PLACES = {
    "its own": (lambda i, j, k: [(i, j, k)], True),
    "transposed and shifted": (lambda i, j, k: [(k, i + 1, j)], True),
    "shared along an axis": (lambda i, j, k: [(i, 0, k)], False),
    "shared along the first axis": (lambda i, j, k: [(j, j, k)], False),
    "shared by pairs": (lambda i, j, k: [(i, j, k // 2)], False),
    "its neighbour's too": (lambda i, j, k: [(i, j, k), (i, j, k + 1)], False),
}


@pytest.mark.parametrize("is_guarded", [True, False])
@pytest.mark.parametrize("place", PLACES)
def test_only_shared_elements_are_exchanged(place, is_guarded):
    (locate, is_own), sizes = PLACES[place], (3, 5, 3)
    k = Sketch(blocks=2)
    x, y = k.array("x", 6, 6, 6), k.array("y", 6, 6, 6)
    dims = [ir.cast(k.number(f"dim{axis}", size), ir.i64) for axis, size in enumerate(sizes)]
    total, first = math.prod(dims), ir.cast(k.block, ir.i64) * 32
    live = k.let(ir.cast(ir.call("min", total - first, 32), ir.i32))
    position = k.let(first + ir.call("min", THREAD, live - 1))
    coordinates = [k.let(ir.cast(index, ir.i32)) for index in ir.unflatten(position, dims)]
    with k.when(live > THREAD if is_guarded else ir.TRUE):  # without it, the spare threads repeat the last one
        for at in locate(*coordinates):
            k.store(y[at], sin(x[at].load()))
    k.end_kernel()
    k.kernels = [kernel.replace(grid=(ir.cast(ir.ceil_div(total, 32), ir.i32),)) for kernel in k.kernels]
    kinds = {op.kind for op in ir.find(backward_of(k).kernels, ir.Atomic)}
    assert ("exchange" not in kinds) == (is_own and is_guarded)
    if is_guarded:
        check_gradients(k)
