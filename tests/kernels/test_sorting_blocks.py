"""A kernel that sorts or transforms gets the block size that suits its routine, unless it could tell."""

import numpy as np
import pytest
from running import launch_of, poisoned, run

import tilec.warp as wp

Rows = wp.array2d[float]


def sorter(width):
    @wp.kernel
    def sort(keys: Rows, values: Rows, sorted_keys: Rows, moved: Rows):
        row = wp.tid()
        key_tile, value_tile = wp.tile_load(keys[row], shape=width), wp.tile_load(values[row], shape=width)
        wp.tile_sort(key_tile, value_tile)
        wp.tile_store(sorted_keys[row], key_tile)
        wp.tile_store(moved[row], value_tile)

    return sort


@pytest.mark.parametrize(
    ("width", "asked", "given"),
    [(1024, 256, 32), (20, 100, 100), (1025, 256, 64), (2100, 192, 192), (4096, 1024, 128), (4096, 96, 96)],
)
def test_a_sort_takes_no_more_threads_than_suit_it(width, asked, given, rng):
    launch = launch_of(sorter(width), "sm_90a", block_dim=asked, rank=1)
    assert (launch["block_dim"], launch["threads"]) == (asked, given)
    keys = rng.permutation(2 * width).reshape(2, width).astype(np.float32)
    ordered, moved = poisoned(keys.shape), poisoned(keys.shape)
    run(sorter(width), keys, -keys, ordered, moved, dim=(2,), block_dim=asked)
    np.testing.assert_array_equal(ordered, np.sort(keys))
    np.testing.assert_array_equal(moved, -ordered)


def test_a_long_sort_still_fits_in_shared_memory():
    @wp.kernel
    def long_sort(keys: wp.array[wp.float64], order: wp.array[wp.int16]):
        key_tile, places = wp.tile_load(keys, shape=9000), wp.tile_load(order, shape=9000)
        wp.tile_sort(key_tile, places)
        wp.tile_store(order, places)

    assert launch_of(long_sort, "sm_90a", block_dim=768, rank=1)["threads"] == 768


@wp.kernel
def beside_a_large_tile(x: wp.array[float], y: wp.array[float]):
    keys = wp.tile_load(x, shape=64)
    wp.tile_sort(keys, wp.tile_arange(64, dtype=int))
    wp.tile_store(y, wp.tile_load(x, shape=4096, storage="shared") * keys[0])


@wp.kernel
def beside_a_loop(x: wp.array[float], y: wp.array[float]):
    keys = wp.tile_zeros(64, dtype=float)
    for start in range(0, x.shape[0], 64):
        keys += wp.tile_load(x, shape=64, offset=start)
    wp.tile_sort(keys, wp.tile_arange(64, dtype=int))
    wp.tile_store(y, keys)


@wp.kernel
def within_a_loop(x: wp.array[float], y: wp.array[float]):
    for start in range(0, x.shape[0], 64):
        keys = wp.tile_load(x, shape=64, offset=start)
        wp.tile_sort(keys, wp.tile_arange(64, dtype=int))
        wp.tile_store(y, keys, offset=start)


@pytest.mark.parametrize(("kernel", "given"), [(beside_a_large_tile, 128), (beside_a_loop, 256), (within_a_loop, 32)])
def test_other_work_keeps_the_threads_that_it_needs(kernel, given):
    assert launch_of(kernel, "sm_90a", block_dim=256, rank=1)["threads"] == given


@wp.kernel
def by_block_dim(x: wp.array[float], seen: wp.array[int]):
    keys = wp.tile_load(x, shape=64)
    wp.tile_sort(keys, wp.tile_arange(64, dtype=int))
    seen[0] = wp.block_dim() + int(keys[0])


@wp.kernel
def by_atomics(x: wp.array[float], seen: wp.array[int]):
    keys = wp.tile_load(x, shape=64)
    wp.tile_sort(keys, wp.tile_arange(64, dtype=int))
    seen[0] += 1 + int(keys[0])


@wp.kernel
def by_thread_index(x: wp.array[float], seen: wp.array[int]):
    _, thread = wp.tid()
    keys = wp.tile_load(x, shape=64)
    wp.tile_sort(keys, wp.tile_arange(64, dtype=int))
    if thread == 127:
        seen[0] = 128 + int(keys[0])


@pytest.mark.parametrize("kernel", [by_block_dim, by_atomics, by_thread_index], ids=lambda kernel: kernel.key)
def test_a_kernel_that_counts_its_threads_keeps_them(kernel):
    run(kernel, np.arange(64, dtype=np.float32)[::-1].copy(), seen := np.zeros(1, np.int32), dim=(1,), block_dim=128)
    assert seen[0] == 128


def test_gradients_follow_the_order_that_equal_keys_were_given(rng):
    keys, places = rng.integers(0, 5, (1, 1024)).astype(np.float32), np.arange(1024, dtype=np.float32)[None]
    arrays = [wp.array(data, requires_grad=True) for data in (keys, places, keys, keys)]
    with wp.Tape() as tape:
        wp.launch_tiled(sorter(1024), dim=1, inputs=arrays[:2], outputs=arrays[2:], block_dim=256)
    moved = arrays[3].numpy().copy()
    tape.backward(grads={arrays[3]: wp.array(moved)})
    np.testing.assert_array_equal(arrays[1].grad.numpy(), places)


def crowded(rng, width, dtype, spread):
    """Neighbouring values of the type, in a range that two outliers stretch."""
    bits = f"u{np.dtype(dtype).itemsize}"
    keys = (np.ones(width, dtype).view(bits) + rng.integers(0, spread, width).astype(bits)).view(dtype)
    limits = np.finfo(dtype) if keys.dtype.kind == "f" else np.iinfo(dtype)
    keys[rng.choice(width, 2, replace=False)] = limits.min, limits.max
    return keys


@pytest.mark.parametrize(
    ("width", "threads", "dtype"),
    [(1000, 32, "float32"), (2048, 64, "int32"), (300, 96, "float64"), (37, 64, "uint32"), (129, 32, "int64")],
)
def test_keys_are_sorted_however_they_crowd_and_equal_ones_keep_their_order(width, threads, dtype, rng):
    element = getattr(wp, dtype)

    @wp.kernel(enable_backward=False)
    def argsort(keys: wp.array2d[element], order: wp.array2d[int]):
        row = wp.tid()
        key_tile, places = wp.tile_load(keys[row], shape=width), wp.tile_arange(width, dtype=int)
        wp.tile_sort(key_tile, places)
        wp.tile_store(order[row], places)

    rows = [crowded(rng, width, dtype, 1 << bits) for bits in (0, 3, 12, 17, 20, 23, 29)]
    rows += [rng.integers(0, 50, width).astype(dtype), np.full(width, rows[0].max()), rows[3][::-1]]
    if dtype.startswith("float"):
        rows += [rng.standard_normal(width), rng.choice([np.nan, -np.nan, np.inf, -np.inf, 1, 1.0000002], width)]
    keys = np.array(rows, dtype)
    run(argsort, keys, order := np.full(keys.shape, -1, np.int32), dim=(len(keys),), block_dim=threads)
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))


def test_a_transform_takes_a_thread_for_each_butterfly_and_keeps_its_gradient(rng):
    @wp.kernel
    def transform(signals: wp.array2d[wp.vec2], spectra: wp.array2d[wp.vec2]):
        signal = wp.tile_load(signals, shape=(2, 256))
        wp.tile_fft(signal)
        wp.tile_store(spectra, signal)

    assert launch_of(transform, "sm_90a", block_dim=256, rank=1)["threads"] == 32
    x, seed = rng.normal(size=(2, 2, 256, 2)).astype(np.float32)
    signals, spectra = (wp.array(x, dtype=wp.vec2, requires_grad=True) for _ in range(2))
    with wp.Tape() as tape:
        wp.launch_tiled(transform, dim=1, inputs=[signals, spectra], block_dim=256)
    np.testing.assert_allclose(spectra.numpy() @ [1, 1j], np.fft.fft(x @ [1, 1j]), atol=1e-4)
    tape.backward(grads={spectra: wp.array(seed, dtype=wp.vec2)})
    np.testing.assert_allclose(signals.grad.numpy() @ [1, 1j], 256 * np.fft.ifft(seed @ [1, 1j]), atol=1e-4)
