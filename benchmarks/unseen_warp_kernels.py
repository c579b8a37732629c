"""More untuned Warp kernels, written without sight of the compiler or of what it makes of them."""

import warp as wp


@wp.func
def relu(x: float):
    return wp.max(x, 0.0)


@wp.kernel(enable_backward=False)
def dense_relu(
    x: wp.array2d(dtype=wp.float16),
    w: wp.array2d(dtype=wp.float16),
    bias: wp.array2d(dtype=float),
    y: wp.array2d(dtype=wp.float16),
):
    i, j = wp.tid()
    acc = wp.tile_zeros(shape=(64, 64), dtype=float)
    for k in range(0, x.shape[1], 32):
        left = wp.tile_load(x, shape=(64, 32), offset=(i * 64, k))
        right = wp.tile_load(w, shape=(32, 64), offset=(k, j * 64))
        wp.tile_matmul(left, right, acc)
    shift = wp.tile_broadcast(wp.tile_load(bias, shape=(1, 64), offset=(0, j * 64)), shape=(64, 64))
    wp.tile_store(y, wp.tile_astype(wp.tile_map(relu, acc + shift), dtype=wp.float16), offset=(i * 64, j * 64))


@wp.kernel(enable_backward=False)
def gram_matrices(x: wp.array3d(dtype=float), gram: wp.array3d(dtype=float)):
    """x x^T over the number of pixels, for each image's features, as a style loss takes it."""
    b, i, j = wp.tid()
    acc = wp.tile_zeros(shape=(32, 32), dtype=float)
    for k in range((x.shape[2] + 31) // 32):
        left = wp.tile_load(x[b], shape=(32, 32), offset=(i * 32, k * 32))
        right = wp.tile_load(x[b], shape=(32, 32), offset=(j * 32, k * 32))
        wp.tile_matmul(left, wp.tile_transpose(right), acc)
    wp.tile_store(gram[b], acc * (1.0 / float(x.shape[2])), offset=(i * 32, j * 32))


@wp.kernel(enable_backward=False)
def channels_last(x: wp.array3d(dtype=wp.float16), y: wp.array3d(dtype=wp.float16)):
    b, i, j = wp.tid()
    block = wp.tile_load(x[b], shape=(32, 32), offset=(i * 32, j * 32))
    wp.tile_store(y[b], wp.tile_transpose(block), offset=(j * 32, i * 32))


def cosine_similarity(width):
    @wp.kernel(enable_backward=False)
    def similarity(a: wp.array2d(dtype=float), b: wp.array2d(dtype=float), out: wp.array(dtype=float)):
        row = wp.tid()
        u = wp.tile_load(a[row], shape=width)
        v = wp.tile_load(b[row], shape=width)
        uv = wp.tile_sum(u * v)
        uu = wp.tile_sum(u * u)
        vv = wp.tile_sum(v * v)
        out[row] = uv[0] / wp.sqrt(uu[0] * vv[0])

    return similarity


@wp.kernel(enable_backward=False)
def diffuse(u: wp.array3d(dtype=float), rate: float, out: wp.array3d(dtype=float)):
    """One explicit step of the heat equation, between insulating walls."""
    i, j, k = wp.tid()
    around = u[wp.max(i - 1, 0), j, k] + u[wp.min(i + 1, u.shape[0] - 1), j, k]
    around += u[i, wp.max(j - 1, 0), k] + u[i, wp.min(j + 1, u.shape[1] - 1), k]
    around += u[i, j, wp.max(k - 1, 0)] + u[i, j, wp.min(k + 1, u.shape[2] - 1)]
    out[i, j, k] = u[i, j, k] + rate * (around - 6.0 * u[i, j, k])


@wp.kernel(enable_backward=False)
def sparse_product(
    starts: wp.array(dtype=int),
    columns: wp.array(dtype=int),
    values: wp.array(dtype=float),
    x: wp.array(dtype=float),
    y: wp.array(dtype=float),
):
    """A matrix in compressed rows times a vector, with a thread for each row."""
    row = wp.tid()
    total = float(0.0)  # noqa: UP018 (Warp needs the cast to make it a variable)
    for entry in range(starts[row], starts[row + 1]):
        total += values[entry] * x[columns[entry]]
    y[row] = total


@wp.kernel(enable_backward=False)
def skin(
    rest: wp.array(dtype=wp.vec3),
    joints: wp.array2d(dtype=int),
    weights: wp.array2d(dtype=float),
    turns: wp.array(dtype=wp.mat33),
    shifts: wp.array(dtype=wp.vec3),
    posed: wp.array(dtype=wp.vec3),
):
    """Linear blend skinning, with four joints to a vertex."""
    i = wp.tid()
    p = wp.vec3(0.0, 0.0, 0.0)
    for k in range(4):
        joint = joints[i, k]
        p += (turns[joint] @ rest[i] + shifts[joint]) * weights[i, k]
    posed[i] = p


@wp.kernel
def spring_energy(
    x: wp.array(dtype=wp.vec3), ends: wp.array2d(dtype=int), rest: wp.array(dtype=float), energy: wp.array(dtype=float)
):
    s = wp.tid()
    stretch = wp.length(x[ends[s, 0]] - x[ends[s, 1]]) - rest[s]
    wp.atomic_add(energy, 0, 0.5 * stretch * stretch)
