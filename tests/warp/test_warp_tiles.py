"""Tile builtins at awkward shapes, types and block sizes."""

from typing import Any

import ml_dtypes
import numpy as np
import pytest

import tilec.warp as wp


def whole_numbers(rng, shape, dtype=np.float32):
    """They sum exactly in any order."""
    return rng.integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize(("width", "threads"), [(1, 64), (33, 7), (1000, 96)])
def test_row_sum_matches_numpy(width, threads, rng):
    @wp.kernel
    def row_sum(x: wp.array2d[float], out: wp.array[float]):
        row = wp.tid()
        wp.tile_store(out, wp.tile_sum(wp.tile_load(x[row], shape=width)), offset=row)

    x = whole_numbers(rng, (5, width))
    out = wp.full(5, np.nan, dtype=float)
    wp.launch_tiled(row_sum, dim=[5], inputs=[wp.array(x), out], block_dim=threads)
    np.testing.assert_array_equal(out.numpy(), x.sum(axis=1))


def test_a_ragged_4d_copy_of_vectors_from_a_strided_view(rng):
    @wp.kernel
    def copy(x: wp.array4d[wp.vec3], out: wp.array4d[wp.vec3]):
        i, j, k = wp.tid()
        corner = (2 * i, 3 * j, 0, 4 * k)
        wp.tile_store(out, wp.tile_load(x, shape=(2, 3, 2, 4), offset=corner), offset=corner)

    x = whole_numbers(rng, (5, 2, 8, 3, 3))
    out = wp.full((3, 4, 2, 5), np.nan, dtype=wp.vec3)
    wp.launch_tiled(copy, dim=(2, 2, 2), inputs=[wp.array(x, dtype=wp.vec3).transpose()[:, ::2], out], block_dim=40)
    np.testing.assert_array_equal(out.numpy(), x.transpose(3, 2, 1, 0, 4)[:, ::2])


def test_a_window_stops_at_both_ends_of_a_slice():
    @wp.kernel
    def window(x: wp.array[int], out: wp.array2d[int]):
        wp.tile_store(out[0], wp.tile_load(x[2:-3], shape=8, offset=-2))
        wp.tile_store(out[1], wp.tile_load(x[::-3], shape=8))
        wp.tile_store(out[-1, 1:4], wp.tile_load(x, shape=8), offset=-1)

    out = wp.full((3, 8), -1)
    wp.launch_tiled(window, dim=1, inputs=[wp.array(np.arange(10), dtype=int), out], block_dim=32)
    assert out.numpy().tolist() == [[0, 0, 2, 3, 4, 5, 6, 0], [9, 6, 3, 0, 0, 0, 0, 0], [-1, 1, 2, 3, -1, -1, -1, -1]]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_a_product_of_run_time_shape_is_exact(dtype, rng):
    total = wp.float64 if dtype is np.float64 else wp.float32

    @wp.kernel
    def matmul(a: wp.array2d[Any], b: wp.array2d[Any], c: wp.array2d[total]):
        i, j = wp.tid()
        acc = wp.tile_zeros(shape=(32, 24), dtype=total)
        for k in range(0, a.shape[1], 16):
            left = wp.tile_load(a, shape=(32, 16), offset=(i * 32, k))
            right = wp.tile_load(b, shape=(24, 16), offset=(j * 24, k))
            wp.tile_matmul(left, wp.tile_transpose(right), acc)
        wp.tile_store(c, acc, offset=(i * 32, j * 24))

    a, b = whole_numbers(rng, (37, 41)), whole_numbers(rng, (29, 41))
    c = wp.full((37, 29), np.nan, dtype=total)
    wp.launch_tiled(matmul, dim=(2, 2), inputs=[wp.array(a.astype(dtype)), wp.array(b.astype(dtype)), c], block_dim=64)
    np.testing.assert_array_equal(c.numpy(), a @ b.T)


def test_sort_moves_structs_with_wide_keys(rng):
    @wp.struct
    class Hit:
        flag: wp.bool
        point: wp.vec2d

    @wp.kernel
    def sort(keys: wp.array[wp.int64], hits: wp.array[Hit]):
        key_tile, hit_tile = wp.tile_load(keys, 75), wp.tile_load(hits, 75)
        wp.tile_sort(key_tile, hit_tile)
        wp.tile_store(keys, key_tile)
        wp.tile_store(hits, hit_tile)

    keys = (rng.permutation(75) - 30) << 33
    key_array, hits = wp.array(keys), wp.array([Hit(key < 0, wp.vec2d(key, 1)) for key in keys])
    wp.launch_tiled(sort, dim=1, inputs=[key_array, hits], block_dim=48)
    np.testing.assert_array_equal(key_array.numpy(), np.sort(keys))
    np.testing.assert_array_equal(hits.numpy()["point"][:, 0], np.sort(keys))
    np.testing.assert_array_equal(hits.numpy()["flag"], np.arange(75) < 30)


def test_many_threads_update_the_elements_of_one_tile(rng):
    @wp.kernel
    def tally(labels: wp.array[int], counts: wp.array[wp.vec2i], total: wp.array[int]):
        _, lane = wp.tid()
        bins = wp.tile_zeros(5, dtype=wp.vec2i)
        bins[labels[lane]] += wp.vec2i(1, 0)
        bins[labels[lane]].y |= 1 << (lane % 8)
        wp.tile_store(counts, bins)
        sums = wp.tile(labels[lane])
        half = wp.block_dim() // 2
        while half > 0:
            if lane < half:
                sums[lane] += sums[lane + half]
            half //= 2
        total[0] = sums[0]

    labels = rng.integers(0, 5, 64)
    counts, total = wp.zeros(5, dtype=wp.vec2i), wp.zeros(1, dtype=int)
    wp.launch_tiled(tally, dim=1, inputs=[wp.array(labels, dtype=int), counts, total], block_dim=64)
    bits = [np.bitwise_or.reduce(1 << np.flatnonzero(labels == label) % 8) for label in range(5)]
    np.testing.assert_array_equal(counts.numpy(), np.transpose([np.bincount(labels), bits]))
    assert total.numpy()[0] == labels.sum()


def test_narrow_elements_are_updated_atomically_too():
    @wp.kernel
    def count(counts: wp.array[wp.int8], seen: wp.array[wp.bool]):
        counts[1] += 1
        seen[0] |= wp.tid() == 3

    counts, seen = wp.zeros(3, dtype=wp.int8), wp.zeros(2, dtype=bool)
    wp.launch(count, dim=100, inputs=[counts, seen], block_dim=32)
    assert (counts.list(), seen.list()) == ([0, 100, 0], [True, False])


def test_overlapping_writes_read_their_source_first():
    @wp.kernel
    def overlap(x: wp.array2d[int], out: wp.array3d[int]):
        shifted, symmetric = wp.tile_load(x, (9, 9)), wp.tile_load(x, (9, 9))
        shifted[1:] = shifted[:-1]
        symmetric += wp.tile_transpose(symmetric)
        wp.tile_store(out[0], shifted)
        wp.tile_store(out[1], symmetric)

    x, out = np.arange(81, dtype=np.int32).reshape(9, 9), wp.zeros((2, 9, 9), dtype=int)
    wp.launch_tiled(overlap, dim=1, inputs=[wp.array(x), out], block_dim=16)
    np.testing.assert_array_equal(out.numpy(), [x[[0, *range(8)]], x + x.T])


def test_extremes_skip_nan_and_idle_threads():
    @wp.kernel
    def extremes(x: wp.array[float], values: wp.array[float], places: wp.array[int]):
        row = wp.tile_load(x, 5)
        values[0], values[1] = wp.tile_min(row)[0], wp.tile_max(row)[0]
        places[0], places[1] = wp.tile_argmin(row)[0], wp.tile_argmax(row)[0]

    values, places = wp.zeros(2), wp.zeros(2, dtype=int)
    x = wp.array([np.nan, -3, -7, np.nan, -7], dtype=float)
    wp.launch_tiled(extremes, dim=1, inputs=[x, values, places], block_dim=40)
    assert (values.list(), places.list()) == ([-7, -3], [2, 1])


def test_a_struct_gets_its_gradient_through_an_axis_sum():
    @wp.struct
    class Body:
        mass: float
        position: wp.vec3

    @wp.func
    def weigh(body: Body):
        return 2.0 * body.mass + body.position.x + body.position.y + body.position.z

    @wp.kernel
    def total(bodies: wp.array[Body], loss: wp.array[float]):
        sums = wp.tile_sum(wp.tile_reshape(wp.tile_load(bodies, 8, storage="shared"), (2, 4)), axis=1)
        wp.tile_store(loss, wp.tile_sum(wp.tile_map(weigh, sums)))

    bodies, loss = wp.zeros(8, dtype=Body, requires_grad=True), wp.zeros(1, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch_tiled(total, dim=1, inputs=[bodies, loss], block_dim=8)
    tape.backward(loss)
    np.testing.assert_array_equal(bodies.grad.numpy()["mass"], 2)
    np.testing.assert_array_equal(bodies.grad.numpy()["position"], 1)


def test_a_stack_overflows_and_runs_dry():
    @wp.kernel
    def shuffle(pushed: wp.array[int], popped: wp.array[wp.vec2i], counts: wp.array[int]):
        _, lane = wp.tid()
        stack = wp.tile_stack(capacity=10, dtype=int)
        pushed[lane] = wp.tile_stack_push(stack, lane + 100, lane % 3 == 0)
        counts[0] = wp.tile_stack_count(stack)
        popped[lane] = wp.vec2i(wp.tile_stack_pop(stack))
        counts[1] = wp.tile_stack_count(stack)

    pushed, popped, counts = wp.zeros(70, dtype=int), wp.zeros(70, dtype=wp.vec2i), wp.zeros(2, dtype=int)
    wp.launch_tiled(shuffle, dim=1, inputs=[pushed, popped, counts], block_dim=70)
    stored = {slot: lane + 100 for lane, slot in enumerate(pushed.list()) if slot >= 0}
    assert sorted(stored) == list(range(10)) and all(value % 3 == 1 for value in stored.values())
    assert sorted((slot, value) for value, slot in popped.list() if slot >= 0) == sorted(stored.items())
    assert counts.list() == [10, 0]


def pcg(value):
    mixed = (value * 747796405 + 2891336453) % 2**32
    word = ((mixed >> ((mixed >> 28) + 4)) ^ mixed) * 277803737 % 2**32
    return (word >> 22) ^ word


def test_random_streams_are_exact():
    @wp.kernel
    def draw(seed: int, scalars: wp.array[float], tile: wp.array[int]):
        state = wp.rand_init(seed, 5)
        wp.tile_store(tile, wp.tile_randi(5, state, min=-3, max=997))
        for n in range(scalars.shape[0]):
            scalars[n] = wp.randf(state)

    scalars, tile = wp.zeros(2), wp.zeros(5, dtype=int)
    wp.launch_tiled(draw, dim=1, inputs=[42, scalars, tile], block_dim=3)
    state = pcg(42 + pcg(5))
    firsts = [pcg(pcg(state + lane)) for lane in range(3)]
    assert scalars.list() == [(word >> 8) / 2**24 for word in (pcg(state), pcg(pcg(state)))]
    assert tile.list() == [word % 1000 - 3 for word in (*firsts, *map(pcg, firsts[:2]))]


def test_printing(capfd):
    @wp.kernel
    def report():
        print(wp.tile_reshape(wp.tile_arange(1, 5, dtype=int), (2, 2)))
        _, lane = wp.tid()
        if lane == 0:
            print(wp.vec2(0.5, 2.0))
            wp.printf("%s %d%%\n", "done", 100)
            wp.expect_eq(lane, 0)
            wp.expect_eq(lane, 1)

    wp.launch_tiled(report, dim=1, block_dim=32)
    wp.synchronize()
    before, failure = capfd.readouterr().out.split("Error, expect_eq() failed at ")
    assert before == "[[1 2]\n [3 4]] = tile(shape=(2,2), storage=shared)\n0.5 2\ndone 100%\n"
    assert failure.endswith("in report\n\tActual: 0\n\tExpected: 1\n")
