"""The gradients of 16-bit arrays are summed in float32, and a float32 seed keeps its range through their products."""

import numpy as np
import pytest
from gradient_checks import Sketch, backward_of

import tilec.warp as wp
from tilec import ir
from tilec.autodiff import differentiate
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel
from tilec.warp.host.tape.sums import Sums

Half = wp.float16


def spreading(dtype):
    @wp.kernel
    def spread(bias: wp.array[dtype], y: wp.array[dtype]):
        y[wp.tid()] += bias[0]

    return spread


def product_into(dtype):
    @wp.kernel
    def product(a: wp.array2d[Half], b: wp.array2d[Half], c: wp.array2d[dtype]):
        i, j = wp.tid()
        total = wp.tile_zeros(shape=(16, 16), dtype=float)
        for k in range(a.shape[1] // 16):
            left = wp.tile_load(a, shape=(16, 16), offset=(16 * i, 16 * k))
            wp.tile_matmul(left, wp.tile_load(b, shape=(16, 16), offset=(16 * k, 16 * j)), total)
        wp.tile_store(c, wp.tile_astype(total, dtype=dtype), offset=(16 * i, 16 * j))

    return product


@pytest.mark.parametrize(("dtype", "launches", "threads"), [(Half, 1, 8192), (wp.bfloat16, 320, 1)])
def test_a_tape_sums_within_launches_and_across_them(dtype, launches, threads):
    x, bias, y = (wp.zeros(n, dtype=dtype, requires_grad=True) for n in (1, 1, threads))
    spread = spreading(dtype)
    with wp.Tape() as tape:
        wp.launch(spread, 1, [x, bias])
        for _ in range(launches):
            wp.launch(spread, threads, [bias[:], y])
    tape.backward(grads={y: wp.ones_like(y)})
    assert float(x.grad.numpy()[0]) == launches * threads


def test_a_backward_launch_sums_in_float32_and_adds_to_what_was_there():
    bias, y = (wp.ones(n, dtype=Half, requires_grad=True) for n in (1, 8192))
    y.grad.fill_(1)
    bias.grad.fill_(8)
    wp.launch(spreading(Half), 8192, [bias, y], adjoint=True)
    assert bias.grad.numpy()[0] == 8200


def test_a_gradient_that_would_pass_between_workspaces_is_refused():
    @wp.kernel
    def relay(x: wp.array[Half], y: wp.array[Half], z: wp.array[Half]):
        i = wp.tid()
        y[i] = Half(1.0)
        z[i] = x[i]

    program = next(iter(relay.__tilec_programs__(ExportOptions(block_dim=32))))
    backward = JitKernel(differentiate(program)).backward
    x, dx, dz = (wp.ones(4, dtype=Half) for _ in range(3))
    backward(x, x, x, grads={"x": dx, "z": dz}, dim=4)
    backward(x, x, x, grads={"z": dz}, dim=4)
    assert dx.numpy().tolist() == [2] * 4
    with pytest.raises(ValueError, match="`d_y` overlaps `d_x`"):
        backward(x, x, x, grads={"x": dx, "y": dx, "z": dz}, dim=4)
    with pytest.raises(ValueError, match="`d_y` overlaps `d_x`"):
        backward(x[1:], x[1:], x, grads={"x": dx[1:], "y": dx[:3], "z": dz}, dim=3)
    backward(x[2:], x[2:], x, grads={"x": dx[::2], "y": dx[1::2], "z": dz}, dim=2)
    with pytest.raises(ValueError, match="`d_y` overlaps `d_x`"):
        backward(x[2:], x[2:], x, grads={"x": dx[::2], "y": dx[2::-2], "z": dz}, dim=2)


def test_a_written_adjoint_sums_in_float32():
    @wp.func
    def first(values: wp.array[Half]):
        return values[0]

    @wp.func_grad(first)
    def adj_first(values: wp.array[Half], seed: Half):
        wp.adjoint[values][0] += seed

    @wp.kernel
    def spread(bias: wp.array[Half], y: wp.array[Half]):
        y[wp.tid()] = first(bias)

    bias, y = (wp.ones(n, dtype=Half, requires_grad=True) for n in (1, 4096))
    with wp.Tape() as tape:
        wp.launch(spread, 4096, [bias, y])
    tape.backward(grads={y: wp.ones_like(y)})
    assert bias.grad.numpy()[0] == 4096


def test_wp_grad_sums_in_float32():
    @wp.func
    def first(values: wp.array[Half]):
        return values[0]

    @wp.kernel
    def slopes(bias: wp.array[Half]):
        wp.grad(first)(bias)

    bias = wp.ones(1, dtype=Half, requires_grad=True)
    wp.launch(slopes, 4096, [bias])
    assert bias.grad.numpy()[0] == 4096


def test_a_seed_keeps_its_range_through_a_product(rng):
    product = product_into(wp.float32)
    for weight, size in ((1000.0, 1e-8), (1e-3, 1e5), (1.0, 0.0)):
        weights, seed = (weight * rng.uniform(1, 2, (32, 16))).astype(np.float16), size * rng.uniform(1, 2, (16, 16))
        a, c = wp.ones((16, 32), dtype=Half, requires_grad=True), wp.zeros((16, 16), requires_grad=True)
        with wp.Tape() as tape:
            wp.launch_tiled(product, (1, 1), [a, wp.array(weights), c], block_dim=32)
        tape.backward(grads={c: wp.array(seed, dtype=float)})
        np.testing.assert_allclose(a.grad.numpy(), seed @ weights.astype(float).T, rtol=2e-3)


def test_a_product_that_many_blocks_share_sums_in_float32():
    blocks = 300  # each adds 17, which float16 rounds to 16 once the sum is past 4096
    a, b = wp.ones((16 * blocks, 16), dtype=Half), wp.ones((16, 16), dtype=Half, requires_grad=True)
    c = wp.zeros((16 * blocks, 16), dtype=Half, requires_grad=True)
    c.grad.fill_(17 / 16)
    wp.launch_tiled(product_into(Half), (blocks, 1), [a, b, c], block_dim=32, adjoint=True)
    np.testing.assert_array_equal(b.grad.numpy(), 17 * blocks)


def test_a_tape_of_half_products_alone_needs_no_float32_copies(rng, monkeypatch):
    values = [rng.integers(-1, 2, (32, 32)).astype(np.float16) for _ in range(4)]
    x, first, second, seed = (wp.array(value, requires_grad=True) for value in values)
    hidden, y = (wp.zeros_like(x) for _ in range(2))
    product = product_into(Half)
    with wp.Tape() as tape:
        wp.launch_tiled(product, (2, 2), [x, first, hidden], block_dim=32)
        wp.launch_tiled(product, (2, 2), [hidden, second, y], block_dim=32)
    monkeypatch.delattr(Sums, "target")
    tape.backward(grads={y: seed})
    np.testing.assert_array_equal(first.grad.numpy(), values[0].T @ values[3] @ values[2].T)
    np.testing.assert_array_equal(x.grad.numpy(), values[3] @ values[2].T @ values[1].T)


@pytest.mark.parametrize("launches", [1, 2], ids=["in a workspace", "across launches"])
def test_a_pass_adds_its_rounded_sum_to_what_was_there(launches):
    bias, y = (wp.zeros(n, dtype=Half, requires_grad=True) for n in (1, 4098 // launches))
    spread = spreading(Half)
    with wp.Tape() as tape:
        for _ in range(launches):
            wp.launch(spread, y.size, [bias, y])
    bias.grad.fill_(0.25)
    tape.backward(grads={y: wp.full(y.size, 0.5, dtype=Half)})
    assert bias.grad.numpy()[0] == np.float16(2049) + np.float16(0.25)


@pytest.mark.parametrize(("gain", "is_scaled"), [(None, False), (2.0**-20, True)])
def test_a_float16_seed_needs_no_scale_after_a_bias_and_a_choice(gain, is_scaled):
    k = Sketch()
    a, b, bias, y = (k.array(name, 16, 16, dtype=ir.f16).window((0, 0), (16, 16)) for name in ("a", "b", "bias", "y"))
    total = k.tile((16, 16), ir.f32, fill=0)
    k.emit(ir.Gemm(k.load(a), k.load(b), total))
    k.map(lambda value, shift: value + ir.cast(shift, ir.f32), total, bias, into=total)
    k.copy(k.map(lambda value: ir.call("max", value * gain if gain else value, 0), total), y)
    assert ("inverse" in str(backward_of(k))) == is_scaled
