"""Trains a small network under jax.jit on tilec's kernels, and its twin in plain JAX. It fails unless they agree.

tilec build samples/jax/network_kernels.py --backward --block-dim 64
PYTHONPATH=build python samples/jax/train.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from network_kernels_cuda import jax_ops

SAMPLES, ROWS, FEATURES, HIDDEN, OUTPUTS = 128, 32, 16, 32, 8
STEPS, RATE = 30, 0.5


def with_kernels(params, x):
    hidden = jax_ops.hidden(x, params["first"], params["bias"])
    return jax_ops.readout(hidden, params["second"], jnp.zeros((len(x), OUTPUTS)), dim=len(x) // ROWS)


def with_jax(params, x):
    with jax.default_matmul_precision("highest"):
        return jnp.tanh(x @ params["first"] + params["bias"]) @ params["second"]


def train(network, params, x, targets):
    @jax.jit
    def step(params):
        loss, gradients = jax.value_and_grad(lambda params: jnp.mean((network(params, x) - targets) ** 2))(params)
        return loss, jax.tree.map(lambda value, gradient: value - RATE * gradient, params, gradients)

    losses = []
    for _ in range(STEPS):
        loss, params = step(params)
        losses.append(loss)
    return np.array(losses)


def main():
    rng = np.random.default_rng(0)
    shapes = {"first": (FEATURES, HIDDEN), "bias": (HIDDEN,), "second": (HIDDEN, OUTPUTS)}
    params = {name: rng.normal(0, 0.2, shape).astype("float32") for name, shape in shapes.items()}
    x = rng.normal(size=(SAMPLES, FEATURES)).astype("float32")
    targets = np.sin(x[:, :OUTPUTS])

    ours, theirs = (train(network, params, x, targets) for network in (with_kernels, with_jax))
    print(f"On {jax.devices()[0].device_kind}, every fifth step:")
    for name, losses in (("tilec", ours), ("JAX", theirs)):
        print(f"{name}: loss", *(f"{loss:.6f}" for loss in losses[::5]))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


if __name__ == "__main__":
    main()
