"""The few lines of IR that the goldens of GEMMs, pipelines and schedules start from."""

from goldens import BLOCK, HOPPER, array, kernel_of

from tilec import ir, pipeline


def gemm_loop(
    tile=(64, 64, 64), threads=128, *, dtype=ir.f16, gemms=1, between=False, store=False, loaded=None, **hints
):
    """`for k: copy A -> a; copy B -> b; gemm a, b, c`. With `between`, the threads scale c after the first GEMM."""
    (m, n, depth), build = tile, ir.Builder()
    left, right = array("A", (4 * m, 16 * depth), loaded or dtype), array("B", (16 * depth, n), dtype)
    a, b = (
        build.alloc(*named, ir.Scope.SHARED).whole() for named in (("a", dtype, (m, depth)), ("b", dtype, (depth, n)))
    )
    results = [build.alloc(name, ir.f32, (m, n), ir.Scope.FRAGMENT).whole() for name in "cd"[:gemms]]
    with build.loop(16, "k", **hints) as k:
        build.copy(left.whole().window((BLOCK * m, k * depth), a.shape), a)
        build.copy(right.whole().window((k * depth, 0), b.shape), b)
        for result in results:
            build.emit(ir.Gemm(a, b, result))
            if between and result is results[0]:
                with build.parallel(result.shape) as at:
                    build.store(result[at], result[at].load() * 0.5)
    if store:
        build.copy(results[0], array("C", (4 * m, n), ir.f16).whole().window((BLOCK * m, 0), (m, n)))
    return kernel_of(build, threads)


def stages_of(kernel, target=HOPPER):
    """The kernel after each pass, by the pass's name."""
    return pipeline.run_passes(ir.Program("k", "warp", (), (kernel,)), target)[0]


def outline(kernel):
    """The kinds of the ops, with each block in brackets: the order of events, without their operands."""

    def words(block):
        for op in block:
            if not isinstance(op, ir.Alloc | ir.Let):
                yield ir.show(op).split()[0] if not isinstance(op, ir.Store) else "store"
                yield from (f"({' '.join(words(inner))})" for inner in op.blocks if inner and not op.collective)

    return " ".join(words(kernel.body))
