"""Arguments at the edge of what a launch takes, through each dialect."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.diagnostics import CompileError
from tilec.runtime import Array
from tilec.runtime.cuda.parameters import cubin_offsets
from tilec.toolchain.nvrtc import compile_cuda


def test_a_cubin_says_where_large_parameters_lie():
    source = """#include "tilec.cuh"
    struct Table { double entries[1000]; };
    extern "C" __global__ void large(double* out, const Table table, const __grid_constant__ tc::TensorMap map) {
      *out = table.entries[999];
    }"""
    assert cubin_offsets(compile_cuda(source, "large", "sm_90a").cubin, "large") == [0, 8, 8048]


@pytest.mark.gpu
def test_tensor_maps_after_4_kb_of_parameters():
    Table, Half = wp.types.vector(length=520, dtype=wp.float64), wp.array2d[wp.float16]

    @wp.kernel
    def scaled(table: Table, A: Half, B: Half, C: wp.array2d[float]):
        i = wp.tid()
        total = wp.tile_zeros(shape=(64, 64), dtype=wp.float32)
        for k in range(A.shape[1] // 64):
            a = wp.tile_load(A, shape=(64, 64), offset=(i * 64, k * 64))
            wp.tile_matmul(a, wp.tile_load(B, shape=(64, 64), offset=(k * 64, 0)), total)
        wp.tile_store(C, total * float(table[i]), offset=(i * 64, 0))

    A, B, C = wp.ones((64, 128), dtype=wp.float16), wp.ones((128, 64), dtype=wp.float16), wp.zeros((64, 64))
    wp.launch_tiled(scaled, dim=1, inputs=[Table(2.0), A, B, C], block_dim=128)
    assert_array_equal(C.numpy(), 256)


def test_parameters_past_cudas_limit_are_refused(monkeypatch):
    monkeypatch.setattr("tilec.build.compile.MAX_PARAMETER_BYTES", 64)  # thousands of them take long to compile

    @wp.kernel
    def trace(m: wp.mat44d, out: wp.array[wp.float64]):
        out[0] = wp.ddot(m, m)

    with pytest.raises(CompileError, match=r"parameters take 1\d\d bytes(.|\n)*def trace(.|\n)*in arrays"):
        wp.launch(trace, dim=1, inputs=[wp.mat44d(), wp.zeros(1, dtype=wp.float64)])


def test_a_grid_wraps_where_it_is_cast_to_a_narrow_type(device):
    @T.prim_func
    def count_blocks(count: T.Tensor((1,), "int32"), n: T.int32):
        with T.Kernel(T.cast(T.cast(n, "uint8"), "int32"), threads=1):
            T.atomic_add(count[0], 1)

    tilelang.compile(count_blocks)(count := Array.from_numpy(device, np.zeros(1, np.int32)), 259)
    assert_array_equal(count.numpy(), 3)


@T.prim_func
def clear_at(address: T.ptr):
    x = T.make_tensor(address, (4,), "float32")
    with T.Kernel(1, threads=4):
        x[T.get_thread_binding()] = 0


@wp.kernel
def clear(x: wp.array[float]):
    x[wp.tid()] = 0.0


WRITES = {
    "pointer": lambda x: tilelang.compile(clear_at)(x),
    "tensor": lambda x: wp.launch(clear, 4, [x], device=str(x.device)),
    "from_torch": lambda x: wp.launch(clear, 2, [wp.from_torch(x)[2:]], device=str(x.device)),
    "zero_": lambda x: wp.from_torch(x).zero_(),
}


@pytest.mark.parametrize("way", WRITES)
def test_autograd_sees_a_dialects_write(torch_device, way):
    torch = pytest.importorskip("torch")
    x = torch.ones(4, device=torch_device)
    loss = (torch.ones(4, device=torch_device, requires_grad=True) * x).sum()
    WRITES[way](x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_warp_array_over_read_only_memory_is_not_written():
    constant = np.frombuffer(np.ones(4, np.float32).tobytes(), np.float32)
    with pytest.raises(ValueError, match="`x` is read-only"):
        wp.launch(clear, 4, [constant], device="cpu")
