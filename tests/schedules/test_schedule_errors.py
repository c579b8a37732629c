"""Each fault that a schedule can have, made by changing one thing in a valid one."""

import pytest
from running import source_of

import tilec.tilelang.language as T
from tilec.diagnostics import CompileError

ROOT = T.WSScope.ROOT
acquire, commit = T.WSSync.producer_acquire, T.WSSync.producer_commit
wait, release = T.WSSync.consumer_wait, T.WSSync.consumer_release
GET_A, GET_B = [acquire("a"), "get_a", commit("a")], [acquire("b"), "get_b", commit("b")]
USE_A, USE_B = [wait("a"), "use_a", release("a")], [wait("b"), "use_b", release("b")]
LATE_B = [wait("b", 1), "use_b", release("b", 1)]


def staged(
    loader=(*GET_A, *GET_B),
    maths=(*USE_A, *USE_B),
    root=(["steps"], ["zero", "steps", "put"]),
    roles=(("loader", 4, 5, 0), ("maths", 0, 4, 0)),
    pipelines=(("a", "a", 2), ("b", "b", 2)),
    scopes=("steps", ROOT),
    num_warps=8,
    threads=128,
    loop=(0, 4, 1),
    extra=lambda X, total: None,
):
    def schedule(**tiles):
        bodies = {"steps": (loader, maths), ROOT: root}
        return T.WSSchedule(
            num_warps,
            [T.WSRole(name, warps_lo=low, warps_hi=high, max_nreg=count) for name, low, high, count in roles],
            [T.WSPipeline(name, [tiles[tile] for tile in held], depth) for name, held, depth in pipelines],
            [T.WSScope(id, dict(zip(("loader", "maths"), bodies.get(id, ()), strict=False))) for id in scopes],
        )

    @T.prim_func
    def kernel(X: T.Tensor((8, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=threads):
            a = T.alloc_shared((64,), "float32")
            b = T.alloc_shared((64,), "float32")
            total = T.alloc_fragment((64,), "float32")
            T.annotate_ws_schedule(schedule(a=a, b=b, X=X))
            T.clear(total, annotations={T.WSID: "zero"})
            for k in T.serial(*loop, annotations={T.WSID: "steps"}):
                T.copy(X[k, :], a, annotations={T.WSID: "get_a"})
                T.copy(X[k + 4, :], b, annotations={T.WSID: "get_b"})
                for i in T.Parallel(64, annotations={T.WSID: "use_a"}):
                    total[i] += a[i]
                for i in T.Parallel(64, annotations={T.WSID: "use_b"}):
                    total[i] *= b[i]
            extra(X, total)
            T.copy(total, Y, annotations={T.WSID: "put"})

    return kernel


def test_the_unchanged_schedule_compiles():
    assert source_of(staged(), "sm_90a").count("tc::RolePipeline<") == 2


def test_a_tile_outside_the_pipelines_may_be_ordered_by_them():
    """With one stage, `b` is written and read within the brackets on `a`. With two, the loader could run ahead."""
    shared_bracket = {"loader": [*GET_A[:2], "get_b", GET_A[2]], "maths": [*USE_A[:2], "use_b", USE_A[2]]}
    staged(pipelines=[("a", "a", 1)], **shared_bracket)
    with pytest.raises(CompileError, match="race on `b`"):
        staged(pipelines=[("a", "a", 2)], **shared_bracket)


@T.macro
def unnamed(X, total):
    T.fill(total, 1)


@T.macro
def namesake(X, total):
    T.fill(total, 1, annotations={T.WSID: "zero"})


@T.macro
def with_else(X, total):
    if X[0, 0] > 0:
        T.fill(total, 1, annotations={T.WSID: "one"})
    else:
        T.fill(total, 2, annotations={T.WSID: "two"})


@T.macro
def counting(X, total):
    count = T.alloc_var("int32")
    with T.ws_op("more"):
        while count < 3:
            with T.ws_op("count"):
                count += 1


@T.macro
def by_thread(X, total):
    for _ in T.serial(T.get_thread_binding(), annotations={T.WSID: "more"}):
        pass


@T.macro
def reading(X, total):
    with T.ws_op("read"):
        first = total[0]
    T.fill(total, first, annotations={T.WSID: "spread"})


@T.macro
def second_schedule(X, total):
    T.annotate_ws_schedule(T.WSSchedule(4, [], [], [T.WSScope(ROOT, {})]))


WITH_MORE = {"scopes": ("steps", "more", ROOT), "root": (["steps"], ["zero", "steps", "more", "put"])}
FAULTS = {
    # The schedule by itself.
    "`num_warps` must be a positive multiple of 4": {"num_warps": 6},
    "a block with one axis of threads": {"threads": (64, 2)},
    "`maths` and `loader` overlap": {"roles": [("loader", 3, 5, 0), ("maths", 0, 4, 0)]},
    "`loader` has warp 8, but `num_warps` is 8": {"roles": [("loader", 4, 9, 0), ("maths", 0, 4, 0)]},
    "`warps_hi` of role `loader` must be at least 5": {"roles": [("loader", 4, 4, 0), ("maths", 0, 4, 0)]},
    "must agree on `max_nreg`": {"roles": [("loader", 2, 3, 40), ("maths", 0, 2, 232)]},
    "the role `maths` is declared twice": {"roles": [("maths", 4, 5, 0), ("maths", 0, 4, 0)]},
    "the pipeline `a` is declared twice": {"pipelines": [("a", "a", 2), ("a", "b", 2)]},
    "the scope `steps` is declared twice": {"scopes": ("steps", "steps", ROOT)},
    "names the unknown role `loader`": {"roles": [("maths", 0, 4, 0)]},
    "names the unknown pipeline `b`": {"pipelines": [("a", "a", 2)]},
    "no root scope": {"scopes": ("steps",)},
    "the depth of pipeline `a` must be at least 1": {"pipelines": [("a", "a", 0), ("b", "b", 2)]},
    "not the global tensor `X`": {"pipelines": [("a", "X", 2), ("b", "b", 2)]},
    "only one schedule": {"extra": second_schedule},
    # Names and places.
    "this statement has no id": {"extra": unnamed},
    "two statements have the id `zero`": {"extra": namesake},
    "can't have an `else`": {"extra": with_else},
    "`put` is never placed": {"root": (["steps"], ["zero", "steps"])},
    "lists the unknown id `putt`": {"root": (["steps"], ["zero", "steps", "putt"])},
    "lists `put` twice": {"root": (["steps"], ["zero", "steps", "put", "put"])},
    "lists `put`, which does not stand directly in it": {"maths": [*USE_A, *USE_B, "put"]},
    "has entries in scope `steps`, but never enters it": {"root": ([], ["zero", "steps", "put"])},
    "no loop has that id": {"scopes": ("steps", "stops", ROOT)},
    "`zero` is a scope of the schedule, so it must be a serial": {"scopes": ("steps", "zero", ROOT)},
    "must have a step of 1": {"loop": (0, 4, 2)},
    "so only one role can run it": {"maths": [wait("a"), "get_a", *USE_A[1:], *USE_B]},
    # Brackets.
    "uses `a` in `use_a`, outside a bracket": {"maths": [wait("a"), release("a"), "use_a", *USE_B]},
    "opens a bracket on `a` twice": {"maths": [wait("a"), *USE_A, *USE_B]},
    "leaves the bracket of consumer_wait\\(`b`\\) open": {"maths": [*USE_A, *USE_B[:2]]},
    "has producer_commit\\(`b`\\) with no producer_acquire": {"maths": [*USE_A, *USE_B[:2], commit("b")]},
    "at stage 0, but closes it at stage 1": {"maths": [*USE_A, *USE_B[:2], release("b", 1)]},
    "`use_b` spans brackets at different stages": {
        "pipelines": [("a", "a", 2), ("b", "b", 2), ("c", "b", 1)],
        "maths": [*USE_A, wait("c"), *LATE_B, release("c")],
    },
    "need a counted loop that starts at 0": {"maths": [*LATE_B, *USE_A], "loop": (1, 4, 1)},
    "brackets on `b` at different stages": {"maths": [*LATE_B, *USE_A, wait("b"), release("b")]},
    # Traffic.
    "pipeline `c` has no producer": {"pipelines": [("a", "a", 2), ("b", "b", 2), ("c", "", 2)]},
    "pipeline `c` has no consumer": {
        "pipelines": [("a", "a", 2), ("b", "b", 2), ("c", "", 2)],
        "loader": [*GET_A, *GET_B, acquire("c"), commit("c")],
    },
    "two consumers": {"loader": [*GET_A, *GET_B, wait("a"), release("a")]},
    "both the producer and the consumer": {"loader": GET_A, "maths": [*GET_B, *USE_A, *USE_B]},
    "`a` is cycled unequally": {"loader": [*GET_A, *GET_B, acquire("a"), commit("a")]},
    "whose scopes do not nest": {
        "pipelines": [("a", "a", 2), ("b", "b", 2), ("c", "b", 1)],
        "loader": [*GET_A, *GET_B, acquire("c"), commit("c")],
        "maths": [*USE_A, *USE_B, wait("c"), release("c")],
    },
    "deadlocks: `loader` waits in consumer_wait\\(`c`\\), and `maths` waits in consumer_wait\\(`a`\\)": {
        "pipelines": [("a", "a", 2), ("b", "b", 2), ("c", "", 2)],
        "loader": [wait("c"), release("c"), *GET_A, *GET_B],
        "maths": [*USE_A, *USE_B, acquire("c"), commit("c")],
    },
    # This one needs more than two iterations to show.
    "deadlocks: `loader` waits in producer_acquire\\(`a`\\), and `maths` waits in consumer_wait\\(`b`\\)": {
        "loader": [*GET_A, acquire("b", 3), "get_b", commit("b", 3)],
        "loop": (0, 8, 1),
    },
    # Values.
    "`use_b` of role `maths` and `get_b` of role `loader` race on `b`": {
        "pipelines": [("a", "a", 2)],
        "loader": ["get_b", *GET_A],
        "maths": [*USE_A, "use_b"],
    },
    "would run `use_b` before `use_a`, and both use `total`": {"maths": [*USE_B, *USE_A]},
    "would run `use_b` only after the next iteration's `use_a`": {"maths": [*USE_A, *LATE_B]},
    "reads `total` in `use_a`, but does not run `zero`": {"root": (["zero", "steps"], ["steps", "put"])},
    "`spread` uses a value from `read`": {
        "extra": reading,
        "root": (["steps", "read"], ["zero", "steps", "spread", "put"]),
    },
    "the condition of scope `more` differs between threads": {"extra": by_thread, **WITH_MORE},
    "`count` is never placed": {"extra": counting, **WITH_MORE},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_reported_in_the_users_file(message):
    with pytest.raises(CompileError, match=message) as caught:
        staged(**FAULTS[message])
    assert caught.value.location.file == __file__


def test_a_misplaced_op_is_reported_at_its_own_line():
    with pytest.raises(CompileError) as caught:
        staged(loader=["get_a", *GET_B])
    assert "T.copy(X[k, :], a" in caught.value.location.text
