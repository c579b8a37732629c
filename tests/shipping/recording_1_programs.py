"""Kernels whose fingerprints tilec 0.1.0 wrote to `recording_1_programs.json`, and one that checks agreement."""

import tilec.tilelang.language as T
import tilec.warp as wp


@wp.kernel
def guarded(x: wp.array2d[float], y: wp.array2d[float]):
    row = wp.tid() // 32
    wp.tile_store(y[row], wp.tile_load(x[row], shape=32))


def recurrence(rate):
    @wp.kernel
    def decay(x: wp.array[float], steps: int, y: wp.array[float]):
        i = wp.tid()
        value = x[i]
        for _ in range(steps):
            value = wp.sin(value) * rate
        y[i] = value

    return decay


@wp.kernel
def branches(x: wp.array[float], y: wp.array[float]):
    i = wp.tid()
    value, weight = x[i], x[i + 1]
    if value < 0.0:
        return
    while value > 1.0:
        if value > 4.0:
            value = wp.sqrt(value)
        value = value / (weight * weight + 2.0)
    for _ in range(12):
        value = value * weight + wp.exp(-value)
    y[i] = value


def with_gradient(slope):
    @wp.func
    def clip(x: float):
        return wp.floor(x)

    @wp.func_grad(clip)
    def adj_clip(x: float, seed: float):
        wp.adjoint[x] += slope * seed

    @wp.kernel
    def clipped(x: wp.array[float], y: wp.array[float]):
        y[wp.tid()] = clip(x[wp.tid()])

    return clipped


@wp.kernel
def product(a: wp.array2d[float], b: wp.array2d[float], c: wp.array2d[float]):
    i, j = wp.tid()
    total = wp.tile_zeros(shape=(16, 16), dtype=float)
    for k in range(a.shape[1] // 8):
        left = wp.tile_load(a, shape=(16, 8), offset=(16 * i, 8 * k))
        wp.tile_matmul(left, wp.tile_load(b, shape=(8, 16), offset=(8 * k, 16 * j)), total)
    wp.tile_store(c, wp.tile_map(wp.tanh, total), offset=(16 * i, 16 * j))


@T.prim_func
def running(X: T.Tensor((4, 90, 32, 32), "float32"), Y: T.Tensor((4, 32), "float32")):
    with T.Kernel(4, threads=64) as b:
        state, top = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32,), "float32")
        T.fill(state, 1)
        for step in T.serial(90):
            for i, j in T.Parallel(32, 32):
                state[i, j] = T.tanh(state[i, j] * X[b, step, i, j])
        T.reduce_max(state, top, dim=1)
        T.copy(top, Y[b, 0])


@wp.kernel
def scatter(x: wp.array[wp.vec3], slots: wp.array[int], y: wp.array[wp.vec3]):
    i = wp.tid()
    ticket = wp.atomic_add(slots, 0, 1)
    slots[i + 1] = ticket
    if x[i][0] > 0.0:
        y[0] += x[i] * x[i][1]


FLAT, TILED = {"launch": "flat", "rank": 1}, {"launch": "tiled", "block_dim": 32}
KERNELS = {
    "decay": (recurrence(0.5), FLAT),
    "faster decay": (recurrence(0.25), FLAT),
    "branches": (branches, FLAT),
    "clipped": (with_gradient(1.0), {**TILED, "rank": 1}),
    "steeper": (with_gradient(2.0), {**TILED, "rank": 1}),
    "clipped in a partial block": (with_gradient(3.0), FLAT),
    "scatter": (scatter, FLAT),
    "product": (product, {**TILED, "rank": 2}),
    "running": (running, {}),
}
