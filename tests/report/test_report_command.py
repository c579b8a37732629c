import itertools
import json

import pytest

from tilec.targets.occupancy import occupancy

KERNELS = '''import tilelang.language as T
print("importing")

@T.prim_func
def chain(x: T.Tensor((1024,), "float32"), y: T.Tensor((2048,), "float32")):
    """<script>alert(1)</script>"""
    with T.Kernel(1, threads=128):
        a = T.alloc_shared((1024,), "float32")
        b = T.alloc_shared((1024,), "float32")
        c = T.alloc_shared((1024,), "float32")
        T.copy(x, a)  # </li><script> [bold]
        for i in T.Parallel(1024):
            b[i] = a[1023 - i]
        for i in T.Parallel(1024):
            c[i] = b[1023 - i]
        for i in T.Parallel(1024):
            y[2 * i] = c[i]

def product(stored):
    @T.prim_func
    def main(A: T.Tensor((64, 512), stored), B: T.Tensor((512, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.copy(C, c) if stored == "float32" else T.clear(c)
            for k in T.Pipelined(8, num_stages=3):
                T.copy(A[0, k * 64], a)
                T.copy(B[k * 64, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C)
    return main

fast, slow = product("float16"), product("float32")
'''


@pytest.fixture
def launches(tilec, tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    return lambda *options, source="kernels.py": json.loads(tilec("report", source, "--json", *options).stdout)[
        "launches"
    ]


def texts(notes):
    return "\n".join(f"{note['line']}: {note['text']}" for note in notes)


def test_buffers_share_bytes_only_at_different_times(launches):
    usual, general = launches("-k", "chain", "--arch", "sm_80", "--all-variants")
    memory = usual["shared_memory"]
    lines = {b["name"]: [memory["timeline"][step]["line"] for step in b["lifetime"]] for b in memory["buffers"]}
    assert (memory["declared_bytes"], memory["real_bytes"]) == (12288, 8192)
    assert lines == {"a": [11, 13], "b": [13, 15], "c": [15, 17]}
    for first, second in itertools.combinations(memory["buffers"], 2):
        assert first["offset"] != second["offset"] or first["lifetime"][1] < second["lifetime"][0]
    assert "16-byte loads of `x`" in texts(usual["instructions"])
    assert texts(usual["remarks"]).startswith("17: `y` moves one element at a time, because neighbouring")
    assert "no other variant's `requires`" in texts(general["remarks"])


def test_instructions_stages_and_missed_fast_paths(launches):
    fast, slow = launches("-k", "fast", "-k", "slow", "--arch", "sm_90a", "--tiling", "written")
    assert [b["stages"] for b in fast["shared_memory"]["buffers"] if b["name"] in "ab"] == [6, 6]
    assert "29: wgmma m64n64k16 float16" in texts(fast["instructions"])
    assert "27: TMA loads `A` into 6 stages" in texts(fast["instructions"])
    assert "a producer warp, 6 stages, persistent" in fast["schedule"]
    assert not fast["remarks"]
    assert "27: `A` is not loaded ahead of the loop, because the copy converts" in texts(slow["remarks"])
    assert "30: `C` is not stored by TMA" in texts(slow["remarks"])


def test_a_package_reports_as_its_source_does_and_text_stays_text(launches, tilec, tmp_path):
    tilec("build", "kernels.py", "-k", "chain")
    assert launches(source="build/kernels_cuda") == launches("-k", "chain")
    assert "</li><script> [bold]" in tilec("report", "build/kernels_cuda").stdout
    tilec("report", "build/kernels_cuda", "--html", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;alert" in page and "<script" not in page and "http" not in page

    assert "did you mean build/kernels_cuda?" in tilec("report", "build", status=1).stderr
    tilec("report", "build/kernels_cuda", "--block-dim", "64", status=2)
    tilec("report", "kernels.py", "--html", "kernels.py", status=2)
    (tmp_path / "build/kernels_cuda/manifest.json").write_text('{"format": 1')
    assert "not a manifest" in tilec("report", "build/kernels_cuda", status=1).stderr


@pytest.mark.parametrize(
    ("launch", "blocks", "limits"),
    [
        (("sm_90a", 256, 64, 40 << 10), 4, ["registers"]),
        (("sm_90a", 128, 32, 114 << 10), 1, ["shared memory"]),
        (("sm_80", 96, 41, 0), 13, ["registers"]),
        (("sm_86", 1024, 16, 0), 1, ["threads"]),
        (("sm_80", 1, 16, 0), 32, ["block slots"]),
    ],
)
def test_occupancy(launch, blocks, limits):
    assert occupancy(*launch)[:2] == (blocks, limits)


def test_doctor_says_how_to_get_what_is_missing(tilec):
    assert "Kernels can be built, and run on" in tilec("doctor").stdout
    broken = tilec("doctor", status=1, CXX="no-such-compiler", TILEC_DEVICE="emulator").stdout
    assert "apt install g++" in broken and "cannot be run" in broken


@pytest.mark.parametrize("setting", [{"TILEC_DEVICE": "gpu"}, {"TILEC_ARCH": "sm_75"}, {"TILEC_DRIVER": "cupy"}])
def test_doctor_does_not_pass_a_wrong_setting(tilec, setting):
    printed = tilec("doctor", status=1, **setting).stdout
    assert f"wrong    settings      {next(iter(setting))} is" in printed and "cannot be run" in printed


def test_the_page_never_replaces_a_manifest(tilec, tmp_path):
    (tmp_path / "manifest.json").write_text(manifest := '{"format": 1, "source": "k.py", "kernels": []}')
    assert "would be overwritten" in tilec("report", ".", "--html", "manifest.json", status=2).stderr
    assert (tmp_path / "manifest.json").read_text() == manifest


def test_a_gemm_of_plain_arithmetic_is_listed_too(launches, tmp_path):
    (tmp_path / "exact.py").write_text(KERNELS.replace("float16", "float64").replace("num_stages=3", "num_stages=2"))
    (launch,) = launches("-k", "fast", "--arch", "sm_90a", source="exact.py")
    assert "29: fma in float64" in texts(launch["instructions"])
