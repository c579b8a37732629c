"""What the rewrites of long rows, and those for clusters, make of a few lines of IR."""

# ruff: noqa: E501
from goldens import BLOCK, HOPPER, after, array, golden, kernel_of

from tilec import ir
from tilec.passes.grid.inboxes import connect_inboxes
from tilec.passes.grid.planning import plan_grid
from tilec.passes.layout.expand import expand_tile_ops
from tilec.passes.layout.inference import infer_layouts
from tilec.tiling.nesting import as_nests
from tilec.tiling.nests import as_tile_ops
from tilec.tiling.rewrites.clusters import SplitLoopInCluster, SplitRow
from tilec.tiling.rewrites.rewrite import Draft
from tilec.tiling.rewrites.stream import StreamRow


def rewritten(kernel, rewrite):
    return as_tile_ops(rewrite.apply(Draft(as_nests(kernel))).kernel)


def shifted_rows(width):
    build, x, y, tops = ir.Builder(), array("x", (4, width)), array("y", (4, width)), array("tops", (4,))
    row, top = (
        build.alloc("row", ir.f32, (width,), ir.Scope.FRAGMENT),
        build.alloc("top", ir.f32, (), ir.Scope.FRAGMENT),
    )
    build.copy(x.window((BLOCK, 0), (width,)), row.whole())
    build.emit(ir.Reduce((row.whole(),), (top.whole(),), (0,), ir.Combiner.of("max", ir.f32)))
    with build.parallel((width,), "j") as (j,):
        build.store(y[BLOCK, j], row[j].load() - top[()].load())
    build.store(tops[BLOCK], top[()].load())
    return kernel_of(build)


def column_sums():
    build, x, y = ir.Builder(), array("x", (64, 256)), array("y", (256,))
    total = build.alloc("total", ir.f32, (256,), ir.Scope.FRAGMENT)
    build.fill(total.whole(), 1)
    with build.loop(64, "k") as k, build.parallel((256,), "j") as (j,):
        build.store(total[j], total[j].load() + x[k, j].load())
    build.copy(total.whole(), y.whole())
    return kernel_of(build, grid=(1,))


def test_a_split_row_meets_across_its_cluster_and_does_the_rest_once():
    golden(
        rewritten(shifted_rows(64), SplitRow(0, 4)),
        """
        alloc row: fragment float32[16]
        alloc top: fragment float32[]
        copy src=x[block, part * 16 + _0]:16?, dst=row
        alloc top_piece: fragment float32[]
        reduce srcs=[row], dsts=[top_piece], axes=[0], combiner=max
        cluster_reduce srcs=[top_piece], dsts=[top], axes=[], combiner=max
        parallel j in 16
          y[block, part * 16 + j]? = row[j] - top
        parallel  in
          if part == 0
            tops[block]? = top
        """,
    )


def test_a_misaligned_row_is_peeled():
    golden(
        rewritten(shifted_rows(67), SplitRow(0, 1)),
        """
        alloc row: fragment float32[64]
        alloc row_edge: fragment float32[3]
        alloc top: fragment float32[]
        copy src=x[block, _0 + select(_0 < block, 0, 64)]:3?, dst=row_edge
        copy src=x[block, block + _0]:64?, dst=row
        alloc top_edge: fragment float32[]
        reduce srcs=[row_edge], dsts=[top_edge], axes=[0], combiner=max
        alloc top_piece: fragment float32[]
        reduce srcs=[row], dsts=[top_piece], axes=[0], combiner=max
        parallel  in
          let %0 = top_edge
          let %1 = top_piece
          let %2 = max(%0, %1)
          top = %2
        parallel j in 64
          y[block, block + j]? = row[j] - top
        parallel j%1 in 3
          y[block, j%1 + select(j%1 < block, 0, 64)]? = row_edge[j%1] - top
        tops[block]? = top
        """,
    )


def test_a_streamed_row_is_computed_again_in_the_other_direction():
    golden(
        rewritten(shifted_rows(64), StreamRow(0, 4)),
        """
        alloc top: fragment float32[]
        alloc top_terms: fragment float32[16]
        parallel i in 16
          top_terms[i] = nan
        for chunk in range(0, 4, 1)  # unroll=4
          alloc row: fragment float32[16]
          copy src=x[block, chunk * 16 + _0]:16?, dst=row
          parallel i%1 in 16
            let %0 = top_terms[i%1]
            let %1 = row[i%1]
            let %2 = max(%0, %1)
            top_terms[i%1] = %2
        reduce srcs=[top_terms], dsts=[top], axes=[0], combiner=max
        tops[block]? = top
        for chunk%1 in range(0, 4, 1)  # unroll=4
          alloc row%1: fragment float32[16]
          copy src=x[block, (_0 - chunk%1 * 16) + 48]:16?, dst=row%1
          parallel j in 16
            y[block, (j - chunk%1 * 16) + 48]? = row%1[j] - top
        """,
    )


def test_each_block_finishes_one_slice_of_a_split_loop():
    golden(
        rewritten(column_sums(), SplitLoopInCluster(0, 2)),
        """
        alloc total_inbox: shared float32[2, 128]
        alloc total_partial: fragment float32[256]
        parallel i in 256
          total_partial[i] = 0.0
        for k in range(0, 32, 1)
          parallel j in 256
            total_partial[j] = total_partial[j] + x[part * 32 + k, j]?
        parallel i%1 in 256
          send target=total_inbox[part, i%1 % 128], value=total_partial[i%1], rank=i%1 // 128
        alloc total: fragment float32[128]
        parallel i%2 in 128
          total[i%2] = 1.0
        receive inbox=total_inbox
        alloc total_total: fragment float32[128]
        parallel i%3 in 128
          total_total[i%3] = total_inbox[0, i%3] + total_inbox[1, i%3]
        parallel i%4 in 128 partly_written
          total[i%4] = total[i%4] + total_total[i%4]
        copy src=total, dst=y[part * 128 + _0]:128?
        """,
    )


def test_an_inbox_opens_at_the_start_and_is_sent_vectors():
    kernel = after(rewritten(column_sums(), SplitLoopInCluster(0, 2)), expand_tile_ops, infer_layouts, connect_inboxes)
    assert plan_grid(kernel, HOPPER).cluster == (2, 1, 1)
    golden(
        kernel.with_body([op for op in kernel.body if ir.find(op, ir.Intrinsic)]),
        """
        intrinsic function='tc::open_inboxes', args=[inbox(name='total_inbox', blocks=2)]
        intrinsic function='tc::hw::cluster_arrive'
        intrinsic function='tc::hw::cluster_wait'
        parallel i in 256 <threads 64:4@0 | registers 4:1@0>
          intrinsic function='.send', args=[inbox(name='total_inbox', blocks=2), i // 128, part * 128 + (i % 128), total_partial[i]]
        intrinsic function='.receive', args=[inbox(name='total_inbox', blocks=2)]
        """,
    )
