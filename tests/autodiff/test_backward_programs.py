"""The backward program's interface: its parameters, its workspaces, hand-written adjoints, and what it refuses."""

import numpy as np
import pytest
from gradient_checks import Sketch, backward_of, check_gradients, count, gradients_of, launcher, sin

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.ir import THREAD
from tilec.ir.adjoint import WithAdjoint


def product():
    k = Sketch()
    x, n, w, y = k.array("x", 32), k.array("n", 32, dtype=ir.i32), k.array("w", 32), k.array("y", 32)
    k.store(y[THREAD], x[THREAD].load() * sin(w[THREAD].load()) + ir.cast(n[THREAD].load(), ir.f64))
    return k


def refusal(k, wrt=None):
    with pytest.raises(CompileError) as caught:
        backward_of(k, wrt)
    return caught.value.location.line, caught.value.message


def test_gradients_follow_the_forward_parameters():
    k = product()
    backward = backward_of(k, ["y", "n", "x"])
    assert backward.direction == "backward" and backward.params[:4] == k.program().params
    assert [param.gradient_of for param in backward.params[4:]] == ["x", "y"]
    assert backward.kernels[0].declared_bytes == 2 * k.program().kernels[0].declared_bytes
    assert "cos" not in str(backward) and "cos" in str(backward_of(k))
    with pytest.raises(CompileError, match="no array named `z`"):
        backward_of(k, ["z"])


def test_a_gradient_may_be_left_out():
    k = product()
    gradients = launcher(backward_of(k))(k.arguments, {"x": np.ones(32), "y": np.ones(32)})
    np.testing.assert_allclose(gradients["x"], 1 + np.sin(k.arguments["w"]))
    np.testing.assert_array_equal(gradients["y"], 0)


def test_output_is_not_repeated():
    k = product()
    k.emit(ir.Print("done\n"))
    assert count(backward_of(k), ir.Print) == 0


def test_kernels_that_share_a_workspace_and_an_output():
    k = Sketch(blocks=2)
    x, y, z = k.array("x", 16), k.array("y", 16, output=True), k.array("z", 16)
    k.workspaces.append(between := ir.workspace("between", ir.f64, (x.shape[0],)))
    for source, target in ((x, between), (between, y), (y, z)):
        k.copy(k.map(sin, k.load(source.window((8 - k.block * 8,), (8,)))), target.window((k.block * 8,), (8,)))
        k.end_kernel()
    check_gradients(k)


def test_no_gradient_stops_the_flow_and_clears_what_it_overwrites():
    k = Sketch()
    x, y = k.array("x", values=[2.0, 3.0, 4.0]), k.array("y", 3)
    tile = k.load(x.window((0,), (3,)))
    kept = k.load(tile)
    with k.parallel((2,), no_gradient=True) as (i,):
        k.store(tile[i], tile[i].load() * 10.0)
    k.copy(k.map(lambda a, b: a * b, tile, kept), y.window((0,), (3,)))
    np.testing.assert_array_equal(gradients_of(k, {"y": np.ones(3)})["x"], [20, 30, 8])


def test_hand_written_adjoints_of_a_tile_and_of_a_scalar():
    def adjoint(build, operands):
        (x,), (y,), (dx,), (dy,) = (
            operands.inputs,
            operands.outputs,
            operands.input_gradients,
            operands.output_gradients,
        )
        if x.shape:
            with build.parallel(x.shape) as at:
                build.store(dx[at], 3.0 * y[at].load() / x[at].load() * dy[at].load())
        else:
            build.store(dx, 3.0 * y.load() / x.load() * dy.load())

    k = Sketch()
    x, y = k.array("x", 8), k.array("y", 8)
    tile = k.load(x.window((0,), (8,)))
    with k.collect() as body:
        k.map(lambda value: value * value * value, tile, into=tile)
    k.emit(WithAdjoint((tile,), (tile,), tuple(body), adjoint=adjoint))
    with k.parallel((8,)) as (i,):
        value = k.variable("value", sin(tile[i].load()))
        cube = ir.Store(value, value.load() * value.load() * value.load())
        k.emit(WithAdjoint((value,), (value,), (cube,), adjoint=adjoint))
        k.store(y[i], value.load())
    assert count(backward_of(k), WithAdjoint) == 0 and " / " in str(backward_of(k))
    check_gradients(k)


def test_an_overwritten_array_is_refused_only_where_its_value_is_needed():
    k = Sketch()
    x, w, y = k.array("x", 32), k.array("w", 32), k.array("y", 32)
    k.line(7)
    k.store(y[THREAD], x[THREAD].load() * w[THREAD].load())
    k.line(8)
    k.store(x[THREAD], 0.0)
    line, message = refusal(k)
    assert line == 7 and "`x`" in message and "overwrite" in message
    backward_of(k, ["x", "y"])


def test_a_later_pass_of_a_loop_may_overwrite_too():
    k = Sketch()
    x, y = k.array("x", 32), k.array("y", 4, 32)
    with k.loop(4) as i:
        k.store(x[THREAD], ir.cast(i, ir.f64) + y[0, 0].load())
        k.line(3)
        k.atomic("add", y[1, THREAD], sin(x[THREAD].load()))
    assert refusal(k)[0] == 3


def test_an_atomics_result_is_refused_only_where_it_is_needed():
    k = Sketch()
    x, counter, y = k.array("x", 32), k.array("counter", 1, dtype=ir.i32), k.array("y", 32)
    k.line(4)
    slot = k.atomic("add", counter[0], 1)
    k.line(5)
    k.store(y[slot], x[THREAD].load())
    line, message = refusal(k)
    assert line == 4 and "atomic's result" in message
    backward_of(k, ["x"])


def test_an_intrinsic_is_refused_only_between_gradients():
    k = Sketch()
    x, w, y = k.array("x", 32), k.array("w", 32), k.array("y", 32)
    k.line(9)
    k.store(y[THREAD], k.evaluate("tc::hw::shuffle_xor", ir.f64, x[THREAD].load(), 1) * w[THREAD].load())
    assert refusal(k) == (9, "`shuffle_xor` has no gradient")
    assert count(backward_of(k, ["w", "y"]), ir.Intrinsic) == 1


def test_a_recurrence_through_a_tile_in_a_threads_own_loop_is_refused():
    k = Sketch()
    x, y = k.array("x", 4, 4), k.array("y", 4, 4)
    tile = k.load(x.window((0, 0), (4, 4)))
    k.line(6)
    with k.parallel((4,)) as (i,), k.loop(3) as j:
        k.store(tile[i, j + 1], tile[i, j + 1].load() * tile[i, j].load())
    k.copy(tile, y.window((0, 0), (4, 4)))
    line, message = refusal(k)
    assert line == 6 and "earlier contents of `tile`" in message
