"""Forward derivatives, against torch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tilec.warp as wp
from tilec.diagnostics import TilecError

torch = pytest.importorskip("torch")
Vector4, Matrix4 = wp.vec4d, wp.mat44d
FIRST, SECOND = (space((wp.vec3d, wp.float64)) for space in (wp.JetSpace, wp.JetSpace2))
ALONG = wp.JetSpace((wp.vec3d, wp.float64), width=1)


@wp.func
def energy(v, s, n: int):
    turned = wp.quat_rotate(SECOND.exp_map(v), wp.vec3d(1.0, 2.0, 3.0))
    total = wp.length(v + wp.vec3d(1.0)) * turned[n - 1] + wp.atan2(v.x, s) + wp.abs(s) ** wp.float64(1.5)
    for _ in range(n):
        if total > s:
            total += wp.exp(-s * s) / wp.max(s, v.y)
    return total


def reference(x):
    v, s = x[:3], x[3]
    skew = torch.linalg.cross(torch.eye(3).double(), v.expand(3, 3))
    turned = torch.matrix_exp(skew) @ torch.tensor([1.0, 2.0, 3.0]).double()
    total = (v + 1).norm() * turned[1] + torch.atan2(v[0], s) + s.abs() ** 1.5
    for _ in range(2):
        total = total + torch.exp(-s * s) / torch.maximum(s, v[1]) if total > s else total
    return total


@wp.kernel
def derive(x: wp.array[Vector4], n: int, first: wp.array[Vector4], second: wp.array[SECOND.scalar]):
    i = wp.tid()
    v, s = x[i][:3], x[i][3]
    first[i] = energy(*FIRST.seed(v, s), n).grad
    first[i + len(x)][0] = energy(*ALONG.directional(v, s, wp.vec3d(1.0, 0.0, 2.0), 3.0), n).grad[0]
    second[i] = energy(*SECOND.seed(v, s), n)


def test_gradients_and_hessians():
    points = np.array([[0, 0, 0, 0.7], [0.2, 0.5, -0.4, -0.3], [1.5, -2, 0.3, 0.4]])
    first, second = wp.zeros(6, Vector4), wp.zeros(3, SECOND.scalar)
    wp.launch(derive, dim=3, inputs=[wp.array(points, dtype=Vector4), 2, first, second])
    for index, point in enumerate(torch.tensor(points)):
        gradient, jet = torch.autograd.functional.jacobian(reference, point).numpy(), second.numpy()[index]
        assert_allclose([first.numpy()[index], jet["grad"]], [gradient] * 2, atol=1e-9)
        assert_allclose(first.numpy()[3 + index, 0], gradient @ [1, 0, 2, 3], atol=1e-9)
        assert_allclose(jet["value"], reference(point), atol=1e-9)
        assert_allclose(jet["hess"], torch.autograd.functional.hessian(reference, point), atol=1e-9)


def test_a_jet_goes_through_a_branching_builtin_and_not_a_decomposition():
    space = wp.JetSpace(wp.mat33)

    @wp.kernel
    def invert(a: wp.mat33, out: wp.array[space.grad_type_mat33]):
        out[0] = wp.inverse(space.seed(a)).grad

    @wp.kernel
    def factor(a: wp.mat33):
        wp.qr3(space.seed(a))

    a, out = np.array([[2, 1, 0], [0, 3, 1], [1, 0, 2.0]]), wp.zeros(1, space.grad_type_mat33)
    wp.launch(invert, dim=1, inputs=[wp.mat33(a), out])
    assert_allclose(out.numpy()[0], -np.kron(np.linalg.inv(a), np.linalg.inv(a).T), atol=1e-6)
    with pytest.raises(TilecError, match="no forward derivative"):
        wp.launch(factor, dim=1, inputs=[wp.mat33(a)])
