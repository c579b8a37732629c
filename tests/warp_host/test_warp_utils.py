"""Scans, sums, sorts and maps of whole arrays, and the optimisers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec.warp as wp
from tilec.warp.utils import scans


@pytest.mark.parametrize("inclusive", [True, False])
def test_scans_of_any_length_in_place(inclusive, rng, monkeypatch):
    for size in (0, 1, 5000, 30_001):
        data = rng.integers(-9, 10, size).astype(np.int32)
        wp.utils.array_scan(values := wp.array(data), values, inclusive)
        assert_array_equal(values.numpy(), data.cumsum() - (not inclusive) * data)
    monkeypatch.setattr(scans, "MOST_RUNS", 3)  # for the host only, so that each run has several tiles
    values = wp.array(data)
    wp.utils.array_scan(values[:-4], values[4:], inclusive)
    assert_array_equal(values.numpy()[4:], (data.cumsum() - (not inclusive) * data)[:-4])


def test_a_scan_of_vectors_and_its_gradient(rng):
    data, seed = rng.integers(-9, 10, (2, 17_000, 2)).astype(np.float32)
    x, y = (wp.array(data, dtype=wp.vec2, requires_grad=True) for _ in range(2))
    with wp.Tape() as tape:
        wp.utils.array_scan(x, y)
    tape.backward(grads={y: wp.array(seed, dtype=wp.vec2)})
    assert_array_equal(y.numpy(), data.cumsum(0))
    assert_array_equal(x.grad.numpy(), seed[::-1].cumsum(0)[::-1])


def test_runs():
    values, heads, lengths = wp.array([4, 4, 4, -1, 7, 7, 4], dtype=int), wp.zeros(7, int), wp.zeros(7, int)
    assert wp.utils.runlength_encode(values, heads, lengths, value_count=0) == 0
    assert wp.utils.runlength_encode(values, heads, lengths) == 4
    assert_array_equal([heads.numpy()[:4], lengths.numpy()[:4]], [[4, -1, 7, 4], [3, 1, 2, 1]])


def test_sums_along_each_axis(rng):
    data = rng.integers(-3, 4, (2, 90, 70, 3)).astype(np.float32)
    x = wp.array(data, dtype=wp.vec3, requires_grad=True)
    assert_array_equal(wp.utils.array_sum(x), data.sum((0, 1, 2)))
    assert_array_equal(wp.utils.array_sum(x, value_count=0), [0, 0, 0])
    assert_array_equal(wp.utils.array_sum(x[:, 1], value_count=75), data[:, 1].reshape(-1, 3)[:75].sum(0))
    assert wp.utils.array_sum(x.view(float)) == data.sum()
    for axis in (0, 1, -1):
        assert_array_equal(wp.utils.array_sum(x, axis=axis).numpy(), data.sum(axis % 3, keepdims=True))
        squares = np.take(data**2, [0, 1], axis % 3).sum(3).sum(axis, keepdims=True)
        assert_array_equal(wp.utils.array_inner(x, x, count=2, axis=axis).numpy(), squares)
    with wp.Tape() as tape:
        loss = wp.utils.array_inner(x, x, out=wp.zeros(1, requires_grad=True))
    tape.backward(loss)
    assert loss.numpy()[0] == (data**2).sum()
    assert_array_equal(x.grad.numpy(), 2 * data)


def pairs(keys):
    return wp.array(np.tile(keys, 2)), wp.array(np.arange(2 * len(keys)), dtype=int)


@pytest.mark.parametrize("size", [700, 9001])
def test_sorts_are_stable(size, rng):
    ties = rng.integers(-50, 50, size)
    wide = rng.choice(rng.integers(-(2**31), 2**31, size // 3), size)
    for data in (ties.astype(np.float32) / 4, wide.astype(np.int32), ties.astype(np.uint32), wide * 2**31 + ties % 2):
        wp.utils.radix_sort_pairs(*(both := pairs(data)), size)
        assert_array_equal([each.numpy()[:size] for each in both], [np.sort(data), data.argsort(kind="stable")])
    wp.utils.radix_sort_pairs(*(both := pairs(wide.astype(np.int32))), size, begin_bit=3, end_bit=8)
    assert_array_equal(both[1].numpy()[:size], (wide >> 3 & 31).argsort(kind="stable"))


def test_segments_are_sorted_and_gradients_follow(rng):
    data, bounds = rng.integers(-20, 20, 300).astype(np.float32), [(250, 300), (3, 3), (7, 200), (200, 201)]
    order = np.arange(300)
    for start, end in bounds:
        order[start:end] = start + data[start:end].argsort(kind="stable")
    (keys, values), (starts, ends) = pairs(data), (wp.array(each, dtype=int) for each in zip(*bounds, strict=True))
    keys.requires_grad = True
    moved = wp.zeros_like(keys)
    with wp.Tape() as tape:
        wp.copy(moved, keys)
        wp.utils.segmented_sort_pairs(moved, values, 300, starts, ends)
    tape.backward(grads={moved: wp.array(np.arange(600), dtype=float)})
    assert_array_equal([moved.numpy()[:300], values.numpy()[:300]], [data[order], order])
    assert_array_equal(keys.grad.numpy()[order], np.arange(300))


def test_wrong_arguments_are_refused():
    ints, floats = wp.zeros(4, int), wp.zeros(4)
    for call, message in [
        (lambda: wp.utils.array_scan(ints, floats), "must be of int32"),
        (lambda: wp.utils.array_scan(ints, ints[:2]), "cannot scan 4"),
        (lambda: wp.utils.radix_sort_pairs(ints, ints, 3), "room for 6"),
        (lambda: wp.utils.array_sum(floats, value_count=5), "5 of 4"),
        (lambda: wp.utils.array_sum(floats, out=floats), "the shape"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()


def test_maps_broadcast_and_have_gradients():
    column = wp.array([[1.0], [2.0]], dtype=wp.float64, requires_grad=True)
    row = wp.array([1.0, 10.0, 100.0], dtype=wp.float64)
    with wp.Tape() as tape:
        product, is_large = wp.map(lambda x, y, z: (x * y + z, y > 5), column, row, 0.1)
    tape.backward(grads={product: wp.ones_like(product)})
    assert_array_equal(product.numpy(), np.array([[1, 10, 100], [2, 20, 200]]) + 0.1)
    assert_array_equal(is_large.numpy(), [[False, True, True]] * 2)
    assert_array_equal(column.grad.numpy(), [[111], [111]])
    row += row[::-1]
    chosen = row[wp.array([2, 1], dtype=int)]
    wp.utils.array_cast(chosen.contiguous(), whole := wp.zeros(2, int))
    chosen.fill_(7)
    assert (list(whole.numpy()), list(row.numpy())) == ([101, 20], [101, 7, 7])


@pytest.mark.parametrize(
    ("name", "options"),
    [("Adam", {"betas": (0.8, 0.99)}), ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1})],
)
def test_a_captured_optimiser_follows_torch(name, options, rng):
    torch = pytest.importorskip("torch")
    start = rng.normal(size=(4, 5, 3)).astype(np.float32)
    x, slope, tensor = wp.array(start, dtype=wp.vec3), wp.zeros((4, 5), wp.vec3), torch.tensor(start)
    ours, theirs = getattr(wp.optim, name)([x], 0.1, **options), getattr(torch.optim, name)([tensor], 0.1, **options)
    with wp.ScopedCapture() as capture:
        ours.step([slope])
    for gradient in rng.normal(size=(7, 4, 5, 3)).astype(np.float32):
        slope.assign(gradient)
        wp.capture_launch(capture.graph)
        tensor.grad = torch.tensor(gradient)
        theirs.step()
    assert ours.t == 7
    assert_allclose(x.numpy(), tensor, atol=2e-6)


def test_a_map_of_a_plain_function_sees_what_it_reads_now():
    def scaled(x):
        return x * settings["scale"] + shift

    x, kernels = wp.ones(1), []
    for scale, shift in [(2.0, 0.0), (3.0, 0.0), (3.0, 1.0), (2.0, 0.0)]:
        settings = {"scale": scale}
        assert wp.map(scaled, x).list() == [scale + shift]
        kernels.append(wp.map(scaled, x, return_kernel=True))
    assert kernels[0] is kernels[3]
    assert wp.map(wp.Function(func=scaled, key="scaled", namespace=""), x).list() == [2]
