"""What an emitted file says of itself, and how it is laid out."""

from goldens import HOPPER, array, kernel_of

from tilec import ir
from tilec.codegen.source import emit
from tilec.codegen.statements import LONGEST_LINE, wrapped
from tilec.toolchain.nvrtc import compile_cuda


def source(build, **fields):
    kernel = kernel_of(build).replace(threads=64, **fields)
    return emit(ir.Program("k", "", (), (kernel,)), kernel, kernel, "k", HOPPER).text


def test_the_opening_comment_gives_each_arrays_assumptions():
    build, x, bias = ir.Builder(), array("x"), array("bias").replace(alignment=0)
    y = x.replace(name="y")
    build.store(y[0, 0].unchecked(), x[0, 0].unchecked().load() + bias[0, 0].unchecked().load())
    text = source(build, requires=(ir.TRUE,))
    assert "x, y: aligned to 16 bytes, unit stride along axis 1, 32-bit offsets, may overlap among x, y\n" in text
    assert "bias: unit stride along axis 1, 32-bit offsets, no overlap but between reads\n" in text
    assert "It serves any arrays." in source(build)


def test_names_of_the_compilers_neither_hide_the_users_nor_take_memory():
    build, y = ir.Builder(), array("kStages")
    tile = build.alloc("smem", ir.i32, (4,), ir.Scope.SHARED, offset=16)
    build.store(tile[0], ir.Named(3, ir.i32, "stages") + ir.Named(5, ir.i32, "stages") * ir.THREAD)
    build.store(y[0, 0].unchecked(), tile[1].load())
    text = source(build)
    assert "smem(0) = kStages_2 + kStages_3 * thread;" in text
    assert "kStages_2 = 3;" in text and "kStages_3 = 5;" in text
    cubin = compile_cuda(text, "k", "sm_80").cubin
    assert b"kStages" not in cubin and b"smem_2" not in cubin


def test_a_long_line_breaks_between_its_outermost_arguments():
    first, second = (f"{name}.descriptor(stage, {'row + ' * 7}1, kk)" for name in "ab")
    assert list(wrapped(f"  f({first}, {second});")) == [f"  f({first},", f"      {second});"]
    assert list(wrapped("x" * 2 * LONGEST_LINE)) == ["x" * 2 * LONGEST_LINE]
