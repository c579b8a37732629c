"""`tilec build` and `tilec show`, as a user meets them."""

import json

import pytest

from tilec.runtime.device import best_arch

ROW_SUM = """
import warp as wp

@wp.kernel
def row_sum(x: wp.array2d(dtype=float), stream: wp.array(dtype=float)):
    'Sums \"\"\"each\"\"\" row: ∑, C:\\\\new, */, {{ x }} and "'
    row = wp.tid()
    wp.tile_store(stream, wp.tile_sum(wp.tile_load(x[row], shape=96)), offset=row)
"""
DOUBLING = """
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[1])
def doubling(width):
    @T.prim_func
    def main(x: T.Tensor((width,), "float32"), y: T.Tensor((width,), "float32")):
        with T.Kernel(1, threads=32):
            staged = T.alloc_shared((width,), "float32")
            T.copy(x, staged)
            for i in T.Parallel(width):
                y[i] = 2 * staged[width - 1 - i]
    return main
"""


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_a_package_of_both_dialects_runs(tilec, python, write, tmp_path):
    write("my files/factories.py", DOUBLING)
    write("my files/größe-2 kernels.py", ROW_SUM + "from factories import doubling\nverdoppelt_é = doubling(100)\n")
    result = tilec("build", "my files/größe-2 kernels.py", "--backward", "--block-dim", "64")
    assert sorted(line.partition("/2] Compiled ")[2] for line in result.stderr.splitlines()) == [
        "row_sum",
        "verdoppelt_é",
    ]
    assert "row_sum.backward" in result.stdout and "shared bytes" in result.stdout

    folder = tmp_path / "build" / "größe_2_kernels_cuda"
    kernels = json.loads((folder / "manifest.json").read_text())["kernels"]
    assert [kernel["name"] for kernel in kernels] == ["row_sum", "verdoppelt_é"]
    assert {variant["arch"] for variant in kernels[0]["variants"]} == {"sm_80", "sm_90a"}
    for launch in (launch for variant in kernels[0]["variants"] for launch in variant["launches"]):
        assert launch["block_dim"] == 64 and launch["registers"] > 0
        assert (folder / launch["files"]["cubin"]).read_bytes().startswith(b"\x7fELF")

    write(
        "build/use.py",
        r"""
        import pickle, sys
        import numpy as np
        import größe_2_kernels_cuda as pkg
        assert "tilec" not in sys.modules
        from tilec.runtime import Array, get_device

        def put(values):
            return Array.from_numpy(get_device(), np.asarray(values, np.float32))

        x, out, x_grad = put(np.ones((3, 96))), put([0, 0, 0]), put(np.zeros((3, 96)))
        pkg.row_sum(x, out, dim=3)
        assert out.numpy().tolist() == [96] * 3
        pkg.row_sum.backward(x, out, dim=(3,), grads=[x_grad, put([1, 2, 3])])
        assert (x_grad.numpy().T == [1, 2, 3]).all()
        assert pkg.verdoppelt_é(put(range(100))).numpy().tolist() == list(range(198, -1, -2))
        assert pkg.row_sum.__doc__.startswith(r'Sums QeachQ row: ∑, C:\new, */, {{ x }} and "'.replace("Q", '"' * 3))
        assert pickle.loads(pickle.dumps(pkg.row_sum)) is pkg.row_sum
        """,
    )
    python("build/use.py")


def test_the_same_input_gives_the_same_bytes(tilec, write, tmp_path):
    for place, seed in [("here", "1"), ("there/below", "2")]:
        write(f"{place}/kernels.py", ROW_SUM + DOUBLING + "double = doubling(64)\n")
        settings = dict(PYTHONHASHSEED=seed, TILEC_CACHE_DIR=str(tmp_path / f"cache{seed}"))
        tilec("build", f"{place}/kernels.py", "-o", seed, "--arch", "sm_90a", **settings)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_every_fault_is_reported_and_the_last_build_stays(tilec, write, tmp_path):
    write("kernels.py", ROW_SUM)
    tilec("build", "kernels.py", "--arch", "sm_80")
    before = contents(tmp_path / "build")
    faulty = "@wp.kernel\ndef {}(x: wp.array(dtype=float)):\n    x[0] = {}\n"
    write("kernels.py", ROW_SUM + faulty.format("first", "missing") + faulty.format("second", "wp.nothing(1)"))
    report = tilec("build", "kernels.py", status=1).stderr
    assert "kernels.py:10:" in report and "kernels.py:13:" in report and "Traceback" not in report
    assert contents(tmp_path / "build") == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = 1\ndef f(:\n", ["SyntaxError", "kernels.py:2:7"]),
        ("def f():\n    é = 1 / 0\nf()\n", ["ZeroDivisionError", "kernels.py:2:9, in f", "called from kernels.py:3:1"]),
        ("import json\njson.loads('{')\n", ["JSONDecodeError", "kernels.py:2:1"]),
        ("import sys\nsys.exit(0)\n", ["exited", "kernels.py:2:1"]),
        ("import tilec\ntilec.export(print)\n", ["needs a kernel", "kernels.py:2:1"]),
        (f"{ROW_SUM}import tilec\ntilec.export(row_sum, block_dim=True)", ["block_dim must be", "kernels.py:9:1"]),
        ("x = 1\n", ["has no kernels"]),
    ],
)
def test_a_file_that_gives_no_kernels(tilec, write, tmp_path, text, expected):
    write("kernels.py", text)
    report = tilec("build", "kernels.py", status=1).stderr
    assert all(part in report for part in expected) and "Traceback" not in report, report
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["build", "missing.py"],
        ["build", "kernels.py", "--arch", "sm_70"],
        ["build", "kernels.py", "--max-smem", "plenty"],
        ["build", "kernels.py", "--block-dim", "0"],
        ["build", "kernels.py", "-k", "rowsum"],
        ["show", "kernels.py", "--after", "nothing"],
    ],
)
def test_wrong_usage(tilec, write, arguments):
    write("kernels.py", ROW_SUM)
    assert arguments[-1] in tilec(*arguments, status=2).stderr


def test_exports_budgets_and_relative_imports(tilec, write):
    write("project/__init__.py", "")
    write("project/factories.py", DOUBLING)
    exports = "small = tilec.export(doubling, constants={'width': 64})\nlarge = doubling(1000)\n"
    exports += "still_open = tilec.export(doubling)\nflat = tilec.export(large, launch='flat')\n"
    write("project/kernels.py", "import tilec\nfrom .factories import doubling\n" + exports)
    report = tilec("build", "project/kernels.py", "--max-smem", "1K", "--tiling", "written", status=1).stderr
    assert "staged" in report and "failed: large" in report and "skipped" not in report
    assert "kernels.py:5:" in report and "kernels.py:6:" in report
    assert "Wrote 1 kernel " in tilec("build", "project/kernels.py", "--max-smem", "1K", "-k", "small").stdout
    assert "generic" in tilec("build", "project/kernels.py", "-k", "doubling", status=1).stderr


def test_show_prints_the_ir_before_and_after_a_pass(tilec, write):
    from tilec.pipeline import PASS_NAMES

    write("kernels.py", ROW_SUM)
    first, last = (tilec("show", "kernels.py", *after).stdout for after in ([], ["--after", PASS_NAMES[-1]]))
    assert "row_sum" in first and "row_sum" in last and first != last


def test_a_faulty_tilelang_kernel_does_not_hide_the_others(write, tilec):
    write("faulty.py", """
        import tilelang
        import tilelang.language as T
        import warp as wp

        @T.prim_func
        def first(X: T.Tensor((8,), "float32")):
            with T.Kernel(1):
                T.coppy(X, X)

        @tilelang.jit(out_idx=[0])
        def make(n):
            @T.prim_func
            def second(X: T.Tensor((n,), "float32")):
                with T.Kernel(1):
                    X[0] = missing
            return second

        second = make(8)

        @wp.kernel
        def third(x: wp.array(dtype=float)):
            wp.tile_stor(x, x)
    """)  # fmt: skip
    errors = tilec("build", "faulty.py", status=1).stderr
    assert [errors.count(f"--> faulty.py:{line}:") for line in (8, 15, 22)] == [1, 1, 1]
    assert errors.count("error:") == 3


def test_a_serialised_product_leaves_a_remark(write, tilec):
    write("wide.py", """
        import tilelang.language as T

        Square = T.Tensor((256, 256), "float16")

        @T.prim_func
        def gemm(A: Square, B: Square, C: Square):
            with T.Kernel(1, threads=512):
                a, b = T.alloc_shared((256, 64), "float16"), T.alloc_shared((64, 256), "float16")
                c = T.alloc_fragment((256, 256), "float32")
                T.clear(c)
                for k in T.Pipelined(4, num_stages=3):
                    T.copy(A[0, k * 64], a)
                    T.copy(B[k * 64, 0], b)
                    T.gemm(a, b, c)
                T.copy(c, C)
    """)  # fmt: skip
    assert "one at a time" in " ".join(
        tilec("report", "wide.py", "--arch", "sm_90a", "--tiling", "written").stdout.split()
    )


def test_a_wrong_call_names_the_kernel_and_counts_its_arguments(tilec, python, write):
    write("kernels.py", ROW_SUM + "@wp.kernel\ndef _kernel_row_sum():\n    pass\n")
    tilec("build", "kernels.py", "--backward", "--arch", "sm_80", "-o", ".")
    write(
        "use.py",
        """
        import inspect
        from kernels_cuda import _kernel_row_sum, row_sum

        print(*inspect.signature(row_sum).parameters)
        for function, count in [(row_sum, 1), (row_sum, 3), (row_sum.backward, 2), (_kernel_row_sum, 1)]:
            try:
                function(*range(count))
            except TypeError as error:
                print(error)
        """,
    )
    assert python("use.py").stdout.splitlines() == [
        "x stream_ dim stream",
        "row_sum() missing 1 required positional argument: 'stream_'",
        "row_sum() takes 2 positional arguments but 3 were given",
        "row_sum.backward() missing 2 required keyword-only arguments: 'dim' and 'grads'",
        "_kernel_row_sum() takes 0 positional arguments but 1 was given",
    ]


def test_only_a_factory_with_no_instance_is_called_skipped(tilec, write):
    write("kernels.py", DOUBLING + DOUBLING.replace("doubling", "unused") + "double = doubling(1000)\n")
    report = tilec("build", "kernels.py", "--arch", "sm_80", "--max-smem", "1K", "--tiling", "written", status=1).stderr
    assert "skipped unused" in report and "tilec.export(unused" in report and "skipped doubling" not in report
    assert "`double` needs 4,000 bytes" in report and "1 of 1 kernel(s) failed" in report


def test_sm_90_gets_hoppers_code_and_ptx_for_later_gpus(tilec, write, tmp_path):
    write("kernels.py", ROW_SUM)
    tilec("build", "kernels.py", "--arch", "sm_90")
    (kernel,) = json.loads((tmp_path / "build/kernels_cuda/manifest.json").read_bytes())["kernels"]
    archs = {variant["arch"] for variant in kernel["variants"]}
    assert best_arch(archs, (9, 0)) == "sm_90a" and best_arch(archs, (12, 0)) == "sm_90"


@pytest.mark.parametrize(("arch", "status"), [("sm_110", 0), ("sm_87", 0), ("sm_88", 1), ("sm_120a", 1)])
def test_each_architecture_has_its_own_shared_memory(tilec, write, arch, status):
    write("kernels.py", DOUBLING + "double = doubling(32768)")
    tilec(
        "show", "kernels.py", "--arch", arch, "--tiling", "written", "--after", "allocate_shared_memory", status=status
    )
