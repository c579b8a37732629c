"""Arrays and values on the host."""

import numpy as np
import pytest

import tilec.warp as wp


def test_every_spelling_of_an_array_type_is_the_same_type():
    assert wp.array(dtype=float, ndim=2) == wp.array2d(dtype=wp.float32) == wp.array2d[float] != wp.array[float]
    assert wp.types.vector(3, float) is wp.vec3 is wp.vec3f and wp.mat(shape=(2, 2), dtype=wp.float16) is wp.mat22h


def test_trailing_axes_fold_into_the_element_type():
    data = np.arange(18).reshape(2, 3, 3)
    assert [wp.array(data, dtype=dtype).shape for dtype in (float, wp.vec3, wp.mat33)] == [(2, 3, 3), (2, 3), (2,)]
    assert wp.array(data).dtype is wp.int64
    np.testing.assert_array_equal(wp.array(data, dtype=wp.vec3).view(float).numpy(), data)
    with pytest.raises(ValueError, match="does not divide into elements of vec2f"):
        wp.array(data, dtype=wp.vec2)


def test_a_number_fills_every_component():
    assert wp.full(1, wp.float32(64), dtype=wp.quat).list() == [wp.quat(64)]
    assert wp.full(1, wp.vec2i(1, 2)).numpy().tolist() == [[1, 2]]
    assert wp.ones(1, dtype=wp.mat22).numpy().tolist() == [[[1, 1], [1, 1]]]


def test_a_struct_has_the_layout_of_c():
    @wp.struct
    class Mixed:
        flag: wp.bool
        wide: wp.float64
        narrow: wp.vec3h

    records = wp.array([Mixed(True, 0.1, (1, 2, 3)), Mixed()]).numpy()
    assert wp.types.type_size_in_bytes(Mixed) == 24
    assert [records[name].tolist() for name in ("flag", "wide")] == [[True, False], [0.1, 0]]
    assert records["narrow"].tolist() == [[1, 2, 3], [0, 0, 0]]


def test_views_share_memory_and_gradients():
    expected = np.arange(24, dtype=np.float32).reshape(4, 6)
    x = wp.array(expected, requires_grad=True)
    before = x.numpy()
    x[1::2, ::-3].fill_(-1)
    x.transpose()[1].assign([7, 8, 9, 10])
    x.reshape((2, -1))[1].grad.fill_(1)
    np.testing.assert_array_equal(before, expected)
    expected[1::2, ::-3], expected[:, 1] = -1, [7, 8, 9, 10]
    np.testing.assert_array_equal(x.numpy(), expected)
    np.testing.assert_array_equal(x.grad.numpy().sum(axis=1), [0, 0, 6, 6])
    assert wp.zeros_like(x).requires_grad and not x.grad.requires_grad


def test_a_copy_must_fit():
    target = wp.zeros(4, dtype=int)
    wp.copy(target, wp.array([1, 2, 3], dtype=int), dest_offset=2, src_offset=1)
    assert target.list() == [0, 0, 2, 3]
    with pytest.raises(ValueError, match="cannot copy 5 elements"):
        wp.copy(target, wp.zeros(5, dtype=int))
    with pytest.raises(TypeError, match="float32 into one of int32"):
        wp.copy(target, wp.zeros(4))


def test_torch_shares_values_and_gradients(torch_device):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(4, 3, device=torch_device, requires_grad=True)
    points = wp.from_torch(tensor, dtype=wp.vec3)
    points.fill_(wp.vec3(1, 2, 3))
    points.grad.fill_(5)
    assert (points.shape, tensor.sum().item(), tensor.grad.sum().item()) == ((4,), 24, 60)
    assert wp.to_torch(points[1:]).data_ptr() == tensor[1:].data_ptr()


def test_vector_arithmetic_works_on_the_host():
    turn = wp.quat_from_axis_angle(wp.vec3(0, 0, 1), wp.pi / 2)
    np.testing.assert_allclose(wp.quat_rotate(turn * turn, wp.vec3(1, 2, 3)), [-1, -2, 3], atol=1e-6)
    assert wp.mat22(1, 2, 3, 4) * wp.vec2(1, 1) - 2 * wp.vec2(1, 0) == wp.vec2(1, 7)
    assert (wp.vec2i(-7, 7) / 2, wp.sign(0), wp.step(-1.0), wp.uint8(257)) == (wp.vec2i(-3, 3), 1, 1.0, 1)


def test_a_device_equals_its_alias():
    with wp.ScopedDevice("cpu"):
        assert wp.zeros(1).device == "cpu" and wp.get_device().is_cpu
    assert wp.zeros(1).device == wp.get_device("cuda") == "cuda:0"


def test_without_a_copy_an_array_shares_data_of_its_own_type_and_device():
    data = np.zeros((4, 3), np.float32)
    wp.array(data[::2], dtype=wp.vec3, device="cpu", copy=False).fill_(1)
    wp.array(data, dtype=int, device="cpu", copy=False).fill_(2)
    wp.array(data, device="cuda:0", copy=False).fill_(3)
    assert data[:, 0].tolist() == [1, 0, 1, 0]
