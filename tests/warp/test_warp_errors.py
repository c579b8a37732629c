"""A fault in a kernel is reported at its line, under the exception type that Warp programs expect."""

import importlib.util

import pytest

import tilec.warp as wp
from tilec.diagnostics import CompileError, UnsupportedError


def plain_helper(x):
    return x


@wp.func
def takes_vector(v: wp.vec3):
    return v


@wp.func
def sums_a_tile(x: float):
    return wp.tile_sum(wp.tile_ones(2))[0]


def changes_type(x, n, t):
    value = x[0, 0]
    if n > 0:
        value = n
    return value


def writes_a_chosen_view(x, n, t):
    row = t[0]
    if n > 0:
        row = t[1]
    row[0] = 1.0
    return t[1, 0]


@wp.func
def chosen_row(t: wp.tile[float, 4, 6], n: int):
    if n > 0:
        return t[1]
    return t[0]


def writes_a_returned_view(x, n, t):
    row = chosen_row(t, n)
    row += row
    wp.tile_store(x, t)


def writes_under_a_chosen_view(x, n, t):
    row = t[1] if n > 0 else t[0]
    for i in range(n):
        x[i, 0] = row[0]
        t[1, 0] = 1.0


FAULTS = [
    (lambda x, n, t: x[0, 0] * n, TypeError, r"`mul` cannot be applied to \(float32, int32\)"),
    (lambda x, n, t: wp.sin(n), TypeError, "`sin` cannot be applied to int32"),
    (lambda x, n, t: x[0, 0, 0], TypeError, "3 indices are too many"),
    (lambda x, n, t: n < 3_000_000_000, ValueError, "3000000000 is out of range for int32"),
    (lambda x, n, t: wp.mat22(wp.vec2(), wp.vec2()), TypeError, "matrix_from_rows"),
    (lambda x, n, t: x[0.5], TypeError, "must be integers or slices"),
    (lambda x, n, t: t + 1.0, TypeError, "needs two tiles"),
    (lambda x, n, t: t + t[0], ValueError, r"differ in shape: \(4, 6\) and \(6,\)"),
    (lambda x, n, t: t[4], ValueError, "index 4 is out of bounds"),
    (lambda x, n, t: t[:n], ValueError, "must be a compile-time constant"),
    (lambda x, n, t: wp.tile_zeros(n), ValueError, "must be a compile-time constant"),
    (lambda x, n, t: wp.tile_zeros((2, 0)), ValueError, "every extent must be positive"),
    (lambda x, n, t: wp.tile_zeros(2, storage="global"), ValueError, "storage must be"),
    (lambda x, n, t: wp.tile_load(x, 4), ValueError, "the array has 2 dimension"),
    (lambda x, n, t: wp.tile_store(x, wp.tile_astype(t, int)), TypeError, "holds float32, but the tile int32"),
    (lambda x, n, t: wp.tile_matmul(t, t), ValueError, "cannot multiply a 4x6 tile by a 4x6 tile"),
    (lambda x, n, t: wp.tile_reshape(t[:, :2], 8), ValueError, "requires a contiguous tile"),
    (lambda x, n, t: wp.tile_assign(t, t[1:], (2, 0)), ValueError, "does not fit"),
    (lambda x, n, t: wp.tile_arange(0, 300, dtype=wp.int8), ValueError, "stop=300 is out of range"),
    (lambda x, n, t: wp.tile_cholesky(t), ValueError, "needs a square"),
    (lambda x, n, t: wp.tile_from_thread(4, n, 32), ValueError, "names thread 32, but the block has 32"),
    (lambda x, n, t: wp.tile_randi(4, wp.rand_init(n), 5, 5), ValueError, r"no integer to draw from \[5, 5\)"),
    (lambda x, n, t: wp.untile(t), ValueError, "block_dim"),
    (lambda x, n, t: wp.tile_map(sums_a_tile, t), RuntimeError, "needs the whole block"),
    (lambda x, n, t: wp.static(n + 1), ValueError, "known only at run time"),
    (lambda x, n, t: takes_vector(n), TypeError, "`v` must be vec3f, not int32"),
    (lambda x, n, t: plain_helper(n), TypeError, "decorate your own with @wp.func"),
    (lambda x, n, t: any([n > 0]), TypeError, "`any` is plain Python"),
    (lambda x, n, t: wp.synchronize(), TypeError, "is for the host"),
    (lambda x, n, t: wp.printf("%d %d", n), TypeError, "takes 2 value"),
    (lambda x, n, t: wp.tile_lode(x, 4), AttributeError, "did you mean `tile_load`"),
    (lambda x, n, t: wp.tile_bvh_query_next(n), UnsupportedError, "not supported by tilec"),
    (changes_type, TypeError, "`value` is float32 on one path or iteration, and int32 on another"),
    (writes_a_chosen_view, UnsupportedError, "a view that is chosen at run time is a copy"),
    (writes_a_returned_view, UnsupportedError, "a view that is chosen at run time is a copy"),
    (writes_under_a_chosen_view, UnsupportedError, "a view that is chosen at run time is a copy"),
]


@pytest.mark.parametrize(("fault", "error", "message"), FAULTS)
def test_a_fault_points_into_the_users_file(fault, error, message):
    faulty = wp.func(fault)

    @wp.kernel(module="unique")
    def kernel(x: wp.array2d[float], n: int):
        faulty(x, n, wp.tile_load(x, (4, 6)))

    with pytest.raises(error, match=message) as caught:
        wp.launch_tiled(kernel, dim=1, inputs=[wp.zeros((4, 6)), 1], block_dim=32)
    assert isinstance(caught.value, CompileError) and caught.value.location.file == __file__


def test_a_parameter_needs_a_type():
    @wp.kernel(module="unique")
    def kernel(x):
        pass

    with pytest.raises(TypeError, match="`x` needs one type"):
        wp.launch(kernel, dim=1, inputs=[1])


def test_a_string_cannot_be_a_parameter():
    @wp.kernel(module="unique")
    def kernel(storage: str):
        wp.tile_zeros(4, storage=storage)

    with pytest.raises(ValueError, match="`storage` must be a compile-time constant"):
        wp.launch(kernel, dim=1, inputs=["shared"])


def test_an_unsupported_kernel_does_not_fail_its_module():
    @wp.kernel(module="mixed_support")
    def unsupported():
        wp.mesh_query_ray()

    wp.load_module(unsupported.module)
    with pytest.raises(UnsupportedError):
        wp.launch(unsupported, dim=1)


def test_an_unsupported_library_can_be_imported_but_not_used():
    from tilec.warp.sparse import bsr_zeros

    assert importlib.util.find_spec("tilec.warp.sparse")
    with pytest.raises(UnsupportedError, match=r"wp\.sparse\.bsr_zeros"):
        bsr_zeros(1, 1, float)
