"""Warp's snippets."""

from typing import Any

import numpy as np
import pytest
from running import source_of

import tilec.warp as wp
from tilec.diagnostics import CompileError
from tilec.emulator.reports import KernelFault
from tilec.toolchain.nvrtc import compile_cuda


@pytest.fixture(autouse=True)
def sanitized(monkeypatch, device):
    if device.is_emulator:
        monkeypatch.setenv("TILEC_SANITIZE", "1")


def compiles(kernel, **options):
    return compile_cuda(source_of(kernel, "sm_90a", **options), "k", "sm_90a").cubin


@wp.struct
class Particle:
    mass: wp.float64
    at: wp.vec3


@wp.struct
class Table:
    count: int
    rows: wp.array2d[int]


def test_values_arrays_and_references_have_warps_types():
    @wp.func_native("return wp::quat_rotate(q, m * v) + wp::vec3(m.data[0][1], v.c[2], float(h * h));")
    def turned(m: wp.mat33, v: wp.vec3, q: wp.quat, h: wp.float16) -> wp.vec3: ...

    @wp.func_native("return *wp::address(column, i) + column.shape[0] * 100 + t.rows.data[t.count];")
    def looked_up(column: wp.array[int], t: Table, i: int) -> int: ...

    @wp.func_native(
        "total += all[i].at; all[i].mass *= 2; atomicAdd(calls, 1); place = blockIdx.x * blockDim.x + threadIdx.x;"
    )
    def update(all: wp.array[Particle], calls: wp.array[int], i: int, total: wp.ref[wp.vec3], place: wp.ref[int]): ...

    @wp.func_native("return reinterpret_cast<const int*>(address)[1];")
    def second(address: wp.uint64) -> int: ...

    @wp.kernel
    def mixed(t: Table, all: wp.array[Particle], calls: wp.array[int], v: wp.array[wp.vec3], n: wp.array[wp.vec3i]):
        i = wp.tid()
        total = turned(wp.mat33(1.0, 2.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 3.0), v[i], wp.quat(0.0, 0.0, 1.0, 0.0), 3.0)
        place = 0
        update(all, calls, i, total, place)
        v[i] = total
        n[i] = wp.vec3i(looked_up(t.rows[::-1, 1], t, i), place, second(t.rows[i].ptr))

    rows, start = np.arange(15, dtype=np.int32).reshape(5, 3), np.arange(15, dtype=np.float32).reshape(5, 3)
    particles = np.zeros(5, Particle.numpy_dtype())
    particles["mass"], particles["at"] = 4, 10
    arrays = wp.array(particles, dtype=Particle), wp.zeros(1, dtype=int), wp.array(start, dtype=wp.vec3)
    wp.launch(mixed, 5, [Table(7, wp.array(rows)), *arrays, n := wp.zeros(5, dtype=wp.vec3i)], block_dim=2)
    x, y, z = start.T
    assert ([-(x + 2 * y) + 12, z - y + 10, 3 * z + 19] == arrays[2].numpy().T).all()
    assert ([rows[::-1, 1] + 507, np.arange(5), rows[:, 1]] == n.numpy().T).all()
    assert (arrays[0].numpy()["mass"] == 8).all() and arrays[1].numpy()[0] == 5
    assert compiles(mixed)


@wp.func_native("WP_TILE_SYNC();")
def sync(): ...


def shared_words():
    @wp.func_native("__shared__ __align__(16) int words[64];\nreturn (uint64_t)words;")
    def address() -> wp.uint64: ...

    return address


REVERSE = """
__shared__ int values[64];
values[threadIdx.x] = v;
__syncthreads();
#if defined(__CUDA_ARCH__)
return values[63 - threadIdx.x] * 100 + __shfl_xor_sync(0xffffffff, v, 1);
#else
return 0;
#endif
"""


@wp.func_native(REVERSE)
def reverse(v: int) -> int: ...


def test_threads_meet_in_snippets():
    first, second = shared_words(), shared_words()

    @wp.kernel
    def meet(out: wp.array2d[int]):
        i = wp.tid()
        a, b = wp.array(ptr=first(), shape=(64,), dtype=int), wp.array(ptr=second(), shape=(64,), dtype=int)
        a[i % 64], b[i % 64] = i, -i
        sync()
        out[0, i] = reverse(i)
        out[1, i] = a[(i + 1) % 64] * 1000 + b[0]

    wp.launch(meet, 128, [out := wp.zeros((2, 128), dtype=int)], block_dim=64)
    i = np.arange(128)
    assert (out.numpy() == [(i ^ 63) * 100 + (i ^ 1), (i // 64 * 64 + (i + 1) % 64) * 1000 - i // 64 * 64]).all()
    assert compiles(meet, launch="flat")


COPY = """
#if __CUDA_ARCH__ >= 800
unsigned to = (unsigned)__cvta_generic_to_shared(&t.data(wp::tile_coord(i)));
asm volatile("cp.async.cg.shared.global [%0], [%1], 16;\\n cp.async.wait_all;"
             :: "r"(to), "l"(wp::address(a, i)) : "memory");
#else
*reinterpret_cast<float4*>(&t.data(wp::tile_coord(i))) = *reinterpret_cast<const float4*>(wp::address(a, i));
#endif
"""


def test_elements_of_tiles_and_views():
    @wp.func_native(COPY)
    def copy4(t: wp.tile[float, 256], a: wp.array[float], i: int): ...

    @wp.func_native("t.data(wp::tile_coord(i, j)) = v;")
    def put(t: Any, i: int, j: int, v: float): ...

    @wp.func_native("return t.data(i) + tile_t::Layout::Size;")
    def get(t: Any, i: int) -> float: ...

    @wp.kernel
    def tiles(x: wp.array[float], y: wp.array2d[float], z: wp.array2d[float]):
        _, thread = wp.tid()
        flat, square = wp.tile_zeros(256, dtype=float, storage="shared"), wp.tile_zeros((64, 64), dtype=float)
        copy4(flat, x, thread * 4)
        sync()
        for j in range(thread % 3):
            put(wp.tile_transpose(square), thread, j, flat[255 - thread] + float(j))
        total = wp.tile_sum(flat)  # Warp has a barrier here
        z[0, thread] = square[1, 63 - thread] + total[0]
        z[1, thread] = get(square[1], thread)
        wp.tile_store(y, square)

    x, y, z = np.arange(256, dtype=np.float32), wp.zeros((64, 64)), wp.zeros((2, 64))
    wp.launch_tiled(tiles, dim=[1], inputs=[wp.array(x), y, z], block_dim=64)
    j, thread = np.mgrid[:64, :64]
    square = np.where(j < thread % 3, 255 - thread + j, 0)
    assert (y.numpy() == square).all() and (z.numpy() == [square[1, ::-1] + x.sum(), square[1] + 64]).all()
    source = source_of(tiles, "sm_90a", block_dim=64)
    assert "any_going" not in source and "cp.async" in compile_cuda(source, "k", "sm_90a").ptx


def test_a_barrier_is_not_taken_for_one_of_tilecs(device, capfd):
    @wp.kernel
    def partly(out: wp.array[int]):
        i = wp.tid()
        out[i] = wp.tile_sum(wp.tile(reverse(i)))[0]

    wp.launch(partly, 64, [out := wp.zeros(64, dtype=int)], block_dim=64)
    assert (out.numpy() == 101 * 2016).all()
    if device.is_emulator:  # a trap would spoil a GPU's context
        with pytest.raises(RuntimeError):
            wp.launch(partly, 40, [out], block_dim=64)
        assert "only some threads reach `reverse`" in capfd.readouterr().out


def gradients(kernel, *arrays, dim=4):
    with wp.Tape() as tape:
        wp.launch(kernel, dim, list(arrays))
    tape.backward(grads={arrays[-1]: wp.array(np.arange(1.0, dim + 1), dtype=float)})
    return [array.grad.numpy() for array in arrays[:-1] if array.requires_grad]


def floats(*values):
    return wp.array(values, dtype=float, requires_grad=True)


def test_adjoint_snippets():
    @wp.func_native(
        "return wp::dot(v, v) * k * n;", "adj_v += v * (2 * k * n * adj_ret); adj_k += wp::dot(v, v) * n * adj_ret;"
    )
    def energy(v: wp.vec2, k: float, n: int) -> float: ...

    @wp.func_native("out[i] = a * x[i];", "adj_a += x[i] * adj_out[i]; adj_x[i] += a * adj_out[i];")
    def scale(a: float, x: wp.array[float], out: wp.array[float], i: int): ...

    @wp.func_native("return __float_as_int(x) < 0;")
    def is_negative(x: float) -> bool: ...

    @wp.kernel
    def chain(x: wp.array[float], w: wp.array[float], out: wp.array[float]):
        i = wp.tid()
        a = energy(wp.vec2(w[i], 1.0), w[i], 2)
        scale(-a if is_negative(w[i]) else a, x, out, i)

    x, w, seed = np.array([1, 2, 3, 4]), np.array([1, -2, 3, 0]), np.arange(1, 5)
    by_x, by_w = gradients(chain, floats(*x), floats(*w), floats(0, 0, 0, 0))
    sign = np.where(w < 0, -1, 1)
    assert (by_x == seed * sign * 2 * (w**3 + w)).all() and (by_w == seed * sign * x * 2 * (3 * w**2 + 1)).all()


def test_a_tape_keeps_what_a_snippet_overwrites():
    @wp.func_native("x[i] = 100;")
    def spoil(x: wp.array[float], i: int): ...

    @wp.kernel
    def square(x: wp.array[float], w: wp.array[float], out: wp.array[float]):
        out[wp.tid()] = x[wp.tid()] * w[wp.tid()]

    @wp.kernel
    def later(a: wp.array[float], b: wp.array[float]):
        i = wp.tid()
        spoil(a if i % 2 == 0 else b, i)

    x, w, other, out = floats(1, 2, 3, 4), wp.array([5, 6, 7, 8], dtype=float), wp.zeros(4), floats(0, 0, 0, 0)
    with wp.Tape() as tape:
        wp.launch(square, 4, [x, w, out])
        wp.launch(later, 4, [w, other])
    tape.backward(grads={out: wp.ones(4)})
    assert x.grad.list() == [5, 6, 7, 8] and w.list() == [100, 6, 100, 8] and other.list() == [0, 100, 0, 100]


def ticketed(**replay):
    @wp.func_native("return kept[i] = 3 - atomicAdd(counter, 1);", **replay)
    def ticket(counter: wp.array[int], kept: wp.array[int], i: int) -> int: ...

    @wp.kernel
    def squares(counter: wp.array[int], kept: wp.array[int], x: wp.array[float], out: wp.array[float]):
        i = wp.tid()
        at = ticket(counter, kept, i)
        out[at] = x[at] * x[at]

    counter = wp.zeros(1, dtype=int)
    return *gradients(squares, counter, wp.zeros(4, dtype=int), floats(1, 2, 3, 4), floats(0, 0, 0, 0)), counter


def test_a_replay_snippet_stands_for_what_cannot_run_again():
    by_x, counter = ticketed(replay_snippet="return kept[i];")
    assert by_x.tolist() == [2, 8, 18, 32] and counter.numpy()[0] == 4
    with pytest.raises(CompileError, match="replay_snippet"):
        ticketed()


def test_a_gradient_is_never_silently_dropped():
    def through(**adjoint):
        @wp.func_native("return 2 * x;", **adjoint)
        def twice(x: float) -> float: ...

        @wp.kernel
        def both(x: wp.array[float], out: wp.array[float]):
            out[wp.tid()] = twice(x[wp.tid()]) * x[wp.tid()]

        return gradients(both, floats(1, 2, 3, 4), floats(0, 0, 0, 0))[0]

    assert through(adj_snippet="").tolist() == [2, 8, 18, 32]
    with pytest.raises(CompileError, match="`twice` has no gradient"):
        through()


def applied(snippet):
    @wp.func_native(snippet)
    def value(x: wp.array[int]) -> int: ...

    @wp.kernel
    def apply(x: wp.array[int]):
        x[1] = value(x)

    wp.launch(apply, 1, [x := wp.array([5, 0], dtype=int)])
    return x.numpy().tolist()


def test_a_changed_snippet_is_compiled_afresh_and_its_error_has_its_line():
    assert applied("return x[0]++;") == [6, 5] and applied("int& own = x[0]; return own *= 2;") == [10, 10]
    with pytest.raises(CompileError, match="does not compile") as caught:
        applied("return x.no_such_member;")
    assert caught.value.location.file == __file__ and "applied(" in caught.value.location.text
    with pytest.raises(CompileError, match="extern __shared__"):
        applied("extern __shared__ int all[]; return all[0];")
    with pytest.raises(CompileError, match="only a kernel"):
        sync()


def test_a_strided_array_is_not_indexed_as_a_pointer():
    @wp.func_native("return x[i];")
    def at(x: wp.array[float], i: int) -> float: ...

    @wp.kernel
    def second(x: wp.array[float], y: wp.array[float]):
        y[0] = at(x, 1)

    x, y = wp.array(np.arange(4, dtype=np.float32), device="cpu"), wp.zeros(1, device="cpu")
    wp.launch(second, 1, [x[2:], y], device="cpu")
    assert y.list() == [3] and compiles(second)
    with pytest.raises(KernelFault):
        wp.launch(second, 1, [x[::2], y], device="cpu")
