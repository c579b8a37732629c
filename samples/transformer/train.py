"""Train a transformer block on tilec's operators and on torch's, from the same weights, and compare the two.

    tilec build samples/transformer/block_kernels.py
    PYTHONPATH=build python samples/transformer/train.py

With TILEC_DEVICE=emulator it trains a small block on the CPU, and times nothing.
"""

import argparse
import os
import statistics
import sys
import time
from types import SimpleNamespace

import torch
from block_kernels_cuda import torch_ops as tilec_ops
from torch.nn import functional

DEPTH = 128  # of a head, as the attention kernels were built
IS_EMULATED = os.environ.get("TILEC_DEVICE") == "emulator"
DEVICE = "cpu" if IS_EMULATED else "cuda"
BATCH, LENGTH, WIDTH, STEPS = (1, 136, 128, 4) if IS_EMULATED else (8, 2048, 2048, 12)
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 0.005, 0.03  # relative; bfloat16 has 8 bits


def torch_attention(*projections):
    heads_first = [projection.transpose(1, 2) for projection in projections]
    return functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2), None


torch_ops = SimpleNamespace(
    norm=lambda x: functional.rms_norm(x, x.shape[1:], eps=1e-5).bfloat16(),
    linear=functional.linear,
    silu=functional.silu,
    attention=torch_attention,
)


class Block(torch.nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        shapes = [(WIDTH, WIDTH)] * 4 + [(4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
        self.weights = torch.nn.ParameterList(torch.randn(shape, device=DEVICE) * shape[1] ** -0.5 for shape in shapes)

    def forward(self, x):
        ops = self.ops
        query, key, value, merge, up, down = self.weights
        with torch.autocast(DEVICE, torch.bfloat16):
            normed = ops.norm(x)
            projections = [ops.linear(normed, weight).view(BATCH, LENGTH, -1, DEPTH) for weight in (query, key, value)]
            attended, _ = ops.attention(*projections)
            x = x + ops.linear(attended.reshape(x.shape), merge)
            return x + ops.linear(ops.silu(ops.linear(ops.norm(x), up)), down)


def train(ops, backend):
    """The loss at each step, the gradients of the first, and the median seconds of the later ones."""
    torch.manual_seed(0)
    block = Block(ops)
    x = torch.randn(BATCH * LENGTH, WIDTH, device=DEVICE, requires_grad=True)  # as if earlier blocks had made it
    target = x.detach().roll(1, dims=1)
    optimizer = torch.optim.Adam(block.parameters(), lr=0.25 / WIDTH, fused=True)

    def loss_of(x):
        return functional.mse_loss(block(x), target)

    if backend:
        loss_of = torch.compile(loss_of, fullgraph=True, backend=backend)
    losses, seconds, gradients = [], [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        x.grad = None
        loss = loss_of(x)
        loss.backward()
        if not losses:
            gradients = [tensor.grad.clone() for tensor in (x, *block.parameters()) if tensor.grad is not None]
        optimizer.step()
        losses.append(loss.item())  # this waits for the whole step
        seconds.append(time.perf_counter() - start)
    return losses, gradients, statistics.median(seconds[STEPS // 3 :])


def main():
    parser = argparse.ArgumentParser(description=str(__doc__).partition("\n")[0])
    parser.add_argument("--backend", default="inductor", help="torch.compile's")
    for mode, backend in (("eager", None), ("compiled", parser.parse_args().backend)):
        ours, our_gradients, our_seconds = train(tilec_ops, backend)
        theirs, their_gradients, their_seconds = train(torch_ops, backend)
        print(f"{mode}, tilec: loss", *(f"{loss:.4f}" for loss in ours))
        print(f"{mode}, torch: loss", *(f"{loss:.4f}" for loss in theirs))
        if not IS_EMULATED:
            times = f"{1000 * our_seconds:.2f} ms, {our_seconds / their_seconds:.2f} of torch's"
            print(f"{mode}: a step takes {times} {1000 * their_seconds:.2f} ms, on an {torch.cuda.get_device_name()}")
        if not all(abs(our / their - 1) <= LOSS_TOLERANCE for our, their in zip(ours, theirs, strict=True)):
            sys.exit("The losses differ.")
        for our, their in zip(our_gradients, their_gradients, strict=True):
            if not (error := (our - their).norm() / their.norm()) <= GRADIENT_TOLERANCE:
                sys.exit(f"The gradients of shape {tuple(our.shape)} differ, by {error:.1%}.")


if __name__ == "__main__":
    main()
