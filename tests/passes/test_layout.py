"""Goldens for tilec/passes/layout."""

import pytest
from goldens import after, array, golden, kernel_of, remarks

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.ir import THREAD, Scope, f32
from tilec.passes.layout.conversions import convert_layouts
from tilec.passes.layout.expand import expand_tile_ops
from tilec.passes.layout.fragment_owners import give_fragments_owners
from tilec.passes.layout.inference import infer_layouts
from tilec.passes.layout.padding import pad_shared_rows
from tilec.passes.layout.placement import place_fragments
from tilec.passes.layout.striping import striped

X, Y = array("x"), array("y")


def fragments(build, names, shape=(64,)):
    return [build.alloc(name, f32, shape, Scope.FRAGMENT) for name in names]


def in_role(build, first, count, src, dst):
    with build.collect() as body:
        build.copy(src, dst)
    build.emit(ir.Role("", first, count, tuple(body)))


def test_disjoint_groups_get_a_fragment_each_and_overlapping_ones_share():
    build = ir.Builder()
    own, common = fragments(build, ["own", "common"])
    build.copy(X.whole()[0], common.whole())
    for first in (0, 32):
        in_role(build, first, 32, common.whole(), own.whole())
    kernel = after(kernel_of(build), give_fragments_owners)
    golden(kernel, """
        alloc own: fragment float32[64]
        alloc own%1: fragment float32[64]
        alloc common: shared float32[64]
        copy src=x[0, _0]:64?, dst=common
        role name='', first=0, count=32
          copy src=common, dst=own
        role name='', first=32, count=32
          copy src=common, dst=own%1
    """)  # fmt: skip
    assert remarks(kernel) == ["`common` is in shared memory, because thread groups that overlap access it"]


def test_a_group_cannot_read_a_fragment_that_only_another_writes():
    build = ir.Builder()
    (tile,) = fragments(build, ["tile"])
    in_role(build, 0, 32, X.whole()[0], tile.whole())
    in_role(build, 32, 32, tile.whole(), Y.whole()[0])
    with pytest.raises(CompileError, match="threads 32 to 63 read the fragment `tile`"):
        after(kernel_of(build), give_fragments_owners)


def test_only_the_fragments_that_registers_cannot_hold_move():
    build = ir.Builder()
    (stays, by_thread, gathered), (scalar,) = fragments(build, "abc"), fragments(build, "d", (1,))
    with build.parallel((64,)) as (i,):
        build.store(stays[63 - i], gathered[X[0, i].load()].load())
    build.store(Y[0, THREAD], by_thread[63 - THREAD].load() + scalar[0].load())
    kernel = after(kernel_of(build), place_fragments)
    scopes = [op.buffer.scope.value for op in ir.find(kernel.body, ir.Alloc)]
    assert scopes == ["fragment", "shared", "shared", "fragment"]
    assert remarks(kernel) == [
        "`c` is in shared memory, because it is indexed by a run-time value",
        "`b` is in shared memory, because it is accessed outside a tile operation",
    ]


def test_a_fragment_whose_address_is_taken_moves():
    build = ir.Builder()
    (tile,) = fragments(build, "a")
    with build.parallel((64,)) as (i,):
        build.intrinsic("foreign", ir.Address(tile[i]))
    kernel = after(kernel_of(build), place_fragments)
    assert remarks(kernel) == ["`a` is in shared memory, because a function is given its address"]


def test_a_copy_becomes_a_loop_and_a_reduction_stays():
    build = ir.Builder()
    (row,) = fragments(build, ["row"])
    build.copy(X.whole()[3], row.whole())
    build.emit(ir.Reduce((row.whole(),), (Y[0, 0],), (0,), ir.Combiner.of("add", f32)))
    golden(after(kernel_of(build), expand_tile_ops), """
        alloc row: fragment float32[64]
        parallel i in 64
          row[i] = x[3, i]?
        reduce srcs=[row], dsts=[y[0, 0]?], axes=[0], combiner=add
    """)  # fmt: skip


def test_a_layout_spreads_from_the_load_through_a_transpose_and_a_reduction():
    build = ir.Builder()
    (tile, turned), (sums,) = fragments(build, ["tile", "turned"], (64, 64)), fragments(build, ["sums"])
    build.copy(X.whole(), tile.whole())
    build.copy(tile.whole().T, turned.whole())
    build.emit(ir.Reduce((tile.whole(),), (sums.whole(),), (1,), ir.Combiner.of("add", f32)))
    kernel = after(kernel_of(build), expand_tile_ops, infer_layouts)
    assert {op.buffer.name: str(op.buffer.layout) for op in ir.find(kernel.body, ir.Alloc)} == {
        "tile": "<threads 16:4@1 4:1@0 | registers 4:1@1 16:4@0>",
        "turned": "<threads 16:4@0 4:1@1 | registers 4:1@0 16:4@1>",
        "sums": "<threads 16:copies 4:1@0 | registers 16:4@0>",
    }
    assert after(kernel, convert_layouts) is kernel


def test_only_the_fragment_that_changes_threads_is_converted():
    build = ir.Builder()
    first, second = fragments(build, "fg")
    build.copy(X.whole()[0], first.whole())
    with build.parallel((64,)) as (i,):
        build.store(second[i], first[63 - i].load() + first[i].load())
    kernel = after(kernel_of(build), expand_tile_ops, infer_layouts, convert_layouts)
    golden(kernel, """
        alloc f: fragment float32[64] <threads 64:1@0 | registers >
        alloc g: fragment float32[64] <threads 64:1@0 | registers >
        parallel i in 64 <threads 64:1@0 | registers >
          f[i] = x[0, i]?
        alloc f_exchange: shared float32[64]
        parallel i%1 in 64 <threads 64:1@0 | registers >
          f_exchange[i%1] = f[i%1]
        parallel i%2 in 64 <threads 64:1@0 | registers >
          g[i%2] = f_exchange[63 - i%2] + f_exchange[i%2]
    """)  # fmt: skip
    assert remarks(kernel) == ["`f` goes through shared memory here, because this needs it in another layout"]


def padded(transposed, columns=64, padding=True):
    build = ir.Builder()
    tile = build.alloc("tile", f32, (64, columns), Scope.SHARED)
    with build.parallel((64,)) as (i,):
        build.store(Y[0, i], tile[(i, 0) if transposed else (0, i)].load())
    kernel = after(kernel_of(build).with_schedule(padding=padding), infer_layouts, pad_shared_rows)
    return kernel.body[0].buffer.shape[1], remarks(kernel)


def test_rows_are_padded_only_where_banks_conflict():
    assert padded(transposed=True) == (65, [])
    assert padded(transposed=False) == padded(transposed=False, padding=False) == (64, [])


def test_a_tile_that_keeps_its_bank_conflicts_says_why():
    because = "`tile` has bank conflicts, and its rows are not padded because "
    assert padded(transposed=True, padding=False) == (64, [because + "there is no shared memory to spare"])
    assert padded(transposed=True, columns=2) == (2, [because + "it would grow from 512 to 768 bytes"])


@pytest.mark.parametrize(
    ("shape", "threads", "layout"),
    [
        ((6, 200), 128, "<threads 64:4@1 2:1@0 | registers 4:1@1 3:2@0>"),
        ((64,), 256, "<threads 64:1@0 4:copies | registers >"),
        ((75,), 7, "<threads 7:1@0 | registers 11:7@0>"),
    ],
)
def test_striping_covers_any_shape_with_any_block(shape, threads, layout):
    assert str(striped(shape, threads, vector=4)) == layout
