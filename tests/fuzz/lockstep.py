"""Compare a kernel whose threads work together with what its text does when all of them run it in lockstep.

A thread's value is a NumPy array over blocks and threads. The kernel branches with `T.If`, which here sets a mask.
"""

import contextlib
import types

import numpy as np
from checking import checker, orders

import tilec.tilelang.language as T
from tilec import runtime
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel


class Memory:
    """Its first `private` axes are the block and the thread. Global reads past the last axis give 0."""

    def __init__(self, model, array, private):
        self.model, self.array, self.private = model, array, private

    def _indices(self, key):
        own = (self.model.block, self.model.thread)[: self.private]
        return np.broadcast_arrays(self.model.active, *own, *(key if isinstance(key, tuple) else (key,)))

    def __getitem__(self, key):
        _, *indices, last = self._indices(key)
        value = np.where(last < self.array.shape[-1], self.array[(*indices, last % self.array.shape[-1])], 0)
        return Element(value, self, key)

    def __setitem__(self, key, value):
        active, *indices = self._indices(key)
        self.array[tuple(index[active] for index in indices)] = np.broadcast_to(value, active.shape)[active]


class Element(np.ndarray):
    def __new__(cls, value, memory, key):
        element = value.view(cls)
        element.memory, element.key = memory, key if isinstance(key, tuple) else (key,)
        return element


class Lockstep:
    def __init__(self):
        for name in (
            "sync_threads",
            "sync_grid",
            "cluster_sync",
            "ptx_commit_group",
            "ptx_wait_group",
            "annotate_layout",
        ):
            setattr(self, name, lambda *_: None)
        self.max, self.tests = np.maximum, []

    @property
    def active(self):
        return self.alive & self.mask

    @contextlib.contextmanager
    def Kernel(self, blocks, threads, cluster_dims=1):
        self.block, self.thread = np.indices((blocks, threads))
        self.alive, self.mask, self.cluster = np.ones((blocks, threads), bool), True, cluster_dims
        yield self.block

    def get_thread_binding(self):
        return self.thread

    def block_rank_in_cluster(self):
        return self.block % self.cluster

    def alloc_local(self, size, dtype):
        return Memory(self, np.zeros((*self.block.shape, size), np.int64), 2)

    def alloc_shared(self, shape, dtype):
        return Memory(self, np.zeros((len(self.block), *np.atleast_1d(shape)), np.int64), 1)

    alloc_fragment = alloc_shared

    def clear(self, memory):
        memory.array[...] = 0

    def cast(self, value, dtype):
        return value

    # Control flow.

    @contextlib.contextmanager
    def _masked(self, mask):
        outer, self.mask = self.mask, self.mask & mask
        yield
        self.mask = outer

    @contextlib.contextmanager
    def If(self, test):
        self.tests.append(np.asarray(test))
        yield
        self.tests.pop()

    def Then(self):
        return self._masked(self.tests[-1])

    def Else(self):
        return self._masked(~self.tests[-1])

    def thread_return(self):
        self.alive = self.alive & ~self.active

    def Fragment(self, shape, forward_thread_fn):
        return np.broadcast_to(forward_thread_fn(*np.indices(shape)), shape)

    def Parallel(self, *shape, loop_layout):
        for point in np.ndindex(shape):
            with self._masked(self.thread == loop_layout[point]):
                yield point

    # What threads do together.

    def shfl_xor(self, value, distance):
        return np.asarray(value)[self.block, self.thread ^ distance]

    def match_any_sync(self, value):
        lanes = np.asarray(value).reshape(-1, 1, 32)
        return ((lanes == lanes.swapaxes(1, 2)) @ (1 << np.arange(32))).reshape(self.block.shape)

    def comm_reducer(self, combine, identity):
        return np.frompyfunc(combine, 2, 1)

    def attr(self, reducer, key, value):
        self.reducer = reducer
        return contextlib.nullcontext()

    def tvm_thread_allreduce(self, count, value, counts, result, axis):
        terms = np.where(counts, value, 0).astype(object)
        result.memory[result.key] = self.reducer.reduce(terms, axis=1, keepdims=True)

    def ptx_cp_async(self, target, source, count, wanted):
        for step in range(count):
            value = source.memory[(*source.key[:-1], source.key[-1] + step)]
            target.memory[(*target.key[:-1], target.key[-1] + step)] = np.where(wanted, value, 0)

    def copy_cluster(self, source, target, dst_block):
        target.array[(self.block // self.cluster * self.cluster + dst_block)[:, 0]] = source.array

    def rng_init(self, seed):
        self.seed, self.drawn = seed, np.zeros(self.block.shape, np.uint64)

    def rng_rand(self):
        """Philox4x32-10."""
        zero, sequence = (
            np.zeros_like(self.drawn),
            np.arange(self.drawn.size, dtype=np.uint64).reshape(self.drawn.shape),
        )
        a, b, c, d = self.drawn // 4, zero, sequence, zero
        for step in range(10):
            first, second, low = a * 0xD2511F53, c * 0xCD9E8D57, 2**32 - 1
            keys = (self.seed + step * 0x9E3779B9) & low, step * 0xBB67AE85 & low
            a, b, c, d = second >> 32 ^ b ^ keys[0], second & low, first >> 32 ^ d ^ keys[1], first & low
        word = np.choose((self.drawn % 4).astype(int), (a, b, c, d))
        self.drawn = self.drawn + self.active
        return word.astype(np.int64)


@checker
def check_threads(kernel, padding=0):
    """With `padding`, the rows of each array are that many elements apart."""
    rng, model, program = np.random.default_rng(0), Lockstep(), T.prim_func(kernel)
    before = [rng.integers(0, 97, param.shape, np.int32) for param in program.params]
    after = [Memory(model, array.astype(np.int64), 0) for array in before]
    types.FunctionType(kernel.__code__, {"T": model})(*after)
    device, compiled = runtime.get_device(), JitKernel(*program.__tilec_programs__(ExportOptions()))
    for _ in orders():
        arrays = [np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, padding)]) for array in before]
        arrays = [array[..., : old.shape[-1]] for array, old in zip(arrays, before, strict=True)]
        arguments = arrays if device.is_emulator else [runtime.Array.from_numpy(device, a.copy()) for a in arrays]
        compiled(*arguments)
        for param, found, wanted in zip(program.params, arguments, after, strict=True):
            found = found if device.is_emulator else found.numpy()
            assert np.array_equal(found, wanted.array), (
                f"values of {param.name}: {np.argwhere(found != wanted.array)[:4]}"
            )
    return "values"
