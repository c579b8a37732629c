"""Long functions stay functions, and nothing shows it but the time to compile."""

import numpy as np
import pytest

import tilec.warp as wp
from tilec import ir
from tilec.build.fingerprint import fingerprint
from tilec.build.jit import JitKernel
from tilec.diagnostics import TilecError
from tilec.runtime import gpu_count
from tilec.warp.language.syntax import procedures
from tilec.warp.lowering.programs import Form

FLAT = Form(256, 1, tiled=False, trusted=True, partial=True)


@pytest.fixture(autouse=True)
def everything_is_long(monkeypatch):
    monkeypatch.setattr(procedures, "SHORTEST_KEPT", 0)


def invoked(kernel, form=FLAT):
    return [op.procedure.name for op in ir.find(kernel.compiled(form).forward_program, ir.Invoke)]


@wp.struct
class Body:
    mass: float
    at: wp.vec3
    table: wp.array[float]


@wp.func
def pull(body: Body, row: wp.array[float], k: int):
    total = 0.0
    for j in range(row.shape[0]):
        if row[j] > 6.0:
            break
        total += row[j] * body.table[k]
    moved = Body(body.mass + total, body.at * body.mass, body.table)
    if k < 0:
        return moved, 0.1, k
    return moved, 0.2, wp.tid()


@wp.func
def tally(counts: wp.array[int], source: wp.array[float], target: wp.array[float], i: int):
    wp.atomic_add(counts, i % 2, 1)
    target[i] = source[i] * 2.0 + 1.0


def test_values_arrays_and_effects_pass_through_calls(rng):
    @wp.kernel
    def busy(
        x: wp.array2d[float], table: wp.array[float], counts: wp.array[int], a: wp.array[float], b: wp.array[float],
        out: wp.array2d[wp.float64],
    ):  # fmt: skip
        i = wp.tid()
        body = Body(x[i, 0], wp.vec3(1.0, 2.0, x[i, 1]), table)
        for n in range(3):
            body, share, who = pull(body, x[i, n:], i - 2)
            tally(counts, a, b, i)
            a[i] += 1.0
        out[i, 0], out[i, 1], out[i, 2] = wp.float64(body.mass), wp.float64(body.at[2]), wp.float64(who)
        out[i, 3] = wp.float64(1.0) * share

    x, table = rng.integers(0, 9, (5, 4)).astype(np.float32), np.float32([1, 2, 3])
    expected = []
    for i, row in enumerate(x):
        mass, z = row[:2]
        for n in range(3):
            mass, z = mass + row[n:][: np.argmax([*(row[n:] > 6), True])].sum() * table[i - 2], z * mass
        expected.append([mass, z, *((i - 2, 0.1) if i < 2 else (i, 0.2))])
    for is_in_place in (False, True):
        counts, a, out = wp.zeros(2, dtype=int), wp.ones(5), wp.zeros((5, 4), dtype=wp.float64)
        b = a if is_in_place else wp.zeros(10)[::2]
        wp.launch(busy, 5, [wp.array(x), wp.array(table), counts, a, b, out])
        np.testing.assert_array_equal(out.numpy(), expected)
        assert (counts.list(), b.list()) == ([9, 6], [22 if is_in_place else 7] * 5)
    assert invoked(busy) == ["pull", "tally"] * 2


def doubling(depth):
    inner = doubling(depth - 1) if depth else None

    @wp.func
    def twice(x: float):
        if wp.static(inner is None):
            return x + 1.0
        else:
            return inner(inner(x))

    return twice


def test_a_tree_of_calls_takes_time_by_its_text():
    deep = doubling(17)  # written out, it is over the limit on statements

    @wp.kernel
    def count(x: wp.array[float]):
        x[0] = deep(x[0])

    wp.launch(count, 1, [x := wp.zeros(1)])
    assert x.list() == [2**17]


def test_gradients_and_fingerprints_are_those_of_the_inlined_program(monkeypatch):
    @wp.func
    def cubed(x: wp.array[float], i: int, scale: float):
        return x[i] * x[i] * scale

    def make():
        @wp.kernel
        def sixth(x: wp.array[float], y: wp.array[float]):
            i = wp.tid()
            y[i] = cubed(x, i, cubed(x, i, cubed(x, i, 1.0)))

        return sixth

    x, y = wp.array([1, 2], dtype=float, requires_grad=True), wp.zeros(2, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(kept := make(), 2, [x, y])
    tape.backward(grads={y: wp.ones(2)})
    assert (y.list(), x.grad.list(), invoked(kept)) == ([1, 64], [6, 192], ["cubed"] * 2)
    assert "TC_FUNCTION void cubed(const float* x," in JitKernel(kept.compiled(FLAT).forward_program).source()
    monkeypatch.setattr(procedures, "SHORTEST_KEPT", 10**9)
    assert not invoked(inlined := make())
    assert len({fingerprint(kernel.compiled(FLAT).forward_program) for kernel in (kept, inlined)}) == 1


@wp.func
def split(row: int, lane: int):
    return row * 2, lane * 2


def test_tile_ops_beside_calls():
    @wp.kernel
    def sums(x: wp.array2d[int], y: wp.array[int], z: wp.array[int]):
        row, lane = wp.tid()
        a, b = split(row, lane)
        a, b = split(a, b)
        wp.tile_store(y, wp.tile_sum(wp.tile(a + b)), offset=row)

    @wp.kernel
    def offsets(x: wp.array2d[int], y: wp.array[int], z: wp.array[int]):
        row, lane = wp.tid()
        a, b = split(row, lane)
        a, b = split(a, b)  # the summary can't tell that `a` is the same in all threads
        wp.tile_store(z, wp.tile_sum(wp.tile_load(x[a], shape=3)), offset=row)

    arrays = [wp.array(np.arange(15).reshape(5, 3), dtype=int), wp.zeros(2, dtype=int), wp.zeros(2, dtype=int)]
    for kernel in (sums, offsets):
        wp.launch_tiled(kernel, 2, arrays, block_dim=64)
    assert (arrays[1].list(), arrays[2].list()) == ([8064, 8320], [3, 39])
    assert [invoked(kernel, Form(64, 1, tiled=True)) for kernel in (sums, offsets)] == [["split"], []]


def test_what_must_be_known_while_compiling_still_is():
    @wp.func
    def component(v: wp.vec3, k: int):
        v[k] = 0.0
        return v

    @wp.kernel
    def overrun(x: wp.array[wp.vec3]):
        x[0] = component(x[0], 0)
        for k in range(40):
            x[0] = component(x[0], k)

    with pytest.raises(TilecError, match="this index reaches 39"):
        wp.launch(overrun, 1, [wp.zeros(1, dtype=wp.vec3)])


@pytest.mark.skipif(gpu_count(), reason="the sanitizer is the emulator's")
def test_the_sanitizer_names_the_line_in_the_function(monkeypatch):
    @wp.func
    def peek(x: wp.array2d[float], j: int):
        value = x[0, j]
        return value

    @wp.kernel
    def stray(x: wp.array2d[float], at: wp.array[int]):
        x[1, 0] = peek(x, at[0]) + peek(x, at[1])

    monkeypatch.setenv("TILEC_SANITIZE", "1")
    with pytest.raises(TilecError, match=r"(?s)index 3.*value = x\[0, j\]"):
        wp.launch(stray, 1, [wp.zeros((2, 3)), wp.array([0, 3], dtype=int)])
    assert invoked(stray) == ["peek"]


def test_a_search_is_not_unrolled_for_a_static_that_stays_the_same():
    limit = 20

    @wp.kernel
    def root(x: wp.array[float]):
        for n in range(limit):
            if float(n * n) >= x[0] * wp.static(limit - 19.0):
                x[0] = float(n)
                break

    @wp.kernel
    def by_length(x: wp.array[float]):
        for n in range(limit):
            length = len(wp.vector(0.0, length=n + 1)) - 1  # which needs the counter while compiling
            if float(length * length) >= x[0] * wp.static(limit - 19.0):
                x[0] = float(n)
                break

    for kernel, loops in ((root, 1), (by_length, 0)):
        wp.launch(kernel, 1, [x := wp.full(1, 144.0)])
        program = kernel.compiled(FLAT).forward_program
        assert (x.list(), len(ir.find(program, ir.For)), ir.find(program.inlined(), ir.For)) == ([12], loops, [])


def test_a_triangular_solve_stays_a_loop():
    @wp.kernel
    def solve(a: wp.array2d[float], x: wp.array[float]):
        wp.tile_store(x, wp.tile_lower_solve(wp.tile_load(a, shape=(20, 20)), wp.tile_load(x, shape=20)))

    wp.launch_tiled(solve, 1, [wp.array(np.tri(20), dtype=float), x := wp.ones(20)], block_dim=32)
    assert x.list() == [1] + [0] * 19
    assert solve.compiled(Form(32, 1, tiled=True)).forward.source().count("tc::SharedTile") < 5
