"""Tile ops, through every kind of view."""

import numpy as np
import pytest
from gradient_checks import Sketch, backward_of, check_gradients, count, gradients_of, sin

from tilec import ir
from tilec.ir import THREAD


def reduce(k, combiner, tile, axes):
    shape = tuple(extent for axis, extent in enumerate(tile.shape) if axis not in axes)
    result = k.tile(shape or (1,)).reshape(shape)
    k.emit(ir.Reduce((tile,), (result,), axes, ir.Combiner.of(combiner, ir.f64)))
    return result


def gemm_loop(dtype, accumulator, tile=(16, 8, 16), sizes=(30, 21, 13)):
    k = Sketch(blocks=2)
    (m, step, n), (rows, depth, columns) = tile, sizes
    a, b = k.array("a", rows, depth, dtype=dtype), k.array("b", depth, columns, dtype=dtype)
    c = k.array("c", rows, columns, dtype=accumulator)
    total = k.tile((m, n), accumulator, fill=0.0)
    with k.loop(ir.ceil_div(a.shape[1], step)) as i:
        left, right = k.load(a.window((k.block * m, i * step), (m, step))), k.load(b.window((i * step, 0), (step, n)))
        k.emit(ir.Gemm(left, right, total))
    k.copy(total, c.window((k.block * m, 0), (m, n)))
    return k


def test_gemm_loop_is_two_products_and_keeps_nothing():
    k = gemm_loop(ir.f64, ir.f64)
    backward = backward_of(k)
    assert (count(backward, ir.Gemm), count(backward, ir.For)) == (2, 1)
    assert [op.kind for op in ir.find(backward.kernels, ir.Atomic)] == ["add", "add"]
    assert count(backward_of(k, ["a", "c"]), ir.Gemm) == 1
    check_gradients(k)


def test_half_precision_products_stay_in_half_precision(rng):
    k = gemm_loop(ir.f16, ir.f32, tile=(32, 16, 32), sizes=(64, 48, 32))
    a, b, seed = (rng.integers(-2, 3, shape) for shape in ((64, 48), (48, 32), (64, 32)))
    k.arguments |= {"a": a.astype(np.float16), "b": b.astype(np.float16)}
    assert {(op.a.dtype, op.b.dtype) for op in ir.find(backward_of(k).kernels, ir.Gemm)} == {(ir.f16, ir.f16)}
    gradients = gradients_of(k, {"c": seed})
    np.testing.assert_array_equal(gradients["a"], seed @ b.T)
    np.testing.assert_array_equal(gradients["b"], a.T @ seed)


def test_gemm_on_views_and_on_global_memory():
    k = Sketch()
    x, y = k.array("x", 6, 5), k.array("y", 5, 5)
    tile, total = k.load(x.window((0, 0), (6, 5))), k.tile((5, 5), fill=2.0)
    k.emit(ir.Gemm(tile.T, tile, total, ir.FALSE))
    square = k.map(lambda value: value * value * 0.01, total)
    k.emit(ir.Gemm(tile[0].broadcast((5, 5)), tile.window((1, 0), (5, 5)), total, k.number("keep", 1) > 0))
    k.emit(ir.Gemm(square, total, y.window((0, 0), (5, 5))))
    check_gradients(k)


@pytest.mark.parametrize(("width", "passes", "is_known"), [(6, 5, True), (40, 70, False), (2100, 3, False)])
def test_running_product(width, passes, is_known, rng):
    k = Sketch()
    x, y = k.array("x", values=rng.uniform(0.9, 1.1, (passes, width))), k.array("y", width)
    running = k.tile((width,), fill=1.0)
    with k.loop(passes if is_known else x.shape[0]) as i:
        k.map(lambda a, b: a * b, running, k.load(x.window((i, 0), (width,))), into=running)
    k.copy(running, y.window((0,), (width,)))
    check_gradients(k)


def test_tile_used_non_linearly_then_updated_and_partly_overwritten():
    k = Sketch()
    x, y = k.array("x", 4, 6), k.array("y", 4, 6)
    tile = k.load(x.window((0, 0), (4, 6)))
    sines = k.map(sin, tile)
    k.map(lambda a, b: a * a + b, tile, sines, into=tile)
    k.copy(sines.window((0, 1), (2, 3)).T, tile.window((1, 2), (3, 2)))
    k.copy(tile[0], tile[3])
    k.copy(k.map(lambda a, b: a * b, tile, sines), y.window((0, 0), (4, 6)))
    check_gradients(k)


def test_broadcasts_are_summed_without_atomics_on_tiles():
    k = Sketch()
    x, w, y = k.array("x", 4, 6), k.array("w", 6), k.array("y", 4, 6)
    tile, row = k.load(x.window((0, 0), (4, 6))), k.load(w.window((0,), (6,)))
    scale = k.variable("scale", sin(w[0].load()))
    columns = k.load(tile.window((0, 2), (4, 1)).broadcast((4, 6)))
    result = k.map(lambda a, b, c: a * b * c * scale.load(), tile, row.broadcast((4, 6)), columns)
    k.copy(result, y.window((0, 0), (4, 6)))
    assert {op.target.buffer.scope for op in ir.find(backward_of(k).kernels, ir.Atomic)} == {ir.Scope.GLOBAL}
    check_gradients(k)


def test_stencils_gathers_and_sliding_windows():
    k = Sketch()
    x, rows, y = k.array("x", 9), k.array("rows", values=[3, 3, 0, 8, 3, 1], dtype=ir.i32), k.array("y", 4, 6)
    tile, result = k.load(x.window((0,), (9,))), k.tile((6,))
    own = k.alloc("own", ir.f64, (2,), ir.Scope.LOCAL)
    for i in range(2):
        k.store(own[i], x[i].load())
    with k.parallel((6,)) as (i,):
        k.store(result[i], tile[i].load() * tile[i + 1].load() * tile[rows[i].load()].load() * own[i % 2].load())
    windows = k.load(tile.remap((4, 6), lambda i, j: [i + j]))
    k.copy(k.map(lambda a, b: a * b, windows, result.broadcast((4, 6))), y.window((0, 0), (4, 6)))
    check_gradients(k)


def test_padding_leaks_no_nan_into_a_broadcast():
    k = Sketch()
    x, w, y = k.array("x", 5), k.array("w", 1), k.array("y", 5)
    weight = k.let(w[0].load())
    k.copy(k.map(lambda value: weight / value, k.load(x.window((0,), (8,)))), y.window((0,), (8,)))
    check_gradients(k)


def test_values_move_between_threads_and_tiles():
    k = Sketch()
    x, y, layout = k.array("x", 32), k.array("y", 32), ir.Layout.per_thread(32)
    value, tile = k.let(sin(x[THREAD].load())), k.tile((32,))
    with k.parallel((32,), layout=layout) as (i,):
        k.store(tile[i], value * value)
    mirrored = k.map(lambda a, b: a * b, tile, tile.remap((32,), lambda i: [31 - i]))
    own = k.variable("own", value)
    with k.parallel((32,), layout=layout) as (i,):
        k.store(own, own.load() * mirrored[i].load())
    k.store(y[THREAD], own.load() * value)
    check_gradients(k)


def test_loop_within_a_parallel_loop():
    k = Sketch()
    x, y = k.array("x", 7, 5), k.array("y", 7)
    tile, products = k.load(x.window((0, 0), (7, 5))), k.tile((7,), fill=1.0)
    with k.parallel((7,)) as (i,), k.loop(x.shape[1]) as j:
        k.store(products[i], products[i].load() * tile[i, j].load())
    k.copy(products, y.window((0,), (7,)))
    check_gradients(k)


@pytest.mark.parametrize("combiner", ["add", "mul", "min", "max"])
def test_reductions(combiner):
    k = Sketch()
    x, y, z = k.array("x", 3, 4, 5), k.array("y", 4), k.array("z", 1)
    if combiner == "mul":
        k.arguments["x"][0, 1, 2] = k.arguments["x"][1:, 3, 0] = 0.0
    tile = k.load(x.window((0, 0, 0), (3, 4, 5)))
    k.copy(reduce(k, combiner, tile, (0, 2)), y.window((0,), (4,)))
    k.copy(reduce(k, combiner, tile[0], (0, 1)).reshape((1,)), z.window((0,), (1,)))
    check_gradients(k)


def test_a_tie_has_one_winner():
    k = Sketch()
    x, y = k.array("x", values=[1.0, 4.0, np.nan, 4.0]), k.array("y", 1)
    k.copy(reduce(k, "max", k.load(x.window((0,), (4,))), (0,)).reshape((1,)), y.window((0,), (1,)))
    np.testing.assert_array_equal(gradients_of(k, {"y": [1.0]})["x"], [0, 1, 0, 0])


def test_reduction_by_a_function_of_two_components():
    k = Sketch()
    x, y = k.array("x", 2, 3, 7), k.array("y", 2, 3)
    (a, b), (c, d) = left, right = [tuple(ir.Var(name, ir.f64) for name in pair) for pair in ("ab", "cd")]
    complex_product = ir.Combiner(left, right, (), (a * c - b * d, a * d + b * c))
    sources = tuple(x.window((part, 0, 0), (3, 7)) for part in range(2))
    k.emit(ir.Reduce(sources, tuple(y.window((part, 0), (3,)) for part in range(2)), (1,), complex_product))
    check_gradients(k)


@pytest.mark.parametrize("combiner", ["add", "min", "max"])
def test_scans(combiner):
    k = Sketch()
    x, y = k.array("x", 3, 11), k.array("y", 2, 3, 11)
    tile, other = k.load(x.window((0, 0), (3, 11))), k.tile((3, 11))
    k.emit(ir.Scan((tile,), (other,), 0, ir.Combiner.of(combiner, ir.f64), reverse=True))
    k.emit(ir.Scan((tile,), (tile,), 1, ir.Combiner.of(combiner, ir.f64)))
    for part, result in enumerate((tile, other)):
        k.copy(k.map(sin, result), y.window((part, 0, 0), (3, 11)))
    check_gradients(k)


def test_casts_pass_gradients_between_floats_only():
    k = Sketch()
    x, y = k.array("x", values=[1.5, 2.5], dtype=ir.f32), k.array("y", 2)
    half, whole = k.tile((2,), ir.f16), k.tile((2,), ir.i32)
    k.copy(x.window((0,), (2,)), half)
    k.copy(half, whole)
    result = k.map(lambda a, b: a * a * ir.cast(b, ir.f16), half, whole)
    k.copy(result, y.window((0,), (2,)))
    np.testing.assert_array_equal(gradients_of(k, {"y": [1.0, 1.0]})["x"], [3, 10])


@pytest.mark.parametrize(("widths", "exchanges"), [((8,), 0), ((9,), 1), ((8, 16), 2)])
def test_stores_are_consumed_atomically_where_blocks_may_overlap(widths, exchanges):
    k = Sketch(blocks=3)
    x, y = k.array("x", 24), k.array("y", 24)
    for width in widths:
        k.copy(x.window((k.block * 8,), (width,)), y.window((k.block * 8,), (width,)))
    assert [op.kind for op in ir.find(backward_of(k).kernels, ir.Atomic)].count("exchange") == exchanges
