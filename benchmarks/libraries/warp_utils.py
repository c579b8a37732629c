"""Time `wp.utils` beside torch on a GPU, both in CUDA graphs.

PYTHONPATH=benchmarks python benchmarks/libraries/warp_utils.py [NAME...]
"""

import sys

import torch
from timing import race

import tilec.warp as wp

SIZES = (1 << 12, 1 << 18, 1 << 24)


def scan(size, dtype=torch.float32):
    x = torch.randint(-9, 10, (size,), device="cuda").to(dtype)
    ours, theirs = torch.empty_like(x), torch.empty_like(x)
    arrays = wp.from_torch(x), wp.from_torch(ours)
    return lambda: wp.utils.array_scan(*arrays), lambda: torch.cumsum(x, 0, dtype=dtype, out=theirs), ours, theirs


def total(size):
    x, ours, theirs = torch.randint(-9, 10, (size,), device="cuda").float(), *torch.zeros(2, 1, device="cuda")
    arrays = wp.from_torch(x), wp.from_torch(ours)
    return lambda: wp.utils.array_sum(*arrays), lambda: torch.sum(x, 0, True, out=theirs), ours, theirs


def inner(size):
    (x, y), ours, theirs = torch.randint(-2, 3, (2, size), device="cuda").float(), *torch.zeros(2, 1, device="cuda")
    arrays = [wp.from_torch(tensor) for tensor in (x, y, ours)]
    return lambda: wp.utils.array_inner(*arrays), lambda: torch.dot(x, y, out=theirs[0]), ours, theirs


def sort(size, dtype=torch.int32):
    """Ours works in place, so its time includes putting the keys and their positions back."""
    x = torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, (size,), dtype=dtype, device="cuda")
    keys, order = x.repeat(2), torch.zeros(2 * size, dtype=torch.int32, device="cuda")
    arrays, theirs = (wp.from_torch(keys), wp.from_torch(order)), (torch.empty_like(x), order[:size].long())

    def ours():
        keys[:size] = x
        torch.arange(size, out=order[:size])
        wp.utils.radix_sort_pairs(*arrays, size)

    return ours, lambda: torch.sort(x, stable=True, out=theirs), order[:size], theirs[1]


CASES = {
    "scan": scan,
    "sum": total,
    "inner": inner,
    "sort": sort,
    "sort64": lambda size: sort(size, torch.int64),
}


def on_torchs_stream(work):
    def run():
        with wp.ScopedStream(wp.stream_from_torch(), sync_enter=False):
            work()

    return run


def measure(name, size):
    ours, theirs, found, expected = CASES[name](size)
    own, other = race([[on_torchs_stream(ours)], [theirs]], turn_ms=5)
    assert torch.equal(found.to(expected.dtype), expected), f"{name} of {size} elements is wrong"
    print(f"{name:8}{size:>12,}{1000 * own:10.1f} us{1000 * other:10.1f} us{other / own:8.2f}", flush=True)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name():20}{'tilec':>13}{'torch':>13}{'speed':>8}")
    for chosen in sys.argv[1:] or CASES:
        for count in SIZES:
            measure(chosen, count)
