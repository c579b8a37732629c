"""Thread ids, partial blocks, the tape, graphs and exporting."""

from typing import Any

import numpy as np
import pytest

import tilec.warp as wp
from tilec.build.exports import ExportOptions, GenericKernel
from tilec.build.jit import JitKernel


@wp.kernel
def count_visits(visits: wp.array3d[int]):
    i, j, k = wp.tid()
    visits[i, j, k] += 1


@wp.kernel
def scale(x: wp.array[float], factor: float, y: wp.array[float]):
    i = wp.tid()
    y[i] = factor * x[i]


@pytest.mark.parametrize(("dim", "threads"), [((3, 5, 7), 16), ((3, 8), 8), ((0, 4, 4), 16)])
def test_a_flat_launch_visits_each_point_once(dim, threads):
    visits = wp.zeros((4, 9, 8), dtype=int)
    wp.launch(count_visits, dim=dim, inputs=[visits], block_dim=threads)
    expected = np.zeros(visits.shape)
    expected[tuple(map(slice, (*dim, 1)[:3]))] = 1
    np.testing.assert_array_equal(visits.numpy(), expected)


def test_threads_past_the_end_of_the_grid_take_no_part():
    @wp.func
    def product(a: float, b: float):
        return a * b

    @wp.kernel
    def summarise(x: wp.array[float], stats: wp.array2d[float], doubled: wp.array[float], visits: wp.array[int]):
        i = wp.tid()
        block, values = i // 8, wp.tile(x[i])
        wp.tile_store(stats[block], wp.tile_sum(values), 0)
        wp.tile_store(stats[block], wp.tile_max(-values), 1)
        wp.tile_store(stats[block], wp.tile_reduce(product, values), 2)
        wp.tile_store(doubled, values * 2.0, block * 8)
        wp.atomic_add(visits, 0, 1)

    x = wp.array([1] * 8 + [2, 3, 4], dtype=float, requires_grad=True)
    stats, doubled, visits = wp.zeros((2, 3), requires_grad=True), wp.full(16, -1.0), wp.zeros(1, dtype=int)
    with wp.Tape() as tape:
        wp.launch(summarise, dim=11, inputs=[x, stats, doubled, visits], block_dim=8)
    assert stats.numpy().tolist() == [[8, -1, 1], [9, -2, 24]]
    assert (doubled.list(), visits.list()) == ([2] * 8 + [4, 6, 8] + [-1] * 5, [11])
    tape.backward(grads={stats: wp.array([[0, 0, 0], [1, 100, 10]], dtype=float)})
    assert x.grad.list() == [0] * 8 + [21, 81, 61]


def test_stores_consume_gradients_and_the_tape_restores_those_of_final_outputs():
    x, middle, y = (wp.ones(3, requires_grad=True) for _ in range(3))
    with wp.Tape() as tape:
        wp.launch(scale, dim=3, inputs=[x, 100.0, middle])
        wp.launch(scale, dim=3, inputs=[x, 2.0, middle])
        wp.launch(scale, dim=3, inputs=[middle[:], 3.0, y])
    y.grad = wp.ones_like(y)
    tape.backward()
    assert [each.grad.list()[0] for each in (x, middle, y)] == [6, 0, 1]
    tape.backward()
    assert x.grad.list() == [12] * 3
    tape.zero()
    assert x.grad.list() == y.grad.list() == [0] * 3


@pytest.mark.parametrize("retain_grad", [False, True])
def test_a_value_that_every_thread_stores_has_its_true_derivative(retain_grad):
    @wp.kernel
    def triple(x: wp.array[float], y: wp.array[float]):
        y[0] = 3.0 * x[0]

    x, y = wp.ones(1, requires_grad=True), wp.zeros(1, requires_grad=True, retain_grad=retain_grad)
    with wp.Tape() as tape:
        wp.launch_tiled(triple, dim=2, inputs=[x, y], block_dim=64)
    tape.backward(y)
    assert x.grad.list() == [3]


def test_retain_grad_keeps_an_intermediate_gradient():
    x, middle, y = wp.ones(3, requires_grad=True), wp.zeros(3, requires_grad=True, retain_grad=True), wp.zeros(3)
    with wp.Tape() as tape:
        wp.launch(scale, dim=3, inputs=[x, 2.0, middle])
        wp.launch(scale, dim=3, inputs=[middle, 3.0, y])
    tape.backward(grads={y: wp.ones(3)})
    assert (x.grad.list(), middle.grad.list()) == ([6] * 3, [3] * 3)


def test_an_adjoint_launch_takes_gradients_as_arguments():
    x, y, x_gradient = wp.ones(3), wp.zeros(3), wp.ones(3)
    wp.launch(scale, dim=3, inputs=[x, 2.0, y], adj_inputs=[x_gradient, 0.0, wp.full(3, 5.0)], adjoint=True)
    assert (x_gradient.list(), y.list()) == ([11] * 3, [0] * 3)


def test_a_recorded_launch_and_a_graph_run_only_when_asked():
    x, y = wp.ones(3), wp.zeros(3)
    command = wp.launch(scale, dim=3, inputs=[x, 2.0, y], record_cmd=True)
    command.set_param_by_name("factor", 3.0)
    with wp.ScopedStream(wp.Stream()), wp.ScopedCapture() as capture:
        command.launch()
        wp.copy(x, y)
    assert y.list() == [0] * 3
    wp.capture_launch(capture.graph)
    wp.capture_launch(capture.graph)
    assert y.list() == [9] * 3


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda: [wp.ones(3), 1.0], TypeError, r"takes the arguments \(x, factor, y\), but got 2"),
        (
            lambda: [wp.ones(3, dtype=int), 1.0, wp.ones(3)],
            TypeError,
            r"`x` must be array1d\[float32\], not array1d\[int",
        ),
        (lambda: [wp.ones(3), 1.0, wp.ones((3, 1))], RuntimeError, r"`y` must be array1d\[float32\], not array2d"),
        (lambda: [wp.ones(3), "two", wp.ones(3)], TypeError, "`factor` must be a number"),
        (lambda: [[1.0], 1.0, wp.ones(3)], TypeError, "`x` must be array1d"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        wp.launch(scale, dim=3, inputs=arguments())


def test_export_gives_a_program_for_each_plausible_rank():
    def forms(kernel, **options):
        return [(len(each.dim), each.direction) for each in kernel.__tilec_programs__(ExportOptions(**options))]

    @wp.kernel(enable_backward=False)
    def clear(x: wp.array[Any]):
        x[wp.tid()] = x.dtype(0)

    assert forms(count_visits) == [(3, "forward"), (2, "forward")]
    assert forms(scale, backward=True, launch="flat") == [(1, "forward"), (1, "backward")]
    assert forms(clear, backward=True, types={"x": wp.array[wp.vec2h]}, rank=2) == [(2, "forward")]
    with pytest.raises(GenericKernel, match="`x` has type Any"):
        forms(clear)


def test_without_fuse_fp_a_product_is_rounded_before_it_is_added():
    @wp.kernel(module="unique", module_options={"fuse_fp": False})
    def residual(x: wp.array[float]):
        x[0] = x[0] * x[0] - 1.0

    x = wp.full(1, 1 + 2**-12)
    wp.launch(residual, dim=1, inputs=[x])
    (program,) = residual.__tilec_programs__(ExportOptions(rank=1))
    assert x.list() == [2**-11] and "mul_rn" in JitKernel(program).source()


def test_determinism_is_warned_of_only_where_floats_are_added_atomically(recwarn):
    @wp.kernel(module="unique", module_options={"deterministic": wp.DeterministicMode.RUN_TO_RUN})
    def total(x: wp.array[Any]):
        x[0] += x[1]

    wp.launch(total, dim=4, inputs=[wp.ones(2, dtype=int)])
    assert not recwarn.list
    with pytest.warns(UserWarning, match="adds floats atomically") as caught:
        wp.launch(total, dim=4, inputs=[wp.ones(2)])
    assert caught[0].filename == __file__
