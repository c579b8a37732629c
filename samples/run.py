"""Call every sample kernel through its generated loader, and check it against NumPy. `make run` builds them first."""

import json
import sys
from pathlib import Path

import attention_cuda
import kernels_cuda
import network_cuda
import numpy as np
import ranking_cuda
from numpy.typing import DTypeLike

import tilec.warp as wp  # only for its device arrays: torch's, CuPy's or PyCUDA's would do as well

rng = np.random.default_rng(0)


def upload(*arrays):
    return [wp.array(array) for array in arrays]


def blank(*shape, dtype=wp.float32):
    return wp.full(shape, -1, dtype=dtype)


def random(*shape, dtype: DTypeLike = np.float32):
    return rng.normal(size=shape).astype(dtype)


def whole_numbers(*shape, dtype: DTypeLike = np.float16):
    """Their sums are exact, in any order."""
    return rng.integers(-2, 3, shape).astype(dtype)


def gemm():
    a, b, c = whole_numbers(200, 328), whole_numbers(328, 264), blank(200, 264, dtype=wp.float16)
    kernels_cuda.gemm(wp.array(a), wp.array(b), c)
    return agrees(c, a.astype(float) @ b)


def linear_relu():
    x, w, bias = whole_numbers(300, 512), whole_numbers(384, 512), whole_numbers(384, dtype=np.float32)
    return agrees(kernels_cuda.linear_relu(*upload(x, w, bias)), np.maximum(x.astype(float) @ w.T + bias, 0))


def add():
    a, b, out = random(100_003), random(100_003), blank(100_003)
    kernels_cuda.add(wp.array(a), wp.array(b), out)
    return agrees(out, a + b)


def warp_gemm():
    a, b, c = whole_numbers(200, 328), whole_numbers(264, 328), blank(200, 264, dtype=wp.float16)
    kernels_cuda.warp_gemm(wp.array(a), wp.array(b.T.copy()), c, dim=(2, 2))
    usual = c.numpy().copy()
    kernels_cuda.warp_gemm(wp.array(a), wp.array(b).transpose(), c, dim=(2, 2))  # a view takes the general variant
    return agrees(np.stack([usual, c.numpy()]), a.astype(float) @ b.T)


def softmax():
    x, y = random(20, 4096), blank(20, 4096)
    kernels_cuda.softmax(wp.array(x), y, dim=20)
    return agrees(y, normalised(np.exp(x.astype(float))), tolerance=1e-8)


def causal_attention():
    q, k, v = (random(1, heads, 300, 128, dtype=np.float16) for heads in (4, 2, 2))
    out = blank(*q.shape, dtype=wp.float16)
    attention_cuda.causal_attention(wp.array(q), wp.array(k), wp.array(v), out)
    scores = q.astype(float) @ k.repeat(2, axis=1).swapaxes(2, 3) / 128**0.5
    return agrees(out, normalised(np.tril(np.exp(scores))) @ v.repeat(2, axis=1), tolerance=4e-3)


def top_k():
    scores, best, places = random(7, 1000), blank(7, 10), blank(7, 10, dtype=wp.int32)
    ranking_cuda.top_k(wp.array(scores), best, places, dim=7)
    order = np.argsort(-scores)[:, :10]
    return agrees(np.stack([best.numpy(), places.numpy()]), [np.take_along_axis(scores, order, 1), order])


def prefix_sum():
    x, sums = whole_numbers(5, 3000, dtype=np.float32), blank(5, 3000)
    ranking_cuda.prefix_sum(wp.array(x), sums)
    return agrees(sums, x.cumsum(axis=1))


def squared_error():
    inputs = np.hstack([rng.uniform(-1, 1, (250, 3)), np.ones((250, 1))]).astype(np.float32)
    targets = np.sin(2 * inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3]
    x, y, w1, w2 = upload(inputs, targets, random(4, 16) * 0.8, random(16, 1) * 0.2)
    grads, losses = {"w1": wp.zeros_like(w1), "w2": wp.zeros_like(w2), "loss": wp.ones(1)}, []
    for _ in range(300):
        loss = wp.zeros(1)
        network_cuda.squared_error(x, y, w1, w2, loss, dim=8)
        network_cuda.squared_error.backward(x, y, w1, w2, loss, dim=8, grads=grads)
        network_cuda.descend(w1, grads["w1"], 0.1, dim=4)
        network_cuda.descend(w2, grads["w2"], 0.1, dim=16)
        losses.append(loss.numpy()[0])
    return losses[-1] < losses[0] / 10, f"loss falls from {losses[0]:.3f} to {losses[-1]:.3f}"


def normalised(weights):
    return weights / weights.sum(axis=-1, keepdims=True)


def agrees(result, expected, tolerance=0.0):
    error = np.abs((result if isinstance(result, np.ndarray) else result.numpy()) - expected).max()
    return error <= tolerance, "exact" if error == 0 else f"largest error {error:.1e}"


def shared_memory(package):
    """For each kernel, the bytes that its source declares, and those that its usual launch takes on each target."""
    manifest = json.loads((Path(package.__file__).parent / "manifest.json").read_text())
    for kernel in manifest["kernels"]:
        memory = {variant["arch"]: variant["launches"][0]["shared_memory"] for variant in kernel["variants"][::-1]}
        yield (
            kernel["name"],
            [memory["sm_80"]["declared_bytes"], *(memory[a]["dynamic_bytes"] for a in ("sm_80", "sm_90a"))],
        )


def main():
    packages = kernels_cuda, attention_cuda, ranking_cuda, network_cuda
    sizes = {name: figures for package in packages for name, figures in shared_memory(package)}
    print(f"\nOn {wp.get_device().name}\n{'shared bytes:':>26} declared    sm_80   sm_90a")
    passed = True
    for check in (gemm, linear_relu, add, warp_gemm, softmax, causal_attention, top_k, prefix_sum, squared_error):
        is_right, detail = check()
        passed &= bool(is_right)
        figures = " ".join(f"{size:8,}" for size in sizes[check.__name__])
        print(f"{'ok' if is_right else 'WRONG':5} {check.__name__:20} {figures}  {detail}")
    return passed


if __name__ == "__main__":
    sys.exit(not main())
