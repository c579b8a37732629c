"""The writers of random programs: one for each family, over `tiles.py` or `scalars.py`.

    tilelang-tiles       reductions, scans, atomics, divergent code and thread groups; GEMMs on every instruction,
                         masked and chained, in 0 to 5 stages; short or overlapping slices; sums over a parallel axis
    warp-tiles           tiled launches with views, reductions, scans, sorts, GEMMs and per-thread code
    warp-flat-tiles      the same in flat launches, with partial blocks, early returns and tiles of threads' values
    tilelang-scalars     integers of every width, names rebound at run time, loads held in lists, and halos
    warp-scalars         the same integers, with vectors, matrices, structs, functions, jumps and atomics
    warp-arrays          arrays that are sliced, swapped, chosen, held by structs or local; references
    tilelang-packed      4-bit tensors and tiles, and slices with a step
    tilelang-threads     early ends, shuffles, all-reduces, layouts, and the barriers of grids and clusters
    *-foreign            the tile families, with foreign functions that reach tiles and arrays through pointers
    *-everyday           kernels that can be retiled, whose run-time grids overhang their arrays or stop short of NaNs
    tapes                launches on one tape, with reused arrays, host writes, copies, graphs and repeated passes

`programs.py` has each family's share of the seeds. The tile families run for sm_90a or sm_80, and are scheduled for a
miniature card, so that such small problems go round their pipelines.
"""
