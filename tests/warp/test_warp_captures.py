"""All of one kernel's programs see the same value of whatever it reads outside itself."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.warp as wp
from tilec.diagnostics import CompileError

GAIN = 2.0


def gain_of(position):
    return GAIN + position


@wp.func
def scaled(x: float):
    return x * GAIN


@wp.func_grad(scaled)
def scaled_gradient(x: float, adj_result: float):
    wp.adjoint[x] += GAIN * adj_result


def test_launches_of_every_form_and_the_gradient_agree(monkeypatch):
    settings, table, array, direction = SimpleNamespace(gain=3.0), [[4.0]], np.array([5.0]), wp.vec2(6.0, 0.0)

    @wp.kernel
    def read_all(x: wp.array[float], y: wp.array2d[float]):
        i = wp.tid()
        y[i, 0] = scaled(x[i])
        y[i, 1] = settings.gain
        y[i, 2] = table[0][0]
        y[i, 3] = array[0]
        y[i, 4] = wp.length(direction)
        for k in range(2):
            y[i, 5 + k] = wp.static(gain_of(k) + getattr(settings, "bias", 0.0))

    def launched(count, block_dim):
        x, y = wp.ones(count, requires_grad=True), wp.zeros((count, 7), requires_grad=True)
        with wp.Tape() as tape:
            wp.launch(read_all, dim=count, inputs=[x, y], block_dim=block_dim)
        return tape, x, y

    assert_array_equal(launched(64, 32)[2].numpy()[0], [2, 3, 4, 5, 6, 2, 3])
    monkeypatch.setitem(globals(), "GAIN", 10.0)
    settings.gain = settings.bias = table[0][0] = array[0] = direction[0] = 10.0
    tape, x, y = launched(5, 64)
    assert_array_equal(y.numpy()[0], [2, 3, 4, 5, 6, 2, 3])
    tape.backward(grads={y: wp.ones((5, 7))})
    assert_array_equal(x.grad.numpy(), np.full(5, 2))


def test_static_expressions_are_fixed_by_the_decorator():
    settings, kernels = SimpleNamespace(), []
    for settings.value in (1, 2):

        @wp.kernel
        def store(y: wp.array[int]):
            y[0] += wp.static(settings.value)

        kernels.append(store)
    y = wp.zeros(1, dtype=int)
    for kernel in kernels:
        wp.launch(kernel, dim=1, inputs=[y])
    assert y.list() == [3]


def test_a_value_that_failed_to_compile_can_be_put_right():
    settings = SimpleNamespace(value=None)

    @wp.kernel
    def store(y: wp.array[int]):
        y[0] = settings.value

    with pytest.raises(CompileError):
        wp.launch(store, dim=1, inputs=[y := wp.zeros(1, dtype=int)])
    settings.value = 4
    wp.launch(store, dim=1, inputs=[y])
    assert y.list() == [4]


def test_an_item_of_the_users_own_container_is_read_once():
    class Gains:
        value = 2

        def __getitem__(self, key):
            return self.value

    gains = Gains()

    @wp.kernel
    def store(y: wp.array[int]):
        y[wp.tid()] = gains["low"]

    wp.launch(store, dim=4, inputs=[y := wp.zeros(4, dtype=int)], block_dim=4)
    gains.value = 3
    wp.launch(store, dim=3, inputs=[y], block_dim=4)
    assert y.list() == [2] * 4


def test_a_kernel_calls_the_latest_definition_and_a_tape_the_one_that_ran(tmp_path):
    namespace = {"wp": wp, "__name__": "cells"}

    def cell(text):
        (path := tmp_path / f"cell{len(list(tmp_path.iterdir()))}.py").write_text(text)
        exec(compile(text, path, "exec"), namespace)

    inner = "@wp.func\ndef inner(x: float):\n    return x * {}\n"
    cell(inner.format(2.0) + "@wp.func\ndef outer(x: float):\n    return inner(x)\n")
    cell("from typing import Any\n@wp.kernel\ndef apply(x: wp.array[Any], y: wp.array[Any]):\n    y[0] = outer(x[0])\n")
    x, old, new = (wp.ones(1, requires_grad=True) for _ in range(3))
    with wp.Tape() as tape:
        wp.launch(namespace["apply"], dim=1, inputs=[x, old])
    cell(inner.format(3.0))
    wp.launch(namespace["apply"], dim=1, inputs=[x, new])
    tape.backward(old)
    assert [array.numpy()[0] for array in (old, new, x.grad)] == [2, 3, 2]
