"""A GEMM of a built package, called from JAX and from torch. It needs a GPU, and samples/kernels.py to be built.

Each side runs a chain of products, each on the result of the last. XLA captures the chain as a command buffer unless it
is told not to, and torch does if it is told to. The host waits once for several chains, as a training loop does.
"""

import os
import statistics
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs memory too

import jax
import torch
from kernels_cuda import jax_ops, torch_ops

CHAIN, REPEATS, TURNS = 40, 10, 6


def jax_chain(a, b, c):
    for _ in range(CHAIN):
        a, c = jax_ops.gemm(a, b, c), a
    return a


def torch_chain(a, b, c):
    for _ in range(CHAIN):
        torch_ops.gemm(a, b, c)
        a, c = c, a
    return a


def contenders(size):
    a = torch.randn(size, size, device="cuda").half()
    b, c = (torch.randn(size, size, device="cuda") / size**0.5).half(), torch.zeros_like(a)
    arrays = [jax.numpy.asarray(tensor.cpu().numpy()) for tensor in (a, b, c)]
    captured = jax.jit(jax_chain)
    uncaptured = jax.jit(jax_chain, compiler_options={"xla_gpu_enable_command_buffer": ""})
    expected = torch_chain(a.clone(), b, c).cpu().numpy()
    assert all((function(*arrays) == expected).all() for function in (captured, uncaptured))

    scratch = a.clone()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        torch_chain(scratch.copy_(a), b, c)
    return {
        "JAX": lambda: captured(*arrays),
        "torch, graph": graph.replay,
        "JAX, uncaptured": lambda: uncaptured(*arrays),
        "torch": lambda: torch_chain(scratch.copy_(a), b, c),
    }


def main():
    print(f"{torch.cuda.get_device_name()}, JAX {jax.__version__}, torch {torch.__version__}; µs for each product")
    for size in (256, 1024, 4096):
        chains = contenders(size)
        turns = {name: [] for name in chains}
        for _ in range(TURNS):
            for name, chain in chains.items():
                start = time.perf_counter()
                jax.block_until_ready([chain() for _ in range(REPEATS)][-1])
                torch.cuda.synchronize()
                turns[name].append((time.perf_counter() - start) / (CHAIN * REPEATS) * 1e6)
        print(f"{size:5}", *(f"{name}: {statistics.median(times[1:]):.1f}" for name, times in turns.items()), sep="   ")


if __name__ == "__main__":
    main()
