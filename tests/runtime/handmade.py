"""The manifest that goes with handmade.cu."""

import json
import shutil
from pathlib import Path

from tilec.runtime import get_device
from tilec.toolchain.nvrtc import compile_cuda
from tilec.toolchain.paths import HEADERS


def array(name, shape, strides=None, dtype="float32", written=False, **more):
    strides = strides or [*shape[1:], 1]
    return dict(name=name, kind="array", dtype=dtype, shape=shape, strides=strides, written=written, **more)


def scalar(name, dtype, symbols=None):
    return dict(
        name=name, kind="scalar", dtype=dtype, shape=[len(symbols)] if symbols else [], symbols=symbols or [name]
    )


def pointer(name):
    return "pointer", ["address", name]


def launch(symbol, grid, *arguments, threads=64, shared=0, tensor_maps=()):
    return dict(
        symbol=symbol,
        grid=[grid, 1, 1],
        threads=threads,
        arguments=[dict(type=kind, value=value) for kind, value in arguments],
        tensor_maps=tensor_maps,
        files={kind: f"handmade.{kind}" for kind in ("cu", "ptx", "cubin")},
        shared_memory=dict(dynamic_bytes=shared, static_bytes=0),
    )


def variant(*launches, requires=(), workspaces=(), dim=None, direction="forward", gradients=()):
    return dict(
        direction=direction, dim=dim, requires=requires, workspaces=workspaces, gradients=gradients, launches=launches
    )


def scaling(source="x", target="out", n="n", stride="step", factor="factor", tag=0, grid=None):
    grid = grid or ["min", ["//", ["+", n, 63], 64], ["sm_count"]]
    numbers = ("int32", n), ("int64", stride), ("float32", factor), ("float32", tag)
    return launch("scale", grid, pointer(source), pointer(target), *numbers)


X, OUT, FACTOR = array("x", ["n"], ["step"]), array("out", ["n"], written=True), scalar("factor", "float32")
FAST = [["==", "step", 1], ["==", ["%", ["address", "x"], 16], 0], ["disjoint", "x", "out"]]
BACKWARD = variant(
    launch(
        "scale_backward",
        2,
        pointer("dout"),
        pointer("dx"),
        ("int32", "seeds"),
        ("int32", "sums"),
        ("float32", "factor"),
    ),
    direction="backward",
    gradients=[array("dx", ["sums"], written=True, of="x"), array("dout", ["seeds"], of="out")],
)
ECHOED = dict(flag="bool", small="int8", half="float16", large="uint64", brain="bfloat16")

KERNELS = {
    "scale": ([X, OUT, FACTOR], [variant(scaling()), BACKWARD]),
    "tagged": ([X, OUT], [variant(scaling(factor=0, tag=1), requires=FAST), variant(scaling(factor=0, tag=2))]),
    "scaled": ([X, {**OUT, "output": True}, FACTOR], [variant(scaling())]),
    "first_blocks": ([X, OUT], [variant(scaling(n=["*", "blocks", 64], factor=1, grid="blocks"), dim=["blocks"])]),
    "squared_factor": (
        [X, OUT, FACTOR, scalar("count", "int32")],
        [
            variant(
                scaling(target="between", n="count"),
                scaling(source="between", n="count", stride=1),
                workspaces=[dict(name="between", dtype="float32", shape=["count"])],
                requires=[["==", ["%", ["address", "between"], 16], 0], ["disjoint", "between", "x"]],
            )
        ],
    ),
    "echo": (
        [
            array("out", [9], dtype="float64", written=True),
            *(scalar(name, dtype) for name, dtype in ECHOED.items()),
            scalar("pair", "float32", ["x", "y"]),
            scalar("tiny", "float8_e4m3fn"),
            scalar("wide", "float64"),
        ],
        [
            variant(
                launch(
                    "echo",
                    1,
                    ("bool", "flag"),
                    pointer("out"),
                    *((dtype, name) for name, dtype in list(ECHOED.items())[1:]),
                    *(("float32", "x"), ("float32", "y"), ("float8_e4m3fn", "tiny"), ("float64", "wide")),
                    threads=1,
                )
            )
        ],
    ),
    "reverse": (
        [array("x", [20000]), array("out", [20000], written=True)],
        [variant(launch("reverse", 1, pointer("x"), pointer("out"), ("int32", 20000), shared=80000))],
    ),
    "too_large": ([X], [variant(launch("reverse", 1, pointer("x"), pointer("x"), ("int32", 0), shared=500000))]),
    "read_box": (
        [array("x", ["rows", "columns"]), array("out", [8, 32], written=True), scalar("row", "int32")],
        [
            variant(
                launch(
                    "read_box",
                    1,
                    *(pointer("out"), ("tensor_map", 0), ("int32", "row")),
                    shared=1032,
                    tensor_maps=[dict(array="x", box=[8, 32], swizzle=0)],
                )
            )
        ],
    ),
}


def write_package(folder, arch):
    source = shutil.copy(Path(__file__).with_suffix(".cu"), folder)
    shutil.copytree(HEADERS, folder / "include")
    if not get_device().is_emulator:
        binary = compile_cuda(Path(source).read_text(), "handmade", arch)
        (folder / "handmade.cubin").write_bytes(binary.cubin)
        (folder / "handmade.ptx").write_text(binary.ptx)
    kernels = [
        dict(name=name, params=params, variants=[{**entry, "arch": arch} for entry in variants])
        for name, (params, variants) in KERNELS.items()
    ]
    (folder / "manifest.json").write_text(json.dumps(dict(format=1, kernels=kernels)))
    return folder
