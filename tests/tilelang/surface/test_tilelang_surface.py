"""Every public name of the real TileLang can be imported, and either works or is refused when it is used."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import UnsupportedError
from tilec.frontend.registry import Refused
from tilec.runtime import get_device
from tilec.tilelang import tvm

TEXT = Path(__file__).with_name("public_names.txt").read_text().partition("\n")[2]
NAMES = {path: names for path, *names in map(str.split, re.split(r"\n(?=\w)", TEXT))}


def own(path):
    return importlib.import_module(f"tilec.tilelang.{path}" if path.startswith("tvm") else f"tilec.{path}")


def test_every_name_is_there():
    assert len(NAMES["tilelang.language"]) > 600
    assert not [f"{path}.{name}" for path, names in NAMES.items() for name in names if not hasattr(own(path), name)]
    assert callable(tilelang.jit) and callable(T.print) and callable(tilelang.utils.deprecated)  # modules, too
    assert not hasattr(T, "alloc_shraed") and not hasattr(tilelang, "jitt")


def test_only_what_is_out_of_scope_is_refused():
    refused = [name for name in NAMES["tilelang.language"] if isinstance(getattr(T, name), Refused)]
    assert len(refused) < 150
    for name in refused:
        with pytest.raises(UnsupportedError, match=name):
            getattr(T, name)()


def test_a_refused_name_may_be_annotated_with_derived_from_and_patched():
    emitter = own("tilelang.cuda.intrinsics.macro.mma_macro_generator").TensorCoreIntrinEmitter
    emitter._helper = emitter._helper

    class Derived(emitter):
        field: emitter | None

    for use in (Derived, tvm.tirx.SeqStmt, lambda: isinstance(1, tvm.tirx.Call), own("tilelang.rocm.language").Kernel):
        with pytest.raises(UnsupportedError):
            use()


def test_questions_about_the_gpu_get_true_answers():
    nvcc, capability = tilelang.contrib.nvcc, get_device().capability
    assert nvcc.parse_compute_version(nvcc.get_target_compute_version()) == capability
    target = tilelang.backend.target.determine_target("auto", return_object=True)
    assert target.kind.name == "cuda" and nvcc.have_tma(target) == (capability >= (9, 0))
    with tvm.target.Target({"kind": "cuda", "arch": "sm_86"}):
        assert nvcc.get_target_compute_version() == "8.6" and nvcc.have_bf16("8.6") and not nvcc.have_fp8()
    assert nvcc.get_target_arch("9.0") == "90a" and not tilelang.cuda.target.target_is_cuda(tvm.target.Target("hip"))
    assert [tvm.DataType(name).type_code for name in ("uint8", "bfloat16", "float8_e4m3fn")] == [1, 4, 10]
    assert tilelang.cuda.language is T and own("tilelang.autotuner.tuner").AutoTuner is tilelang.autotuner.AutoTuner


def test_a_post_processor_may_look_but_not_change(monkeypatch):
    @T.prim_func
    def idle(X: T.Tensor(1, "int32")):
        with T.Kernel(1):
            X[0] = 1

    monkeypatch.setattr(tvm.functions, "_FUNCTIONS", {})
    seen = []
    tilelang.register_cuda_postproc(lambda code, target: seen.append(code) or code)
    assert [tilelang.compile(idle).get_kernel_source()] == seen
    tilelang.engine.register_cuda_postproc_callback(lambda code, target: code.replace("1", "2"))
    with pytest.raises(UnsupportedError, match="would change the CUDA of `idle`"):
        tilelang.compile(idle).get_kernel_source()


def test_a_real_tvm_is_hidden_only_once_the_aliases_are_installed(tmp_path):
    (tmp_path / "tvm.py").write_text("IS_REAL = True")
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import tilec.compat, tilec.tilelang, tvm
assert tvm.IS_REAL
tilec.compat.install()
import tvm.tirx.op, tilelang.jit.kernel, tilelang.ascend.language.simd
import tvm_ffi
assert tvm_ffi.get_global_func('tilelang_callback_cuda_postproc', allow_missing=True) is None
from tvm.tirx.stmt_functor import post_order_visit
assert tvm is tilelang.tvm and tvm.tirx.const(3, "int8").dtype == "int8" and callable(tilelang.jit)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
