"""Every public name of Warp can be imported, and those that tilec lacks raise only when they are used."""

import copy
import ctypes
import importlib
import re
from pathlib import Path
from typing import TypeVar

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import UnsupportedError


def test_every_public_name_exists():
    listed = Path(__file__).with_name("public_names.txt").read_text().split("\n\n")[1:]
    missing = []
    for name, *members in (re.split(r"[:\s]+", entry.strip(" :\n")) for entry in listed):
        module = importlib.import_module(f"tilec.{name}")
        missing += [f"{name}.{member}" for member in members if not hasattr(module, member)]
    assert len(listed) > 20 and not missing


def test_what_is_lacking_can_be_declared_and_is_refused_when_used():
    from tilec.warp.fem import Field, integrand
    from tilec.warp.sparse import BsrMatrix

    @wp.struct
    class Scene:
        textures: wp.array[wp.Texture2D]
        query: wp.MeshQueryPoint

    @integrand(kernel_options={})
    def form(u: Field, matrix: BsrMatrix[float] | wp.Mesh | None): ...

    class Surface(wp.Mesh): ...

    @wp.kernel
    def sample(textures: wp.array[wp.Texture2D], out: wp.array[float]):
        out[0] = wp.texture_sample(textures[0], 0.5)

    assert not isinstance(Scene, wp.Mesh)
    for use, name in [(form, "wp.fem.integrand"), (Surface, "wp.Mesh"), (wp.Volume.load, "wp.Volume.load")]:
        with pytest.raises(UnsupportedError, match=f"`{name}` is not supported"):
            use()
    with pytest.raises(UnsupportedError, match=r"textures\[0\]"):
        wp.launch(sample, dim=1, inputs=[None, wp.zeros(1)])


def test_array_types_are_arrays_that_take_attributes():
    positions = wp.array(dtype=wp.vec3, ndim=2)
    positions.shape = ("worlds", "bodies")
    assert isinstance(positions, wp.array) and copy.deepcopy(positions).shape == ("worlds", "bodies")
    assert positions == wp.array2d[wp.vec3] and wp.array(dtype=wp.vec3, ndim=2).shape == (0, 0)
    assert (wp.array[float] | None).__args__ == (wp.array[float], type(None))

    def double(x: wp.array[TypeVar("T")], unused: positions):
        x[wp.tid()] *= 2

    kernel, x = wp.Kernel(double, key="twice"), wp.array([1, 2], dtype=int)
    wp.launch(kernel, dim=2, inputs=[x, wp.array2d(dtype=wp.vec3)])
    assert list(x.numpy()) == [2, 4] and kernel.module.kernels["twice"] is kernel
    assert [argument.label for argument in kernel.adj.args] == ["x", "unused"]


def test_a_builtin_is_found_by_its_native_name():
    moved, shift = wp.vec3(), wp.transform(wp.vec3(1, 2, 3), wp.quat(0, 0, 1, 0))
    wp._src.context.runtime.core.wp_builtin_transform_point_transformf_vec3f(shift, wp.vec3(1), ctypes.byref(moved))
    assert moved == wp.vec3(0, 1, 4)


def test_questions_about_types():
    types, kinds = wp.types, [float, wp.bool, wp.uint8, wp.vec3, wp.quat, wp.mat22, wp.array[float]]
    assert [types.type_is_scalar(kind) for kind in kinds] == [1, 0, 1, 0, 0, 0, 0]
    assert [types.type_is_vector(kind) for kind in kinds] == [0, 0, 0, 1, 0, 0, 0]
    assert [types.type_is_value(kind) for kind in kinds] == [1, 1, 1, 1, 1, 1, 0]
    assert types.is_int(wp.int8(1)) and not types.is_int(True) and types.type_size(wp.transform) == 7
    assert types.types_equal(float, wp.float32) and not types.types_equal(wp.vec4, wp.quat)


def test_a_kernels_error_has_warps_class():
    @wp.kernel
    def wrong(x: wp.array[float]):
        x[0] = x[0].y

    with pytest.raises(wp.WarpCodegenAttributeError) as caught:
        wp.launch(wrong, dim=1, inputs=[wp.zeros(1)])
    assert isinstance(caught.value, wp.WarpCodegenError) and not isinstance(caught.value, wp.WarpCodegenTypeError)


def test_a_list_that_holds_itself_is_an_error():
    first, later = [], [1.0]
    first += [first, first]
    later += [later, later]
    for data in (first, later):
        for make in (wp.array, lambda data: wp.array(data, dtype=float), lambda data: wp.full(2, data)):
            with pytest.raises(ValueError, match="holds itself"):
                make(data)


def test_a_tape_takes_a_seed_of_stride_zero():
    @wp.kernel
    def square(x: wp.array[float], y: wp.array[float]):
        y[wp.tid()] = x[wp.tid()] ** 2.0

    x, y, one = wp.array([1, 2, 3], dtype=float, requires_grad=True), wp.zeros(3, requires_grad=True), wp.ones(1)
    with wp.Tape() as tape:
        wp.launch(square, dim=3, inputs=[x, y])
    y.grad = wp.array(ptr=one.ptr, dtype=float, shape=3, strides=(0,))
    tape.backward()
    np.testing.assert_array_equal([*x.grad.numpy(), *one.numpy()], [2, 4, 6, 1])


def test_elements_go_to_an_array_and_come_back():
    @wp.struct
    class Body:
        mass: wp.float16
        frame: wp.mat22
        points: wp.array[int]

    points = wp.array([4, 5], dtype=int)
    (body,) = (bodies := wp.array([Body(1.5, wp.mat22(1, 2, 3, 4), points)], device="cpu")).list()
    assert (body.mass, body.frame, bodies.cptr()[0].frame) == (1.5, *[wp.mat22(1, 2, 3, 4)] * 2)
    assert body.points.address == points.address and wp.zeros(0).ptr is None
    mixed = wp.array([wp.mat22(1, 2, 3, 4), [[5, 6], [7, 8]]], dtype=wp.mat22)
    np.testing.assert_array_equal(mixed.numpy().ravel(), np.arange(1, 9))
    assert (wp.array([wp.vec3h()] * 2).dtype, wp.ones(1, bool).list()[0] is True) == (wp.float16, True)
    assert wp.array([*wp.CaptureMode], dtype=int).list() == [0, 1, 2]
    with pytest.raises(NotImplementedError, match="Negative strides"):
        wp.empty((3, 3), strides=(16, -4))


def test_a_tape_is_drawn_and_gives_a_structs_gradients():
    @wp.struct
    class Pair:
        x: wp.array[float]
        y: wp.array[float]

    @wp.kernel
    def add_square(pair: Pair):
        pair.y[0] += pair.x[0] * pair.x[0]

    pair = Pair(wp.full(1, 3.0, requires_grad=True), wp.zeros(1, requires_grad=True))
    with wp.Tape() as tape:
        tape.record_scope_begin('a "loop"')
        for _ in range(2):
            wp.launch(add_square, dim=1, inputs=[pair])
        tape.record_scope_end()
    tape.backward(pair.y)
    assert tape.gradients[pair].x.list() == [12]
    assert tape.visualize().splitlines()[3:-1] == [
        r'subgraph cluster0 { label="a \"loop\""',
        'launch1 [shape=box, label="add_square, repeated 2x"]',
        "}",
        "array0 -> launch1",
        "launch1 -> array1",
    ]


def test_pythons_integers_are_stored_exactly_or_refused():
    big = [2**64 - 1, 1]
    assert wp.array(big, dtype=wp.uint64).list() == wp.full(1, big, dtype=wp.vec2ul).numpy()[0].tolist() == big
    for data, dtype in [([2**40], int), ([[1], [300]], wp.uint8), ([-1], wp.uint64)]:
        with pytest.raises(ValueError, match="out of bounds"):
            wp.array(data, dtype=dtype)


def test_a_deep_copy_has_its_own_memory_and_a_deleter_waits_for_the_last_view():
    x = wp.ones(4, requires_grad=True)
    first, second = copy.deepcopy([x, x])
    x.zero_()
    x.grad.fill_(2)
    assert first is second and (first.list(), first.grad.list()) == ([1] * 4, [0] * 4)
    freed = []
    view = wp.array(ptr=x.ptr, shape=4, dtype=float, deleter=lambda *block: freed.append(block))[1:]
    assert not freed
    del view
    assert freed == [(x.ptr, 16)]


def test_a_kernel_cannot_ask_whether_an_array_is_none():
    @wp.kernel
    def optional(bias: wp.array[float], out: wp.array[float]):
        if bias is not None:
            out[0] = bias[0]

    with pytest.raises(wp.WarpCodegenError, match="never None"):
        wp.launch(optional, dim=1, inputs=[None, wp.zeros(1)])
