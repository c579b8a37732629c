"""What the emulator does, with no sanitizer, when a kernel goes wrong or a launch makes no sense."""

import os
import pickle
import shutil
import signal
import threading
import time

import numpy as np
import pytest
from machines import load
from sketches import fault, lines, run, source_of

from tilec import emulator
from tilec.diagnostics import InternalError, TilecError
from tilec.emulator import native
from tilec.toolchain.paths import HEADERS

PRODUCT = "float d[4] = {}; u64 x = make_descriptor(base, 0, 0, 0); wgmma_ss<f16, 8, false, false>(d, x, x, true);"

FAULTS = {
    "*(int*)(u64)a[8] = 1;": "illegal memory access at address 0x8",
    "s[2000 + t] = 1;": "byte 8000 of shared memory, which has 4112",
    "if (t == 37) trap();": "the kernel trapped (thread 37 of block 0)",
    "int r[4]; load_vector<16>(r, a + 1);": "misaligned access",
    "cp_async<4>(s, (int*)(u64)a[8], 4);": "illegal memory access",
    "shuffle(t, 0, 32, 1);": "not in its mask",
    "mbarrier_arrive(bar);": "not initialised",
    "if (t == 0) mbarrier_init(bar, 1), tma_load(base, map, bar, 0, 0);": "without waiting for this TMA load",
    "if (t == 0) tma_store(map, base, 0, 0), tma_store_commit();": "without waiting for this TMA store",
    PRODUCT: "wgmma needs a wgmma_fence",
    "wgmma_fence();" + PRODUCT + "wgmma_wait<0>();": "without waiting for this wgmma",
}


@pytest.mark.parametrize("line", FAULTS)
def test_a_fault_names_its_line(line):
    error = fault(f"s[t] = 0;\n{line}\nsync_block();", threads=128)
    assert FAULTS[line] in error.message
    assert error.location.line == 2
    assert run("a[t] = 5;")[0] == 5


def test_a_huge_frame_overflows_cleanly():
    assert "overflows its stack" in fault("volatile int r[1 << 19]; r[t] = 1; a[t] = r[t];").message


def test_a_deadlock_says_who_waits_where():
    error = fault(
        """
        if (t == 0) mbarrier_init(bar, 1); sync_block();
        if (t >= 96) return;
        if (t < 32) mbarrier_wait(bar, 0);
        sync_block();
        """,
        threads=128,
    )
    (finding,) = error.findings
    assert [remark.text for remark in finding] == [
        "deadlock in block 0",
        "threads 0-31 wait at an mbarrier",
        "threads 32-95 wait at a block barrier",
        "32 of 128 threads have exited",
    ]
    assert lines(finding) == [3, 4]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_fault_stops_the_other_blocks():
    assert "trapped" in fault("if (blockIdx.x == 1) trap(); while (!atomic_load(a));", blocks=3).message


@pytest.mark.parametrize("loop", ["for (;;) ++*(volatile int*)a;", "for (;;) sync_block();"])
def test_ctrl_c_stops_an_endless_kernel(loop):
    started = np.zeros(1, np.int32)
    body = f"*(volatile int*){started.ctypes.data}ull = 1; if (a[1]) {loop}"

    def interrupt():
        while not started[0]:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            run(body, blocks=4)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert run("a[t] = 5;")[0] == 5


def test_ctrl_c_as_a_kernel_starts_stops_it(monkeypatch):
    count, start = np.zeros(1, np.int32), native.runtime().tc_start

    def interrupted(request):
        start(request)
        raise KeyboardInterrupt

    monkeypatch.setattr(native.runtime(), "tc_start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(f"for (;;) ++*(volatile int*){count.ctypes.data}ull;")
    last = count[0]
    time.sleep(0.05)
    assert count[0] == last


def test_work_that_is_not_waited_for_has_not_happened():
    a = run(
        "s[t] = 1; cp_async<4>(s + t, a + t, 4); cp_async_commit(); cp_async_wait<1>();"
        "a[64 + t] = s[t]; a[128 + t] = s[64];"
    )
    assert (a[64:192] == -1).all()


def test_every_block_can_wait_for_all_the_others():
    blocks = os.cpu_count() + 3
    a = run("atomic_add(a, 1); while (atomic_load(a) < gridDim.x); atomic_add(a + 1, 1);", blocks=blocks, threads=1)
    assert a[:2].tolist() == [blocks, blocks + 1]


@pytest.mark.parametrize(("reverse", "last"), [(False, 1023), (True, 0)])
def test_threads_run_in_either_order(reverse, last):
    assert run("sync_block(); a[0] = t;", threads=1024, reverse=reverse)[0] == last


def test_print_reaches_stdout(capfd):
    run('print("%d is %.1f\\n", t, cast<f16>(t + 0.5f));', threads=2)
    assert capfd.readouterr().out == "0 is 0.5\n1 is 1.5\n"


@pytest.mark.parametrize(("line", "arch"), [("fence_async_proxy();", "sm_80"), ("wgmma_fence();", "sm_90")])
def test_a_newer_instruction_does_not_compile(line, arch):
    with pytest.raises(InternalError, match="needs sm_90"):
        run(line, arch=arch)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"grid": (1, 65536, 1)}, "grid"),
        ({"threads": 1025}, "threads"),
        ({"shared_bytes": 232449}, "shared memory"),
        ({"arguments": [bytes(4), bytes(128)]}, r"take \(8, 128\) bytes"),
    ],
)
def test_an_impossible_launch_is_refused(change, words):
    function = load(source_of("a[t] = 5;"), "sketch", "sm_90a", sanitize=False)
    launch = {"grid": (1, 1, 1), "threads": 1, "shared_bytes": 0, "arguments": [bytes(8), bytes(128)]}
    with pytest.raises(TilecError, match=words):
        function.launch(**launch | change)


def test_a_package_brings_its_tile_headers_and_sources(tmp_path):
    shutil.copytree(HEADERS, tmp_path / "include")
    (tmp_path / "include/tile/tile.cuh").write_text("TC_DEVICE void store(int* p) { *p = 42; }")
    (tmp_path / "my kernels.py").write_text("\nout[0] = 42\n")
    source = '#include "tilec.cuh"\nextern "C" __global__ void k(int* p) {\n  // my kernels.py:2: out\n  store(p);\n}'
    sources = {"my kernels.py": str(tmp_path / "my kernels.py")}
    function = emulator.load(source, "k", "sm_80", sanitize=True, include=tmp_path / "include", sources=sources)
    out = np.zeros(3, np.int32)

    def launch(index):
        pointer = np.uint64(out.ctypes.data + 4 * index).tobytes()
        function.launch((1, 1, 1), 1, 0, [pointer], [("out", out.ctypes.data, 8, 4)])

    launch(1)
    with pytest.raises(emulator.SanitizerError, match=r"(?s)element 2 of `out`, which has 2.*2 \| out\[0\] = 42"):
        launch(2)
    assert out.tolist() == [0, 42, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('SharedTile<int, 4, 8>(0, "tile")(1, a[8]) = 1;', "index 8 on axis 1 of `tile`, which has 8"),
        ("int r[2] = {}; r[a[2]] = 1; a[t] = r[0];", "an index is outside a local array"),
    ],
)
def test_an_access_outside_an_on_chip_buffer_stops_the_launch(line, message):
    error = fault(f"s[t] = 0;\n{line}")
    assert message in error.message and error.location.line == 2
