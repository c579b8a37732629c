import pytest

from tilec import ir
from tilec.diagnostics import InternalError


def test_a_value_ends_with_its_block():
    build = ir.Builder()
    with build.when(ir.THREAD < 3):
        doubled = build.let(ir.THREAD * 2, "doubled")
    build.variable("kept", doubled)
    with pytest.raises(InternalError, match="`doubled` is used outside its scope"):
        ir.verify_block(build.finish(), [])


def test_a_block_must_be_cloned_to_stand_twice():
    build = ir.Builder()
    build.variable("total", build.let(ir.THREAD + 1, "next"))
    block = build.finish()
    ir.verify_block(block + ir.clone(block), [])
    with pytest.raises(InternalError, match="`next` is defined twice"):
        ir.verify_block(block + block, [])


def test_each_op_checks_its_operands():
    build = ir.Builder()
    wide, narrow = (build.alloc("tile", ir.f32, (4, n), ir.Scope.SHARED).whole() for n in (8, 4))
    build.copy(wide, narrow)
    with pytest.raises(InternalError, match=r"invalid Copy: shapes \(4, 8\) and \(4, 4\) differ"):
        ir.verify_block(build.finish(), [])


def test_effects_follow_from_an_ops_fields():
    a, b, c = (ir.Buffer(name, ir.f32, (4, 4), ir.Scope.SHARED).whole() for name in "abc")
    modes = [[(x.buffer.name, x.mode) for x in ir.Gemm(a, b, c, flag).accesses()] for flag in (ir.TRUE, ir.FALSE)]
    assert modes[0] == [("a", ir.Mode.READ), ("b", ir.Mode.READ), ("c", ir.Mode.UPDATE)]
    assert modes[1][2] == ("c", ir.Mode.WRITE)
