"""Arrays that a kernel finds in the structs of an array."""

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import UnsupportedError


@wp.struct
class Batch:
    tag: wp.int8
    points: wp.array2d[wp.vec2]


@wp.struct
class Selection:
    chosen: wp.indexedarray2d[int]


@pytest.fixture(autouse=True, params=["0", "1"], ids=["plain", "sanitized"])
def _sanitize(request, monkeypatch):
    monkeypatch.setenv("TILEC_SANITIZE", request.param)


def test_tiles_of_ragged_and_strided_fields(rng):
    @wp.kernel
    def total(batches: wp.array[Batch], out: wp.array[wp.vec2]):
        i, lane = wp.tid()
        points = batches[i].points
        wp.tile_store(out, wp.tile_sum(wp.tile_load(points[1:], (8, 8), (-1, 0))), i)
        if lane == 0:
            batches[i].points[0, -1].y += float(points.shape[0])

    values = [rng.integers(-9, 9, shape).astype(np.float32) for shape in ((3, 5, 2), (6, 4, 2))]
    arrays = [wp.array(values[0], dtype=wp.vec2), wp.array(values[1], dtype=wp.vec2).transpose()[::-1]]
    before = [array.numpy() for array in arrays]
    out = wp.zeros(2, dtype=wp.vec2)
    wp.launch_tiled(total, dim=2, inputs=[wp.array([Batch(1, array) for array in arrays]), out], block_dim=32)
    for old, array, found in zip(before, arrays, out.numpy(), strict=True):
        np.testing.assert_array_equal(found, old[1:].sum(axis=(0, 1)))
        old[0, -1, 1] += len(old)
        np.testing.assert_array_equal(array.numpy(), old)


def test_a_field_may_move_to_another_struct():
    @wp.kernel
    def share(batches: wp.array[Batch]):
        batches[1].points = batches[0].points
        batches[2] = Batch(wp.int8(2), batches[1].points)
        batches[2].points[0, 0] = wp.vec2(7.0)

    points = wp.zeros((1, 1), dtype=wp.vec2)
    wp.launch(share, dim=1, inputs=[wp.array([Batch(0, points), Batch(), Batch()])])
    assert points.numpy().tolist() == [[[7, 7]]]


def test_an_indexed_field_reaches_the_listed_elements():
    @wp.kernel
    def negate(selections: wp.array[Selection]):
        chosen = selections[0].chosen
        wp.tile_store(chosen, -wp.tile_load(chosen, (4, 4)))

    data = wp.array(np.arange(8).reshape(2, 4), dtype=int)
    chosen = wp.indexedarray2d(data, [None, wp.array([3, 1], dtype=int)])
    wp.launch_tiled(negate, dim=1, inputs=[wp.array([Selection(chosen)])], block_dim=32)
    assert data.numpy().tolist() == [[0, -1, 2, -3], [4, -5, 6, -7]]
    assert chosen.numpy().tolist() == [[-3, -1], [-7, -5]]


def test_a_field_takes_only_its_own_type():
    with pytest.raises(TypeError, match=r"field of type array2d\[vec2f\] cannot hold"):
        wp.array([Batch(0, wp.zeros(3))])


def test_a_gradient_through_a_field_is_refused():
    @wp.kernel
    def first(batches: wp.array[Batch], out: wp.array[wp.vec2]):
        out[0] = batches[0].points[0, 0]

    batches = wp.array([Batch(0, wp.ones((1, 1), dtype=wp.vec2, requires_grad=True))])
    with wp.Tape() as tape:
        wp.launch(first, dim=1, inputs=[batches, wp.zeros(1, dtype=wp.vec2, requires_grad=True)])
    with pytest.raises(UnsupportedError, match="no gradient can pass") as caught:
        tape.backward()
    assert "points" in caught.value.location.text
