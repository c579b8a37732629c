"""A top-k by sorting, in Warp's dialect, and a prefix sum, in TileLang's."""

import tilelang.language as T
import warp as wp

CANDIDATES, BEST = 1000, 10
BLOCK = 1024


@wp.kernel(enable_backward=False)
def top_k(scores: wp.array2d[float], best: wp.array2d[float], places: wp.array2d[int]):
    """The 10 highest of each row's 1000 scores, highest first, and where they stood."""
    row = wp.tid()
    keys = -wp.tile_load(scores[row], shape=CANDIDATES)
    indices = wp.tile_arange(CANDIDATES, dtype=int)
    wp.tile_sort(keys, indices)
    wp.tile_store(best[row], -wp.tile_view(keys, offset=(0,), shape=(BEST,)))
    wp.tile_store(places[row], wp.tile_view(indices, offset=(0,), shape=(BEST,)))


rows, length = T.dynamic("rows"), T.dynamic("length")


@T.prim_func
def prefix_sum(x: T.Tensor((rows, length), "float32"), sums: T.Tensor((rows, length), "float32")):
    """The running total along each row, of any length."""
    with T.Kernel(rows, threads=256) as row:
        part = T.alloc_shared((BLOCK,), "float32")
        carried = T.alloc_var("float32")
        for step in T.serial(T.ceildiv(length, BLOCK)):
            T.copy(x[row, step * BLOCK], part)
            T.cumsum(part)
            for i in T.Parallel(BLOCK):
                sums[row, step * BLOCK + i] = carried + part[i]
            carried += part[BLOCK - 1]
