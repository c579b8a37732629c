"""Per-thread code: primitives, branches, loops, and elements that threads share."""

import numpy as np
import pytest
from gradient_checks import Sketch, backward_of, check_gradients, count, gradients_of, sin

from tilec import ir
from tilec.ir import THREAD


def test_every_primitive(rng):
    k = Sketch()
    primitives = [primitive for primitive in ir.PRIMITIVES.values() if primitive.partials]
    values = rng.uniform(0.1, 0.9, (len(primitives), 3, 32))
    for row, primitive in enumerate(primitives):
        if primitive.name in ("abs", "copysign", "atan2", "rem", "floormod", "cbrt", "div", "min", "max"):
            values[row] *= rng.choice([-1, 1], (3, 32))
        values[row] += primitive.name == "acosh"
    x, y = k.array("x", values=values), k.array("y", len(primitives), 32)
    for row, primitive in enumerate(primitives):
        if primitive.name != "round_tf32":  # whose derivative is that of the value before rounding
            operands = [x[row, position, THREAD].load() for position in range(primitive.arity)]
            k.store(y[row, THREAD], ir.call(primitive.name, *operands))
    check_gradients(k)


def test_every_float_primitive_has_partials():
    floats = [p for p in ir.PRIMITIVES.values() if "float" in p.kinds and p.result is None]
    assert [primitive.name for primitive in floats if primitive.partials is None] == []


def test_a_choice_not_taken_leaks_no_nan():
    k = Sketch(threads=4)
    x, w, y = k.array("x", values=[4.0, 0.0, -1.0, 1.0]), k.array("w", values=[3.0]), k.array("y", 4)
    value = k.let(x[THREAD].load())
    root = k.let(ir.call("sqrt", value) * w[0].load())
    k.store(y[THREAD], ir.select(value > 0, root, value))
    gradients = gradients_of(k, {"y": np.ones(4)})
    np.testing.assert_allclose(gradients["x"], [0.75, 1, 1, 1.5])
    np.testing.assert_allclose(gradients["w"], [3])


@pytest.mark.parametrize("steps", [1, 5])
def test_a_long_choice_is_made_and_undone_only_where_it_is_taken(steps):
    k = Sketch(blocks=2)
    x, y, i = k.array("x", 64), k.array("y", 64), k.let(k.block * 32 + THREAD)
    carried = k.variable("carried", x[63 - i].load())
    with k.loop(k.number("steps", steps)):
        shared = x[i].load() * carried.load() - 1.0  # the test and both choices use it
        long = ir.call("sqrt", shared)  # NaN where it is not taken
        for _ in range(3):
            long = sin(long) * shared + 1.0
        inner = ir.select(shared > 0.3, long, sin(shared))
        k.store(carried, ir.select(shared > 0, inner, shared * shared + 1.0))
    k.store(y[i], carried.load())
    check_gradients(k)
    body = backward_of(k).kernels[0].body
    roots = [call for call in ir.find(body, ir.Call) if call.name == "sqrt"]
    chosen = [call for op in ir.find(body, ir.If) for call in ir.find(op, ir.Call)]
    assert roots and all(root in chosen for root in roots)


def test_divergent_branches():
    k = Sketch(blocks=2)
    x, y, i = k.array("x", 64), k.array("y", 64), k.let(k.block * 32 + THREAD)
    value = k.variable("value", x[i].load())
    with k.collect() as then:
        k.store(value, value.load() * value.load())
        with k.when(value.load() > 1.5):
            k.store(value, sin(value.load()) * x[63 - i].load())
    with k.collect() as otherwise:
        k.store(value, ir.select(i > 0, x[i - 1].load() * value.load(), 2.0))
    k.emit(ir.If(value.load() > 1.0, tuple(then), tuple(otherwise)))
    k.store(y[i], value.load() * value.load())
    check_gradients(k)


@pytest.mark.parametrize(("start", "stop", "step"), [(0, 150, 1), (149, 2, -4), (5, 5, 1)])
def test_recurrence_with_run_time_bounds(start, stop, step):
    k = Sketch(threads=4)
    x, y = k.array("x", 150, 4), k.array("y", 4)
    bounds = [k.number(name, value) for name, value in (("start", start), ("stop", stop), ("step", step))]
    state = k.variable("state", x[0, THREAD].load())
    with k.loop(bounds[1], start=bounds[0], step=bounds[2]) as i:
        k.store(state, state.load() + 0.05 * sin(state.load() * x[i, THREAD].load()))
    k.store(y[THREAD], state.load())
    check_gradients(k)


def test_while_with_a_count_for_each_thread_and_a_loop_inside():
    k = Sketch()
    x, y = k.array("x", 3, 32), k.array("y", 32)
    value = k.variable("value", x[0, THREAD].load())
    with k.repeat_while(value.load() < 40.0), k.loop(THREAD % 3 + 1) as j:
        k.store(value, value.load() * (1.0 + 0.3 * x[j, THREAD].load()))
    k.store(y[THREAD], value.load())
    check_gradients(k)


def test_a_sum_keeps_no_state():
    k = Sketch()
    x, y = k.array("x", 9, 32), k.array("y", 32)
    total = k.variable("total", ir.const(0, ir.f64))
    with k.loop(x.shape[0]) as i:
        k.store(total, total.load() + sin(x[i, THREAD].load()))
    k.store(y[THREAD], total.load())
    assert count(backward_of(k), ir.For) == 1
    check_gradients(k)


def test_local_array_with_run_time_indices():
    k = Sketch()
    x, y = k.array("x", 4, 32), k.array("y", 32)
    own = k.alloc("own", ir.f64, (4,), ir.Scope.LOCAL)
    with k.loop(4) as i:
        k.store(own[i], x[i, THREAD].load())
    with k.loop(k.number("n", 6)) as i:
        k.store(own[(i + THREAD) % 4], sin(own[i % 4].load() * own[3].load()))
    k.store(y[THREAD], own[0].load() * own[1].load() + own[2].load() * own[3].load())
    check_gradients(k)


def test_all_threads_of_all_blocks_store_one_value():
    k = Sketch(blocks=3)
    x, y, z = k.array("x", 8), k.array("y", 1), k.array("z", 8)
    square = k.let(x[0].load() * x[0].load())
    k.store(y[0], square)
    tile = k.load(x.window((0,), (8,)))
    k.store(tile[3], square)
    k.copy(k.map(sin, tile), z.window((0,), (8,)))
    check_gradients(k)


def test_threads_read_and_add_to_shared_elements():
    k = Sketch()
    x, y = k.array("x", 32), k.array("y", 32)
    tile, totals = k.load(x.window((0,), (32,))), k.tile((2,), fill=1.0)
    k.atomic("add", totals[THREAD % 2], tile[THREAD // 4].load() * tile[0].load())
    k.atomic("add", y[THREAD // 2], totals[0].load() * totals[1].load())
    check_gradients(k)


def test_tree_of_products_in_shared_memory():
    k = Sketch()
    x, y = k.array("x", 32), k.array("y", 32)
    tile, half = k.load(x.window((0,), (32,))), k.variable("half", ir.const(16))
    with k.repeat_while(half.load() > 0):
        with k.when(half.load() > THREAD):
            k.store(tile[THREAD], tile[THREAD].load() * tile[THREAD + half.load()].load())
        k.store(half, half.load() // 2)
    k.copy(tile, y.window((0,), (32,)))
    check_gradients(k)


def test_atomic_maximum_gives_its_gradient_to_one_winner():
    k = Sketch(threads=4)
    x, y = k.array("x", values=[1.0, 7.0, 7.0, 2.0]), k.array("y", values=[0.0, 9.0])
    k.atomic("max", y[0], x[THREAD].load())
    k.atomic("max", y[1], x[THREAD].load())
    gradients = gradients_of(k, {"y": [1.0, 5.0]})
    assert sorted(gradients["x"][1:3]) == [0, 1] and gradients["x"].sum() == 1
    np.testing.assert_array_equal(gradients["y"], [0, 5])


def test_arrays_updated_in_place_linearly_or_row_after_row():
    k = Sketch()
    x, states = k.array("x", 32), k.array("states", 5, 32)
    k.store(x[THREAD], 3.0 * x[THREAD].load())
    with k.loop(states.shape[0] - 1) as t:
        k.store(states[t + 1, THREAD], sin(states[t, THREAD].load()) * x[THREAD].load())
    check_gradients(k)


def test_each_thread_loops_over_its_own_element_of_a_tile():
    k = Sketch()
    x, y = k.array("x", 32), k.array("y", 32)
    tile, own = k.load(x.window((0,), (32,))), k.let(31 - THREAD)
    with k.loop(THREAD % 4) as i:
        k.store(tile[own], tile[own].load() * x[i].load())
    k.copy(tile, y.window((0,), (32,)))
    check_gradients(k)
