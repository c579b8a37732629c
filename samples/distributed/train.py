"""Fit a layer with DistributedDataParallel, a rank for each GPU.

    tilec build samples/distributed/layer_kernels.py --backward --block-dim 64
    PYTHONPATH=build torchrun --standalone --nproc-per-node 2 samples/distributed/train.py

With TILEC_DEVICE=emulator the ranks run on the CPU.
"""

import os
import sys

import torch
from layer_kernels_cuda import torch_ops
from torch import distributed

ROWS_PER_BLOCK, FEATURES, OUTPUTS = 32, 16, 8  # as the kernel was built
SAMPLES, STEPS = 200, 30


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(FEATURES, OUTPUTS))

    def forward(self, x):
        y = x.new_empty(len(x), OUTPUTS)
        torch_ops.layer(x, self.weights, y, dim=((len(x) + ROWS_PER_BLOCK - 1) // ROWS_PER_BLOCK,))
        return y


def fit(model, weights, x, y):
    losses = []
    for _ in range(STEPS):
        losses.append((model(x) - y).square().mean())
        losses[-1].backward()
        with torch.no_grad():
            weights -= 4 * weights.grad
        weights.grad.zero_()
    return losses[-1].item()


def main():
    is_emulated = os.environ.get("TILEC_DEVICE") == "emulator"
    device = torch.device("cpu" if is_emulated else f"cuda:{os.environ['LOCAL_RANK']}")
    distributed.init_process_group("gloo" if is_emulated else "nccl", device_id=None if is_emulated else device)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()

    torch.manual_seed(0)
    x = torch.randn(ranks * SAMPLES, FEATURES).to(device)
    y = torch.tanh(x @ torch.randn(FEATURES, OUTPUTS).to(device) / 4)
    layer = Layer().to(device)
    loss = fit(torch.nn.parallel.DistributedDataParallel(layer), layer.weights, x[rank::ranks], y[rank::ranks])
    distributed.destroy_process_group()

    # Each rank saw its own samples, yet should end where plain torch does on all of them.
    expected = torch.zeros_like(layer.weights, requires_grad=True)
    fit(lambda x: torch.tanh(x @ expected), expected, x, y)
    error = (layer.weights - expected).abs().max().item()
    print(f"rank {rank} of {ranks}: loss {loss:.5f}, and the weights are within {error:.0e} of torch's\n", end="")
    sys.exit(not error < 1e-4)


if __name__ == "__main__":
    main()
