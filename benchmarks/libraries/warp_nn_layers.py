"""Train warp-nn beside torch, and time their layers on a GPU. It needs `pip install --no-deps warp-nn`.

PYTHONPATH=benchmarks tilec run benchmarks/libraries/warp_nn_layers.py [train | LAYER]...
"""

import sys

import numpy as np
import torch
import warp as wp
from timing import race
from warp_nn import nn
from warp_nn.optimizers import Adam

LAYERS = {  # ours, torch's, their arguments and the input's shape
    "linear": (nn.Linear, torch.nn.Linear, (1024, 1024), (4096, 1024)),
    "gelu": (nn.GELU, torch.nn.GELU, (), (4096, 4096)),
    "softmax": (nn.Softmax, lambda: torch.nn.Softmax(-1), (), (4096, 1024)),
    "layer_norm": (nn.LayerNorm, torch.nn.LayerNorm, (1024,), (4096, 1024)),
    "conv2d": (nn.Conv2D, torch.nn.Conv2d, (32, 64, 3), (32, 32, 32, 32)),
    "max_pool": (nn.MaxPool2D, torch.nn.MaxPool2d, (2,), (32, 64, 64, 64)),
}
torch.backends.cudnn.allow_tf32 = False


def alike(ours, theirs):
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        own.assign(other.detach().numpy())
    return ours, theirs.cuda()


def copied(tensor, **options):
    return wp.array(tensor.detach().cpu().numpy(), **options)


@wp.kernel
def mean_square(found: wp.array2d[float], wanted: wp.array2d[float], loss: wp.array[float]):
    i, j = wp.tid()
    loss[0] += (found[i, j] - wanted[i, j]) ** 2.0 / float(found.shape[0] * found.shape[1])


def train():
    networks = (n.Sequential(n.Linear(16, 32), n.GELU(), n.LayerNorm(32), n.Linear(32, 4)) for n in (nn, torch.nn))
    ours, theirs = alike(*networks)
    x = torch.randn(64, 16, device="cuda")
    y = torch.tanh(x @ torch.randn(16, 4, device="cuda"))
    inputs, targets, loss, losses = copied(x), copied(y), wp.zeros(1, requires_grad=True), []
    own, other = Adam(ours.parameters(), lr=0.01), torch.optim.Adam(theirs.parameters(), lr=0.01)
    for _ in range(50):
        loss.zero_()
        with wp.Tape() as tape:
            wp.launch(mean_square, y.shape, [ours(inputs), targets, loss])
        tape.backward(loss)
        own.step()
        tape.zero()
        other.zero_grad()
        (expected := ((theirs(x) - y) ** 2).mean()).backward()
        other.step()
        losses.append((loss.list()[0], expected.item()))
    found, wanted = np.transpose(losses)
    print(f"loss from {found[0]:.4f} to {found[-1]:.4f}, within {abs(found / wanted - 1).max():.0e} of torch's")


def prepared(name):
    """The forward pass and both passes, of ours and of torch's, once they have been checked."""
    *kinds, arguments, shape = LAYERS[name]
    ours, theirs = alike(*(kind(*arguments) for kind in kinds))
    x = torch.randn(shape, device="cuda", requires_grad=True)
    seed = torch.randn_like(theirs(x))
    own_x, own_seed = copied(x, requires_grad=True), copied(seed)

    def own_passes():
        with wp.Tape() as tape:
            y = ours(own_x)
        tape.backward(grads={y: own_seed})
        return y

    def their_passes():
        return torch.autograd.grad(theirs(x), [x, *theirs.parameters()], seed)

    np.testing.assert_allclose(own_passes().numpy(), theirs(x).detach().cpu(), atol=1e-4)
    np.testing.assert_allclose(own_x.grad.numpy(), their_passes()[0].cpu(), atol=1e-4)
    return lambda: ours(own_x), torch.no_grad()(lambda: theirs(x)), own_passes, their_passes


def in_a_graph(work):
    """As a part of whatever torch captures."""
    with wp.ScopedCapture() as capture:
        work()
    return lambda: wp.capture_launch(capture.graph, wp.stream_from_torch())


def measure(name, forward, their_forward, both, their_both):
    times = race([[in_a_graph(forward)], [their_forward], [in_a_graph(both)], [their_both]], turn_ms=5)
    row = "{:12}forward {:8.1f} us, torch {:6.1f}; with backward {:8.1f} us, torch {:6.1f}"
    print(row.format(name, *np.multiply(times, 1000)))


if __name__ == "__main__":
    torch.manual_seed(0)
    for chosen in sys.argv[1:] or ["train", *LAYERS]:
        train() if chosen == "train" else measure(chosen, *prepared(chosen))
