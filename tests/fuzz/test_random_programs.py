"""A quick slice of what `make fuzz` does, and proof that it would notice a wrong result."""

import itertools

import batches
import goldens
import programs
import pytest
import tilings
from checking import checker
from shrinking import shrink

from tilec import ir, pipeline
from tilec.codegen import expressions
from tilec.tiling.rewrites.coarsen import VectoriseLoop
from tilec.tiling.tilings import Tiler

WITH_AN_ABS = """
def kernel(x: T.Tensor((8,), "int32"), y: T.Tensor((8,), "int32"), z: T.Tensor((8,), "int32")):
    with T.Kernel(1, 1, threads=8) as (bx, by):
        T.copy(x, z)
        for i in T.Parallel(8):
            y[i] = x[i] + T.abs(x[i])
compared = check(kernel, {"x": Array((8,), "int32"), "y": Array((8,), "int32"), "z": Array((8,), "int32")})
"""
WITH_A_SUM = """
def kernel(x: T.Tensor((16, 8), "float32"), y: T.Tensor((8,), "float32")):
    with T.Kernel(1, 1, threads=32) as (bx, by):
        row, total = T.alloc_fragment((8,), "float32"), T.alloc_fragment((8,), "float32")
        T.clear(total)
        for k in T.serial(16):
            T.copy(x[k, 0], row)
            for j in T.Parallel(8):
                total[j] += row[j]
        T.copy(total, y)
compared = check(kernel, {"x": Array((16, 8)), "y": Array((8,))}, ordered=True, tiling=0)
"""
WITH_A_SHIFT = """
def kernel(x: wp.array(dtype=wp.int8), y: wp.array(dtype=wp.int8)):
    y[wp.tid()] = wp.abs(x[wp.tid()] << 4)
compared = check_scalars(kernel, {"x": (20,), "y": (20,)}, dim=(20,), threads=32)
"""


LATER = [*range(10), 11, 12, 13, 14, 27, 28, 29, 30, *range(15, 100, programs.THREADS_EVERY)]


@pytest.mark.parametrize("seed", [*range(40), *(programs.FIRST_EVERYDAY + n for n in LATER)])
def test_a_random_program_agrees_with_its_meaning(seed):
    program, outcome = programs.try_seed(seed)
    if isinstance(outcome, Exception):
        print(program)
        raise outcome
    assert outcome.startswith(("values", "refused"))


def test_those_seeds_reach_every_family():
    assert set(map(programs.family_of, range(40))) == set(programs.FAMILIES)
    later = {programs.family_of(programs.FIRST_EVERYDAY + n) for n in LATER}
    assert {*programs.EVERYDAY, *programs.LAST_OF_EACH} <= later


def test_each_program_of_a_batch_runs_its_own_kernel(monkeypatch):
    monkeypatch.setattr(batches, "WIDTH", 2)
    texts = [programs.IMPORTS + WITH_A_SHIFT.replace("<< 4", f"<< {count}") for count in (1, 2, 3)]
    assert dict(batches.together(programs.run, texts)) == dict.fromkeys(texts, "values")


def test_a_wrong_scalar_is_noticed(monkeypatch):
    monkeypatch.setattr(expressions, "_operator", lambda call: "-" if call.name == "abs" else None)
    with pytest.raises(AssertionError, match="values of y"):
        programs.run(programs.IMPORTS + WITH_A_SHIFT)


@pytest.mark.parametrize("hinted", [True, False])
def test_hints_are_deleted_from_the_program_and_after_each_pass(hinted):
    build = ir.Builder()
    tile = build.alloc("tile", ir.f32, (256,), ir.Scope.FRAGMENT)
    with build.loop(4, unroll=2):
        build.fill(tile.whole(), 1.0)
        build.copy(tile.whole(), goldens.array("y", (256,)).whole())

    @checker
    def hints_left():
        program = ir.Program("k", "warp", (), (goldens.kernel_of(build),))
        kernel, *_, lowered = pipeline.run_passes(program, goldens.HOPPER)[0].values()
        assert [any(op.annotations for op in ir.ops_in(stage.body)) for stage in (kernel, lowered)] == [hinted] * 2
        return "hints"

    assert hints_left(hinted=hinted) == "hints" + ", with no hints" * (not hinted)


def test_a_tiling_that_changes_bits_is_noticed(monkeypatch):
    monkeypatch.setattr(Tiler, "keeps_bits", lambda *_: True)
    monkeypatch.setattr(tilings, "_changes", lambda *_: [lambda tiling: tiling.with_rewrite(VectoriseLoop, 0, 4)])
    with pytest.raises(AssertionError, match="bits of y"):
        programs.run(programs.IMPORTS + WITH_A_SUM)


def test_a_seed_always_gives_the_same_programs():
    first, second = (list(itertools.islice(programs.drafts(7), 3)) for _ in range(2))
    assert first == second


def test_a_wrong_result_is_noticed_and_shrunk(monkeypatch):
    program = programs.IMPORTS + WITH_AN_ABS
    monkeypatch.setattr(expressions, "_operator", lambda call: "-" if call.name == "abs" else None)
    with pytest.raises(AssertionError, match="values of y") as caught:
        programs.run(program)
    small = shrink(program, caught.value, seconds=60)
    assert "y[i] = T.abs(x[i])" in small
    assert "z" not in small
