"""Goldens for the lowering of reductions and scans, and its header helpers against NumPy."""

import numpy as np
import pytest
from goldens import after, array, golden, kernel_of, remarks

from tilec import ir
from tilec.build.jit import JitKernel
from tilec.passes.lower.reductions import lower_reductions
from tilec.passes.lower.scans import lower_scans
from tilec.runtime import Array, get_device

ADD = ir.Combiner.of("add", ir.f32)


def reduction(combiner, threads):
    build, x, y = ir.Builder(), array("x", (threads,)), array("y", (1,))
    build.emit(ir.Reduce((x.whole(),), (y[0],), (0,), combiner, ir.Layout.per_thread(threads)))
    return kernel_of(build, threads)


def scan(threads):
    build, x = ir.Builder(), array("x", (threads,))
    build.emit(ir.Scan((x.whole(),), (x.whole(),), 0, ADD, layout=ir.Layout.per_thread(threads)))
    return kernel_of(build, threads)


def calls(kernel):
    return [op.function for op in ir.find(kernel.body, ir.Intrinsic)]


def test_a_reduction_goes_across_lanes_and_then_across_warps():
    kernel = after(reduction(ADD, 64), lower_reductions)
    golden(kernel, """
        alloc y_partial: local float32[1]
        y_partial[0] = 0.0
        parallel i in 64 <threads 64:1@0 | registers > in_every_replica
          y_partial[0] = y_partial[0] + x[i]?
        intrinsic function='tc::lane_reduce', args=[address(element=y_partial[0]), 'tc::Add{}'] template=[32]
        alloc y_parts: shared float32[2]
        parallel i%1 in 2 <threads 32:copies 2:1@0 | registers >
          y_parts[i%1] = y_partial[register]
        parallel  in  <threads 64:copies | registers > in_every_replica
          y_partial[register] = y_parts[0]
          for part in range(1, 2, 1)  # unroll=True
            y_partial[register] = y_partial[register] + y_parts[part]
        parallel  in  <threads 64:copies | registers >
          y[0]? = y_partial[register]
    """)  # fmt: skip
    assert remarks(kernel) == []


def test_a_scan_within_a_warp_needs_no_shared_memory():
    golden(after(scan(32), lower_scans), """
        alloc x_values: local float32[1]
        x_values[0] = 0.0
        parallel i in 32 <threads 32:1@0 | registers > in_every_replica
          x_values[register] = x[i]?
        alloc x_warp_before: local float32[1]
        x_warp_before[0] = 0.0
        alloc x_warp_totals: local float32[1]
        x_warp_totals[0] = 0.0
        x_warp_totals[0] = x_values[0]
        intrinsic function='tc::lane_scan', args=[address(element=x_warp_totals[0]), address(element=x_warp_before[0]), 'tc::Add{}'] template=[32]
        parallel i%1 in 32 <threads 32:1@0 | registers >
          let %0 = x_warp_before[register] + x_values[register]
          x[i%1]? = %0
    """)  # fmt: skip  # noqa: E501


def test_each_pass_leaves_the_other_kind_alone():
    for kernel, step in ((scan(32), lower_reductions), (reduction(ADD, 32), lower_scans)):
        assert after(kernel, step) is kernel


def test_a_combiner_that_the_header_lacks_is_written_out():
    unfused = ADD.replace(name="mul", results=(ir.call("mul_rn", *ADD.left, *ADD.right),))
    for combiner in (ADD.replace(name=""), unfused):
        assert calls(after(reduction(combiner, 32), lower_reductions)) == ["tc::hw::shuffle_xor"]


def test_threads_that_are_not_whole_warps_do_not_shuffle_and_say_so():
    for noun, kernel in (("reduction", reduction(ADD, 48)), ("scan", scan(48))):
        lowered = after(kernel, lower_reductions, lower_scans)
        assert calls(lowered) == []
        assert remarks(lowered) == [f"this {noun} uses no shuffles, because 48 threads are not whole warps"]


@pytest.mark.parametrize(
    ("dtype", "ufuncs"),
    [
        ("int32", {"add": np.add, "mul": np.multiply, "bitand": np.bitwise_and, "bitxor": np.bitwise_xor}),
        ("float16", {"min": np.minimum, "max": np.maximum}),
        ("bool", {"and": np.logical_and, "or": np.logical_or}),
    ],
)
def test_the_helpers_fold_lanes_that_lie_apart(dtype, ufuncs):
    """Eight lanes, four apart, share a column, and each holds two columns. The integers overflow."""
    rng, shape = np.random.default_rng(0), (len(ufuncs), 8, 8)
    numbers = rng.integers(-(2**31), 2**31, shape) | 1
    values = {"int32": numbers, "float16": numbers % 999, "bool": numbers % 3 > 0}[dtype].astype(dtype)
    layout = ir.Layout.of((8, 8), [ir.Digit(4, 1, 1), ir.Digit(8, 0, 1)], [ir.Digit(2, 1, 4)])
    build, element = ir.Builder(), ir.DTYPES[dtype]
    x, totals, prefixes, suffixes = buffers = [ir.workspace(name, element, shape) for name in "xtps"]
    for n, primitive in enumerate(ufuncs):
        combiner, source = ir.Combiner.of(primitive, element), (x.whole()[n],)
        build.emit(ir.Reduce(source, (totals.whole()[n, 0],), (0,), combiner, layout))
        build.emit(ir.Scan(source, (prefixes.whole()[n],), 0, combiner, False, layout))
        build.emit(ir.Scan(source, (suffixes.whole()[n],), 0, combiner, True, layout))
    kernel = JitKernel(ir.Program("k", "warp", tuple(map(ir.ArrayParam, buffers)), (kernel_of(build, 32, (1,)),)))
    arrays = [Array.from_numpy(get_device(), values) for _ in buffers]
    kernel(*arrays)

    assert "shuffle_xor" not in kernel.source()
    _, total, prefix, suffix = (array.numpy() for array in arrays)
    for n, ufunc in enumerate(ufuncs.values()):
        np.testing.assert_array_equal(total[n, 0], ufunc.reduce(values[n], dtype=dtype))
        np.testing.assert_array_equal(prefix[n], ufunc.accumulate(values[n], dtype=dtype))
        np.testing.assert_array_equal(suffix[n], ufunc.accumulate(values[n, ::-1], dtype=dtype)[::-1])
