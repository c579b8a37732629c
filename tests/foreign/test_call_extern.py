"""TileLang's foreign functions: what they are given, and what the compiler leaves alone because of that."""

import numpy as np
import pytest
from running import launch_of, poisoned, run, source_of, whole_numbers

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import CompileError, TilecError, UnsupportedError
from tilec.emulator import KernelFault, SanitizerError
from tilec.runtime import Array
from tilec.toolchain.nvrtc import compile_cuda

HELPERS = """
#include <cstdint>
#include <cuda_fp16.h>
#define n 1000  // the kernels' own names are out of its reach
template <class T> __device__ T peek(const T* from, int at) { return from[at]; }
template <class T> __device__ void poke(T* to, int at, T value) { to[at] = value; }
TL_DEVICE void copy16(void* to, const void* from) { *static_cast<uint4*>(to) = *static_cast<const uint4*>(from); }
TL_DEVICE half_t* after(half_t* p) { return p + 1; }
TL_DEVICE float first(const void* p) { return __half2float(*static_cast<const half*>(p)); }
TL_DEVICE int where() { return ((blockIdx.y * gridDim.x + blockIdx.x) * blockDim.y + threadIdx.y) * 100 + threadIdx.x; }
TL_DEVICE int length(const char* text) { int count = 0; while (text[count]) ++count; return count; }
TL_DEVICE int unused() { int lane; __syncthreads(); asm("mov.u32 %0, %%laneid;" : "=r"(lane)); return lane; }
"""


@pytest.fixture(autouse=True)
def sanitized(monkeypatch, device):
    if device.is_emulator:
        monkeypatch.setenv("TILEC_SANITIZE", "1")


def test_pointers_lead_into_every_kind_of_memory(rng):
    @T.prim_func
    def moves(X: T.Tensor((60, 8), "float16"), Y: T.Tensor((64, 8), "float16"), Z: T.Tensor((7, 64), "float32")):
        with T.Kernel(1, threads=64, prelude=HELPERS):
            n, own, tile = T.get_thread_binding(), T.alloc_local((8,), "float16"), T.alloc_shared((64, 64), "float32")
            T.fill(own, -1)
            T.call_extern("handle", "copy16", own.data, T.address_of(X[n, 0]))  # not made past the end of X
            T.call_extern("copy16", T.access_ptr(Y[n, 0], "w", 8), own.access_ptr("r"), dtype="float16")
            for i, j in T.Parallel(64, 64):
                tile[j, i] = j * 64 + i  # down the columns, which would have it padded
            Z[0, n] = T.call_extern("float32", "peek", T.address_of(tile), 4095 - n * 3)
            T.call_extern("void", "poke", T.access_ptr(tile[1, ::2], "rw", offset=2), n, T.float32(-n))
            Z[1, n] = tile[1, (n + 7) % 64]
            Z[2, n] = T.call_extern("float32", "first", T.call_extern("handle", "after", T.address_of(own[2])))
            Z[3, n] = T.call_extern("float32", "first", T.handle_add_byte_offset(X.data, 16 + n * 2))
            Z[4, n] = T.call_extern("uint16", "peek", T.address_of(T.view(X, (480,), "uint16")[n]), 1)
            Z[5, n] = T.call_pure_extern("float16", "peek", T.address_of(X[n, 1]), 0)
            Z[6, n] = T.call_extern("int32", "length", 'a "b", \\')

    x, y, z = whole_numbers(rng, (60, 8), "float16"), poisoned((64, 8), "float16"), poisoned((7, 64))
    run(moves, x, y, z)
    n, padded, row = np.arange(64), np.concatenate([x, np.full((4, 8), -1)]), np.r_[64, 65, -np.arange(62)]
    assert (y == padded).all()
    expected = [4095 - n * 3, np.roll(row, -7), padded[:, 3], x.ravel()[8:72], x.view(np.uint16).ravel()[1:65]]
    np.testing.assert_array_equal(z, [*expected, np.r_[x[:, 1], np.zeros(4)], np.full(64, 8)])
    source = source_of(moves, "sm_90a")
    assert "const tc::f16* X" in source and "tc::f16* Y" in source and "const tc::f16* Y" not in source
    assert compile_cuda(source, "moves", "sm_90a").cubin


def test_a_gemm_operand_stays_row_major_and_is_loaded_in_place(rng, arch):
    @T.prim_func
    def product(
        A: T.Tensor((64, 192), "float16"), C: T.Tensor((64, 64), "float32"), Seen: T.Tensor((3, 128), "float16")
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            thread = T.get_thread_binding()
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, c, transpose_B=True)
                Seen[k, thread] = T.call_extern("float16", "peek", T.access_ptr(a, "r"), thread * 31)
            T.copy(c, C)
            T.import_source(HELPERS)

    a, c, seen = whole_numbers(rng, (64, 192), "float16"), poisoned((64, 64)), poisoned((3, 128), "float16")
    run(product, a, c, seen)
    assert (c == a.astype(float) @ a.T).all()
    assert (seen == [tile.ravel()[: 128 * 31 : 31] for tile in np.split(a, 3, axis=1)]).all()


def test_it_sees_the_grid_and_the_block_as_they_were_written():
    @T.prim_func
    def places(Y: T.Tensor((5, 3, 4, 8), "int32")):
        with T.Kernel(3, 5, threads=(8, 4), prelude=HELPERS) as (x, y):
            T.use_swizzle(2)
            Y[y, x, T.get_thread_binding(1), T.get_thread_binding(0)] = T.call_extern("int32", "where")

    run(places, y := poisoned((5, 3, 4, 8), "int32"))
    assert (y.reshape(60, 8) == np.arange(60)[:, None] * 100 + np.arange(8)).all()


def test_a_result_that_all_threads_share_may_place_a_tile_and_a_call_may_be_an_iteration(rng):
    @T.prim_func
    def pick(X: T.Tensor((4, 100), "float32"), row: T.int32, Y: T.Tensor((100,), "float32")):
        with T.Kernel(1, threads=64):
            f = T.alloc_fragment((100,), "float32")
            T.copy(X[T.call_extern("int32", "__shfl_sync", T.uint32(0xFFFFFFFF), row, 0), :], f)
            for i in T.Parallel(100):
                T.call_extern("float32", "atomicAdd", T.address_of(Y[i]), T.call_extern("float32", "fabsf", f[i]))

    run(pick, x := whole_numbers(rng, (4, 100)), 2, y := np.ones(100, np.float32))
    assert (y == abs(x[2]) + 1).all()


def test_only_the_chosen_side_of_a_conditional_is_called():
    def add(element, value):
        return T.call_extern("int32", "atomicAdd", T.address_of(element), value)

    def both_ways(element, test):
        old = add(element, 1)
        return T.if_then_else(test, old, -1) + T.if_then_else(T.Not(test), old, -1)

    def tested(element):
        old = add(element, 1)
        return T.if_then_else(old > 0, old, -1)

    @T.prim_func
    def main(X: T.Tensor((10, 8), "int32"), Y: T.Tensor((10, 8), "int32")):
        with T.Kernel(1, threads=8):
            i = T.get_thread_binding()
            Y[0, i] = T.if_then_else(i < 3, add(X[0, i], 1), add(X[0, i], 2) * 2)
            Y[1, i] = T.if_then_else(i < 3, T.if_then_else(i > 0, add(X[1, i], add(X[2, i], 1)), 7), 8)
            named = add(X[3, i], 1)
            Y[3, i] = T.Select(i < 3, named, 0)
            Y[4, i] = T.And(i < 3, add(X[4, i], 1) > 0)
            Y[5, i] = T.Or(i < 3, add(X[5, i], 1) < 0)
            Y[6, i] = T.if_then_else(i < 3, T.atomic_add(X[6, i], X[6, i], return_prev=True), X[6, i] + 1)
            Y[7, i] = both_ways(X[7, i], i < 3)
            Y[8, i] = tested(X[8, i])
            Y[9, i] = add(X[9, i], 1) if i < 3 else T.if_then_else(False, add(X[9, i], 1), 0)

    run(main, x := np.full((10, 8), 5, np.int32), y := np.zeros((10, 8), np.int32))
    assert x[:, [0, 2, 3]].T.tolist() == [
        [6, 5, 5, 6, 6, 5, 10, 6, 6, 6],
        [6, 10, 6, 6, 6, 5, 10, 6, 6, 6],
        [7, 5, 5, 6, 5, 6, 5, 6, 6, 5],
    ]
    assert y[:, [2, 3]].T.tolist() == [[5, 5, 0, 5, 1, 1, 5, 4, 5, 5], [10, 8, 0, 0, 0, 0, 6, 4, 5, 0]]


def each_element(source, name="f", **options):
    @T.prim_func
    def mapped(X: T.Tensor((2, 32), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            T.import_source(source)
            Y[T.get_thread_binding()] = T.call_extern("float32", name, T.address_of(X[0, T.get_thread_binding()]))

    return tilelang.compile(mapped, out_idx=[1], **options)


def results(kernel, device):
    result = kernel(Array.from_numpy(device, np.arange(64, dtype=np.float32).reshape(2, 32)))
    return (result.cpu() if hasattr(result, "cpu") else result).numpy()


def test_flags_give_macros_and_headers_and_an_edit_is_never_stale(tmp_path, device):
    (tmp_path / "far away").mkdir()
    (tmp_path / "far away" / "twice.h").write_text("#pragma once\nTL_DEVICE float twice(float x) { return 2 * x; }")
    flags = ["-O3 -DEXTRA=5", "-include", str(tmp_path / "f.h"), "-I", str(tmp_path / "far away")]
    for row in (0, 1):
        body = f"TL_DEVICE float f(const float* x) {{ return twice(x[{32 * row}]) + EXTRA; }}"
        (tmp_path / "f.h").write_text(
            f'#include <twice.h>\n#include "twice.h"\n#ifdef __HIP__\n#include <hip.h>\n#endif\n{body}'
        )
        kernel = each_element(None, compile_flags=flags)
        assert (results(kernel, device) == 2 * (np.arange(32) + 32 * row) + 5).all()
    assert str(tmp_path) not in kernel.get_kernel_source()


def test_a_jit_function_notices_an_edited_header(tmp_path, device):
    @tilelang.jit(out_idx=-1)
    def factory(source):
        return each_element(source).prim_func

    source = f'#include "{tmp_path / "outer.h"}"'
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    for extra in (1, 2):
        (tmp_path / "inner.h").write_text(f"TL_DEVICE float f(const float* x) {{ return *x + {extra}; }}")
        assert (results(factory(source), device) == np.arange(32) + extra).all()
        assert factory(source) is factory(source)


def test_an_operator_may_have_shared_variables_and_barriers(device):
    @T.prim_func
    def main(X: T.Tensor((2, 32)), Y: T.Tensor((32,))):
        with T.Kernel(1, threads=32):
            T.import_source("""
                struct Reverse { __device__ float operator() (float v) const {
                  __shared__ float all[32];
                  all[threadIdx.x] = v;
                  __syncthreads();
                  return all[31 - threadIdx.x];
                } };
                __device__ float f(float v) { return Reverse{}(v); }""")
            Y[T.get_thread_binding()] = T.call_pure_extern("float32", "f", X[0, T.get_thread_binding()])

    assert (results(tilelang.compile(main, out_idx=-1), device) == np.arange(32)[::-1]).all()


def test_a_tensor_whose_address_is_taken_must_have_no_gaps():
    kernel = each_element("TL_DEVICE float f(const float* x) { return x[32]; }").prim_func
    with pytest.raises((TilecError, ValueError), match="X"):
        run(kernel, np.zeros((2, 64), np.float32)[:, :32], poisoned(32))


FAULTY = """
TL_DEVICE float f(const float* x) {
  return *x + undeclared;
}
"""


def test_an_error_in_the_source_is_at_its_line(device):
    kernel = each_element(FAULTY)
    for attempt in (lambda: results(kernel, device), lambda: compile_cuda(kernel.get_kernel_source(), "k", "sm_80")):
        with pytest.raises(CompileError, match="undeclared") as caught:
            attempt()
        assert caught.value.location.file == __file__ and caught.value.location.text.startswith("  return *x + un")
    with pytest.raises(CompileError, match="__no_such") as caught:
        results(each_element(None, "__no_such"), device)
    assert "T.call_extern" in caught.value.location.text


WITH_PTX = """
TL_DEVICE float f(const float* x) {
  float y;
  asm volatile("{\\n.reg .f32 t;\\n"
               "mul.f32 t, %1, %1;\\n add.f32 %0, t, t; }" : "=f"(y) : "f"(*x));
  return y;
}
"""


def test_inline_ptx_runs_on_a_gpu_and_the_emulator_names_it(device):
    kernel = each_element(WITH_PTX)
    assert "mul.f32 t" in compile_cuda(source_of(kernel.prim_func, "sm_80"), "k", "sm_80", python_files={}).ptx
    if device.is_emulator:
        with pytest.raises(KernelFault, match=r"inline PTX.*`mul\.f32`") as caught:
            results(kernel, device)
        assert "T.call_extern" in caught.value.location.text
    else:
        assert (results(kernel, device) == 2 * np.arange(32) ** 2).all()


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("return x[64];", "out of bounds"),
        ("__shared__ float s[32], t; s[threadIdx.x] = *x; return s[31 - threadIdx.x];", "race on .* `s, t`"),
    ],
)
def test_the_sanitizer_sees_into_it(body, finding, device):
    if not device.is_emulator:
        pytest.skip("needs the emulator")
    with pytest.raises(SanitizerError, match=finding) as caught:
        results(each_element(f"TL_DEVICE float f(const float* x) {{ {body} }}"), device)
    assert "T.call_extern" in caught.value.location.text


def refusal(body):
    with pytest.raises(CompileError) as caught:

        @T.prim_func
        def main(X: T.Tensor((64, 64))):
            with T.Kernel(1):
                T.macro(body)(X, T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64,), "float32"))

        launch_of(main, "sm_90a")
    assert caught.value.location.file == __file__
    return caught.value


def swizzled(X, s, f):
    T.annotate_layout({s: tilelang.layout.make_swizzled_layout(s)})
    T.call_extern("handle", "g", s.data)


def barrier_in_a_loop(X, s, f):
    T.import_source("TL_DEVICE void meet() { __syncthreads(); } TL_DEVICE void g() { meet(); }")
    for _ in T.Parallel(64):
        T.call_extern("handle", "g")


def used_twice(X, s, f):
    old = [T.atomic_add(X[0, 0], 1, return_prev=True)]
    X[1, 1] = T.if_then_else(X[0, 1] > 0, old[0], 0) + old[0]


def lacking_header(X, s, f):
    T.import_source("#include <cute/tensor.hpp>")
    T.call_extern("handle", "g")


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (lambda X, s, f: T.call_extern("handle", "g", f.data), UnsupportedError, "the fragment"),
        (swizzled, UnsupportedError, "which has a layout"),
        (barrier_in_a_loop, CompileError, "has a barrier"),
        (used_twice, CompileError, "computed twice"),
        (lacking_header, UnsupportedError, "no header `cute/tensor.hpp`"),
        (lambda X, s, f: T.call_extern("float32"), TypeError, "the function's name"),
        (lambda X, s, f: T.call_extern("handle", "g", X[0, :]), TypeError, "slice"),
        (lambda X, s, f: T.access_ptr(X, "x"), ValueError, '"rw"'),
        (lambda X, s, f: T.address_of(X[0, 0] + 1), TypeError, "must be a tensor"),
    ],
)
def test_what_it_cannot_be_given_is_refused(body, kind, words):
    error = refusal(body)
    assert isinstance(error, kind) and words in str(error)


@pytest.mark.parametrize(
    ("pointer", "writes"), [("const_cast<float*>(x)", True), ("(float*)(x + 0)", True), ("(const float*)x", False)]
)
def test_a_function_that_casts_const_away_may_write(pointer, writes):
    kernel = each_element(f"TL_DEVICE float f(const float* x) {{ return *{pointer}; }}")
    assert ("const float* X" in kernel.get_kernel_source()) != writes
