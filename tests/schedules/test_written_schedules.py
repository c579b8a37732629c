"""A valid schedule computes what its sequential kernel does."""

import numpy as np
import pytest
from running import poisoned, run, source_of, whole_numbers

import tilec.tilelang.language as T
from tilec.diagnostics import CompileError
from tilec.toolchain.nvrtc import compile_cuda

ROOT, Sync = T.WSScope.ROOT, T.WSSync


def named(op_id):
    return {T.WSID: op_id}


def filling(pipeline, *ops, stage=0):
    return [Sync.producer_acquire(pipeline, stage), *ops, Sync.producer_commit(pipeline, stage)]


def using(pipeline, *ops, stage=0):
    return [Sync.consumer_wait(pipeline, stage), *ops, Sync.consumer_release(pipeline, stage)]


def scheduled_gemm(depth=3, registers=(0, 0)):
    """A loader warp fetches A, and doubles B by ordinary work, in the same stage."""
    K = T.dynamic("K")

    @T.prim_func
    def gemm(A: T.Tensor((200, K), "float16"), B: T.Tensor((K, 64), "float16"), C: T.Tensor((200, 64), "float32")):
        with T.Kernel(2, threads=32) as block:
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((128, 64), "float32")
            roles = [
                T.WSRole("loader", warps_lo=1, warps_hi=2, max_nreg=registers[0]),
                T.WSRole("maths", warps_lo=4, warps_hi=12, max_nreg=registers[1]),
            ]
            steps = {"loader": filling("tiles", "get_a", T.WSOpRef("get_b")), "maths": using("tiles", "multiply")}
            root = {"loader": ["steps"], "maths": ["zero", "steps", "put"]}
            scopes = [T.WSScope("steps", steps), T.WSScope(ROOT, root)]
            T.annotate_ws_schedule(T.WSSchedule(12, roles, [T.WSPipeline("tiles", [a, b], depth)], scopes))
            row = block * 128
            T.clear(acc, annotations=named("zero"))
            for k in T.Pipelined(T.ceildiv(K, 64), num_stages=2, annotations=named("steps")):
                T.copy(A[row, k * 64], a, annotations=named("get_a"))
                for i, j in T.Parallel(64, 64, annotations=named("get_b")):
                    b[i, j] = B[k * 64 + i, j] * 2
                T.gemm(a, b, acc, annotations=named("multiply"))
            T.copy(acc, C[row, 0], annotations=named("put"))

    return gemm


def check_gemm(kernel, depth, rng, placed=lambda array: array):
    a, b = whole_numbers(rng, (200, depth), "float16"), whole_numbers(rng, (depth, 64), "float16")
    run(kernel, placed(a), b, c := poisoned((200, 64)))
    np.testing.assert_array_equal(c, 2 * a.astype("float32") @ b.astype("float32"))


@pytest.mark.parametrize("depth", [1, 3])
def test_a_producer_mixes_fetches_with_ordinary_work(depth, placed, rng):
    for length in (8, 456):
        check_gemm(scheduled_gemm(depth), length, rng, placed)


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("sm_90a", ["cp.async.bulk.tensor", "wgmma.wait_group.sync.aligned 1", "setmaxnreg.inc"]),
        ("sm_80", ["cp.async.cg", "cp.async.mbarrier.arrive", "mma.sync"]),
    ],
)
def test_a_schedule_takes_the_fast_instructions(target, instructions):
    binary = compile_cuda(source_of(scheduled_gemm(registers=(40, 232)), target), "gemm_kernel", target)
    assert [name for name in instructions if name not in binary.ptx] == [] and "C75" not in binary.log
    assert target == "sm_80" or binary.registers * 384 >= 40 * 128 + 232 * 256


def test_idle_warps_give_up_registers_with_their_warp_group(rng):
    check_gemm(scheduled_gemm(registers=(40, 232)), 320, rng)


def test_a_pipeline_that_does_not_fit_is_refused():
    with pytest.raises(CompileError, match="bytes of shared memory"):
        source_of(scheduled_gemm(depth=12), "sm_90a")


def test_a_later_stage_runs_an_iteration_late(placed, rng):
    """Chained products, in which the second is done for the iteration before, from a pipeline of its own."""
    N = T.dynamic("N")

    @T.prim_func
    def chain(
        Q: T.Tensor((64, 32), "float16"),
        K: T.Tensor((N, 32), "float16"),
        V: T.Tensor((N, 32), "float16"),
        Out: T.Tensor((64, 32), "float32"),
    ):
        with T.Kernel(1):
            q, k, v = (T.alloc_shared((64, 32), "float16") for _ in range(3))
            s, p = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float16")
            acc = T.alloc_fragment((64, 32), "float32")
            roles = [T.WSRole("maths", warps_lo=0, warps_hi=4), T.WSRole("loader", warps_lo=4, warps_hi=8)]
            pipelines = [T.WSPipeline("q", [q], 1), T.WSPipeline("k", [k], 2), T.WSPipeline("v", [v], 2)]
            steps = {
                "loader": [*filling("k", "get_k", stage=3), *filling("v", "get_v", stage=5)],
                "maths": [*using("k", "scores"), *using("v", "output", stage=1), "round"],
            }
            root = {"loader": [*filling("q", "get_q"), "steps"], "maths": ["zero", *using("q", "steps"), "put"]}
            T.annotate_ws_schedule(
                T.WSSchedule(8, roles, pipelines, [T.WSScope("steps", steps), T.WSScope(ROOT, root)])
            )
            T.copy(Q, q, annotations=named("get_q"))
            T.clear(acc, annotations=named("zero"))
            for step in T.serial(N // 64, annotations=named("steps")):
                start = step * 64
                T.copy(K[start, 0], k, annotations=named("get_k"))
                T.gemm(q, k, s, transpose_B=True, clear_accum=True, annotations=named("scores"))
                T.copy(s, p, annotations=named("round"))
                T.copy(V[start, 0], v, annotations=named("get_v"))
                if step != 2:
                    T.gemm(p, v, acc, annotations=named("output"))
            T.copy(acc, Out, annotations=named("put"))

    for length in (8, 64, 320):
        q, k, v = (whole_numbers(rng, (rows, 32), "float16") for rows in (64, length, length))
        run(chain, placed(q), k, v, out := poisoned((64, 32)))
        kept = [row for row in range(length // 64 * 64) if row // 64 != 2]
        np.testing.assert_array_equal(
            out, q.astype("float32") @ k[kept].T.astype("float32") @ v[kept].astype("float32")
        )


def test_three_roles_follow_a_while_loop_and_pass_a_fragment_on(arch, rng):
    @T.prim_func
    def gather(X: T.Tensor((9, 4, 128), "float32"), Next: T.Tensor((9,), "int32"), Y: T.Tensor((9, 128), "float32")):
        with T.Kernel(1):
            x, total = T.alloc_shared((128,), "float32"), T.alloc_fragment((128,), "float32")
            row = T.alloc_var("int32", 1)
            spans = {"loader": (0, 1), "adder": (1, 3), "storer": (5, 8)}
            roles = [T.WSRole(name, warps_lo=low, warps_hi=high) for name, (low, high) in spans.items()]
            parts = {"loader": filling("x", "get"), "adder": using("x", "add")}
            rows = {
                "loader": ["look", "parts", "advance"],
                "adder": [*filling("total", "zero", "parts"), "advance"],
                "storer": ["look", *using("total", "put"), "advance"],
            }
            scopes = [T.WSScope("parts", parts), T.WSScope("rows", rows), T.WSScope(ROOT, {r: ["rows"] for r in spans})]
            pipelines = [T.WSPipeline("x", [x], 3), T.WSPipeline("total", [total], 2)]
            T.annotate_ws_schedule(T.WSSchedule(8, roles, pipelines, scopes))
            with T.ws_op("rows"):
                while row >= 0:
                    with T.ws_op("look"):
                        current = row
                    T.clear(total, annotations=named("zero"))
                    for part in T.serial(4, annotations=named("parts")):
                        T.copy(X[current, part, :], x, annotations=named("get"))
                        for i in T.Parallel(128, annotations=named("add")):
                            total[i] += x[127 - i]
                    T.copy(total, Y[current, :], annotations=named("put"))
                    with T.ws_op("advance"):
                        row = Next[row]

    x, y = whole_numbers(rng, (9, 4, 128)), np.zeros((9, 128), "float32")
    run(gather, x, np.array([0, 4, -1, 0, 8, 0, 0, 2, 7], "int32"), y)
    visited = np.isin(np.arange(9), [1, 4, 8, 7, 2])[:, None]
    np.testing.assert_array_equal(y, x.sum(axis=1)[:, ::-1] * visited)


def test_a_tile_in_nested_pipelines_has_the_product_of_their_depths(rng):
    @T.prim_func
    def copy(X: T.Tensor((5, 3, 64), "float32"), Y: T.Tensor((5, 3, 64), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            roles = [T.WSRole("in", warps_lo=0, warps_hi=1), T.WSRole("out", warps_lo=1, warps_hi=2)]
            scopes = [
                T.WSScope("inner", {"in": filling("fast", "get"), "out": using("fast", "put")}),
                T.WSScope("outer", {"in": filling("slow", "inner"), "out": using("slow", "inner")}),
            ]
            scopes.append(T.WSScope(ROOT, {"in": ["outer"], "out": ["outer"]}))
            pipelines = [T.WSPipeline("slow", [x], 2), T.WSPipeline("fast", [x], 3)]
            T.annotate_ws_schedule(T.WSSchedule(4, roles, pipelines, scopes))
            for i in T.serial(5, annotations=named("outer")):
                for j in T.serial(3, annotations=named("inner")):
                    T.copy(X[i, j, :], x, annotations=named("get"))
                    T.copy(x, Y[i, j, :], annotations=named("put"))

    x, y = whole_numbers(rng, (5, 3, 64)), poisoned((5, 3, 64))
    run(copy, x, y)
    np.testing.assert_array_equal(y, x)


def test_an_index_is_not_proved_negative_by_the_threads_that_a_schedule_replaces():
    @T.prim_func
    def shift(X: T.Tensor(8), Y: T.Tensor((2, 4))):
        with T.Kernel(1, threads=32):
            later = T.get_thread_binding() + 32
            roles = [T.WSRole("all", warps_lo=0, warps_hi=4)]
            T.annotate_ws_schedule(T.WSSchedule(4, roles, [], [T.WSScope(ROOT, {"all": ["before", "after"]})]))
            with T.ws_op("before"):
                Y[0, later // 32 - 1] = X[later // 32 - 2]
            with T.ws_op("after"):
                Y[1, later // 32 - 1] = X[T.get_thread_binding() // 32 - 1]

    run(shift, np.arange(1, 9, dtype=np.float32), y := poisoned((2, 4)))
    np.testing.assert_array_equal(y, [[0, 1, 2, 3]] * 2)
