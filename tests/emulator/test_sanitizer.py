"""Each kernel here is clean as written, and is caught at the right lines once one piece of it is taken away."""

import re

import numpy as np
import pytest
from machines import Emulator
from probing import PROBES
from sketches import fault, lines, run

from tilec.emulator import SanitizerError
from tilec.toolchain import host

INIT = "if (t == 0) mbarrier_init(bar, 1), mbarrier_init(bar + 8, 32), fence_mbarrier_init(); sync_block();"
LOAD = "if (t == 0) mbarrier_arrive_expect(bar, 256), tma_load(base, map, bar, 0, 1);"
PRODUCT = (
    "wgmma_ss<f16, 8, false, false>(d, make_descriptor(base, 128, 256, 0), make_descriptor(base, 128, 256, 0), true);"
)
FILL = "for (int i = t; i < 1024; i += 128) s[i] = 0;"

# The kernel's lines, with [[what is taken away]]; words of the finding; its lines; how to launch.
CASES = {
    "read after write": (["s[t] = t;", "[[sync_block();]]", "a[t] = s[63 - t];"], "race on element", {1, 3}, {}),
    "write after read": (
        ["s[t] = t; sync_block();", "a[t] = s[63 - t];", "[[sync_block();]]", "s[t] = -1;"],
        "of `s`",
        {2, 4},
        {},
    ),
    "write after write": (["s[t] = t;", "[[sync_block();]]", "s[63 - t] = t;"], "race", {1, 3}, {}),
    "halves of a word": (["((short*)s)[t] = t;", "[[sync_warp();]]", "a[t] = s[t / 2];"], "race", {1, 3}, {}),
    "a shuffle is no barrier": (
        ["s[t] = t;", "a[t] = shuffle(t, 0); [[sync_warp();]]", "a[t] = s[t ^ 1];"],
        "race",
        {1, 3},
        {},
    ),
    "a warp barrier is too weak": (
        ["s[t] = t;", "sync_warp(); [[sync_block();]]", "a[t] = s[t ^ 32];"],
        "race",
        {1, 3},
        {},
    ),
    "a third reader": (
        [
            "if (t == 0) s[0] = 1; sync_block();",
            "a[t] = s[0];",
            "if (t < 64) sync_named(1, 64); [[sync_block();]]",
            "if (t == 0) s[0] = 2;",
        ],
        "race on element 0",
        {2, 4},
        {"threads": 96},
    ),
    "arriving does not wait": (
        [
            "s[t] = t;",
            "if (t < 32) arrive_named(1, 64); else sync_named(1, 64); [[sync_block();]]",
            "a[t] = s[t ^ 32];",
        ],
        "race",
        {1, 3},
        {},
    ),
    "replicas still need a barrier": (
        ["if (t < 32) s[0] = 7;", "[[sync_block();]]", "a[t] = s[0];"],
        "race",
        {1, 3},
        {},
    ),
    "different values": (["s[0] = t [[* 0]];", "a[t] = s[0];"], "race on element 0", {1}, {}),
    "an atomic and a load": (
        ["if (t == 0) s[0] = 0; sync_block();", "atomic_add(s, 1);", "[[sync_block();]]", "a[t] = s[0];"],
        "atomically",
        {2, 4},
        {},
    ),
    "unwritten": (["[[s[t] = 1]];", "a[t] = s[t];"], "uninitialised read", {2}, {}),
    "a reused buffer": (
        [
            "s[t] = 1; sync_block();",
            'check::shared_buffer("next", s + 8, 256, 4);',
            "[[s[t + 8] = 2;]]",
            "if (t < 9) a[t] = s[t + 8];",
        ],
        "of `next`, which nothing has written",
        {4},
        {},
    ),
    "an unwritten fragment": (
        ["int r[4]; TC_LOCAL_BUFFER(r);", "r[0] = r[1] = [[r[2] =]] t;", "a[t] = r[t % 3];"],
        "register 2 of `r`",
        {3},
        {},
    ),
    "past a local array": (["int r[4] = {};", "r[t [[% 4]]] = t;", "a[t] = r[a[t] % 4];"], "local array", {2}, {}),
    "past an array": (["a[t + 200 [[- 8]]] = 0;"], "of `a`, which has 1024", {1}, {}),
    "before an array": (["a[t] = a[(t - 1) [[& 0 | 99]]];"], "byte -4 of `a`", {1}, {}),
    "past shared memory": (["s[t + 1000 [[- 40]]] = 0;"], "of shared memory, which has 4112", {1}, {}),
    "past a tile": (['s[check::index(t [[% 8]], 8, "tile", 1)] = 0;'], "on axis 1 of `tile`, which has 8", {1}, {}),
    "global, within a block": (["a[t] = -t;", "[[sync_block();]]", "a[64 + t] = a[63 - t];"], "of `a`", {1, 3}, {}),
    "global, in place": (["int x = a[t + 1];", "[[sync_block();]]", "a[t] = x;"], "race", {1, 3}, {}),
    "between blocks": (["a[t [[+ 64 * blockIdx.x]]] = blockIdx.x;"], "blocks run in no set order", {1}, {"blocks": 4}),
    "a flag with no fence": (
        [
            "if (blockIdx.x == 1) a[5] = 9;",
            "if (blockIdx.x == 1) { [[thread_fence();]] atomic_add(a, 1); }",
            "if (blockIdx.x == 0) { while (!atomic_load(a)); a[6] = a[5]; }",
        ],
        "race",
        {1, 3},
        {"blocks": 2, "threads": 1},
    ),
    "cp.async not waited for": (
        [
            "cp_async<16>(s + 4 * t, a + 4 * t, 16); cp_async_commit();",
            "[[cp_async_wait<0>();]] sync_block();",
            "a[t] = s[t];",
        ],
        "a cp.async of thread",
        {1, 3},
        {},
    ),
    "cp.async through an mbarrier": (
        [
            INIT,
            "if (t < 32) cp_async<16>(s + 4 * t, a + 4 * t, 16), cp_async_arrive(bar + 8);",
            "[[mbarrier_wait(bar + 8, 0);]]",
            "a[128 + t] = s[t];",
        ],
        "a cp.async of thread",
        {2, 4},
        {},
    ),
    "TMA load not waited for": (
        [INIT, LOAD, "if (t == 0 [[|| t]]) mbarrier_wait(bar, 0);", "a[t] = s[t];"],
        "a TMA load of thread 0",
        {2, 4},
        {},
    ),
    "a stage released early": (
        [
            INIT + LOAD + "mbarrier_wait(bar, 0); sync_block();",
            "if (t >= 32) a[t] = s[t];",
            "if (t >= 32) { [[sync_warp();]] if (t == 32) for (int i = 0; i < 32; ++i) mbarrier_arrive(bar + 8); }",
            "if (t == 0) mbarrier_wait(bar + 8, 0);" + LOAD + "mbarrier_wait(bar, 1);",
        ],
        "a TMA load of thread 0 writes",
        {2, 4},
        {},
    ),
    "a TMA store's source": (
        [
            "s[t] = t; fence_async_proxy(); sync_block();",
            "if (t == 0) tma_store(map, base, 0, 0), tma_store_commit(), tma_store_wait<0>();",
            "[[sync_block();]]",
            "s[t] = -1;",
        ],
        "a TMA store of thread 0 reads",
        {2, 4},
        {},
    ),
    "no proxy fence": (
        [
            "s[t] = t;",
            "[[fence_async_proxy();]] sync_block();",
            "if (t == 0) tma_store(map, base, 0, 0), tma_store_commit(), tma_store_wait<0>();",
        ],
        "missing proxy fence",
        {1, 3},
        {},
    ),
    "no proxy fence after cp.async": (
        [
            "cp_async<16>(s + 4 * t, a + t % 64 * 4, 16); cp_async_commit(); cp_async_wait<0>();",
            "float d[4] = {}; sync_block(); [[fence_async_proxy();]] wgmma_fence();",
            PRODUCT + "wgmma_commit(); wgmma_wait<0>();",
        ],
        "missing proxy fence",
        {1, 3},
        {"threads": 128},
    ),
    "a wgmma's operand": (
        [
            FILL + "fence_async_proxy(); sync_block(); float d[4] = {}; wgmma_fence();",
            PRODUCT + "wgmma_commit();",
            "[[wgmma_wait<0>();]] sync_block();",
            "s[t] = 1; wgmma_wait<0>();",
        ],
        "a wgmma of threads 0-127 reads",
        {2, 4},
        {"threads": 128},
    ),
    "a wgmma's accumulator": (
        [
            FILL + "fence_async_proxy(); sync_block(); float d[4] = {}; wgmma_fence();",
            PRODUCT + "wgmma_commit(); [[wgmma_wait<0>();]]",
            "a[t] = d[1]; wgmma_wait<0>();",
        ],
        "accumulator in use",
        {2, 3},
        {"threads": 128},
    ),
    "a write after the wgmma fence": (
        [
            FILL + "fence_async_proxy(); sync_block(); float d[4] = {}; wgmma_fence();",
            "d[2] = t; [[wgmma_fence();]]",
            PRODUCT + "wgmma_commit(); wgmma_wait<0>();",
        ],
        "missing wgmma fence",
        {2, 3},
        {"threads": 128},
    ),
    "ldmatrix": (
        ["s[t] = t; u32 r[1];", "[[sync_warp();]]", "ldmatrix<1, false>(r, s + t / 32 * 32 + t % 8 * 4);"],
        "race",
        {1, 3},
        {},
    ),
}

# clang leaves out the hooks on a local array's elements, and the line of a trap.
NEED_GCC = {"an unwritten fragment", "past a local array", "a wgmma's accumulator", "a write after the wgmma fence"}


def with_and_without(kernel):
    text, piece = "\n".join(kernel), re.compile(r"\[\[(.*?)\]\]")
    return piece.sub(r"\1", text), piece.sub("", text)


@pytest.mark.parametrize("name", CASES)
def test_clean_until_a_piece_is_missing(name):
    if name in NEED_GCC and host.compiler().is_clang:
        pytest.skip("needs g++")
    kernel, words, expected_lines, launch = CASES[name]
    whole, broken = with_and_without(kernel)
    for reverse in (False, True):
        run(whole, sanitize=True, reverse=reverse, **launch)
        error = fault(broken, sanitize=True, reverse=reverse, **launch)
        assert isinstance(error, SanitizerError)
        assert words in "".join(remark.text for finding in error.findings for remark in finding), str(error)
        assert expected_lines in [set(lines(finding)) for finding in error.findings], str(error)


def test_tma_needs_a_fence_after_an_mbarrier_is_initialised():
    kernel = f"{INIT}\n{LOAD}\nmbarrier_wait(bar, 0);"
    run(kernel, sanitize=True)
    error = fault(kernel.replace(", fence_mbarrier_init()", ""), sanitize=True)
    assert "no fence since its init" in str(error)
    assert lines(error.findings[0]) == [2]


def test_a_finding_reads_well():
    error = fault("s[t] = t;\na[t] = s[63 - t];", sanitize=True)
    assert str(error).splitlines() == [
        "race on element 31 of `s` in block 0: thread 32 reads it",
        "  --> sketch.py:2, in sketch",
        "2 | a[t] = s[63 - t];",
        "  | ^^^^^^^^^^^^^^^^^",
        "note: thread 31 writes it, with no barrier between the two",
        "  --> sketch.py:1, in sketch",
        "1 | s[t] = t;",
        "  | ^^^^^^^^^",
    ]


def test_everyone_may_store_the_same_value():
    a = run("s[0] = 7; a[0] = s[0]; a[1] = a[0] + 1; cp_async<4>(s + 1, a + 9, 4);", sanitize=True, blocks=8)
    assert a[:3].tolist() == [7, 8, 2]


def test_a_lock_orders_what_it_guards():
    a = run(
        "while (atomic_cas(a, 0, 1)); thread_fence(); ++a[1]; thread_fence(); atomic_exchange(a, 0);",
        sanitize=True,
        blocks=4,
    )
    assert a[:2].tolist() == [0, 1 + 4 * 64]


def test_an_exited_thread_has_passed_the_barrier():
    a = run("s[t] = t; if (t >= 40) return; sync_block(); a[t] = s[63 - t];", sanitize=True)
    np.testing.assert_array_equal(a[:40], 63 - np.arange(40))


@pytest.mark.parametrize("name", ["warps-sm_90a", "copies-sm_80", "matrix_moves-sm_90a", "mma-tf32", "wgmma-bf16-40"])
def test_probes_are_clean_and_unchanged(name):
    probe = PROBES[name]
    np.testing.assert_array_equal(probe.run(Emulator(sanitize=True)), probe.run(Emulator()))
