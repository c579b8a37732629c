"""From Python source to the sanitizer's report: each kind of fault is found at its lines, and the idioms are clean."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checking import Array, check
from running import run

import tilec.compat
import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.emulator import SanitizerError

SCRIPT = Path(__file__).with_name("planted_faults.py")

# With each, what its report must say. Whichever thread comes second is the one that a race's message names.
FAULTS = {
    "shared_race": ["race on element [1, 0] of `tile`", "thread 8 writes it", "thread 0 reads it"],
    "global_race_in_a_block": ["race on element 31 of `x`", "thread 32 reads it", "thread 31 writes it"],
    "global_race_between_blocks": ["race on element 63 of `y`", "thread 0 writes", "thread 63 writes", "no set order"],
    "index_past_an_array": ["thread 63 uses index 64 on axis 0 of `x`, which has 64"],
    "index_past_a_row": ["thread 63 uses index 64 on axis 1 of `x`, which has 64"],
    "index_past_a_tile": ["thread 63 uses index 64 on axis 1 of `tile`, which has 64"],
    "index_past_a_local_array": ["thread 4 uses index 4 on axis 0 of `table`, which has 4"],
    "unwritten_shared_memory": ["thread 32 reads element [4, 0] of `tile`, which nothing has written"],
    "unwritten_fragment": ["thread 0 reads register 0 of `total`, which nothing has written"],
    "unwritten_local_array": ["thread 1 reads register 3 of `table`, which nothing has written"],
    "unwritten_workspace": ["thread 63 reads element 63 of `scratch`, which nothing has written"],
    "read_while_a_copy_owns_the_tile": ["element [0, 0] of `tile`", "thread 128 reads", "a TMA load of thread 0"],
    "write_while_a_product_owns_the_tile": ["element [0, 0] of `a`", "thread 0 writes", "a wgmma of threads 128-255"],
    "deadlock": ["deadlock in block 0", "threads 0-127 wait at an mbarrier", "threads 128-255 wait at an mbarrier"],
}


@pytest.fixture(autouse=True)
def sanitized(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "emulator")
    monkeypatch.setenv("TILEC_ARCH", "sm_90a")
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    monkeypatch.delenv("TILEC_THREAD_ORDER", raising=False)


def marked_lines(function):
    lines, first = inspect.getsourcelines(function)
    comments = [(number, line.partition("#")[2]) for number, line in enumerate(lines, first)]
    return [number for mark in ("first", "second") for number, comment in comments if mark in comment]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_reported_at_its_lines(name):
    tilec.compat.install()
    import planted_faults

    with pytest.raises(SanitizerError) as caught:
        getattr(planted_faults, name)()
    (finding,) = caught.value.findings
    assert [phrase for phrase in FAULTS[name] if phrase not in str(caught.value)] == []
    places = [(Path(remark.location.file), remark.location.line) for remark in finding if remark.location]
    assert places == [(SCRIPT, line) for line in marked_lines(getattr(planted_faults, name))]


@pytest.mark.parametrize(("flags", "status"), [(["--sanitize"], 1), ([], 0)])
def test_a_finding_fails_the_run_command(flags, status):
    command = [sys.executable, "-m", "tilec", "run", *flags, SCRIPT, "shared_race"]
    result = subprocess.run(command, env=os.environ | {"TILEC_SANITIZE": "0"}, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    assert len(re.findall(r"--> .*planted_faults\.py:\d+", result.stderr)) == 2 * status
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_element_of_a_swizzled_or_padded_tile_is_named_by_its_coordinates(dtype):
    @T.prim_func
    def one_short(x: T.Tensor((64, 128), dtype), y: T.Tensor((128, 64), "float32"), z: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile, total = T.alloc_shared((64, 128), dtype), T.alloc_fragment((64, 64), "float32")
            for i, j in T.Parallel(64, 128):
                if i != 37 or j != 90:
                    tile[i, j] = x[i, j]
            for i, j in T.Parallel(128, 64):
                y[i, j] = tile[j, i]
            if dtype == "float16":
                T.gemm(tile, tile, total, transpose_B=True, clear_accum=True)
                T.copy(total, z)

    with pytest.raises(SanitizerError, match=re.escape("reads element [37, 90] of `tile`")):
        run(one_short, np.ones((64, 128), dtype), np.ones((128, 64), np.float32), np.ones((64, 64), np.float32))


def test_stores_race_even_while_their_blocks_run_side_by_side():
    """A store's value is read back later. Each block here goes on for so long that the other's could land first."""

    @T.prim_func
    def claim(x: T.Tensor((1 << 20,), "float32"), owner: T.Tensor((1,), "int32"), sums: T.Tensor((2,), "float32")):
        with T.Kernel(2, threads=1) as block:
            total = T.alloc_var("float32", init=0)
            owner[0] = block + 1
            for i in T.serial(1 << 20):
                total += x[i]
            sums[block] = total

    for _ in range(5):
        with pytest.raises(SanitizerError, match="race on element 0 of `owner`"):
            run(claim, np.ones(1 << 20, np.float32), np.zeros(1, np.int32), np.zeros(2, np.float32))


def test_warps_idioms_are_clean():
    def kernel(x: wp.array(dtype=float), y: wp.array(dtype=float)):
        block, thread = wp.tid()
        tile = wp.tile_load(x, shape=(64,), offset=(block * 64,))
        tile[thread % 2] += 1.0
        total = wp.tile_sum(tile)
        y[block] = total[0]
        y[2] += x[thread]
        y[3] = 5.0

    check(kernel, {"x": Array((100,)), "y": Array((4,))}, dim=(2,), threads=64)


def test_tilelangs_guarded_reads_are_clean():
    def kernel(x: T.Tensor((5, 7), "float32"), y: T.Tensor((5, 7), "float32")):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(8, 8):
                y[i, j] = x[i - 1, j] + x[i, j + 1]

    check(kernel, {"x": Array((5, 7)), "y": Array((5, 7))})


def test_the_compilers_own_copies_of_unwritten_tiles_are_clean():
    def kernel(x: T.Tensor((32, 32), "float16"), y: T.Tensor((32, 32), "float16")):
        with T.Kernel(1, threads=64):
            whole, halves = T.alloc_fragment((32, 32), "float16"), T.alloc_fragment((32, 32), "float16")
            a, narrow = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float16")
            T.copy(x, whole)
            for i, j in T.Parallel(16, 32):
                halves[16 + i, j] = whole[j, i]
            for i, j in T.Parallel(16, 32):
                halves[i, j] = halves[31 - i, 31 - j]
            T.copy(halves, a)
            for step in T.serial(2):
                T.gemm(a, a, narrow, clear_accum=step == 0)
            T.copy(narrow, y)

    check(kernel, {"x": Array((32, 32), "float16"), "y": Array((32, 32), "float16")})
