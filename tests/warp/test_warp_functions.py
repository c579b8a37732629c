"""References, a user's operators, a struct's functions, and the names and comparisons that need no spelling out."""

from typing import Any

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import CompileError


@wp.struct
class Dual:
    value: float
    slope: float


@wp.func
def mul(a: Dual, b: Dual):
    return Dual(a.value * b.value, a.value * b.slope + a.slope * b.value)


@wp.func
def mod(a: int, b: int):
    return (a % b + b) % b


@wp.func
def floordiv(a: float, b: float):
    return 0.0


@wp.func
def order(low: wp.ref[float], high: wp.ref[float]):
    if low > high:
        low, high = high, low
    return 0.0


@wp.func
def grow(x: wp.ref[Any], times: int):
    for _ in range(times):
        x *= 2.0


def test_a_reference_changes_a_name_a_field_a_component_and_an_element():
    @wp.kernel
    def sort(x: wp.array[float], n: int, out: wp.array[wp.vec4]):
        b, c = 2.5, Dual(x[1], x[2])
        if n > 0:  # noqa: SIM108
            a = x[0]
        else:
            a = 0.0
        v = wp.vec2(x[2], x[0])
        first = a + order(a, high=b)
        order(c.slope, c.value)
        for _ in range(n):
            grow(v, 1)
            grow(v[1], n)
        out[0] = wp.vec4(first, a * b, c.slope, v[0] + v[1])
        grow(out[0].z, n)

    x, out = wp.array([4.0, 1.0, 3.0], dtype=float, requires_grad=True), wp.zeros(1, wp.vec4, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(sort, dim=1, inputs=[x, 2, out])
    assert out.numpy().tolist() == [[4, 10, 4, 3 * 4 + 4 * 64]]
    tape.backward(grads={out: wp.ones_like(out)})
    assert x.grad.numpy().tolist() == [1 + 2.5 + 64, 4, 4]


def test_a_reference_needs_a_place():
    @wp.kernel
    def temporary(x: float):
        order(x + 1.0, x)

    with pytest.raises(CompileError, match="`low` must be a variable, field or element of type float32"):
        wp.launch(temporary, dim=1, inputs=[1.0])


def test_a_function_named_for_an_operator_is_that_operator():
    @wp.struct
    class Cubic:
        factor: float
        law = mul

    @wp.kernel
    def cube(rule: Any, x: float, n: int, out: wp.array[wp.vec3]):
        d = Dual(x, 1.0)
        power = rule.law(d, d)
        power *= type(rule).law(d * d, Dual(rule.factor, 0.0))
        out[0] = vec3(power.value, power.slope, float(-n % (7 // 2)) * length(vec2(3.0, 4.0)))  # noqa: F821

    wp.launch(cube, dim=1, inputs=[Cubic(0.5), 2.0, 4, out := wp.zeros(1, dtype=wp.vec3)])
    assert out.numpy().tolist() == [[8, 16, 10]]


def test_a_draw_with_no_prefix_advances_its_state():
    @wp.kernel
    def draw(out: wp.array[float]):
        bare, spelt = rand_init(1), wp.rand_init(1)  # noqa: F821
        out[0], out[1] = randf(bare) - randf(bare), wp.randf(spelt) - wp.randf(spelt)  # noqa: F821

    wp.launch(draw, dim=1, inputs=[out := wp.zeros(2)])
    assert out.numpy()[0] == out.numpy()[1] != 0


def test_comparisons_convert_as_in_c():
    @wp.kernel
    def compare(i: int, x: float, u: wp.uint32, b: wp.uint8, big: wp.int64, out: wp.array[bool]):
        for k, truth in enumerate(
            (i < x, i < -1.5, i < u, i < b, big > i, (x < 0.0) == 1, (i < 0) > (x > 0.0), u == b)
        ):
            out[k] = truth

    wp.launch(compare, dim=1, inputs=[-2, -1.75, 200, 200, 2**40, out := wp.zeros(8, dtype=bool)])
    assert out.numpy().tolist() == [1, 1, 0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("rolled", [False, True])
def test_a_name_that_a_loop_first_binds_outlives_a_jump(rolled):
    @wp.kernel
    def find(x: wp.array[float], out: wp.array[wp.vec3]):
        bounds = (x[0], 0)
        for k in range(len(x) if wp.static(rolled) else 5):
            if x[k] < 0.0:
                continue
            if x[k] > float(wp.tid() + 2):
                found = k
                break
            last = x[k] * x[k]
            bounds = (x[k], bounds[1] + 1)
        out[wp.tid()] = wp.vec3(float(found), last, bounds[0] + float(bounds[1]))

    x, out = wp.array([1, -1, 3, -1, 9], dtype=float, requires_grad=True), wp.zeros(2, wp.vec3, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(find, dim=2, inputs=[x, out])
    assert out.numpy().tolist() == [[2, 1, 2], [4, 9, 5]]
    tape.backward(grads={out: wp.ones_like(out)})
    np.testing.assert_array_equal(x.grad.numpy(), [3, 0, 7, 0, 0])


@wp.func
def positive_pair(x: float):
    if x > 0.0:
        return wp.vec2(*wp.vec2(x, 1.0)), 7


def test_a_function_that_ends_with_no_return_gives_zero():
    @wp.kernel
    def pairs(x: wp.array[float], out: wp.array[wp.vec3]):
        pair, count = positive_pair(x[wp.tid()])
        out[wp.tid()] = wp.vec3(*pair, wp.float(count * type(pair).length))

    wp.launch(pairs, dim=2, inputs=[wp.array([2.0, -2.0], dtype=float), out := wp.ones(2, dtype=wp.vec3)])
    assert out.numpy().tolist() == [[2, 1, 14], [0, 0, 0]]


def test_a_slot_from_a_counter_passes_gradients_on_a_tape():
    @wp.kernel
    def compact(x: wp.array2d[float], count: wp.array[int], where: wp.array[wp.uint64], out: wp.array[float]):
        where[0] = x.ptr
        for k in range(x.shape[1]):
            if x[wp.tid(), k] > 0.0:
                out[wp.atomic_add(count, 0, 1)] = x[wp.tid(), k] ** 2.0

    x = wp.array([[1, -2, 3], [-4, 5, 6]], dtype=float, requires_grad=True)
    count, where, out = wp.zeros(1, dtype=int), wp.zeros(1, dtype=wp.uint64), wp.zeros(4, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(compact, dim=2, inputs=[x, count, where, out])
    tape.backward(grads={out: wp.clone(out)})
    np.testing.assert_array_equal(x.grad.numpy(), 2 * np.maximum(x.numpy(), 0) ** 3)
    assert (count.numpy()[0], where.numpy()[0]) == (4, x.ptr)
    with pytest.raises(CompileError, match="needs this atomic's result"):
        wp.launch(compact, dim=2, inputs=[x, count, where, out], adjoint=True)


@wp.func
def exponential(i: int, s: Dual, out: wp.array[float]):
    out[i] = wp.exp(s.value)


@wp.func_grad(exponential)
def adj_exponential(i: int, s: Dual, out: wp.array[float]):
    wp.adjoint[s.value] += out[i] * wp.adjoint[out][i]


def test_a_written_gradient_reads_its_functions_result_and_names_a_field():
    @wp.kernel
    def once(x: wp.array[float], out: wp.array[float]):
        exponential(wp.tid(), Dual(x[wp.tid()], 0.0), out)

    @wp.kernel
    def repeatedly(x: wp.array[float], out: wp.array[float]):
        for k in range(len(x)):
            exponential(0, Dual(x[k], 0.0), out)

    x, out = wp.array([0.0, 1.0], dtype=float, requires_grad=True), wp.zeros(2, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(once, dim=2, inputs=[x, out])
    tape.backward(grads={out: wp.ones_like(out)})
    np.testing.assert_allclose(x.grad.numpy(), [1, np.e], rtol=1e-6)
    with pytest.raises(CompileError, match="may overwrite"):
        wp.launch(repeatedly, dim=1, inputs=[x, out], adjoint=True)


def test_a_scatter_takes_its_flag_by_position():
    @wp.kernel
    def scatter(out: wp.array[float]):
        _, lane = wp.tid()
        bins = wp.tile_ones(4, dtype=float)
        wp.tile_scatter_add(bins, lane // 8, float(lane), lane % 8 == 1, False)
        wp.tile_store(out, bins)

    wp.launch_tiled(scatter, dim=1, inputs=[out := wp.zeros(4)], block_dim=32)
    assert out.numpy().tolist() == [2, 10, 18, 26]
